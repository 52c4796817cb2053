"""The stages that differ from one build to the next: the weights and the input."""

from collections.abc import Sequence

import numpy as np

from camboard.models.backends.base import Weights
from camboard.models.runtime.inputs import GivenPreprocess, callable_name
from camboard.models.runtime.inspection import sketches, swapped
from camboard.stability.findings import LAUNCH_FIX, SETTINGS_FIX, Finding, fix_for
from camboard.stability.recipe.baseline import Lab
from camboard.stability.recipe.pass_checks import ROUNDING, Trial
from camboard.stability.recipe.reruns import Run, Specimen, place_of, places
from camboard.stability.recipe.setup import moved
from camboard.stability.recipe.transforms import TRIES, random_steps
from camboard.util.arrays import Array, relative_gap

MOST_SWAPS = 24


def try_weights(lab: Lab, runs: Sequence[Run], specimens: Sequence[Specimen]) -> Trial:
    outcomes = [lab.reference, *(run.build_alone for run in runs[1:] if run.build_alone)]
    movement = moved(outcomes)
    where: dict[str, None] = {}
    for specimen in specimens:
        if specimen.run.build_alone and lab.differs(specimen.run.build_alone):
            untried = {key: array for key, array in specimen.weights.items() if place_of(key) not in where}
            where |= dict.fromkeys(weights_that_matter(lab, untried))
            if not specimen.run.fresh_process and (settings := unexplained_places(lab, specimen)):
                where |= dict.fromkeys(settings)
                lab.builds_differ_beyond_weights = True
    if not where:
        return movement, None
    between_launches = not any(
        run.build_alone and lab.differs(run.build_alone) for run in runs if not run.fresh_process
    )
    if between_launches:
        movement = moved([lab.reference, *(r.build_alone for r in runs if r.fresh_process and r.build_alone)])
    evidence = (
        f"With the input and all randomness held, {'a fresh process' if between_launches else 'building again'} "
        f"gives {movement}."
    )
    if lab.builds_differ_beyond_weights:
        fix = fix_for("weights", list(where), lab.framework, SETTINGS_FIX)
        wording = "each build sets up {where} differently"
        return movement, Finding("weights", tuple(where), fix, evidence, movement, wording=wording)
    evidence += " Swapping in another build's weights for what is named moves the map."
    fix = fix_for("weights", list(where), lab.framework, LAUNCH_FIX if between_launches else None)
    return movement, Finding("weights", tuple(where), fix, evidence, movement)


def weights_that_matter(lab: Lab, weights: Weights) -> list[str]:
    """The modules, or groups of them when they are many, whose other weights move the map on their own."""
    if not weights or not lab.differs(lab.outcome(weights=weights)):
        return []
    groups = _grouped(places(weights))
    guilty = [
        name
        for name, members in groups.items()
        if len(groups) == 1
        or lab.differs(lab.outcome(weights={k: a for k, a in weights.items() if place_of(k) in members}))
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


def unexplained_places(lab: Lab, specimen: Specimen) -> list[str]:
    """Where another build parts from the first although it has the same weights, input and seed. Often nowhere."""
    theirs = specimen.run.build_alone
    if theirs is None or not lab.differs(theirs, lab.outcome(weights=specimen.weights)):
        return []
    with swapped(lab.backbone.runner, specimen.weights):
        ours = sketches(lab.backbone.holding(*lab.holds), lab.input.planes)
    for site, (taken, given) in ours.items():
        their_taken, their_given = specimen.sketches.get(site, (np.empty(0), np.empty(0)))
        if relative_gap(given, their_given) > ROUNDING:
            if relative_gap(taken, their_taken) <= ROUNDING:
                return [site[0]]
            return [site[0].replace("/", ".").rpartition(".")[0] or lab.root_name]
    return [lab.root_name]


def computes_otherwise(lab: Lab, specimen: Specimen) -> bool:
    """Whether a fresh process differs in a way that builds in this one do not."""
    comparable = specimen.run.fresh_process and specimen.sketches and not lab.builds_differ_beyond_weights
    return bool(comparable and unexplained_places(lab, specimen))


def try_other_processes(lab: Lab, specimens: Sequence[Specimen]) -> Finding | None:
    """A pass that does something else in another process, such as applying the members of a set in turn."""
    elsewhere = [specimen for specimen in specimens if computes_otherwise(lab, specimen)]
    where = tuple(dict.fromkeys(name for specimen in elsewhere for name in unexplained_places(lab, specimen)))
    if not where:
        return None
    movement = moved([lab.reference, *(s.run.build_alone for s in elsewhere if s.run.build_alone)])
    evidence = f"With the same weights, input and seed, a fresh process computes something else: {movement}."
    return Finding("forward", where, LAUNCH_FIX, evidence, movement, wording="{where} works differently in each launch")


def try_input(lab: Lab, runs: Sequence[Run]) -> Trial:
    differing = [run for run in runs if run.input_alone]
    outcomes = [run.input_alone or lab.reference for run in runs]
    preprocess = lab.input.preprocess
    if not isinstance(preprocess, GivenPreprocess):
        return moved(outcomes), None
    if not any(map(lab.differs, outcomes)):  # a rare transform may not have struck yet, and inputs are cheap
        outcomes += [lab.outcome(planes=planes) for planes in _rare_inputs(lab, len(runs))]
    movement = moved(outcomes)
    if not any(map(lab.differs, outcomes)):
        return movement, None
    steps = random_steps(preprocess.function, lab.input.photo.image)
    where = tuple(steps or [callable_name(preprocess.function)])
    between_launches = not steps and all(run.fresh_process for run in differing)
    fix = fix_for("input", where, lab.framework, LAUNCH_FIX if between_launches else None)
    evidence = f"With the model and its randomness held, preprocessing again gives {movement}."
    return movement, Finding("input", where, fix, evidence, movement)


def _rare_inputs(lab: Lab, start: int) -> list[Array]:
    found: list[Array] = []
    for run in range(start, start + TRIES):
        planes = lab.bench.prepare(lab.backbone, run).planes
        if len(found) < 3 and relative_gap(planes, lab.input.planes):
            found.append(planes)
    return found
