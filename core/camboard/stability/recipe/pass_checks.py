"""The stages inside one build: the forward pass, the arithmetic and the method."""

import numpy as np

from camboard.methods import METHODS
from camboard.models.backends.graph import CallSite
from camboard.models.randomness import generator_states
from camboard.models.runtime.inspection import ROOT, departures, kernel_hold, output_replay, record
from camboard.models.tracing.trace import watch_sites
from camboard.stability.findings import GUARD_FIX, Finding, fix_for
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.setup import RunMaps, moved
from camboard.stability.spread import Spread
from camboard.util.arrays import relative_gap
from camboard.util.progress import Progress

ROUNDING = 1e-4  # a module's output differing by less than this, for one input, is rounding
_REPEATS = 6
_RARE_TRIES = 128
Trial = tuple[Spread, Finding | None]


def try_forward(baseline: Baseline, count: int, progress: Progress) -> Trial:
    """Also teaches the lab how to hold the pass, which every later experiment needs."""
    free = [baseline.reference]
    for run in range(1, count):
        progress("Repeating the forward pass", run / count)
        free.append(baseline.outcome(holds=[baseline.setup.forward(run), kernel_hold]))
    numbers = list(range(1, count))
    if not moved(free).visible and (rare := _rare_passes(baseline, count, progress)):
        numbers += rare
        free += [baseline.outcome(holds=[baseline.setup.forward(run), kernel_hold]) for run in rare]
    spread = moved(free)
    if not spread.visible:
        return spread, None
    seeded = _hold_pass(baseline)
    gaps = _departures(baseline, numbers)
    sites = [site for site, gap in gaps.items() if gap > ROUNDING]
    if not sites and baseline.floor > spread.largest / 2:
        return spread, None  # nothing but rounding, which is for the kernels to answer
    sites = _reaching_the_score(baseline, sites or list(gaps)) or [ROOT]
    where = tuple(dict.fromkeys(module or baseline.root_name for module, _ in sites))
    evidence = f"With one build and one input, repeating the pass gives {spread}."
    if not seeded:
        evidence += " No seed reaches this randomness."
    deployed = baseline.model.holding()
    deployed.as_given = False
    in_eval = [baseline.outcome(model=deployed, holds=[baseline.setup.forward(run)]) for run in range(count // 2)]
    if cured := not moved(in_eval).visible:
        evidence += " In eval mode the map repeats."
    template = None if cured or baseline.framework == "keras" else GUARD_FIX
    return spread, Finding("forward", where, fix_for("forward", where, baseline.framework, template), evidence, spread)


def _rare_passes(baseline: Baseline, start: int, progress: Progress) -> list[int]:
    """A pass that draws random numbers to no effect so far may strike only rarely, so it gets many cheap tries."""
    held, input_tensor = baseline.model.holding(*baseline.holds), baseline.input.tensor
    with held.running():
        before = generator_states()
        logits = held.backend.run(input_tensor[None]).logits
        if generator_states() == before:
            return []
    found: list[int] = []
    for run in range(start, start + _RARE_TRIES):
        progress("Looking for rare randomness", 1)
        with baseline.model.holding(baseline.setup.forward(run), kernel_hold).running():
            found += [run] * (relative_gap(held.backend.run(input_tensor[None]).logits, logits) > ROUNDING)
        if len(found) == 3:
            break
    return found


def _hold_pass(baseline: Baseline) -> bool:
    """Adds holds until the pass repeats, and says whether a seed was enough."""

    def repeats() -> bool:
        baseline.reference, baseline.floor = baseline.outcome(), 0.0
        baseline.floor = max(baseline.outcome().distance(baseline.reference) for _ in range(_REPEATS))
        return baseline.floor < ROUNDING

    if repeats():
        return True
    held, input_tensor = baseline.model.holding(*baseline.holds), baseline.input.tensor
    baseline.holds.append(baseline.model.backend.noise_replay(lambda: held.predict(input_tensor)))
    if not repeats():
        held = baseline.model.holding(*baseline.holds)
        recording = record(held, input_tensor)
        sites = {
            s for _ in range(_REPEATS) for s, gap in departures(held, input_tensor, recording).items() if gap > ROUNDING
        }
        baseline.holds.append(output_replay(recording, sites))
        repeats()
    return False


def _departures(baseline: Baseline, numbers: list[int]) -> dict[CallSite, float]:
    """Over several passes, since stochastic depth drops a block only now and then."""
    input_tensor = baseline.input.tensor
    recording = record(baseline.model.holding(baseline.setup.forward(0), kernel_hold), input_tensor)
    gaps: dict[CallSite, float] = {}
    for run in numbers:
        for site, gap in departures(
            baseline.model.holding(baseline.setup.forward(run), kernel_hold), input_tensor, recording
        ).items():
            gaps[site] = max(gap, gaps.get(site, 0))
    return {site: gaps[site] for site in recording.given if site in gaps}


def _reaching_the_score(baseline: Baseline, sites: list[CallSite]) -> list[CallSite]:
    """Less those whose output the score never uses, such as the dropout of an auxiliary head."""
    model = baseline.model.holding(baseline.setup.forward(0))
    with model.running():
        _, handles, run = watch_sites(model.backend, baseline.input.tensor[None], [s for s in sites if s != ROOT])
        weights = np.random.default_rng(0).standard_normal(run.logits.shape)
        gradients = dict(zip(handles, run.vjp(weights, list(handles.values())), strict=True)) if handles else {}
    return [site for site in sites if site not in gradients or gradients[site] is not None] or sites


def try_kernels(baseline: Baseline, count: int, forward: Trial, elsewhere: list[RunMaps]) -> Trial:
    """`elsewhere` holds other processes' maps of the same run, since autotuning happens once per process."""
    spread, cause = forward
    if baseline.model.backend.device != "cpu":
        holds = [hold for hold in baseline.holds if hold is not kernel_hold]
        spread = moved([*(baseline.outcome(holds=holds) for _ in range(count)), *elsewhere])
    elif cause is not None:
        spread = moved([baseline.reference, *(baseline.outcome() for _ in range(_REPEATS))])
    if not spread.visible or (cause is not None and spread.largest <= 2 * baseline.floor):
        return spread, None
    where = (baseline.model.backend.kernel_setting(),)
    evidence = f"With weights, input and randomness held, rounding alone gives {spread}."
    return spread, Finding("kernels", where, fix_for("kernels", where, baseline.framework), evidence, spread)


def try_method(baseline: Baseline, count: int, progress: Progress) -> Trial | None:
    method = METHODS[baseline.setup.method]
    if not method.samples:
        return None
    outcomes = [baseline.reference]
    for sample in range(1, count):
        progress(f"Resampling {method.title}", sample / count)
        outcomes.append(baseline.outcome(sample=sample))
    spread = moved(outcomes)
    if not any(map(baseline.differs, outcomes)):
        return spread, None
    evidence = f"With the model and its input held, the method's own sampling gives {spread}."
    return spread, Finding("method", (method.name,), fix_for("method", [method.name], ""), evidence, spread)
