"""Starts, stops and resumes a batch over one of the visitor's folders, with the choices in the sidebar.

Each set of choices has a folder of its own in the workspace, so earlier choices bring their results back.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import streamlit as st

from camboard import tasks
from camboard.batch.listing import FolderImages
from camboard.batch.resuming import AnotherBatch
from camboard.batch.store import SETTINGS_NAME, TABLE_NAME, read_experiments
from camboard.explain.study import OWN_LABEL, Study
from camboard.ui import background, show
from camboard.ui.dataset_sources import Source
from camboard.ui.frame import guarded
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.view import FIRST_IMAGE
from camboard.ui.widgets import callback, pick_switch
from camboard.ui.work import progress_bar
from camboard.util.output_folder import FINDINGS_NAME
from camboard.util.progress import Progress
from camboard.workspace.store import new_id


def batch_of(source: Source, row: st.delta_generator.DeltaGenerator) -> Path | None:
    """Draws the buttons in `row`, and waits for a running batch. Gives the batch's folder if it has a table to show."""
    session = current_session()
    with row:
        own_label = pick_switch("Explain each image's own label", "dataset.label")
    study = session.study_of(
        session.view.model_copy(update={"images": (FIRST_IMAGE,), "window": None, "own_classes": ()})
    )
    study = replace(study, question=replace(study.question, classes=(OWN_LABEL,))) if own_label else study
    models = [
        (one.name, one.spec, one.settings, one.device, _stamp(one.spec.path if one.spec else None))
        for one in study.recipes
    ]
    out = session.workspace.item("batches", source.id) / new_id(models, study.question)
    buttons = row.container(horizontal=True, width="content")
    _wait(session, out)
    finished, started = (out / FINDINGS_NAME).exists(), (out / SETTINGS_NAME).exists()
    start = partial(callback(_start), session, source, study, out)
    label = "Run again" if finished else "Resume" if started else "Run"
    meaning = "It takes in new and changed images, and starts afresh if a model has changed." if finished else None
    buttons.button(label, "run-batch", meaning, partial(start, False), type="secondary" if finished else "primary")
    if not (finished and read_experiments(out).search):
        buttons.button("Look for shortcuts", on_click=partial(start, True), icon=":material/search:")
    if not finished:
        stopped = "This run was stopped before its end. What it had done is kept."
        show.text(
            stopped if started else "Choose the models in the sidebar, and click Run.", "warning" if started else "help"
        )
    return out if (out / TABLE_NAME).exists() else None


def _stamp(file: Path | None) -> int | None:
    return file.stat().st_mtime_ns if file and file.exists() else None


def _wait(session: Session, out: Path) -> None:
    """Waits behind a progress bar for the batch, if it is running. A failure is shown once."""
    workspace = session.workspace
    if task := background.existing(workspace, str(out)):
        with guarded(), progress_bar("batch", partial(background.stop, workspace, str(out))) as progress:
            try:
                task.result(progress)
            except background.Stopped:  # in another tab
                st.rerun()
            except Exception:
                background.forget(workspace, str(out))
                raise
            background.forget(workspace, str(out))


def _start(session: Session, source: Source, study: Study, out: Path, shortcuts: bool) -> None:
    assert source.images
    images = FolderImages(source.images)
    images.name = source.name

    def run(progress: Progress) -> None:
        batch = partial(tasks.batch, images, study.recipes, out, study.question, title=None, masks=source.masks)
        batch = partial(batch, shortcuts=shortcuts, load=partial(POOL.load, progress=progress), progress=progress)
        try:
            batch()
        except AnotherBatch:  # A model's code was edited, so the rows here are of a model that no longer exists.
            batch(force=True)

    session.workspace.update()  # makes its folder, which only its owner can read
    background.started(session.workspace, str(out), run)
