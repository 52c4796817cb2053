"""Diagnosing a script as it stands: launch it, compare the launches, then hold what differed and launch again."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from camboard.errors import InputError
from camboard.models.observer.launch import observe
from camboard.models.observer.log import MOST_IMAGES, Log, ReplayPlan
from camboard.stability.conclusion import Conclusion
from camboard.stability.findings import (
    FACTORS,
    GUARD_FIX,
    Factor,
    FactorCheck,
    Finding,
    Kind,
    fix_for,
    trained_afresh,
    verdict,
)
from camboard.stability.recipe.pass_checks import ROUNDING
from camboard.stability.script.divergence import Divergence, divergences, output_gap, pictures_differ, relevant
from camboard.util.jobs import Job
from camboard.util.progress import Progress, silent
from camboard.util.text import listed

MOST_RUNS = 32
_ROUNDS = 3
MOST_EXPERIMENTS = 2 * _ROUNDS + 3 + 1
_SEEN = {
    "weights": "Their weights differed between launches.",
    "input": "The model's input differed between launches.",
    "forward": "Given the same input and weights, the output differed between launches.",
}
_SAMPLING_FIX = "rng = np.random.default_rng(0)  # seed, or remove, the sampling in the CAM code"
_HELD = {"weights": "these weights replayed", "input": "the input replayed", "forward": "the pass seeded"}


def diagnose_script(
    script: Path,
    arguments: Sequence[str] = (),
    runs: int = 3,
    timeout: float = 120,
    experiments: bool = True,
    progress: Progress = silent,
) -> Conclusion:
    """The script really runs, side effects and all: `runs` times, and with `experiments` up to ten more."""
    if not script.is_file():
        raise InputError(f"There is no script {str(script)!r}.")
    if not 2 <= runs <= MOST_RUNS:
        raise InputError(f"A script is diagnosed in 2 to {MOST_RUNS} runs, not {runs}.")
    launch = _Launcher(script.absolute(), list(arguments), timeout, runs, progress)
    first, *others = (launch(ReplayPlan()) for _ in range(runs))
    found = [divergence for other in others for divergence in divergences(first, other)]
    gap = max(output_gap(first, other) for other in others)
    proofs = _prove(found, gap, launch) if experiments and found else {}
    stages = [stage for stage in FACTORS if any(divergence.stage == stage for divergence in found)]
    causes = [_cause(stage, found, first, proofs.get(stage), len(stages)) for stage in stages]
    notes = [f"{listed(c.where)} differed, to no effect on the output." for c in causes if proofs.get(c.kind) is False]
    causes = [cause for cause in causes if proofs.get(cause.kind) is not False]
    if not causes and any(pictures_differ(first, other) for other in others):
        evidence = "Every model call repeated, yet the pictures that the script shows or saves differed."
        causes = [Finding("method", ("the code after the model",), _SAMPLING_FIX, evidence, proved=False)]
    warnings = _batch_statistics(first)
    if experiments and not first.trained and "weights" not in stages:
        warnings += _hidden_by_seeds(first, launch, stages, notes)
    if first.cut_short:
        notes.append(f"Of its many model calls, only the first {MOST_IMAGES - 1} and the last were compared.")
    notes.append("The model's outputs were compared, not the heatmap. To measure the map, diagnose a recipe.")
    same = "identical" if gap == 0 else f"the same but for harmless rounding ({gap:.0e})"
    stable = f"The script is stable: its model calls came out {same} in {runs} launches."
    said = verdict(causes, warnings, stable, "The script's result")
    return Conclusion(script.name, said, causes, warnings, [_check(stage, causes) for stage in FACTORS], notes)


class _Launcher:
    def __init__(self, script: Path, arguments: list[str], timeout: float, runs: int, progress: Progress) -> None:
        self.script, self.arguments, self.timeout, self.runs, self.progress = script, arguments, timeout, runs, progress
        self.count = 0

    def __call__(self, plan: ReplayPlan) -> Log:
        script, arguments = self.script, self.arguments
        self.count += 1
        job = Job(lambda _: observe(script, arguments, plan), {"PYTHONHASHSEED": str(self.count)})
        task = f"Launch {self.count}" + (f" of {self.runs}" if self.count <= self.runs else ", an experiment")
        deadline = time.monotonic() + self.timeout
        try:
            while not job.wait(0.2):
                self.progress(task, min(0.95, (self.count - 1) / (self.runs + 2)))
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{script.name} was still running after {self.timeout:g} seconds, and was stopped. "
                        "If it is only slow, raise --timeout."
                    )
            log = job.result()
        finally:
            job.stop()
        if not any(event.image for event in log.events):
            after = " after its training" * log.trained
            raise InputError(f"{script.name} ran to its end but called no PyTorch or Keras model on an image{after}.")
        if any(np.isnan(part).any() for event in log.events[-1:] for part in event.given):
            raise InputError(f"The model in {script.name} gives NaN, so there is no heatmap to compare.")
        return log


def _prove(found: list[Divergence], natural_gap: float, launch: _Launcher) -> dict[Kind, bool]:
    """Whether each stage alone moves the output; empty if the launches cannot be made to agree.

    Adds to `found` what had been hidden behind an earlier stage.
    """

    def holding(stages: Collection[Factor], recorded: ReplayPlan) -> ReplayPlan:
        weights, inputs = (
            (recorded.weights if "weights" in stages else {}),
            (recorded.inputs if "input" in stages else {}),
        )
        return ReplayPlan(weights, inputs, "forward" in stages)

    for _ in range(_ROUNDS):
        stages = {divergence.stage for divergence in found}
        wanted = ReplayPlan(
            dict.fromkeys(p.event.serial for p in found if p.stage == "weights"),
            dict.fromkeys(p.event.serial for p in found if p.stage == "input"),
        )
        recorded = launch(holding(stages, wanted))
        replayed = launch(recorded.plan)
        if output_gap(recorded, replayed) <= ROUNDING:
            if len(stages) == 1:
                return dict.fromkeys(stages, natural_gap > ROUNDING)
            alone = {stage: launch(holding(stages - {stage}, recorded.plan)) for stage in sorted(stages)}
            return {stage: output_gap(recorded, log) > ROUNDING for stage, log in alone.items()}
        if not (hidden := [divergence for divergence in divergences(recorded, replayed) if divergence not in found]):
            break
        found += hidden
    return {}


def _finding(kind: Kind, found: Sequence[Divergence], framework: str, evidence: str) -> Finding:
    where = tuple(dict.fromkeys(divergence.place for divergence in found))
    lines = tuple(dict.fromkeys(divergence.line for divergence in found if divergence.line))
    return Finding(kind, where, fix_for(kind, where, framework), evidence, proved=False, lines=lines)


def _cause(stage: Factor, found: list[Divergence], log: Log, proof: bool | None, stages: int) -> Finding:
    own = [divergence for divergence in found if divergence.stage == stage]
    finding = _finding(stage, own, log.framework, _SEEN[stage])
    first_image = next(at for at, event in relevant(log).items() if event.image)
    if stage == "weights" and log.trained:
        finding = trained_afresh(finding)
    elif stage == "forward" and log.framework == "torch" and not any(divergence.event.training for divergence in own):
        finding = replace(finding, fix=fix_for(stage, finding.where, "torch", GUARD_FIX))
    elif stage == "input" and all(divergence.event.placeholder for divergence in own):
        finding = replace(finding, wording="the model is given noise, not a photo", fix="image = Image.open(path)")
    elif stage == "input" and all(divergence.position > first_image for divergence in own):
        # The image itself arrived intact, so the later ones are a method's noisy copies of it.
        finding = replace(finding, kind="method", fix=_SAMPLING_FIX)
    if not proof:
        return finding
    others = " and the other causes held" * (stages > 1)
    shown = f" With {_HELD[stage]}{others}, two more launches gave the same output; without, they did not."
    return replace(finding, evidence=finding.evidence + shown, proved=True)


def _batch_statistics(log: Log) -> list[Finding]:
    """By each module's last call: earlier ones may be training or recalibration."""
    last = {event.module: (at, event) for at, event in relevant(log).items()}
    found = [Divergence("forward", at, e, e.module, e.made_at) for at, e in last.values() if e.batch_statistics]
    evidence = "These modules ran in training mode."
    return [_finding("batch-statistics", found, log.framework, evidence)] if found else []


