"""Does the map move within one build and for one input? The forward pass, the arithmetic or the method can do that."""

from collections.abc import Sequence
from dataclasses import dataclass

from camboard.methods import METHODS
from camboard.models.interventions import DeterministicKernels, EvalMode, Intervention
from camboard.models.runtime.inspection import ROOT, CallSite
from camboard.stability.observations import FactorResult, Symptom
from camboard.stability.recipe.baseline import REPEATS, Baseline
from camboard.stability.recipe.reruns import RunSnapshot
from camboard.stability.recipe.setup import RunMaps, spread_of_runs
from camboard.stability.spread import ROUNDING, Spread
from camboard.util.arrays import relative_gap
from camboard.util.progress import Progress

_RARE_TRIES = 128
_ENOUGH_RARE_PASSES = 3


@dataclass(frozen=True)
class RepeatedPasses:
    """What came of repeating the forward pass with other seeds, while all else was held."""

    count: int  # how many passes were asked for
    runs: list[int]  # the runs whose seeds were used
    spread: Spread


def repeat_pass(baseline: Baseline, count: int, progress: Progress) -> RepeatedPasses:
    """Repeats the pass `count` times. If the map stays still, looks further for randomness that strikes rarely."""
    runs, maps = list(range(1, count)), [baseline.maps]
    for run in runs:
        progress("Repeating the forward pass", run / count)
        maps.append(baseline.rerun(interventions=_pass_of(baseline, run)))
    if not spread_of_runs(maps).visible:
        rare = _rare_passes(baseline, count, progress)
        runs += rare
        maps += [baseline.rerun(interventions=_pass_of(baseline, run)) for run in rare]
    return RepeatedPasses(count, runs, spread_of_runs(maps))


def check_forward(baseline: Baseline, repeated: RepeatedPasses) -> FactorResult:
    """Names the modules that made the repeated passes differ, and tries whether eval mode stops them."""
    spread = repeated.spread
    if not spread.visible:
        return FactorResult(spread=spread)
    gaps = _varying_calls(baseline, repeated.runs)
    sites = [site for site, gap in gaps.items() if gap > ROUNDING]
    if not sites and baseline.noise_floor > spread.largest / 2:
        return FactorResult(spread=spread)  # nothing but rounding, which `check_kernels` reports
    sites = sites or list(gaps)
    inspector = baseline.model.under(baseline.setup.forward_seed(0)).inspector
    sites = inspector.reaching_the_output(baseline.input.values, sites) or sites or [ROOT]
    where = tuple(dict.fromkeys(module or baseline.root_name for module, _ in sites))
    evidence = f"With one build and one input, repeating the pass gives {spread}."
    if baseline.replays:
        evidence += " No seed reaches this randomness."
    seeds = map(baseline.setup.forward_seed, range(repeated.count // 2))
    in_eval_mode = [baseline.rerun(interventions=[EvalMode(), seed]) for seed in seeds]
    if spread_of_runs(in_eval_mode).visible:
        return FactorResult(Symptom("forward", where, evidence, spread, "survives eval mode"))
    return FactorResult(Symptom("forward", where, f"{evidence} In eval mode the map repeats.", spread))


def check_kernels(
    baseline: Baseline, repeated: RepeatedPasses, forward: FactorResult, snapshots: Sequence[RunSnapshot]
) -> FactorResult:
    """Measures what the order of the arithmetic alone does to the map. `forward` is the result of `check_forward`."""
    if baseline.model.device != "cpu":
        here = [baseline.rerun(interventions=baseline.held_randomness) for _ in range(repeated.count)]
        # cuDNN tunes its kernels once per process, so other processes' maps of the same run count too.
        spread = spread_of_runs([*here, *_maps_moved_only_by_kernels(baseline, snapshots)])
    elif forward.symptom:
        spread = spread_of_runs([baseline.maps, *(baseline.rerun() for _ in range(REPEATS))])
    else:
        spread = repeated.spread
    if not spread.visible or (forward.symptom and spread.largest <= 2 * baseline.noise_floor):
        return FactorResult(spread=spread)
    evidence = f"With weights, input and randomness held, rounding alone gives {spread}."
    return FactorResult(Symptom("kernels", (baseline.model.inspector.kernel_settings,), evidence, spread))


def check_method(baseline: Baseline, count: int, progress: Progress) -> FactorResult:
    """Lets a method that draws random samples draw other ones, while all else is held."""
    method = METHODS[baseline.setup.method]
    if not method.is_random:
        return FactorResult(remark="has no randomness of its own")
    maps = [baseline.maps]
    for sample in range(1, count):
        progress(f"Resampling {method.title}", sample / count)
        maps.append(baseline.rerun(sample=sample))
    spread = spread_of_runs(maps)
    if not any(map(baseline.differs, maps)):
        return FactorResult(spread=spread)
    evidence = f"With the model and its input held, the method's own sampling gives {spread}."
    return FactorResult(Symptom("method", (method.name,), evidence, spread))


def _pass_of(baseline: Baseline, run: int) -> tuple[Intervention, ...]:
    """This run's randomness, with the arithmetic held."""
    return baseline.setup.forward_seed(run), DeterministicKernels()


def _rare_passes(baseline: Baseline, first_run: int, progress: Progress) -> list[int]:
    """Tries many seeds for a few that change the logits, if the pass draws random numbers at all. Gives their runs."""
    held, values = baseline.model.under(*baseline.held_pass), baseline.input.values
    if not held.inspector.draws_random_numbers(values):
        return []
    logits, found = held.predict(values).logits, []
    for run in range(first_run, first_run + _RARE_TRIES):
        progress("Looking for rare randomness", 1)
        if relative_gap(baseline.model.under(*_pass_of(baseline, run)).predict(values).logits, logits) > ROUNDING:
            found.append(run)
        if len(found) == _ENOUGH_RARE_PASSES:
            break
    return found


def _varying_calls(baseline: Baseline, runs: list[int]) -> dict[CallSite, float]:
    """Each call's largest gap to the first pass. Many passes are needed, as stochastic depth drops a block rarely."""
    values = baseline.input.values
    recording = baseline.model.under(*_pass_of(baseline, 0)).inspector.record(values)
    gaps: dict[CallSite, float] = {}
    for run in runs:
        inspector = baseline.model.under(*_pass_of(baseline, run)).inspector
        for site, gap in inspector.differences_from(recording, values).items():
            gaps[site] = max(gap, gaps.get(site, 0))
    return {site: gaps[site] for site in recording.outputs if site in gaps}


def _maps_moved_only_by_kernels(baseline: Baseline, snapshots: Sequence[RunSnapshot]) -> list[RunMaps]:
    """Fresh processes' maps with the arithmetic left free. Only those count that match the first run with it held."""
    pairs = [(one.run.free_kernels, one.run.build_alone) for one in snapshots if not one.weights]
    return [free for free, held in pairs if free and held and not baseline.differs(held)]
