"""The stages inside one build: the forward pass, the arithmetic and the method."""

import numpy as np

from camboard.methods import METHODS
from camboard.models.backends.graph import Site
from camboard.models.randomness import generator_states
from camboard.models.runtime.inspection import ROOT, departures, kernel_hold, output_replay, record
from camboard.models.tracing.trace import watch_sites
from camboard.stability.findings import GUARD_FIX, Finding, fix_for
from camboard.stability.recipe.baseline import Lab
from camboard.stability.recipe.setup import Outcome, moved
from camboard.stability.spread import Movement
from camboard.util.arrays import relative_gap
from camboard.util.progress import Progress

ROUNDING = 1e-4  # a module's output differing by less than this, for one input, is rounding
_REPEATS = 6
_RARE_TRIES = 128
Trial = tuple[Movement, Finding | None]


def try_forward(lab: Lab, count: int, progress: Progress) -> Trial:
    """Also teaches the lab how to hold the pass, which every later experiment needs."""
    free = [lab.reference]
    for run in range(1, count):
        progress("Repeating the forward pass", run / count)
        free.append(lab.outcome(holds=[lab.bench.forward(run), kernel_hold]))
    numbers = list(range(1, count))
    if not moved(free).visible and (rare := _rare_passes(lab, count, progress)):
        numbers += rare
        free += [lab.outcome(holds=[lab.bench.forward(run), kernel_hold]) for run in rare]
    movement = moved(free)
    if not movement.visible:
        return movement, None
    seeded = _hold_pass(lab)
    gaps = _departures(lab, numbers)
    sites = [site for site, gap in gaps.items() if gap > ROUNDING]
    if not sites and lab.floor > movement.largest / 2:
        return movement, None  # nothing but rounding, which is for the kernels to answer
    sites = _reaching_the_score(lab, sites or list(gaps)) or [ROOT]
    where = tuple(dict.fromkeys(module or lab.root_name for module, _ in sites))
    evidence = f"With one build and one input, repeating the pass gives {movement}."
    if not seeded:
        evidence += " No seed reaches this randomness."
    deployed = lab.backbone.holding()
    deployed.as_given = False
    in_eval = [lab.outcome(backbone=deployed, holds=[lab.bench.forward(run)]) for run in range(count // 2)]
    if cured := not moved(in_eval).visible:
        evidence += " In eval mode the map repeats."
    template = None if cured or lab.framework == "keras" else GUARD_FIX
    return movement, Finding("forward", where, fix_for("forward", where, lab.framework, template), evidence, movement)


def _rare_passes(lab: Lab, start: int, progress: Progress) -> list[int]:
    """A pass that draws random numbers to no effect so far may strike only rarely, so it gets many cheap tries."""
    held, planes = lab.backbone.holding(*lab.holds), lab.input.planes
    with held.session():
        before = generator_states()
        logits = held.runner.run(planes[None]).logits
        if generator_states() == before:
            return []
    found: list[int] = []
    for run in range(start, start + _RARE_TRIES):
        progress("Looking for rare randomness", 1)
        with lab.backbone.holding(lab.bench.forward(run), kernel_hold).session():
            found += [run] * (relative_gap(held.runner.run(planes[None]).logits, logits) > ROUNDING)
        if len(found) == 3:
            break
    return found


def _hold_pass(lab: Lab) -> bool:
    """Adds holds until the pass repeats, and says whether a seed was enough."""

    def repeats() -> bool:
        lab.reference, lab.floor = lab.outcome(), 0.0
        lab.floor = max(lab.outcome().distance(lab.reference) for _ in range(_REPEATS))
        return lab.floor < ROUNDING

    if repeats():
        return True
    held, planes = lab.backbone.holding(*lab.holds), lab.input.planes
    lab.holds.append(lab.backbone.runner.noise_replay(lambda: held.predict(planes)))
    if not repeats():
        held = lab.backbone.holding(*lab.holds)
        recording = record(held, planes)
        sites = {s for _ in range(_REPEATS) for s, gap in departures(held, planes, recording).items() if gap > ROUNDING}
        lab.holds.append(output_replay(recording, sites))
        repeats()
    return False


def _departures(lab: Lab, numbers: list[int]) -> dict[Site, float]:
    """Over several passes, since stochastic depth drops a block only now and then."""
    planes = lab.input.planes
    recording = record(lab.backbone.holding(lab.bench.forward(0), kernel_hold), planes)
    gaps: dict[Site, float] = {}
    for run in numbers:
        for site, gap in departures(
            lab.backbone.holding(lab.bench.forward(run), kernel_hold), planes, recording
        ).items():
            gaps[site] = max(gap, gaps.get(site, 0))
    return {site: gaps[site] for site in recording.given if site in gaps}


def _reaching_the_score(lab: Lab, sites: list[Site]) -> list[Site]:
    """Less those whose output the score never uses, such as the dropout of an auxiliary head."""
    backbone = lab.backbone.holding(lab.bench.forward(0))
    with backbone.session():
        _, handles, run = watch_sites(backbone.runner, lab.input.planes[None], [s for s in sites if s != ROOT])
        weights = np.random.default_rng(0).standard_normal(run.logits.shape)
        gradients = dict(zip(handles, run.pull(weights, list(handles.values())), strict=True)) if handles else {}
    return [site for site in sites if site not in gradients or gradients[site] is not None] or sites


def try_kernels(lab: Lab, count: int, forward: Trial, elsewhere: list[Outcome]) -> Trial:
    """`elsewhere` holds other processes' maps of the same run, since autotuning happens once per process."""
    movement, cause = forward
    if lab.backbone.runner.device != "cpu":
        holds = [hold for hold in lab.holds if hold is not kernel_hold]
        movement = moved([*(lab.outcome(holds=holds) for _ in range(count)), *elsewhere])
    elif cause is not None:
        movement = moved([lab.reference, *(lab.outcome() for _ in range(_REPEATS))])
    if not movement.visible or (cause is not None and movement.largest <= 2 * lab.floor):
        return movement, None
    where = (lab.backbone.runner.kernel_setting(),)
    evidence = f"With weights, input and randomness held, rounding alone gives {movement}."
    return movement, Finding("kernels", where, fix_for("kernels", where, lab.framework), evidence, movement)


def try_method(lab: Lab, count: int, progress: Progress) -> Trial | None:
    method = METHODS[lab.bench.method]
    if not method.samples:
        return None
    outcomes = [lab.reference]
    for sample in range(1, count):
        progress(f"Resampling {method.title}", sample / count)
        outcomes.append(lab.outcome(sample=sample))
    movement = moved(outcomes)
    if not any(map(lab.differs, outcomes)):
        return movement, None
    evidence = f"With the model and its input held, the method's own sampling gives {movement}."
    return movement, Finding("method", (method.name,), fix_for("method", [method.name], ""), evidence, movement)
