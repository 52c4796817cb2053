"""The commands that write files. Each runs a task, prints what came of it, and returns True for exit status 1."""

import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from camboard import tasks
from camboard.cli.models import recipes_from
from camboard.data.windowing import parse_window
from camboard.explain.asked import Reference, parse_region
from camboard.explain.photos import photos_from
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.report.blocks import Report
from camboard.report.formats.bundle import read_bundle
from camboard.report.formats.contents import Savable
from camboard.report.render.figure_options import FigureOptions
from camboard.report.sections.comparison import findings as comparison_findings
from camboard.report.sections.comparison import own_labels
from camboard.report.sections.evidence import findings as evidence_findings
from camboard.report.sections.predictions import guessing_models
from camboard.report.style import Style
from camboard.samples import photo_from
from camboard.stability.conclusion import Conclusion
from camboard.stability.script.experiments import MOST_EXPERIMENTS
from camboard.util.output_folder import EVIDENCE_FILES, REPORT_NAME, RESULT_FILES, STUDY_FILES, check_output_folder
from camboard.util.progress import progress_bar
from camboard.util.text import listed

_MAP_FILES = (REPORT_NAME, *RESULT_FILES, *STUDY_FILES)
_DIAGNOSIS_FILES = (REPORT_NAME, "diagnosis.json")
_MOST_SKIPPED_SHOWN = 20


def compare(arguments: Namespace) -> bool:
    """Draws the heatmaps for one or several images. Returns True if a model failed."""
    study = _study(arguments, _MAP_FILES)
    with progress_bar() as progress:
        load = Recipe.build if arguments.no_cache else Recipe.recall
        result = tasks.compare(study, cache=not arguments.no_cache, load=load, progress=progress)
    _write(arguments, result)
    return _tell_result(result)


def evidence(arguments: Namespace) -> bool:
    """Draws the heatmaps for one image, and tests which of them deserve belief. Returns True if a model failed."""
    study = _study(arguments, [*_MAP_FILES, *EVIDENCE_FILES])
    with progress_bar() as progress:
        pool = ModelPool(len(study.recipes), remembers=not arguments.no_cache)
        found = tasks.assess(study, cache=not arguments.no_cache, load=pool.load, progress=progress)
    _write(arguments, found)
    _say(evidence_findings(found))
    _say(f"Not tested: {what}. {why}" for what, why in found.untested.items() if what not in found.result.runs)
    return _tell_result(found.result)


def diagnose(arguments: Namespace) -> bool:
    """Finds why one model's heatmap changes between runs. Returns True if there is a cause or a warning."""
    study = _study(arguments, [*_DIAGNOSIS_FILES, *STUDY_FILES])
    with progress_bar() as progress:
        diagnosis = tasks.diagnose(study, arguments.runs, progress)
    _write(arguments, diagnosis)
    return _tell_conclusion(diagnosis)


def diagnose_script(arguments: Namespace) -> bool:
    """Finds why a script's result changes between launches. Returns True if there is a cause or a warning."""
    check_output_folder(arguments.out, arguments.force, _DIAGNOSIS_FILES)
    script, experiments = arguments.target, not arguments.observe_only
    more = f", and up to {MOST_EXPERIMENTS} more for experiments" if experiments else ""
    _say([f"{script.name} will run {arguments.runs} times{more}. Its side effects will happen each time."])
    with progress_bar() as progress:
        conclusion = tasks.diagnose_script(
            script, arguments.script_arguments, arguments.runs, arguments.timeout, experiments, progress
        )
    _write(arguments, conclusion)
    return _tell_conclusion(conclusion)


def batch(arguments: Namespace) -> bool:
    """Compares the models over a folder. Returns True if a model failed, relies on a shortcut or differs too much."""
    from camboard.batch.listing import FolderImages

    with progress_bar() as progress:
        done = tasks.batch(
            FolderImages(arguments.target),
            recipes_from(arguments),
            arguments.out,
            _question(arguments),
            window=parse_window(arguments.window),
            title=arguments.title,
            faithfulness=arguments.faithfulness,
            masks=arguments.masks,
            metadata=arguments.metadata,
            split=arguments.split,
            shortcuts=arguments.shortcuts,
            repair=arguments.repair,
            concepts=arguments.concepts,
            min_agreement=arguments.min_agreement,
            scheduler=arguments.scheduler,
            force=arguments.force,
            progress=progress,
        )
    _say(dict.fromkeys([*done.findings, *done.notices]))
    _say(islice((f"Skipped {name}: {why}" for name, why in done.unreadable.items()), _MOST_SKIPPED_SHOWN))
    resumed = f" ({done.resumed} done earlier)" if done.resumed else ""
    _say([f"Wrote {done.rows} rows for {done.images} images{resumed} to {done.table}"])
    _say([f"To explore them: camboard --batch {arguments.out}"])
    return _tell_failures(done.failures) or done.has_shortcut or done.too_different


