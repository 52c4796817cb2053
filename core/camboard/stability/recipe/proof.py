"""The last experiment: new runs with every cause held and all other factors free. Their maps should agree."""

from collections.abc import Collection, Mapping

from camboard.data.input_values import InputValues
from camboard.models.interventions import DeterministicKernels, Weights
from camboard.models.model import Model
from camboard.stability.findings import Factor
from camboard.stability.observations import FactorResult, symptoms_of
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.build_checks import has_random_settings
from camboard.stability.recipe.reruns import Reruns, RunSnapshot
from camboard.stability.recipe.setup import RunMaps
from camboard.stability.recipe.weights import lies_in

_NEW_BUILDS = 3


def with_causes_held(
    baseline: Baseline, reruns: Reruns, factors: Mapping[Factor, FactorResult], unholdable: Collection[RunSnapshot]
) -> list[RunMaps]:
    """The maps of the first run, a few new builds and the fresh processes' builds, each with the causes held.

    `unholdable` are the fresh processes that compute something else. That cannot be held from here, so their maps
    are given as they came.
    """
    setup, causes = baseline.setup, {symptom.kind: symptom.where for symptom in symptoms_of(factors)}
    at_fault = causes.get("weights", ())

    def rerun(number: int, values: InputValues, weights: Weights | None = None, model: Model | None = None) -> RunMaps:
        randomness = baseline.held_randomness if "forward" in causes else (setup.forward_seed(number),)
        kernels = (DeterministicKernels(),) if "kernels" in causes else ()
        return baseline.rerun(
            model=model,
            weights=weights,
            input_values=None if "input" in causes else values,
            interventions=(*randomness, *kernels),
            sample=0 if "method" in causes else number,
        )

    first_weights = {key: array for key, array in baseline.model.inspector.weights().items() if lies_in(key, at_fault)}
    # A random setting can be held only by keeping the first build.
    keep_build = setup.recipe.live or has_random_settings(factors["weights"])
    maps = [rerun(0, baseline.input.values)]
    for number in range(len(reruns.runs), len(reruns.runs) + _NEW_BUILDS):
        model = baseline.model if keep_build else setup.build(number, baseline.model)
        maps.append(rerun(number, setup.prepare(model, number).values, first_weights, model))
    for snapshot in (snapshot for snapshot in reruns.snapshots if snapshot.run.fresh_process):
        if snapshot in unholdable and snapshot.run.build_alone:
            maps.append(snapshot.run.build_alone)
        else:
            innocent = {key: array for key, array in snapshot.weights.items() if not lies_in(key, at_fault)}
            maps.append(rerun(snapshot.run.number, snapshot.input_values, innocent))
    return maps
