"""The order of a diagnosis: rerun, try each stage alone, look for silent faults, then hold every cause and rerun."""

import gc
from collections.abc import Sequence

from camboard.errors import InputError
from camboard.explain.provenance import record_of
from camboard.explain.study import Study
from camboard.methods import METHODS
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import fingerprints
from camboard.stability.findings import FACTORS, Factor, FactorCheck, Finding, trained_afresh, verdict
from camboard.stability.recipe import build_checks, faults, pass_checks
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.pass_checks import Trial
from camboard.stability.recipe.proof import with_causes_held
from camboard.stability.recipe.reruns import (
    FRESH_PROCESSES,
    PICTURED_RUNS,
    Run,
    RunSnapshot,
    changed_weights,
    fresh_processes,
    places,
)
from camboard.stability.recipe.setup import RunMaps, RunSetup, moved
from camboard.stability.recipe.variance import Variance, effective_rank
from camboard.stability.spread import Spread
from camboard.util.arrays import Array, relative_gap
from camboard.util.progress import Progress, part_of, silent
from camboard.util.text import listed, without_folders
from camboard.util.user_code import users_traceback

LEAST_RUNS, MOST_RUNS = 2, 256
_LEAST_TRIALS = 12  # of a stage within one build, where a trial is only a pass
_SNAPSHOTS = 2


def diagnose_study(study: Study, runs: int = 16, progress: Progress = silent) -> Diagnosis:
    """The study's one model, at its one layer, method and class."""
    question = study.question
    if not LEAST_RUNS <= runs <= MOST_RUNS:
        raise InputError(f"A diagnosis takes {LEAST_RUNS} to {MOST_RUNS} runs, not {runs}.")
    if max(map(len, (study.recipes, question.layers, question.methods, question.classes))) > 1:
        raise InputError("A diagnosis takes one model, one layer, one method and one class.")
    recipe = question.applied_to(study.recipes[0])
    setup = RunSetup(recipe, study.photo, question.methods[0], question.score, question.seed)
    progress(f"Building {recipe.name}", 0)
    try:
        with users_traceback(f"Running {recipe.name}"):
            baseline = Baseline(setup, next(iter(question.layers), None), next(iter(question.classes), None))
            return _Procedure(baseline, runs, progress).diagnosis(study)
    except InputError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise InputError("A BatchNorm is in training mode, and cannot run on one image. Call model.eval().") from error


