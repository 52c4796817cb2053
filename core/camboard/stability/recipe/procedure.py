"""The steps of a recipe's diagnosis: rerun it, try each factor alone, look for faults that repeat, hold the causes."""

from camboard.errors import InputError
from camboard.explain.provenance import record_of
from camboard.explain.study import Study
from camboard.methods import METHODS
from camboard.models.loading.read_files import Stamps, changed_files
from camboard.models.observer.log import SkippedKeys
from camboard.stability.conclusion import conclude
from camboard.stability.findings import Factor
from camboard.stability.fixes.reading import code_of_recipe
from camboard.stability.observations import Difference, FactorResult, Observations, changed_meanwhile, symptoms_of
from camboard.stability.recipe import build_checks, faults, pass_checks
from camboard.stability.recipe.baseline import Baseline, first_run, with_pass_held
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.input_check import check_input
from camboard.stability.recipe.proof import with_causes_held
from camboard.stability.recipe.reruns import Reruns, collect_runs
from camboard.stability.recipe.setup import spread_of_runs
from camboard.stability.recipe.variance import Variance, effective_rank
from camboard.stability.spread import Spread
from camboard.util.files import content_digest
from camboard.util.progress import Progress, part_of, silent
from camboard.util.text import listed
from camboard.util.user_code import users_traceback

LEAST_RUNS, MOST_RUNS = 2, 256
_LEAST_PASSES, _MOST_PASSES = 12, 32  # for a factor within one build, where a trial costs only a pass
_RUNS_FOR_RARE_CAUSES = 64


def diagnose_study(study: Study, runs: int = 16, progress: Progress = silent) -> Diagnosis:
    """Diagnoses the study's one model, at its one layer, method and class."""
    question, name = study.question, study.recipes[0].name
    if not LEAST_RUNS <= runs <= MOST_RUNS:
        raise InputError(f"A diagnosis takes {LEAST_RUNS} to {MOST_RUNS} runs, not {runs}.")
    if max(map(len, (study.recipes, question.layers, question.methods))) > 1 or question.asked > 1:
        raise InputError("A diagnosis takes one model, one layer, one method and one class or other target.")
    progress(f"Building {name}", 0)
    files: Stamps = {}
    try:
        with users_traceback(f"Running {name}"):
            return _diagnose(study, runs, files, progress)
    except InputError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise InputError("A BatchNorm is in training mode, and cannot run on one image. Call model.eval().") from error
    finally:  # An edit would pass for a cause, or be the reason for an error.
        if changed := changed_files(files):
            raise changed_meanwhile(changed)