def _hidden_by_seeds(first: Log, launch: _Launcher, known: Collection[Factor], notes: list[str]) -> list[Finding]:
    try:
        unseeded = launch(ReplayPlan(ignore_seeds=True))
    except InputError:
        notes.append("Seeded but untrained weights were not looked for: the script fails without its own seeds.")
        return []
    found = divergences(first, unseeded) if output_gap(first, unseeded) > ROUNDING else []
    if random := list(dict.fromkeys(p.place for p in found if p.stage != "weights" and p.stage not in known)):
        notes.append(f"Only a seed keeps the launches alike: {listed(random)} would vary without it.")
    weights = [divergence for divergence in found if divergence.stage == "weights"]
    evidence = "Launched with the script's seeds ignored, these weights came out different, and so did the output."
    return [replace(_finding("untrained", weights, first.framework, evidence), proved=True)] if weights else []


def _check(stage: Factor, causes: Sequence[Finding]) -> FactorCheck:
    if cause := next((cause for cause in causes if cause.kind == stage), None):
        return FactorCheck(stage, "cause", listed(cause.where, 3))
    if causes and stage not in ("weights", "input") and not all(cause.proved for cause in causes):
        return FactorCheck(stage, "untested", "hidden behind an earlier stage")
    return FactorCheck(stage, *(("untested", "the script's own") if stage == "method" else ("clear", "the same")))