class _Procedure:
    def __init__(self, baseline: Baseline, count: int, progress: Progress) -> None:
        self.baseline, self.setup, self.count, self.progress = baseline, baseline.setup, count, progress
        self.live = baseline.setup.recipe.live
        self.same_model = False
        self.runs: list[Run] = []
        self.snapshots: list[RunSnapshot] = []
        self.notes = ["A live model cannot be built again, so its weights were not tested."] * self.live

    def diagnosis(self, study: Study) -> Diagnosis:
        baseline, trials = self.baseline, max(_LEAST_TRIALS, min(self.count, 32))
        forward = pass_checks.try_forward(baseline, trials, part_of(self.progress, 0.05, 0.2))
        self._rerun(repeats_itself=forward[0].largest == 0 and baseline.model.backend.device == "cpu")
        baseline.check_not_empty([run.natural for run in self.runs])
        self.progress("Trying each stage alone", 0.8)
        found: dict[Factor, Trial | None] = {
            "weights": None if self.live else build_checks.try_weights(baseline, self.runs, self.snapshots),
            "input": build_checks.try_input(baseline, self.runs),
            "forward": forward,
            "kernels": pass_checks.try_kernels(baseline, trials, forward, self._rounding_elsewhere()),
            "method": pass_checks.try_method(baseline, min(trials, self.count + 2), part_of(self.progress, 0.82, 0.9)),
        }
        if forward[1] is None and (elsewhere := build_checks.try_other_processes(baseline, self.snapshots)):
            found["forward"] = (elsewhere.spread or forward[0], elsewhere)
        causes = [trial[1] for trial in found.values() if trial and trial[1]]

        self.progress("Looking for faults that repeat", 0.9)
        variance = Variance(self.runs, effective_rank(baseline.cell.activation), len(baseline.cell.activation))
        seeded = None if self.live else faults.untrained(baseline, variance.changed_modules, self.notes)
        warnings = [fault for fault in (seeded, faults.batch_statistics(baseline)) if fault]
        causes = [trained_afresh(cause) if baseline.trains and cause.kind == "weights" else cause for cause in causes]
        if stateful := baseline.model.backend.stateful:
            self.notes.append(f"{listed(stateful)} kept state from a pass, so a second pass differs from the first.")

        self.progress("Rerunning with every cause held", 0.95)
        after = with_causes_held(baseline, causes, self.snapshots, self.count) if causes else []
        remaining = moved(after) if after else None
        before = moved([run.natural for run in self.runs])
        if before.visible and not causes:
            causes = [self._unplaced(str(before))]
        if remaining and remaining.visible:
            self.notes.append(f"Some variance is left unexplained. With every cause held: {remaining}.")
        if self.same_model and not variance.changed_modules:
            self.notes.append("The recipe returns one model that already exists. Build it inside the function.")
            found["weights"] = None
        varied_input = any(run.picture for run in self.runs)
        return Diagnosis(
            name=baseline.model.name,
            verdict=verdict(causes, warnings, self._stable_sentence(before, rebuilt=found["weights"] is not None)),
            causes=causes,
            warnings=warnings,
            stages=[self._check(stage, found[stage], causes, variance) for stage in FACTORS],
            notes=self.notes,
            study=study,
            layer=self.setup.layer,
            method=self.setup.method,
            class_index=baseline.cell.class_index,
            variance=variance,
            after=[outcome.map for outcome in after],
            remaining=remaining,
            labels=baseline.explainer.labels,
            backdrop=(baseline.input.picture, baseline.cell.window) if varied_input else baseline.cell.backdrop,
            window=baseline.cell.window,
            record=record_of(baseline.explainer),
        )

    def _rerun(self, repeats_itself: bool) -> None:
        fresh = 0 if self.live else min(FRESH_PROCESSES, self.count // 2)
        for number in range(self.count - fresh):
            self._run_here(number, repeats_itself)
        try:
            self._run_elsewhere(range(self.count - fresh, self.count))
        except InputError as error:
            self.notes.append(f"Fresh processes were not tested: {without_folders(str(error).splitlines()[-1])}")
            for number in range(len(self.runs), self.count):
                self._run_here(number, repeats_itself)

    def _run_here(self, number: int, repeats_itself: bool) -> None:
        baseline, setup = self.baseline, self.setup
        self.progress(f"Run {number + 1} of {self.count}", 0.2 + 0.5 * number / self.count)
        model = baseline.model if self.live or number == 0 else setup.build(number, baseline.model)
        weights = {} if model is baseline.model else changed_weights(model, baseline.digests)
        own = setup.prepare(model, number) if number else baseline.input
        run = Run(number, setup.outcome(model, own, [setup.forward(number)], number, stages=True), places(weights))
        self._add(run, own.tensor)
        if model is baseline.model:
            return
        self.same_model |= model.backend.network is baseline.model.backend.network
        held_already = repeats_itself and run.input_alone is None and not METHODS[setup.method].samples
        run.build_alone = run.natural if held_already else baseline.outcome(model=model)
        if len(self.snapshots) < _SNAPSHOTS and baseline.differs(run.build_alone):
            taken = fingerprints(model.holding(*baseline.holds), baseline.input.tensor)
            self.snapshots.append(RunSnapshot(run, own.tensor, weights, taken))
        if baseline.framework == "keras":
            del model
            gc.collect()  # a Keras model is held by its own cycles

    def _run_elsewhere(self, numbers: range) -> None:
        baseline = self.baseline
        with fresh_processes(
            self.setup, numbers, baseline.digests, baseline.input.tensor, list(baseline.model.backend.modules)
        ) as jobs:
            for job in jobs:
                while not job.wait(0.2):
                    self.progress(f"Run {len(self.runs) + 1} of {self.count}, in a fresh process", 0.75)
                snapshot = job.result()
                if len(baseline.holds) > len(
                    self.setup.held()
                ):  # replayed values do not travel, so its weights come here
                    snapshot.run.build_alone, snapshot.fingerprints = baseline.outcome(weights=snapshot.weights), {}
                self._add(snapshot.run, snapshot.tensor)
                self.snapshots.append(snapshot)

    def _add(self, run: Run, input_tensor: Array) -> None:
        if relative_gap(input_tensor, self.baseline.input.tensor):
            run.input_alone = self.baseline.outcome(input_tensor=input_tensor)
            if run.number < PICTURED_RUNS:
                run.picture = ModelInput(self.setup.photo, input_tensor, self.baseline.input.preprocess).picture
        self.runs.append(run)

    def _rounding_elsewhere(self) -> list[RunMaps]:
        """Other processes' maps that nothing but their arithmetic can have moved."""
        baseline = self.baseline
        if baseline.model.backend.device == "cpu":
            return []
        alike = [s.run for s in self.snapshots if s.run.fresh_process and s.run.build_alone and not s.weights]
        return [
            run.unheld_kernels
            for run in alike
            if run.unheld_kernels and not baseline.differs(run.build_alone or run.natural)
        ]

    def _unplaced(self, before: str) -> Finding:
        """Runs that differ are never called stable, even when no stage moves the map alone."""
        evidence = f"The runs differ ({before}), but no stage did it alone. It may strike rarely: try more runs."
        return Finding("forward", (self.baseline.root_name,), "# Diagnose again with --runs 64", evidence, proved=False)

    def _stable_sentence(self, spread: Spread, rebuilt: bool) -> str:
        same = "identical" if spread.largest == 0 else f"the same but for harmless rounding ({spread})"
        fresh = sum(run.fresh_process for run in self.runs)
        where = f", {fresh} of them in fresh processes," if fresh else ""
        untested = "" if rebuilt else " Its weights were not tested, since it was not built again."
        return f"The map is stable: {len(self.runs)} runs{where} came out {same}.{untested}"

    def _check(self, stage: Factor, trial: Trial | None, causes: Sequence[Finding], variance: Variance) -> FactorCheck:
        if cause := next((cause for cause in causes if cause.kind == stage), None):
            return FactorCheck(stage, "cause", listed(cause.where, 3))
        if trial is None:
            return FactorCheck(
                stage, *(("clear", "draws no samples") if stage == "method" else ("untested", "not built again"))
            )
        if stage == "weights" and variance.changed_modules:
            return FactorCheck(stage, "harmless", f"{listed(variance.changed_modules, 2)} differ, to no effect")
        if trial[0].visible:
            return FactorCheck(stage, "clear", "adds nothing of its own")
        return FactorCheck(stage, "harmless" if trial[0].largest else "clear", str(trial[0]))
