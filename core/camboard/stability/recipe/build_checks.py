"""Does building the model again move the map? Its weights can differ, or its settings, or what a new process does."""

from collections.abc import Sequence

import numpy as np

from camboard.models.interventions import OtherWeights, Weights
from camboard.similarity import correlation
from camboard.stability.observations import FactorResult, Pattern, Symptom
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.reruns import Reruns, Run, RunSnapshot
from camboard.stability.recipe.setup import spread_of_runs
from camboard.stability.recipe.weights import lies_in, place_of, places
from camboard.stability.spread import ROUNDING, Spread
from camboard.util.arrays import digest, relative_gap

MOST_SWAPS = 24
_MUCH_IN_COMMON = 0.7  # the correlation of two builds' weights; it is about 0 for an untrained layer
NOT_REBUILT = FactorResult(tested=False, remark="not built again")


def check_weights(baseline: Baseline, reruns: Reruns) -> FactorResult:
    """Compares each build's maps with the input and all randomness held, and locates what differs."""
    if baseline.setup.recipe.live:
        return NOT_REBUILT
    spread = _spread_of_builds(baseline, reruns.runs)
    where, by_settings = _places_that_matter(baseline, reruns.snapshots)
    if not where:
        changed = list(dict.fromkeys(name for run in reruns.runs for name in run.changed_modules))
        return NOT_REBUILT if builds_nothing(reruns) else FactorResult(spread=spread, harmless_differences=changed)
    here = [run.build_alone for run in reruns.runs if run.build_alone and not run.fresh_process]
    between_launches = not any(map(baseline.differs, here))
    if between_launches:
        spread = _spread_of_builds(baseline, [run for run in reruns.runs if run.fresh_process])
    what = "a fresh process" if between_launches else "building again"
    evidence = f"With the input and all randomness held, {what} gives {spread}."
    if by_settings:
        return FactorResult(Symptom("weights", where, evidence, spread, "random setting"))
    evidence += " Changing only the named layers' weights is enough to move the map."
    pattern = "between launches" if between_launches else _how_weights_differ(baseline, reruns, where)
    return FactorResult(Symptom("weights", where, evidence, spread, pattern))


def _how_weights_differ(baseline: Baseline, reruns: Reruns, where: tuple[str, ...]) -> Pattern:
    """Tells weights that are drawn wholly anew, as an untrained layer's are, from those that only vary."""
    builds = [baseline.maps, *(run.build_alone for run in reruns.runs if run.build_alone)]
    drawn = [one for one in builds if one.map.any()]
    if len({digest(one.map, one.own_map, one.top_probability) for one in drawn}) < len(drawn):
        return "a few versions"
    other = next((snapshot.weights for snapshot in reruns.snapshots if snapshot.weights), {})
    first = baseline.model.inspector.weights()
    pairs = [(array, other.get(key, array)) for key, array in first.items() if array.ndim > 1 and lies_in(key, where)]
    alike = [correlation(ours, theirs) for ours, theirs in pairs if ours.shape == theirs.shape]
    return "partly random" if alike and all(r > _MUCH_IN_COMMON for r in alike) else "usual"


def builds_nothing(reruns: Reruns) -> bool:
    """Whether the recipe only hands out a model that exists already, so that calling it again tests nothing."""
    return any(run.same_network for run in reruns.runs) and not any(run.changed_modules for run in reruns.runs)


def has_random_settings(weights: FactorResult) -> bool:
    """Whether `check_weights` found that builds differ in more than their weights."""
    return weights.symptom is not None and weights.symptom.pattern == "random setting"


def weights_that_matter(baseline: Baseline, weights: Weights) -> list[str]:
    """The modules whose other weights move the map on their own. Many modules are tried in groups."""
    if not weights or not baseline.differs(baseline.rerun(weights=weights)):
        return []
    groups = _grouped(places(weights))

    def matters(members: list[str]) -> bool:
        part = {key: array for key, array in weights.items() if place_of(key) in members}
        return baseline.differs(baseline.rerun(weights=part))

    guilty = [name for name, members in groups.items() if len(groups) == 1 or matters(members)]
    return guilty or list(groups)  # each may be too slight alone


def differences_in_processes(baseline: Baseline, reruns: Reruns, weights: FactorResult) -> dict[RunSnapshot, str]:
    """Finds the fresh processes that compute something else from the same weights, input and seed, and says where.

    It is empty if `weights` has found a random setting, since every build then computes something else anyway.
    """
    if has_random_settings(weights):
        return {}
    comparable = [snapshot for snapshot in reruns.snapshots if snapshot.run.fresh_process and snapshot.fingerprints]
    return {snapshot: place for snapshot in comparable if (place := _difference_beyond_weights(baseline, snapshot))}


def check_processes(baseline: Baseline, differences: dict[RunSnapshot, str]) -> FactorResult | None:
    """Reports a pass that works differently in each process, for example by applying a set's members in turn."""
    if not differences:
        return None
    spread = _spread_of_builds(baseline, [snapshot.run for snapshot in differences])
    evidence = f"With the same weights, input and seed, a fresh process computes something else: {spread}."
    where = tuple(dict.fromkeys(differences.values()))
    return FactorResult(Symptom("forward", where, evidence, spread, "between launches"))


def _spread_of_builds(baseline: Baseline, runs: Sequence[Run]) -> Spread:
    return spread_of_runs([baseline.maps, *(run.build_alone for run in runs if run.build_alone)])


def _places_that_matter(baseline: Baseline, snapshots: Sequence[RunSnapshot]) -> tuple[tuple[str, ...], bool]:
    """Where other builds differ in a way that moves the map, and whether some differ in more than their weights."""
    where: dict[str, None] = {}
    by_settings = False
    for snapshot in snapshots:
        if snapshot.run.build_alone and baseline.differs(snapshot.run.build_alone):
            untried = {key: array for key, array in snapshot.weights.items() if place_of(key) not in where}
            where |= dict.fromkeys(weights_that_matter(baseline, untried))
            if not snapshot.run.fresh_process and (place := _difference_beyond_weights(baseline, snapshot)):
                where[place], by_settings = None, True
    return tuple(where), by_settings


def _grouped(names: list[str]) -> dict[str, list[str]]:
    """Groups module names by the longest prefixes that make no more than MOST_SWAPS groups."""
    groups: dict[str, list[str]] = {}
    for depth in range(12, 0, -1):
        groups = {}
        for name in names:
            separator = "/" if "/" in name else "."
            groups.setdefault(separator.join(name.split(separator)[:depth]), []).append(name)
        if len(groups) <= MOST_SWAPS:
            break
    return groups


def _difference_beyond_weights(baseline: Baseline, snapshot: RunSnapshot) -> str | None:
    """Gives the first build this one's weights, and names the first module at which they still differ, if any."""
    theirs = snapshot.run.build_alone
    if theirs is None or not baseline.differs(theirs, baseline.rerun(weights=snapshot.weights)):
        return None
    inspector = baseline.model.under(OtherWeights(snapshot.weights), *baseline.held_pass).inspector
    for (module, call), (our_input, our_output) in inspector.fingerprints(baseline.input.values).items():
        their_input, their_output = snapshot.fingerprints.get((module, call), (np.empty(0), np.empty(0)))
        if relative_gap(our_output, their_output) > ROUNDING:
            if relative_gap(our_input, their_input) <= ROUNDING:
                return module
            # Its input differs already, so the code that called it is at fault.
            return module.replace("/", ".").rpartition(".")[0] or baseline.root_name
    return baseline.root_name
