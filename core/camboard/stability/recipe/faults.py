"""Faults that repeat exactly, so that no rerun shows them."""

from collections.abc import Collection

from camboard.errors import InputError
from camboard.models.loading.unseeding import ignore_seeds
from camboard.stability.findings import Finding, fix_for
from camboard.stability.recipe.baseline import Lab
from camboard.stability.recipe.build_checks import weights_that_matter
from camboard.stability.recipe.reruns import changed_weights, place_of
from camboard.stability.spread import pairwise
from camboard.util.arrays import Array


def untrained(lab: Lab, varying: Collection[str], notes: list[str]) -> Finding | None:
    """`varying` are the modules that already differ between runs."""
    try:
        with ignore_seeds(lab.bench.seed_of("unseeded", 0)) as trained:
            other = lab.bench.build(-1, lab.backbone)
    except InputError:
        notes.append("Seeded but untrained weights were not looked for: the recipe fails without its own seed.")
        return None
    weights = {key: array for key, array in changed_weights(other, lab.digests).items() if place_of(key) not in varying}
    lab.trains = trained(other.runner.model)
    if weights and lab.trains:
        notes.append("The recipe trains the model, so weights that depend on its seed were not counted as untrained.")
        return None
    where = tuple(weights_that_matter(lab, weights))
    if not where:
        return None
    r = _r_with(lab, lab.outcome(weights=weights).map)
    evidence = f"Built with the recipe's seed ignored, those weights come out different, and so does the map ({r})."
    return Finding("untrained", where, fix_for("untrained", where, lab.framework), evidence)


def batch_statistics(lab: Lab) -> Finding | None:
    runner = lab.backbone.runner
    training = runner.batch_statistics(lab.input.planes[None])
    if not training:
        return None
    with runner.running_statistics(training):
        deployed = lab.outcome()
    if not lab.differs(deployed):
        return None
    spatial = {layer.site[0] for layer in lab.subject.survey.layers}
    where = tuple(name for name in training if name in spatial) or tuple(training)
    evidence = f"With their stored statistics, as when deployed, the map is another one ({_r_with(lab, deployed.map)})."
    return Finding("batch-statistics", where, fix_for("batch-statistics", where, lab.framework), evidence)


def _r_with(lab: Lab, values: Array) -> str:
    return f"r = {pairwise([lab.reference.map, values])[0, 1]:.2f}"
