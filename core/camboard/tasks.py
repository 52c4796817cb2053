"""Each thing that camboard does, from start to end. The Python interface, the command and the dashboard all call these.

The three ways in only turn what the user gave into a `Study` or the like, and show what comes back.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from camboard.data.images import Photo
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence, gather_evidence
from camboard.explain.asked import OutputFunction, Reference
from camboard.explain.comparison import Load, OnCell, run_study
from camboard.explain.model_cells import traced_explainer
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.report.blocks import Report
from camboard.report.formats.exports import files_of, json_bytes
from camboard.report.formats.folder import write_folder
from camboard.report.formats.replay import Replay, check_findings, check_maps, differences, read_study
from camboard.report.render.html import report_html
from camboard.report.style import Style
from camboard.samples import sample
from camboard.stability.conclusion import Conclusion
from camboard.stability.recipe import procedure as recipe_procedure
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.script import procedure as script_procedure
from camboard.util.cache import default_cache
from camboard.util.files import write_atomically
from camboard.util.output_folder import REPORT_NAME
from camboard.util.progress import Progress, silent
from camboard.util.user_code import users_traceback

if TYPE_CHECKING:
    from camboard.batch.job import BatchSummary


def compare(
    study: Study,
    *,
    cache: bool = True,
    load: Load = Recipe.build,
    progress: Progress = silent,
    on_cell: OnCell | None = None,
) -> Result:
    """Makes a map for each of the study's models, layers, methods and classes."""
    return run_study(study, default_cache() if cache else None, load, progress, on_cell)


def try_model(photo: Photo, recipe: Recipe, crop: bool = False, load: Load = Recipe.build) -> Result:
    """One model's default maps, to show that it is set up rightly. An embedding is compared with a sample photo."""
    question = Question(crop=crop)
    with users_traceback(f"Running {recipe.name}"):
        explainer = traced_explainer(load(question.applied_to(recipe)), photo, default_cache())
    if explainer.task == "embedding":
        other = sample("cat" if photo.digest != sample("cat").digest else "coffee")
        question = replace(question, like=(Reference.of(other),))
    elif explainer.task == "regression" and len(explainer.labels) > 1:
        question = replace(question, classes=(0,))
    return compare(Study(photo, (recipe,), question), load=load)


def assess(
    study: Study,
    *,
    cache: bool = True,
    load: Load | None = None,
    progress: Progress = silent,
    compared: Result | None = None,
) -> Evidence:
    """Makes the study's maps and tests each of them. `compared` gives the maps if `load`'s models have made them."""
    load = load or ModelPool(len(study.recipes)).load  # the tests need the very builds that made the maps
    result = compared or compare(study, cache=cache, load=load, progress=progress)
    return gather_evidence(result, load, progress)


def diagnose(study: Study, runs: int, progress: Progress = silent) -> Diagnosis:
    """Builds and runs the study's one model `runs` times, and finds what makes its map change."""
    return recipe_procedure.diagnose_study(study, runs, progress)


def diagnose_script(
    script: Path, arguments: Sequence[str], runs: int, timeout: float, experiments: bool, progress: Progress = silent
) -> Conclusion:
    """Launches a script `runs` times, and more with `experiments`, and finds what makes its result change."""
    return script_procedure.diagnose_script(script, arguments, runs, timeout, experiments, progress)


def batch(
    folder: Path,
    recipes: Sequence[Recipe],
    out: Path,
    question: Question,
    *,
    window: Window | None = None,
    title: str | None = "",
    faithfulness: bool = False,
    scheduler: str | None = None,
    force: bool = False,
    load: Load = Recipe.build,
    progress: Progress = silent,
) -> "BatchSummary":
    """Compares the models over a folder, and writes the table and a report under `out`. Called again, it resumes.

    `title` is the report's. With None there is no report, for a batch that is only shown on a page.
    """
    # pandas and Arrow take a second to import, which the other tasks need not pay.
    from camboard.batch.dataset import read_dataset
    from camboard.batch.job import run_batch
    from camboard.report.sections.dataset import dataset_section

    summary = run_batch(
        folder,
        recipes,
        out,
        question,
        window=window,
        faithfulness=faithfulness,
        scheduler=scheduler,
        force=force,
        load=load,
        progress=progress,
    )
    if title is None:
        return summary
    dataset = read_dataset(out)
    section = dataset_section(dataset, dataset.view(), Style())
    try:
        write_atomically(out / REPORT_NAME, report_html(Report(title=title, sections=[section])).encode())
    except OSError as error:
        raise InputError(f"Cannot write the report to {out}: {error.strerror}. The same command resumes.") from error
    return replace(summary, findings=section.findings)


def replay(
    path: Path,
    offered: Sequence[Recipe],
    device: str = "auto",
    progress: Progress = silent,
    functions: tuple[OutputFunction, ...] = (),
) -> Replay:
    """Runs a stored study again, and checks it against what it stored.

    `offered` are its models that are files, and `functions` are its target functions. A study stores neither.
    """
    stored, study = read_study(path, offered, device)
    if functions:
        study = replace(study, question=replace(study.question, functions=functions))
    if stored.task == "diagnose" and stored.diagnosis:
        diagnosis = diagnose(study, stored.diagnosis.runs, progress)
        checks = [check_findings(stored.diagnosis, diagnosis)]
        return Replay(stored, diagnosis, checks, differences(stored, study.photo, [diagnosis.record]))
    # A replay that read the cache would prove nothing.
    run = assess if stored.task == "evidence" else compare
    outcome = run(study, cache=False, progress=progress)
    result = outcome.result if isinstance(outcome, Evidence) else outcome
    return Replay(stored, outcome, check_maps(stored, result), differences(stored, study.photo, result.records))


def save(
    outcome: Result | Evidence | Conclusion,
    folder: Path,
    style: Style,
    report: Report,
    *,
    tensors: bool = False,
    force: bool = False,
) -> list[str]:
    """Writes the report and the data behind it, and gives the files' names. `report` has the title and the notes."""
    files = files_of(outcome, style, report, tensors)
    write_folder(folder, files, force)
    return list(files)


def save_replay(again: Replay, folder: Path, *, title: str = "", force: bool = False) -> None:
    """Writes a replay's outcome in the stored study's own style, with replay.json beside it."""
    report = again.stored.report or Report()
    files = files_of(again.outcome, again.stored.style, report.model_copy(update={"title": title or report.title}))
    write_folder(folder, files | {"replay.json": json_bytes(again.as_json())}, force)
