"""The commands that write files. Each says whether it found something that makes the exit status 1."""

import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from camboard.cli.models import recipes_from
from camboard.evidence.assessment import Evidence, gather_evidence
from camboard.explain.comparison import run_study
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.models.pool import ModelPool
from camboard.report.blocks import Report
from camboard.report.formats.exports import files_of, json_bytes
from camboard.report.formats.folder import check_folder, write_folder
from camboard.report.render.html import report_html
from camboard.report.replay import replay_study
from camboard.report.sections import comparison, evidence
from camboard.report.style import Style
from camboard.samples import photo_from
from camboard.stability.conclusion import Conclusion
from camboard.stability.recipe.procedure import diagnose_study
from camboard.stability.script.experiments import MOST_EXPERIMENTS
from camboard.stability.script.procedure import diagnose_script
from camboard.util.cache import default_cache
from camboard.util.files import write_atomically
from camboard.util.progress import Progress


def compare(arguments: Namespace) -> bool:
    study = _study(arguments)
    with _progress() as progress:
        result = run_study(study, None if arguments.no_cache else default_cache(), progress=progress)
    _write(arguments, result)
    return _tell_result(result)


def gather(arguments: Namespace) -> bool:
    study = _study(arguments)
    load = ModelPool(len(study.recipes)).load
    with _progress() as progress:
        result = run_study(study, None if arguments.no_cache else default_cache(), load, progress)
        found = gather_evidence(result, load, progress)
    _write(arguments, found)
    _say(evidence.findings(found))
    _say(f"Not tested: {what}. {why}" for what, why in found.untested.items())
    return _tell_result(result)


def diagnose(arguments: Namespace) -> bool:
    study = _study(arguments)
    with _progress() as progress:
        diagnosis = diagnose_study(study, arguments.runs, progress)
    _write(arguments, diagnosis)
    return _tell_conclusion(diagnosis)


def script(arguments: Namespace) -> bool:
    check_folder(arguments.out, arguments.force)
    more = "" if arguments.observe_only else f", and up to {MOST_EXPERIMENTS} more for experiments"
    _say([f"{arguments.target.name} will run {arguments.runs} times{more}. Its side effects will happen each time."])
    with _progress() as progress:
        options = arguments.runs, arguments.timeout, not arguments.observe_only
        conclusion = diagnose_script(arguments.target, arguments.script_arguments, *options, progress)
    _write(arguments, conclusion)
    return _tell_conclusion(conclusion)


def batch(arguments: Namespace) -> bool:
    # pandas and Arrow take a second to import, which the other commands need not pay.
    from camboard.batch.dataset import read_dataset
    from camboard.batch.job import run_batch
    from camboard.report.sections.dataset import dataset_section

    options = {name: getattr(arguments, name) for name in ("faithfulness", "scheduler", "force")}
    with _progress() as progress:
        recipes, question = recipes_from(arguments), _question(arguments)
        done = run_batch(arguments.target, recipes, arguments.out, question, **options, progress=progress)
    dataset = read_dataset(arguments.out)
    section = dataset_section(dataset, dataset.view(), Style())
    write_atomically(
        arguments.out / "report.html", report_html(Report(title=arguments.title, sections=[section])).encode()
    )
    _say([*section.findings, *done.notices, *(f"Skipped {name}: {why}" for name, why in done.skipped.items())])
    resumed = f" ({done.resumed} done earlier)" if done.resumed else ""
    _say([f"Wrote {done.rows} rows for {done.images} images{resumed} to {done.table}"])
    _say([f"To explore them: camboard --batch {arguments.out}"])
    return _tell_failures(done.failures)


def replay(arguments: Namespace) -> bool:
    check_folder(arguments.out, arguments.force)
    with _progress() as progress:
        again = replay_study(arguments.target, recipes_from(arguments), arguments.device, progress)
    stored = again.stored.report or Report()
    files = files_of(
        again.outcome, again.stored.style, stored.model_copy(update={"title": arguments.title or stored.title})
    )
    write_folder(arguments.out, files | {"replay.json": json_bytes(again.as_json())}, arguments.force)
    _say(f"{'match  ' if check.matches else 'DIFFERS'}  {check.what}: {check.detail}" for check in again.checks)
    unknown = "Weights, image, preprocessing and versions are the same, so a model's own code has changed or is random."
    _say(again.differences or [unknown] * (not again.matches))
    _say([f"The replay {'matches' if again.matches else 'differs'}. See {arguments.out / 'report.html'}"])
    failed = _tell_failures(again.outcome.failures) if isinstance(again.outcome, Result) else False
    return failed or not again.matches


COMMANDS: dict[str, Callable[[Namespace], bool]] = {
    "compare": compare,
    "diagnose": diagnose,
    "diagnose-script": script,
    "evidence": gather,
    "batch": batch,
    "replay": replay,
}


def _question(arguments: Namespace) -> Question:
    methods = tuple(arguments.methods) or Question().methods
    return Question(
        tuple(arguments.layers), methods, tuple(arguments.classes), arguments.score, arguments.crop, arguments.seed
    )


def _study(arguments: Namespace) -> Study:
    check_folder(arguments.out, arguments.force)
    return Study(photo_from(arguments.target), tuple(recipes_from(arguments)), _question(arguments))


def _write(arguments: Namespace, outcome: Result | Evidence | Conclusion) -> None:
    files = files_of(outcome, Style(), Report(title=arguments.title), getattr(arguments, "tensors", False))
    write_folder(arguments.out, files, arguments.force)
    _say([f"Wrote {arguments.out / 'report.html'} and {len(files) - 1} more\n"])


@contextmanager
def _progress() -> Iterator[Progress]:
    with tqdm(total=100, bar_format="{bar:24} {desc}", leave=False, disable=None, miniters=0) as bar:

        def show(task: str, done: float) -> None:
            bar.set_description_str(task, refresh=False)
            bar.update(100 * done - bar.n)

        yield show


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def _tell_result(result: Result) -> bool:
    photo = result.study.photo
    _say([*comparison.findings(result), *result.notices, *(f"{photo.name}: {change}." for change in photo.changes)])
    _say(f"Input of {run.name}: {run.record.preprocessing}." for run in result.runs.values())
    _say(f"Blank: {cell.title}. {cell.note}" for cell in result.cells if cell.note)
    return _tell_failures(result.failures)


def _tell_failures(failures: dict[str, str]) -> bool:
    for model, why in failures.items():
        print(f"camboard: {model} failed. {why}", file=sys.stderr)
    return bool(failures)


def _tell_conclusion(conclusion: Conclusion) -> bool:
    _say([conclusion.verdict])
    for finding in conclusion.causes + conclusion.warnings:
        shown = "proved by experiment" if finding.proved else "observed, not proved"
        _say([f"\n{finding.kind} ({shown}): {finding.evidence}", textwrap.indent(finding.fix, "    ")])
    _say(f"\n{note}" for note in conclusion.notes)
    return bool(conclusion.causes or conclusion.warnings)