def _diagnose(study: Study, count: int, files: Stamps, progress: Progress) -> Diagnosis:
    baseline = first_run(study, files)
    contents = {str(path): content_digest(path) for path in files}
    passes = max(_LEAST_PASSES, min(count, _MOST_PASSES))
    repeated = pass_checks.repeat_pass(baseline, passes, part_of(progress, 0.05, 0.2))
    if repeated.spread.visible:  # no other factor can be tried alone until the pass is held
        baseline = with_pass_held(baseline)
    pass_repeats = repeated.spread.largest == 0 and baseline.model.device == "cpu"
    reruns = collect_runs(baseline, count, pass_repeats, progress)
    if not any(run.natural.map.any() or run.natural.own_map.any() for run in reruns.runs):
        # Blank maps all agree, which must not pass for stable.
        raise InputError(f"There is no map to diagnose at {baseline.cell.layer}. {baseline.cell.note}")
    activation = baseline.cell.capture.activations[baseline.setup.layer]
    mixes_channels = baseline.cell.has_layer and not METHODS[baseline.cell.method].inside
    variance = Variance(reruns.runs, effective_rank(activation), len(activation), mixes_channels)

    progress("Trying each factor alone", 0.8)
    weights, forward = build_checks.check_weights(baseline, reruns), pass_checks.check_forward(baseline, repeated)
    in_processes = build_checks.differences_in_processes(baseline, reruns, weights)
    factors: dict[Factor, FactorResult] = {
        "weights": weights,
        "input": check_input(baseline, reruns.runs),
        "forward": forward if forward.symptom else build_checks.check_processes(baseline, in_processes) or forward,
        "kernels": pass_checks.check_kernels(baseline, repeated, forward, reruns.snapshots),
        "method": pass_checks.check_method(baseline, min(passes, count + 2), part_of(progress, 0.82, 0.9)),
    }

    progress("Looking for faults that repeat", 0.9)
    live, skipped = baseline.setup.recipe.live, list[SkippedKeys]()
    unseeded = faults.UnseededBuild() if live else faults.check_untrained(baseline, variance.changed_modules, skipped)
    untrained_head = baseline.model.inspector.untrained_head(baseline.input.values)
    untrained = unseeded.symptom or faults.check_head(untrained_head, variance.changed_modules)
    repeating_faults = [fault for fault in (untrained, faults.check_batch_statistics(baseline)) if fault]

    progress("Rerunning with every cause held", 0.95)
    held = with_causes_held(baseline, reruns, factors, in_processes) if symptoms_of(factors) else []
    remaining = spread_of_runs(held) if held else None

    natural = spread_of_runs([run.natural for run in reruns.runs])
    seen = Observations(
        name=baseline.model.name,
        subject="The heatmap",
        stable_sentence=_stable_sentence(baseline, reruns),
        difference=Difference(natural.largest, natural.visible, str(natural)),
        factors=factors,
        faults=repeating_faults,
        notes=_notes(baseline, reruns, unseeded, remaining),
        trains=unseeded.trains,
        advice=baseline.model.advice,
        root_name=baseline.root_name,
        runs_to_suggest=_RUNS_FOR_RARE_CAUSES,
        layer_kinds=baseline.model.inspector.module_kinds,
        weighted=_weighted_modules(baseline),
        in_eval_mode=baseline.model.inspector.in_eval_mode,
        skipped=skipped,
        code=code_of_recipe(baseline.setup.recipe, baseline.model, files),
    )
    input_varied, cell = any(run.picture for run in reruns.runs), baseline.cell
    return Diagnosis(
        **vars(conclude(seen)),
        study=study,
        layer=baseline.setup.layer,
        method=baseline.setup.method,
        class_index=baseline.cell.class_index,
        label=baseline.cell.label,
        input_channels=len(baseline.input.tensor),
        variance=variance,
        after=[maps.map for maps in held],
        remaining=remaining,
        labels=baseline.labels,
        backdrop=(cell.seen or baseline.input.picture, cell.window) if input_varied else cell.backdrop,
        window=baseline.cell.window,
        record=record_of(baseline.setup.recipe, baseline.model, baseline.input, baseline.labels),
        code=baseline.model.code_digest,
        files=contents,
        is_guessing=bool(untrained_head),
    )


def _weighted_modules(baseline: Baseline) -> list[str]:
    """The modules that have weights, in the order in which they run."""
    calls = baseline.model.under(*baseline.held_pass).inspector.fingerprints(baseline.input.values)
    with_weights = {module for module, _ in baseline.weight_digests}
    return list(dict.fromkeys(module for module, _ in calls if module in with_weights))


def _stable_sentence(baseline: Baseline, reruns: Reruns) -> str:
    fresh = sum(run.fresh_process for run in reruns.runs)
    where = f", {fresh} of them in fresh processes," if fresh else ""
    stable = f"The map is stable: {len(reruns.runs)} runs{where} came out {{same}}."
    if baseline.cell.capture.prediction.is_flat:
        stable += " But the model hardly prefers any class here."
    return stable


def _notes(baseline: Baseline, reruns: Reruns, unseeded: faults.UnseededBuild, remaining: Spread | None) -> list[str]:
    """What the diagnosis could not test or explain."""
    notes = [*reruns.notes, *unseeded.notes]
    if baseline.setup.recipe.live:
        notes.append("A live model cannot be built again, so it is not known whether building it gives other weights.")
    if stateful := baseline.model.inspector.stateful_modules:
        notes.append(f"{listed(stateful)} kept state from a pass, so a second pass differs from the first.")
    if remaining and remaining.visible:
        notes.append(f"Some of the change is left unexplained. With every cause held fixed, new runs give {remaining}.")
    if build_checks.builds_nothing(reruns):
        notes.append("The recipe returns one model that already exists. Build it inside the function.")
    return notes