def replay(arguments: Namespace) -> bool:
    """Runs a stored study again, and checks it. Returns True if it came out differently or a model failed."""
    check_output_folder(
        arguments.out, arguments.force, [*_MAP_FILES, *EVIDENCE_FILES, *_DIAGNOSIS_FILES, "replay.json"]
    )
    with progress_bar() as progress:
        again = tasks.replay(read_bundle(arguments.target), recipes_from(arguments), arguments.device, progress)
    tasks.save_replay(again, arguments.out, title=arguments.title, force=arguments.force)
    _say(f"{'match  ' if check.matches else 'DIFFERS'}  {check.what}: {check.detail}" for check in again.checks)
    _say(f"Left unchecked in {part}: {why}" for part, why in again.unchecked.items())
    _say(again.differences)
    verdict = "matches" if again.matches else "is incomplete" if all(one.matches for one in again.checks) else "differs"
    _say([again.summary, f"The replay {verdict}. See {arguments.out / 'report.html'}"])
    failed = _tell_failures(again.outcome.failures) if isinstance(again.outcome, Result) else False
    return failed or not again.matches


COMMANDS: dict[str, Callable[[Namespace], bool]] = {
    "compare": compare,
    "diagnose": diagnose,
    "diagnose-script": diagnose_script,
    "evidence": evidence,
    "batch": batch,
    "replay": replay,
}


def _question(arguments: Namespace) -> Question:
    return Question(
        tuple(arguments.layers),
        tuple(arguments.methods),
        tuple(arguments.classes),
        arguments.score,
        arguments.crop,
        arguments.seed,
        like=tuple(Reference.of(photo_from(name, parse_window(arguments.window))) for name in arguments.like),
        texts=tuple(arguments.texts),
        region=parse_region(arguments.region),
    )


def _study(arguments: Namespace, names: Sequence[str]) -> Study:
    """The study that the arguments describe. The folder and the looks are checked first, to refuse at once."""
    names = [*names, "tensors.npz"] if getattr(arguments, "tensors", False) else names
    check_output_folder(arguments.out, arguments.force, names)
    _looks(arguments)
    photos = photos_from(arguments.target, parse_window(arguments.window))
    return Study(photos, tuple(recipes_from(arguments)), _question(arguments))


def _looks(arguments: Namespace) -> tuple[Style, FigureOptions]:
    """How to draw the maps and the figure. A command that has no such options gets the defaults."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    style = Style.checked(**{name: given[name] for name in Style.model_fields if name in given})
    return style, FigureOptions.of(given.get("width"), given.get("captions"))


def _write(arguments: Namespace, outcome: Savable) -> None:
    report, tensors = Report(title=arguments.title, author=arguments.author), getattr(arguments, "tensors", False)
    style, figure = _looks(arguments)
    files = tasks.save(outcome, arguments.out, style, report, figure=figure, tensors=tensors, force=arguments.force)
    _say([f"Wrote {arguments.out / 'report.html'}, and beside it {listed(sorted(set(files) - {'report.html'}), 2)}\n"])


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def _tell_result(result: Result) -> bool:
    """Prints a result's findings, its models' inputs and its blank maps. Returns whether a model failed."""
    _say(dict.fromkeys([*comparison_findings(result), *guessing_models(result).values(), *result.notices]))
    _say(f"{photo.name}: {change}." for photo in result.study.photos for change in photo.changes)
    _say(f"Input of {run.name}: {run.record.preprocessing}." for run in result.runs.values())
    _say(own_labels(result))
    _say(f"Blank: {cell.title}, in {cell.image}. {cell.note}" for cell in result.cells if cell.note)
    return _tell_failures(result.failures)


def _tell_failures(failures: dict[str, str]) -> bool:
    """Prints why each model failed, on standard error. Returns whether any did."""
    for model, why in failures.items():
        print(f"camboard: {model} failed. {why}", file=sys.stderr)
    return bool(failures)


def _tell_conclusion(conclusion: Conclusion) -> bool:
    """Prints the verdict, and each cause and warning with its fix. Returns whether there is any."""
    findings = conclusion.causes + conclusion.warnings
    _say([conclusion.headline])
    for finding in findings:
        shown = "Proved by experiment" if finding.proved else "Observed, not proved"
        _say([f"\n{finding.what} {finding.why}" if findings[1:] else finding.why, f"\nWhat to do: {finding.advice}"])
        _say([textwrap.indent(finding.fix, "    "), f"\n{shown} ({finding.kind}): {finding.evidence}"])
    _say(f"\n{note}" for note in conclusion.notes)
    return bool(conclusion.causes or conclusion.warnings)
