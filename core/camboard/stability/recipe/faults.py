"""Faults that repeat exactly, so that no rerun shows them: untrained weights, and BatchNorm in training."""

from collections.abc import Collection
from dataclasses import dataclass

from camboard.errors import InputError
from camboard.models.interventions import StoredStatistics
from camboard.models.observer.log import SkippedKeys
from camboard.stability.observations import Symptom, untrained_by_its_weights
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.build_checks import weights_that_matter
from camboard.stability.recipe.setup import RunMaps
from camboard.stability.recipe.weights import changed_weights, place_of
from camboard.stability.spread import pairwise


@dataclass(frozen=True)
class UnseededBuild:
    """What came of building the model once more with the recipe's own seeds ignored."""

    symptom: Symptom | None = None  # set if a seed pins weights that matter and that nobody trained
    trains: bool = False  # whether the recipe trains the model
    notes: tuple[str, ...] = ()


def check_untrained(baseline: Baseline, varying: Collection[str], skipped: list[SkippedKeys]) -> UnseededBuild:
    """Looks for weights that only a seed keeps the same. `varying` are the modules that differ between runs anyway.

    `skipped` gets what the build's lenient loadings passed over.
    """
    setup = baseline.setup
    try:
        other, trains = setup.recipe.build_ignoring_seeds(
            setup.seed_of("unseeded", 0), setup.photo, baseline.model, skipped
        )
    except InputError:
        note = "Seeded but untrained weights were not looked for: the recipe fails without its own seed."
        return UnseededBuild(notes=(note,))
    changed = changed_weights(other, baseline.weight_digests)
    weights = {key: array for key, array in changed.items() if place_of(key) not in varying}
    if weights and trains:
        note = "The recipe trains the model, so weights that depend on its seed were not counted as untrained."
        return UnseededBuild(trains=True, notes=(note,))
    if not (where := tuple(weights_that_matter(baseline, weights))):
        return UnseededBuild(trains=trains)
    r = _correlation_text(baseline, baseline.rerun(weights=weights))
    evidence = f"Built with the recipe's seed ignored, those weights come out different, and so does the map ({r})."
    return UnseededBuild(Symptom("untrained", where, evidence))


def check_head(untrained_head: Collection[str], varying: Collection[str]) -> Symptom | None:
    """Looks for a last layer that is the same in every run and yet untrained, as in a checkpoint or a live model."""
    where = tuple(name for name in untrained_head if name not in varying)
    return untrained_by_its_weights(where) if where else None


def check_batch_statistics(baseline: Baseline) -> Symptom | None:
    """Looks for BatchNorm modules in training mode whose stored statistics would give another map."""
    training = baseline.model.inspector.training_batch_norms(baseline.input.values)
    if not training:
        return None
    deployed = baseline.rerun(interventions=[StoredStatistics(training), *baseline.held_pass])
    if not baseline.differs(deployed):
        return None
    spatial = {layer.site[0] for layer in baseline.structure.layers}
    where = tuple(name for name in training if name in spatial) or tuple(training)
    r = _correlation_text(baseline, deployed)
    evidence = f"With their stored statistics, as when deployed, the map is another one ({r})."
    return Symptom("batch-statistics", where, evidence)


def _correlation_text(baseline: Baseline, other: RunMaps) -> str:
    return f"similarity {pairwise([baseline.maps.map, other.map])[0, 1]:.2f}, where 1 is identical"
