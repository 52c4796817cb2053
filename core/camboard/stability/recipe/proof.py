"""The last experiment: new runs in which the guilty stages replay the first run, and all others are free."""

from collections.abc import Sequence

from camboard.models.backends.base import Weights
from camboard.models.model import Backbone
from camboard.models.runtime.inspection import kernel_hold
from camboard.stability.findings import Finding
from camboard.stability.recipe.baseline import Lab
from camboard.stability.recipe.build_checks import computes_otherwise
from camboard.stability.recipe.reruns import Specimen, place_of
from camboard.stability.recipe.setup import Outcome
from camboard.util.arrays import Array

_NEW_BUILDS = 3


def with_causes_held(lab: Lab, causes: Sequence[Finding], specimens: Sequence[Specimen], start: int) -> list[Outcome]:
    """`start` is the first run number that has not been used."""
    bench, guilty = lab.bench, {cause.kind: cause.where for cause in causes}
    named = tuple(name + end for name in guilty.get("weights", ()) for end in "./")

    def is_guilty(key: tuple[str, str]) -> bool:
        return f"{place_of(key)}.".startswith(named)

    def rerun(number: int, planes: Array, weights: Weights | None = None, backbone: Backbone | None = None) -> Outcome:
        holds = (
            [hold for hold in lab.holds if hold is not kernel_hold] if "forward" in guilty else [bench.forward(number)]
        )
        return lab.outcome(
            planes=None if "input" in guilty else planes,
            holds=holds + [kernel_hold] * ("kernels" in guilty),
            sample=0 if "method" in guilty else number,
            weights=weights,
            backbone=backbone,
        )

    first = {key: array.copy() for key, array in lab.backbone.runner.weights().items() if is_guilty(key)}
    outcomes = [rerun(0, lab.input.planes)]
    for number in range(start, start + _NEW_BUILDS):
        reuse = bench.recipe.live or lab.builds_differ_beyond_weights
        backbone = lab.backbone if reuse else bench.build(number, lab.backbone)
        outcomes.append(rerun(number, bench.prepare(backbone, number).planes, first, backbone))
    for specimen in (specimen for specimen in specimens if specimen.run.fresh_process):
        if specimen.run.build_alone and computes_otherwise(lab, specimen):
            outcomes.append(specimen.run.build_alone)  # what another process computes cannot be held from here
        else:
            innocent = {key: array for key, array in specimen.weights.items() if not is_guilty(key)}
            outcomes.append(rerun(specimen.run.number, specimen.planes, innocent))
    return outcomes
