"""Runs a batch: lists the folder, computes the rows that are not stored yet, and merges them all into one table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from camboard.batch.cluster import WorkerSetup, on_cluster
from camboard.batch.rows import ImageFile, compute_rows
from camboard.batch.store import SKIPPED_NAME, TABLE_NAME, BatchSettings, BatchStore
from camboard.data.images import MAX_BYTES, SUFFIXES, Photo, load_photo
from camboard.errors import InputError
from camboard.explain.choices import check_names
from camboard.explain.comparison import Load, every_model_failed
from camboard.explain.model_cells import traced_explainer
from camboard.explain.study import Question, with_unique_names
from camboard.models.loading.entries import ModelEntry
from camboard.models.model import Model
from camboard.models.recipe import Recipe
from camboard.util.arrays import digest
from camboard.util.files import csv_bytes, read_bytes, write_atomically
from camboard.util.progress import Progress, silent
from camboard.util.user_code import users_traceback

# A chunk is computed and stored as one. It ends at this many images, or once its files exceed this many bytes.
CHUNK_IMAGES = 8
CHUNK_BYTES = 20_000_000
# These include formats that cannot be read, so that such images are listed as skipped and not passed over in silence.
_TRIED = (*SUFFIXES, "", "ppm", "pgm", "pbm", "jp2", "jxl", "tga", "exr", "dcm", "dng", "cr2", "nef", "psd", "svg")


@dataclass(frozen=True)
class BatchSummary:
    """What a batch did and what it left out, as `camboard.run_batch` returns it."""

    table: Path
    images: int  # those that are in the table
    rows: int
    resumed: int  # images that an earlier run had finished
    skipped: dict[str, str]  # the images that were left out, and why
    failures: dict[str, str]  # the models that were left out, and why
    notices: list[str]  # what a reader must know to compare the models fairly
    findings: Sequence[str] = ()  # the sentences that the report leads with


def list_images(folder: Path, out: Path | None = None) -> dict[str, Path]:
    """Finds the images in a folder and its subfolders, sorted, and keyed by their paths within it.

    Hidden files and the output folder `out` are passed over. Raises InputError if there are no images.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    # If the output goes into the images' own folder, passing over it would leave nothing.
    out_folder = None if out is None or out.absolute() == folder.absolute() else out.absolute()
    found = {}
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)
        is_output = out_folder is not None and path.absolute().is_relative_to(out_folder)
        if path.suffix.lower()[1:] in _TRIED and not (hidden or is_output or path.is_dir()):
            found[relative.as_posix().encode(errors="backslashreplace").decode()] = path
    if not found:
        raise InputError(f"{folder} holds no images.")
    return found


def run_batch(
    folder: Path,
    recipes: Sequence[Recipe],
    out: Path,
    question: Question,
    *,
    faithfulness: bool = False,
    scheduler: str | None = None,
    force: bool = False,
    load: Load = Recipe.build,
    progress: Progress = silent,
) -> BatchSummary:
    """Answers the question for every image in `folder`, and writes the table and the list of skipped images to `out`.

    It resumes an earlier run with the same settings, unless `force` starts it afresh. With the address of a Dask
    `scheduler`, that cluster does the work. The report is written by the caller.
    """
    paths = list_images(folder, out)
    failures: dict[str, str] = {}
    working = _try_out(with_unique_names(recipes), _first_photo(paths), question, load, failures)
    recipes, models = list(working), list(working.values())
    settings = BatchSettings(
        folder=folder.resolve().name,
        models=list(map(ModelEntry.of, recipes)),
        weights=[model.weights_digest for model in models],
        preprocessing=[str(model.preprocess) for model in models],
        question=question,
        faithfulness=faithfulness,
    )
    store, stamps = BatchStore(out), {name: _stamp(path) for name, path in paths.items()}
    skipped: dict[str, str] = {}
    notices: dict[str, None] = {}  # a set that keeps its order
    try:
        with store.opened(settings, folder, force):
            resumed = store.finished(stamps)
            chunks = _chunks({name: path for name, path in paths.items() if name not in resumed}, skipped)
            if scheduler:
                results = on_cluster(scheduler, WorkerSetup(recipes, settings.weights, question, faithfulness), chunks)
            else:
                results = (compute_rows(chunk, models, question, faithfulness) for chunk in chunks)
            done = len(resumed)
            for rows in results:
                store.add([row | {"stamp": stamps[name]} for name, found in rows.by_image.items() for row in found])
                skipped |= rows.skipped
                notices |= dict.fromkeys(rows.notices)
                done += len(rows.by_image)
                progress(f"{done} of {len(paths)} images", (done + len(skipped)) / len(paths))
            count = store.merge(stamps)
            write_atomically(out / SKIPPED_NAME, csv_bytes([("image", "reason"), *sorted(skipped.items())]))
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror or error}. The same command resumes.") from error
    return BatchSummary(out / TABLE_NAME, done, count, len(resumed), skipped, failures, list(notices))


def _first_photo(paths: dict[str, Path]) -> Photo:
    """The first image that can be read, on which the models are tried out."""
    for path in paths.values():
        try:
            return load_photo(path)
        except InputError as error:
            why = error
    raise InputError(f"None of the {len(paths)} images can be read. {why}")


def _try_out(
    recipes: Sequence[Recipe], photo: Photo, question: Question, load: Load, failures: dict[str, str]
) -> dict[Recipe, Model]:
    """Tries each model on one photo, and gives those that work. The others are added to `failures`.

    Mistakes must show before anything is stored. A model whose runs vary fails too, since its rows would mean nothing.
    """
    explainers = {}
    for recipe in map(question.applied_to, recipes):
        try:
            with users_traceback(f"Running {recipe.name}"):
                explainer = traced_explainer(load(recipe), photo)
                if not explainer.repeats():
                    raise InputError(f"{recipe.name} answers differently on each run. Diagnose it first.")
            explainers[recipe] = explainer
        except InputError as error:
            failures[recipe.name] = str(error)
    if not explainers:
        raise every_model_failed(failures)
    check_names(question, list(explainers.values()))
    return {recipe: explainer.model for recipe, explainer in explainers.items()}


def _stamp(path: Path) -> str:
    """A short hash of a file's size and modification time, by which a resumed batch sees that it has changed."""
    try:
        return digest(path.stat().st_size, path.stat().st_mtime_ns)[:16]
    except OSError:
        return ""


def _chunks(paths: dict[str, Path], skipped: dict[str, str]) -> Iterator[list[ImageFile]]:
    """Reads the files a few at a time. Those that cannot be read are added to `skipped`."""
    chunk: list[ImageFile] = []
    for name, path in paths.items():
        try:
            chunk.append(ImageFile(name, read_bytes(path, MAX_BYTES)))
        except InputError as error:
            skipped[name] = str(error)
        if len(chunk) == CHUNK_IMAGES or sum(len(item.data) for item in chunk) > CHUNK_BYTES:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
