"""Each thing that camboard does, from start to end. The Python interface, the command and the dashboard all call these.

The three ways in only turn what the user gave into a `Study` or the like, and show what comes back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from camboard import channel_meaning
from camboard.channel_meaning import ChannelMeaning, Photos
from camboard.data.images import Photo, load_photo
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence, OnVerdict, gather_evidence
from camboard.explain.asked import OutputFunction, Reference
from camboard.explain.cell import Cell
from camboard.explain.choices import without_unsuited
from camboard.explain.comparison import Load, OnCell, run_study
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import traced_explainer
from camboard.explain.result import Result
from camboard.explain.study import MOST_MODELS, Question, Study
from camboard.models.loading.entries import matched_recipes
from camboard.models.model import Model
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.report.blocks import Report
from camboard.report.formats.bundle import Bundle
from camboard.report.formats.contents import Savable, contents_of
from camboard.report.formats.data_files import json_bytes
from camboard.report.formats.folder import files_of, write_folder
from camboard.report.formats.replay import Replay, replay_section
from camboard.report.formats.replay_checks import Rerun, compared, question_for, studies_of_followers
from camboard.report.formats.study_file import StoredStudy
from camboard.report.render.figure_options import FigureOptions
from camboard.report.render.html import report_html
from camboard.report.style import Style
from camboard.samples import sample
from camboard.stability.recipe import procedure as recipe_procedure
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.script import procedure as script_procedure
from camboard.stability.script.diagnosis import ScriptDiagnosis
from camboard.util.arrays import Array
from camboard.util.cache import default_cache
from camboard.util.output_folder import write_report
from camboard.util.progress import Progress, part_of, silent
from camboard.util.text import listed, without_folders
from camboard.util.user_code import users_traceback

if TYPE_CHECKING:
    from camboard.batch.image_set import ImageSet
    from camboard.batch.recording import Recording
    from camboard.batch.summary import BatchSummary

_MOST_SEARCHED = 240  # images, for a channel's patches


def compare(
    study: Study,
    *,
    cache: bool = True,
    load: Load = Recipe.build,
    progress: Progress = silent,
    on_cell: OnCell | None = None,
    hashed: bool = False,
) -> Result:
    """Makes a map for each of the study's images, models, layers, methods and classes.

    A live model's weights and input are hashed only for the cache, unless `hashed` asks for that.
    """
    return run_study(study, default_cache() if cache else None, load, progress, on_cell, hashed or cache)


def try_model(photo: Photo, recipe: Recipe, crop: bool = False, load: Load = Recipe.build) -> Result:
    """One model's default maps, to show that it is set up rightly. An embedding is compared with a sample photo."""
    question = Question(crop=crop)
    explainer = traced(Study((photo,), (recipe,), question), load)
    if explainer.task == "embedding":
        other = sample("cat" if photo.digest != sample("cat").digest else "coffee")
        question = replace(question, like=(Reference.of(other),))
    elif explainer.task == "regression" and len(explainer.labels) > 1:
        question = replace(question, classes=(0,))
    return compare(Study((photo,), (recipe,), question), load=load)


def traced(study: Study, load: Load) -> Explainer:
    """The study's first model on its first image, from which its layers and labels can be read. No map is made."""
    with users_traceback(f"Running {study.recipes[0].name}"):
        return traced_explainer(load(study.recipes[0]).serving(study.question.needs), study.photo, default_cache())


def suited(study: Study, load: Load) -> tuple[Study, list[str]]:
    """The study without the targets that suit none of its models, and a sentence on each of those."""
    if not (study.question.asked or study.question.region):
        return study, []
    try:
        alone = (Study(study.photos[:1], (recipe,), replace(study.question, layers=())) for recipe in study.recipes)
        explainers = [traced(one, load) for one in alone]
    except InputError:  # It may be the very model that they suit, and its failure will be shown.
        return study, []
    question, said = without_unsuited(study.question, explainers)
    return replace(study, question=question), said


