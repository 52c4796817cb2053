"""Finds or makes the batch that the Dataset page shows, and handles the choices made on that page."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from camboard import tasks
from camboard.batch.dataset import Dataset, read_dataset
from camboard.batch.listing import FolderImages
from camboard.batch.store import TABLE_NAME
from camboard.methods import METHODS
from camboard.report.render.arrangement import depth_name
from camboard.samples import write_sample_folder
from camboard.ui import server
from camboard.ui.server import POOL
from camboard.ui.session import current_session
from camboard.ui.show import text
from camboard.ui.studies import show_stored
from camboard.ui.view import View
from camboard.ui.widgets import pick_one
from camboard.ui.work import remembered, study_key
from camboard.util.progress import Progress
from camboard.workspace.store import new_id

_BATCH = "dataset.batch"


def stored_dataset(out: Path) -> Dataset:
    """The batch that was written to the folder `out`. It is read again when its table changes."""
    table = out / TABLE_NAME
    return remembered(
        "dataset", lambda: (out, table.exists() and table.stat().st_mtime_ns), lambda _: read_dataset(out)
    )


def choose_batch() -> Path:
    """Draws the box that chooses among the batches that the server was started with, and gives that one's folder."""
    batches = {new_id(out)[:8]: out for out in server.launch.batches}
    if (wanted := current_session().picked(_BATCH)) and wanted not in batches:
        text("This view had a batch that camboard was not started with, so it shows the first one.", "warning")
    names = {key: f"{number}. {out.name}" for number, (key, out) in enumerate(batches.items(), 1)}
    return batches[pick_one("Batch", _BATCH, names)]


def sample_dataset() -> Dataset:
    """A small batch to show when none was given: the visitor's models, run over crops of the sample photos."""
    session = current_session()
    study = session.study_of(View(models=session.view.models, crop=session.view.crop))

    def run(progress: Progress) -> Dataset:
        load = partial(POOL.load, progress=progress)
        with tempfile.TemporaryDirectory(prefix="camboard-") as scratch:
            write_sample_folder(folder := Path(scratch) / "sample crops")
            images, out = FolderImages(folder), Path(scratch) / "out"
            tasks.batch(images, study.recipes, out, study.question, title=None, load=load, progress=progress)
            dataset = read_dataset(out)
            return replace(dataset, photos={name: dataset.photo(name) for name in dataset.paths})

    return remembered("dataset", lambda: study_key(study), run)


def choose_view(dataset: Dataset) -> pd.DataFrame:
    """Draws the boxes that choose a layer, a method and a class, and gives those rows of the batch's table."""
    question, depths = dataset.settings.question, range(dataset.table["depth"].max() + 1)
    depth = pick_one("Layer", "dataset.layer", {str(at): depth_name(at, not question.layers) for at in depths})
    method = pick_one("Method", "dataset.method", {name: METHODS[name].title for name in question.methods})
    classes = question.classes or ("the first model's top class",)
    slot = pick_one("Class", "dataset.class", {str(at): str(name) for at, name in enumerate(classes)})
    return dataset.view(int(depth), method, int(slot))


def choose_image(dataset: Dataset, name: str) -> None:
    """Sets the sidebar to one of the batch's images, with the batch's models and settings."""
    settings = dataset.settings
    show_stored(current_session(), [dataset.photo(name)], settings.models, settings.weights, settings.question)
