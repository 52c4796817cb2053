"""Finds or makes the batch that the Dataset page shows, and handles the choices made on that page."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import streamlit as st

from camboard import tasks
from camboard.batch.dataset import Dataset, read_dataset
from camboard.batch.listing import FolderImages
from camboard.batch.store import TABLE_NAME
from camboard.explain.study import Question
from camboard.methods import METHODS
from camboard.models.loading.entries import matched_recipes
from camboard.report.render.arrangement import depth_name
from camboard.samples import sample, write_sample_folder
from camboard.ui.server import POOL
from camboard.ui.session import current_session
from camboard.ui.show import text
from camboard.ui.work import remembered, study_key
from camboard.util.progress import Progress


def stored_dataset(out: Path) -> Dataset:
    """The batch that was written to the folder `out`. It is read again when its table changes."""
    table = out / TABLE_NAME
    return remembered(
        "dataset", lambda: (out, table.exists() and table.stat().st_mtime_ns), lambda _: read_dataset(out)
    )


def sample_dataset() -> Dataset:
    """A small batch to show when none was given: the visitor's models, run over crops of the sample photos."""
    session = current_session()
    study = replace(session.study, photos=(sample("cat"),), question=Question(crop=session.question.crop))

    def run(progress: Progress) -> Dataset:
        folder = session.workspace.new_folder()
        write_sample_folder(images := folder / "sample crops")
        load = partial(POOL.load, progress=progress)
        done = tasks.batch(
            FolderImages(images),
            study.recipes,
            folder / "out",
            study.question,
            title=None,
            load=load,
            progress=progress,
        )
        for model, why in done.failures.items():
            text(f"{model} is left out. {why}", "warning")
        return read_dataset(folder / "out")

    return remembered("dataset", lambda: study_key(study), run)


def choose_view(dataset: Dataset) -> pd.DataFrame:
    """Draws the boxes that choose a layer, a method and a class, and gives those rows of the batch's table."""
    question, depths = dataset.settings.question, range(dataset.table["depth"].max() + 1)
    depth = st.selectbox("Layer", depths, format_func=lambda depth: depth_name(depth, not question.layers))
    method = st.selectbox("Method", question.methods, format_func=lambda name: METHODS[name].title)
    classes = question.classes or ("the first model's top class",)
    slot = st.selectbox("Class", range(len(classes)), format_func=lambda slot: str(classes[slot]))
    return dataset.view(depth, method, slot)


def choose_image(dataset: Dataset, name: str) -> None:
    """Sets the sidebar to one of the batch's images, with the batch's models and settings."""
    session = current_session()
    session.show_photos([photo := dataset.photo(name)])
    session.window = photo.window
    entries, own = dataset.settings.models, list(session.workspace.recipes.values())
    found = matched_recipes(entries, dataset.settings.weights, own, POOL.load)
    recipes, missing = list(filter(None, found)), [entry for entry, one in zip(entries, found, strict=True) if not one]
    session.choose(recipes or None, dataset.settings.question)
    session.messages += [f"To see {entry.name} here too, start camboard with it as -m." for entry in missing]
