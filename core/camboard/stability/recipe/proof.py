"""The last experiment: new runs in which the guilty stages replay the first run, and all others are free."""

from collections.abc import Sequence

from camboard.models.backends.base import Weights
from camboard.models.model import Model
from camboard.models.runtime.inspection import kernel_hold
from camboard.stability.findings import Finding
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.build_checks import computes_otherwise
from camboard.stability.recipe.reruns import RunSnapshot, place_of
from camboard.stability.recipe.setup import RunMaps
from camboard.util.arrays import Array

_NEW_BUILDS = 3


def with_causes_held(
    baseline: Baseline, causes: Sequence[Finding], snapshots: Sequence[RunSnapshot], start: int
) -> list[RunMaps]:
    """`start` is the first run number that has not been used."""
    setup, guilty = baseline.setup, {cause.kind: cause.where for cause in causes}
    named = tuple(name + end for name in guilty.get("weights", ()) for end in "./")

    def is_guilty(key: tuple[str, str]) -> bool:
        return f"{place_of(key)}.".startswith(named)

    def rerun(number: int, input_tensor: Array, weights: Weights | None = None, model: Model | None = None) -> RunMaps:
        holds = (
            [hold for hold in baseline.holds if hold is not kernel_hold]
            if "forward" in guilty
            else [setup.forward(number)]
        )
        return baseline.outcome(
            input_tensor=None if "input" in guilty else input_tensor,
            holds=holds + [kernel_hold] * ("kernels" in guilty),
            sample=0 if "method" in guilty else number,
            weights=weights,
            model=model,
        )

    first = {key: array.copy() for key, array in baseline.model.backend.weights().items() if is_guilty(key)}
    outcomes = [rerun(0, baseline.input.tensor)]
    for number in range(start, start + _NEW_BUILDS):
        reuse = setup.recipe.live or baseline.builds_differ_beyond_weights
        model = baseline.model if reuse else setup.build(number, baseline.model)
        outcomes.append(rerun(number, setup.prepare(model, number).tensor, first, model))
    for snapshot in (snapshot for snapshot in snapshots if snapshot.run.fresh_process):
        if snapshot.run.build_alone and computes_otherwise(baseline, snapshot):
            outcomes.append(snapshot.run.build_alone)  # what another process computes cannot be held from here
        else:
            innocent = {key: array for key, array in snapshot.weights.items() if not is_guilty(key)}
            outcomes.append(rerun(snapshot.run.number, snapshot.tensor, innocent))
    return outcomes
