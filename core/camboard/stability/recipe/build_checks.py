"""The stages that differ from one build to the next: the weights and the input."""

from collections.abc import Sequence

import numpy as np

from camboard.models.backends.base import Weights
from camboard.models.runtime.inputs import GivenPreprocess, callable_name
from camboard.models.runtime.inspection import fingerprints, swapped
from camboard.stability.findings import LAUNCH_FIX, SETTINGS_FIX, Finding, fix_for
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.pass_checks import ROUNDING, Trial
from camboard.stability.recipe.reruns import Run, RunSnapshot, place_of, places
from camboard.stability.recipe.setup import moved
from camboard.stability.recipe.transforms import TRIES, random_steps
from camboard.util.arrays import Array, relative_gap

MOST_SWAPS = 24


def try_weights(baseline: Baseline, runs: Sequence[Run], snapshots: Sequence[RunSnapshot]) -> Trial:
    outcomes = [baseline.reference, *(run.build_alone for run in runs[1:] if run.build_alone)]
    spread = moved(outcomes)
    where: dict[str, None] = {}
    for snapshot in snapshots:
        if snapshot.run.build_alone and baseline.differs(snapshot.run.build_alone):
            untried = {key: array for key, array in snapshot.weights.items() if place_of(key) not in where}
            where |= dict.fromkeys(weights_that_matter(baseline, untried))
            if not snapshot.run.fresh_process and (settings := unexplained_places(baseline, snapshot)):
                where |= dict.fromkeys(settings)
                baseline.builds_differ_beyond_weights = True
    if not where:
        return spread, None
    between_launches = not any(
        run.build_alone and baseline.differs(run.build_alone) for run in runs if not run.fresh_process
    )
    if between_launches:
        spread = moved([baseline.reference, *(r.build_alone for r in runs if r.fresh_process and r.build_alone)])
    evidence = (
        f"With the input and all randomness held, {'a fresh process' if between_launches else 'building again'} "
        f"gives {spread}."
    )
    if baseline.builds_differ_beyond_weights:
        fix = fix_for("weights", list(where), baseline.framework, SETTINGS_FIX)
        wording = "each build sets up {where} differently"
        return spread, Finding("weights", tuple(where), fix, evidence, spread, wording=wording)
    evidence += " Swapping in another build's weights for what is named moves the map."
    fix = fix_for("weights", list(where), baseline.framework, LAUNCH_FIX if between_launches else None)
    return spread, Finding("weights", tuple(where), fix, evidence, spread)


def weights_that_matter(baseline: Baseline, weights: Weights) -> list[str]:
    """The modules, or groups of them when they are many, whose other weights move the map on their own."""
    if not weights or not baseline.differs(baseline.outcome(weights=weights)):
        return []
    groups = _grouped(places(weights))
    guilty = [
        name
        for name, members in groups.items()
        if len(groups) == 1
        or baseline.differs(baseline.outcome(weights={k: a for k, a in weights.items() if place_of(k) in members}))
    ]
    return guilty or list(groups)  # each may be too slight alone


def _grouped(names: list[str]) -> dict[str, list[str]]:
    """By the longest name prefixes that make few enough groups."""
    groups: dict[str, list[str]] = {}
    for depth in range(12, 0, -1):
        groups = {}
        for name in names:
            separator = "/" if "/" in name else "."
            groups.setdefault(separator.join(name.split(separator)[:depth]), []).append(name)
        if len(groups) <= MOST_SWAPS:
            break
    return groups


def unexplained_places(baseline: Baseline, snapshot: RunSnapshot) -> list[str]:
    """Where another build parts from the first although it has the same weights, input and seed. Often nowhere."""
    theirs = snapshot.run.build_alone
    if theirs is None or not baseline.differs(theirs, baseline.outcome(weights=snapshot.weights)):
        return []
    with swapped(baseline.model.backend, snapshot.weights):
        ours = fingerprints(baseline.model.holding(*baseline.holds), baseline.input.tensor)
    for site, (taken, given) in ours.items():
        their_taken, their_given = snapshot.fingerprints.get(site, (np.empty(0), np.empty(0)))
        if relative_gap(given, their_given) > ROUNDING:
            if relative_gap(taken, their_taken) <= ROUNDING:
                return [site[0]]
            return [site[0].replace("/", ".").rpartition(".")[0] or baseline.root_name]
    return [baseline.root_name]


def computes_otherwise(baseline: Baseline, snapshot: RunSnapshot) -> bool:
    """Whether a fresh process differs in a way that builds in this one do not."""
    comparable = snapshot.run.fresh_process and snapshot.fingerprints and not baseline.builds_differ_beyond_weights
    return bool(comparable and unexplained_places(baseline, snapshot))


def try_other_processes(baseline: Baseline, snapshots: Sequence[RunSnapshot]) -> Finding | None:
    """A pass that does something else in another process, such as applying the members of a set in turn."""
    elsewhere = [snapshot for snapshot in snapshots if computes_otherwise(baseline, snapshot)]
    where = tuple(dict.fromkeys(name for snapshot in elsewhere for name in unexplained_places(baseline, snapshot)))
    if not where:
        return None
    spread = moved([baseline.reference, *(s.run.build_alone for s in elsewhere if s.run.build_alone)])
    evidence = f"With the same weights, input and seed, a fresh process computes something else: {spread}."
    return Finding("forward", where, LAUNCH_FIX, evidence, spread, wording="{where} works differently in each launch")


def try_input(baseline: Baseline, runs: Sequence[Run]) -> Trial:
    differing = [run for run in runs if run.input_alone]
    outcomes = [run.input_alone or baseline.reference for run in runs]
    preprocess = baseline.input.preprocess
    if not isinstance(preprocess, GivenPreprocess):
        return moved(outcomes), None
    if not any(map(baseline.differs, outcomes)):  # a rare transform may not have struck yet, and inputs are cheap
        outcomes += [baseline.outcome(input_tensor=input_tensor) for input_tensor in _rare_inputs(baseline, len(runs))]
    spread = moved(outcomes)
    if not any(map(baseline.differs, outcomes)):
        return spread, None
    steps = random_steps(preprocess.function, baseline.input.photo.image)
    where = tuple(steps or [callable_name(preprocess.function)])
    between_launches = not steps and all(run.fresh_process for run in differing)
    fix = fix_for("input", where, baseline.framework, LAUNCH_FIX if between_launches else None)
    evidence = f"With the model and its randomness held, preprocessing again gives {spread}."
    return spread, Finding("input", where, fix, evidence, spread)


def _rare_inputs(baseline: Baseline, start: int) -> list[Array]:
    found: list[Array] = []
    for run in range(start, start + TRIES):
        input_tensor = baseline.setup.prepare(baseline.model, run).tensor
        if len(found) < 3 and relative_gap(input_tensor, baseline.input.tensor):
            found.append(input_tensor)
    return found
