"""Runs a batch: lists the images, computes the rows that are not stored yet, and merges them all into one table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from camboard.batch.concepts.choices import concept_suspects
from camboard.batch.concepts.finding import find_concepts
from camboard.batch.concepts.results import FoundConcepts
from camboard.batch.dataset import read_dataset
from camboard.batch.image_set import ImageItem, ImageSet, Scan
from camboard.batch.layer_similarity import layer_similarities
from camboard.batch.queries import features, image_classes
from camboard.batch.resuming import check_resumable
from camboard.batch.rows import Rows, compute_rows
from camboard.batch.schema import BatchLog, Experiments
from camboard.batch.shortcuts.answers import read_answers
from camboard.batch.shortcuts.repair import repair_model
from camboard.batch.shortcuts.search import Searched, read_sample, search_shortcuts
from camboard.batch.splits import ALL, kind_of_split
from camboard.batch.starting import settings_of, try_out
from camboard.batch.store import (
    SETTINGS_NAME,
    TABLE_NAME,
    BatchStore,
    check_batch_folder,
    read_experiments,
    read_log,
    read_settings,
)
from camboard.batch.summary import BatchSummary
from camboard.batch.workers import MOST_MODELS, Workers
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.explain.comparison import Load
from camboard.explain.explainer import Explainer
from camboard.explain.study import Question
from camboard.methods import METHODS
from camboard.models.names import said_once, with_unique_names
from camboard.models.recipe import Recipe
from camboard.options import option
from camboard.util.arrays import digest
from camboard.util.output_folder import FINDINGS_NAME, keep_edited_report
from camboard.util.progress import Progress, silent
from camboard.util.text import listed, without_folders
from camboard.util.user_code import users_traceback

# A chunk is computed and stored as one. It has between these numbers of images, or ends once it exceeds these bytes.
CHUNK_IMAGES, MOST_CHUNK_IMAGES = 8, 64
CHUNK_BYTES = 20_000_000
_SEVERAL_WINDOWS = "Some images are on another scale, and keep their own window. Set one for all with {}."


def run_batch(
    images: ImageSet,
    recipes: Sequence[Recipe],
    out: Path,
    question: Question,
    *,
    window: Window | None = None,
    faithfulness: bool = False,
    shortcuts: bool = False,
    repair: bool = False,
    concepts: bool = False,
    min_agreement: float | None = None,
    split: str | None = None,
    scheduler: str | None = None,
    force: bool = False,
    load: Load = Recipe.build,
    progress: Progress = silent,
) -> BatchSummary:
    """Answers the question for each of the images, and writes the table and the log to `out`.

    It resumes an earlier run with the same settings, unless `force` starts it afresh. With the address of a Dask
    `scheduler`, that cluster does the work. The report is written by the caller.
    """
    if not 1 <= len(recipes) <= MOST_MODELS:
        raise InputError(f"A batch takes 1 to {MOST_MODELS} models, not {len(recipes)}.")
    if min_agreement is not None and not (len(recipes) > 1 and -1 <= min_agreement <= 1):
        raise InputError(f"{option('min-agreement')} takes a number from -1 to 1, and at least two models to compare.")
    check_batch_folder(out, force)
    scan, store = images.scan(window, progress), BatchStore(out)
    recipes, split = with_unique_names(recipes), split and _split_named(split, scan)
    question = question.for_models([recipe.name for recipe in recipes])
    if not (question.methods or force) and (out / SETTINGS_NAME).exists():
        # A batch that began with Grad-CAM for every model goes on with it.
        is_gradcam = read_settings(out).question.methods == ("gradcam",)
        question = replace(question, methods=("gradcam",)) if is_gradcam else question
    failures: dict[str, str] = {}
    working = try_out(recipes, images, scan, question, load, failures)
    if not question.methods and any(one.structure.lacks_gradients for one in working.values()):
        question = replace(question, methods=("occlusion",))  # Maps by two methods could not be compared.
    recipes, models = list(working), [explainer.model for explainer in working.values()]
    settings = settings_of(
        images,
        working,
        question,
        faithfulness=faithfulness,
        window=window,
        split=split,
        groups=scan.columns,
        shortcuts=shortcuts or repair,
        repair=repair,
        concepts=concepts,
        min_agreement=min_agreement,
    )
    workers = Workers(recipes, models, scheduler, progress)
    skipped: dict[str, str] = {}

    def computed_again(names: Sequence[str]) -> Rows:
        return compute_rows(models, list(images.read(names, {})), question, faithfulness=False)

    try:
        with store.locked():
            kept = keep_edited_report(out, force) if force else None
            if force:
                store.clear()
            resumed = store.finished(scan.stamps)
            if (out / SETTINGS_NAME).exists():
                check_resumable(store, settings, images.folder, resumed, scan.stamps, computed_again)
            notices = dict.fromkeys(read_log(out).row_notices if resumed else ())  # a set that keeps its order
            if len(set(scan.windows.values())) > 1:
                notices[_SEVERAL_WINDOWS.format(option("window"))] = None
            kept = kept or keep_edited_report(out, force)
            (out / FINDINGS_NAME).unlink(missing_ok=True)  # if this run is cut short, they would be of the last one
            store.begin(settings, images.folder)
            waiting = images.read([name for name in scan.stamps if name not in resumed], skipped)
            chunks = _chunks(waiting, _chunk_size(list(working.values()), question, faithfulness))
            done = len(resumed)
            for rows in workers.map(partial(compute_rows, question=question, faithfulness=faithfulness), chunks):
                store.add([row | {"stamp": scan.stamps[row["image"]]} for own in rows.by_image.values() for row in own])
                skipped |= rows.skipped
                if not notices.keys() >= set(rows.notices):  # kept at once, since a resumed run would not see them
                    notices |= dict.fromkeys(rows.notices)
                    store.write_log(BatchLog(row_notices=list(notices)))
                done += len(rows.by_image)
                progress(f"{done} of {len(scan.stamps)} images", (done + len(skipped)) / len(scan.stamps))
            count = store.merge(scan, finished := store.finished(scan.stamps))
            log = BatchLog(
                failures={name: without_folders(why) for name, why in failures.items()},
                skipped=dict(sorted((scan.left_out | skipped).items())),
                skipped_splits={name: scan.splits[name] for name in skipped if name in scan.splits},
                notices=said_once([*notices, *scan.notices], recipes),
                row_notices=list(notices),
                window=scan.window,
                masks={name: np.packbits(mask).tobytes().hex() for name, mask in scan.masks.items()},
            )
            store.write_log(log)
            # What an earlier run measured over the same images and settings is kept.
            stamp, found = digest(settings.of_rows, list(scan.stamps.items())), read_experiments(out)
            if found.stamp != stamp:
                layers = layer_similarities(partial(features, finished), workers.names) if workers.names[1:] else []
                store.write_experiments(found := Experiments(stamp=stamp, layers=layers))
            if concepts and not found.concepts:
                tried = {recipe.name: explainer for recipe, explainer in working.items()}
                made = find_concepts(tried, images, image_classes(out), read_dataset(out).view(), question, progress)
                store.write_experiments(found := found.model_copy(update={"concepts": made}))
            if repair or (shortcuts and not found.is_searched):
                searched = _search(store, images, workers)
                if repair:
                    _repair(store, searched, workers, scan)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror or error}. The same command resumes.") from error
    said = [*log.notices, *([f"The earlier report may have been edited, and is kept as {kept}."] if kept else [])]
    return BatchSummary(out / TABLE_NAME, done, count, len(resumed), log.skipped, failures, said)


def _search(store: BatchStore, images: ImageSet, workers: Workers) -> Searched:
    """Stores a search for shortcuts, and gives it with the user's answers applied."""
    classes, progress = image_classes(store.out), workers.progress
    sample, found = read_sample(images, classes, progress), read_experiments(store.out)
    asked = list(concept_suspects(found.concepts or FoundConcepts(), sample))
    searched = search_shortcuts(sample, classes.values(), workers, progress, asked)
    store.write_experiments(found.model_copy(update={"search": searched.search, "repairs": []}))
    return searched._replace(search=searched.search.answered(read_answers(store.out)))