def folder_photos(folder: Path) -> Photos:
    """A few hundred of a folder's images at most, spread evenly over it."""
    from camboard.batch.listing import list_folder
    from camboard.batch.splits import places_of

    paths = list_folder(folder).images
    names = [name for name, place in places_of(paths).items() if not place.is_annotation]
    count = min(len(names), _MOST_SEARCHED)
    return {(name := names[at * len(names) // count]): partial(load_photo, paths[name]) for at in range(count)}


def channel_peaks(result: Result, cell: Cell, photos: Photos, load: Load, progress: Progress) -> dict[str, Array]:
    """How strongly each channel of the cell's layer fires in each of the photos. It serves any of those channels."""
    with users_traceback(f"Running {cell.model}"):
        return channel_meaning.channel_peaks(_model_of(result, cell, load), cell.layer, photos, progress)


def explain_channel(
    result: Result, cell: Cell, index: int, photos: Photos, peaks: Mapping[str, Array], load: Load
) -> ChannelMeaning:
    """What one channel of the cell's layer stands for."""
    with users_traceback(f"Running {cell.model}"):
        return channel_meaning.channel_meaning(_model_of(result, cell, load), cell, index, photos, peaks)


def channel_maps(result: Result, channel: ChannelMeaning, load: Load, progress: Progress) -> Result:
    """The maps that have this channel as their target, by the study's methods."""
    asked, cell = result.study.question, channel.cell
    question = Question(methods=asked.methods, crop=asked.crop, seed=asked.seed, functions=(channel.target,))
    return compare(Study((cell.photo,), (_recipe_of(result, cell),), question), load=load, progress=progress)


def _recipe_of(result: Result, cell: Cell) -> Recipe:
    return next(recipe for recipe in result.study.recipes if recipe.name == cell.model)


def _model_of(result: Result, cell: Cell, load: Load) -> Model:
    """The model that made the cell. Raises InputError if building it again gives another."""
    model = load(_recipe_of(result, cell)).serving(result.study.question.needs)
    if result.runs[cell.model].record.weights not in (None, model.weights_digest):
        raise InputError(f"Built again, {cell.model} has other weights than it had for this map.")
    return model


def assess(
    study: Study,
    *,
    cache: bool = True,
    load: Load | None = None,
    progress: Progress = silent,
    made: Result | None = None,
    on_verdict: OnVerdict | None = None,
) -> Evidence:
    """Makes the study's maps and tests each of them. `made` gives the maps if `load`'s models have made them."""
    load = load or ModelPool(len(study.recipes)).load  # the tests need the very builds that made the maps
    result = made or compare(study, cache=cache, load=load, progress=part_of(progress, 0, 0.1))
    return gather_evidence(result, load, default_cache() if cache else None, part_of(progress, 0.1, 1), on_verdict)


def diagnose(study: Study, runs: int, progress: Progress = silent) -> Diagnosis:
    """Builds and runs the study's one model `runs` times, and finds what makes its map change."""
    return recipe_procedure.diagnose_study(study, runs, progress)


def diagnose_script(
    script: Path, arguments: Sequence[str], runs: int, timeout: float, experiments: bool, progress: Progress = silent
) -> ScriptDiagnosis:
    """Launches a script `runs` times, and more with `experiments`, and finds what makes its result change."""
    return script_procedure.diagnose_script(script, arguments, runs, timeout, experiments, progress)


def batch(
    images: "ImageSet",
    recipes: Sequence[Recipe],
    out: Path,
    question: Question,
    *,
    window: Window | None = None,
    title: str | None = "",
    faithfulness: bool = False,
    masks: Path | None = None,
    metadata: Path | None = None,
    split: str | None = None,
    shortcuts: bool = False,
    repair: bool = False,
    concepts: bool = False,
    min_agreement: float | None = None,
    scheduler: str | None = None,
    force: bool = False,
    load: Load = Recipe.build,
    progress: Progress = silent,
) -> "BatchSummary":
    """Compares the models over many images, and writes the results to `out`. Called again, it resumes.

    `title` is the report's. With None there is no report, for a batch that is only shown on a page.
    """
    # pandas and Arrow take a second to import, which the other tasks need not pay.
    from camboard.batch.job import run_batch
    from camboard.batch.masks import MaskedImages
    from camboard.batch.metadata import DescribedImages

    images = MaskedImages(images, masks) if masks else images
    images = DescribedImages(images, metadata) if metadata else images
    summary = run_batch(
        images,
        recipes,
        out,
        question,
        window=window,
        faithfulness=faithfulness,
        shortcuts=shortcuts,
        repair=repair,
        concepts=concepts,
        min_agreement=min_agreement,
        split=split,
        scheduler=scheduler,
        force=force,
        load=load,
        progress=progress,
    )
    return report_batch(summary, title, images)


def report_batch(summary: "BatchSummary", title: str | None, images: "ImageSet | None" = None) -> "BatchSummary":
    """Writes the findings of a batch or a recording, and its report unless `title` is None."""
    from camboard.batch.changes import fails_gate
    from camboard.batch.dataset import read_dataset
    from camboard.report.formats.findings_file import write_findings
    from camboard.report.sections.dataset import dataset_section, findings

    dataset = replace(read_dataset(out := summary.table.parent), source=images)
    try:
        if title is not None:
            report = Report(title=title, sections=[dataset_section(dataset, dataset.view(), Style())])
            write_report(out, report_html(report))
        write_findings(dataset, out)
    except OSError as error:
        raise InputError(f"Cannot write the report to {out}: {error.strerror}. The same command resumes.") from error
    search, said = dataset.experiments.search, findings(dataset, dataset.view())
    return replace(
        summary, findings=said, has_shortcut=bool(search and search.proved), too_different=fails_gate(dataset)
    )


def recording(images: "ImageSet", out: Path, masks: Path | None, force: bool) -> "Recording":
    """Reads the images whose maps are to be followed through a training."""
    from camboard.batch.masks import MaskedImages
    from camboard.batch.recording import Recording

    return Recording(MaskedImages(images, masks) if masks else images, out, force)


def recorded_pictures(out: Path, step: int) -> list[tuple[str, Array]]:
    """The first few of a recording's images, each by its name and under its map at this step."""
    from camboard.batch.dataset import read_dataset
    from camboard.report.sections.training import pictures

    return pictures(read_dataset(out).at_step(step), Style())


def replay(
    bundle: Bundle,
    offered: Sequence[Recipe],
    device: str = "auto",
    progress: Progress = silent,
    functions: tuple[OutputFunction, ...] = (),
    chosen: Mapping[str, Recipe] | None = None,
    load: Load | None = None,
) -> Replay:
    """Runs each of a bundle's studies again, and checks it against what it stored. Raises InputError if none can run.

    `offered` are the models that are files, and `functions` are the target functions. A study stores neither. With
    `chosen`, even if it is empty, the offers are only what the user happens to have. See `matched_recipes`.
    """
    load = load or ModelPool(MOST_MODELS).load
    studies, reruns, not_run = bundle.content.studies, [], {}
    entries, weights = [one for s in studies for one in s.models], [one for s in studies for one in s.weights]
    matches = iter(matched_recipes(entries, weights, offered, load, device, chosen is None, chosen))
    for at, stored in enumerate(studies):
        found = {entry.name: next(matches) for entry in stored.models}
        recipes = tuple(filter(None, found.values()))
        question = replace(stored.question, functions=functions) if functions else stored.question
        if missing := [name for name, recipe in found.items() if not recipe]:
            not_run[stored.id] = (
                f"This study uses {listed(missing)}. A study never runs a file by itself: if you trust it, give it "
                "as a model, with the weights that it had then (with -m, in Python, or on the Models page)."
            )
        try:
            if recipes:
                question = question_for(stored, question, [recipe.name for recipe in recipes])
                study = Study(bundle.photos(stored), recipes, question, stored.classes_by_image)
                reruns.append(
                    _rerun(stored, study, load, part_of(progress, at / len(studies), (at + 1) / len(studies)))
                )
        except InputError as error:
            not_run.setdefault(stored.id, without_folders(str(error)))
    if not reruns:
        raise InputError(next(iter(not_run.values()), "No part of this report has a study that could be run again."))
    return Replay(bundle.content, reruns, not_run)


def _rerun(stored: StoredStudy, study: Study, load: Load, progress: Progress) -> Rerun:
    """Runs one stored study again. A replay that read the cache would prove nothing."""
    if stored.task == "diagnose" and stored.diagnosis:
        return compared(stored, diagnose(study, stored.diagnosis.runs, progress))

    def run(study: Study) -> Result | Evidence:
        made = compare(study, cache=False, load=load, progress=progress, hashed=True)
        return (
            assess(study, cache=False, load=load, progress=progress, made=made) if stored.task == "evidence" else made
        )

    outcome = run(study)
    apart = studies_of_followers(stored, outcome.result if isinstance(outcome, Evidence) else outcome)
    return compared(stored, outcome, list(map(run, apart)))


def save(
    outcome: Savable,
    folder: Path,
    style: Style,
    report: Report,
    *,
    figure: FigureOptions | None = None,
    tensors: bool = False,
    force: bool = False,
) -> list[str]:
    """Writes the report and the data behind it, and gives the files' names. `report` has the title and the notes."""
    files = files_of(outcome, style, report, figure or FigureOptions(), tensors)
    write_folder(folder, files, force)
    return list(files)


def save_replay(again: Replay, folder: Path, *, title: str = "", force: bool = False) -> None:
    """Writes replay.json, a report of the checks and of all that was run again, and the first study's data."""
    sections = [replay_section(again)]
    sections += [part for rerun in again.reruns for part in contents_of(rerun.outcome).sections(rerun.stored.style)]
    report = Report(title=title or again.stored.report.title, notes=again.stored.report.notes, sections=sections)
    files = files_of(again.outcome, again.reruns[0].stored.style, report, FigureOptions())
    write_folder(folder, files | {"replay.json": json_bytes(again.as_json())}, force)
