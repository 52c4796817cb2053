"""Faults that repeat exactly, so that no rerun shows them."""

from collections.abc import Collection

from camboard.errors import InputError
from camboard.models.loading.unseeding import ignore_seeds
from camboard.stability.findings import Finding, fix_for
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.build_checks import weights_that_matter
from camboard.stability.recipe.reruns import changed_weights, place_of
from camboard.stability.spread import pairwise
from camboard.util.arrays import Array


def untrained(baseline: Baseline, varying: Collection[str], notes: list[str]) -> Finding | None:
    """`varying` are the modules that already differ between runs."""
    try:
        with ignore_seeds(baseline.setup.seed_of("unseeded", 0)) as trained:
            other = baseline.setup.build(-1, baseline.model)
    except InputError:
        notes.append("Seeded but untrained weights were not looked for: the recipe fails without its own seed.")
        return None
    weights = {
        key: array for key, array in changed_weights(other, baseline.digests).items() if place_of(key) not in varying
    }
    baseline.trains = trained(other.backend.network)
    if weights and baseline.trains:
        notes.append("The recipe trains the model, so weights that depend on its seed were not counted as untrained.")
        return None
    where = tuple(weights_that_matter(baseline, weights))
    if not where:
        return None
    r = _r_with(baseline, baseline.outcome(weights=weights).map)
    evidence = f"Built with the recipe's seed ignored, those weights come out different, and so does the map ({r})."
    return Finding("untrained", where, fix_for("untrained", where, baseline.framework), evidence)


def batch_statistics(baseline: Baseline) -> Finding | None:
    backend = baseline.model.backend
    training = backend.batch_statistics(baseline.input.tensor[None])
    if not training:
        return None
    with backend.running_statistics(training):
        deployed = baseline.outcome()
    if not baseline.differs(deployed):
        return None
    spatial = {layer.site[0] for layer in baseline.explainer.structure.layers}
    where = tuple(name for name in training if name in spatial) or tuple(training)
    evidence = (
        f"With their stored statistics, as when deployed, the map is another one ({_r_with(baseline, deployed.map)})."
    )
    return Finding("batch-statistics", where, fix_for("batch-statistics", where, baseline.framework), evidence)


def _r_with(baseline: Baseline, values: Array) -> str:
    return f"r = {pairwise([baseline.reference.map, values])[0, 1]:.2f}"