def _repair(store: BatchStore, searched: Searched, workers: Workers, scan: Scan) -> None:
    """Repairs each model that relies on a shortcut, and stores each outcome as it comes."""
    held_out = {name for name, own in scan.splits.items() if kind_of_split(own) in ("val", "test")}
    found = read_experiments(store.out)
    for at, name in enumerate(workers.names):
        if any(whose == name for _, whose in searched.search.proved):
            with users_traceback(f"Repairing {name}"):
                repairs = [*found.repairs, repair_model(searched, workers, at, held_out, store.out)]
            store.write_experiments(found := found.model_copy(update={"repairs": repairs}))


def _split_named(name: str, scan: Scan) -> str:
    """The split that the user means, as "val" means a folder "Valid". Raises InputError if there is none."""
    splits = sorted(set(scan.splits.values()))
    same = [one for one in (*splits, ALL) if one.casefold() == name.casefold()]
    if found := same or [one for one in splits if kind_of_split(one) and kind_of_split(one) == kind_of_split(name)]:
        return found[0]
    raise InputError(
        f"There is no split {name!r}. " + (f"They are {listed(splits, 8)}." if splits else "The images have none.")
    )


def _chunk_size(explainers: Sequence[Explainer], question: Question, faithfulness: bool) -> int:
    """As many images as a GPU takes in one pass. Where each image takes long, a small chunk loses less to a kill."""
    is_quick = not faithfulness and all(METHODS[name].formula for name in question.methods)
    if not is_quick or any(one.model.device == "cpu" for one in explainers):
        return CHUNK_IMAGES
    # All the models' activations are kept until the chunk ends.
    at_once = min(one.model.batch_size(one.input.values, backward=True) for one in explainers)
    return max(CHUNK_IMAGES, min(MOST_CHUNK_IMAGES, at_once // len(explainers)))


def _chunks(items: Iterable[ImageItem], size: int) -> Iterator[list[ImageItem]]:
    """Takes the images a few at a time."""
    chunk: list[ImageItem] = []
    for item in items:
        chunk.append(item)
        if len(chunk) == size or sum(item.size for item in chunk) > CHUNK_BYTES:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
