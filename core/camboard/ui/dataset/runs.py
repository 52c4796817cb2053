"""Starts, stops and resumes a batch over one of the visitor's folders, with the choices in the sidebar.

Each set of choices has a folder of its own in the workspace, so earlier choices bring their results back.
Those of a model that has been retrained since can still be picked among the earlier runs.
"""

import contextlib
import itertools
import json
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import streamlit as st

from camboard import tasks
from camboard.batch.listing import FolderImages, tree_stamp
from camboard.batch.resuming import AnotherBatch
from camboard.batch.schema import Experiments
from camboard.batch.shortcuts.answers import (
    ANSWERS_NAME,
    add_answers,
    read_answers,
    read_concept_names,
    write_concept_names,
)
from camboard.batch.store import SETTINGS_NAME, TABLE_NAME, read_experiments, read_settings
from camboard.errors import InputError
from camboard.explain.study import OWN_LABEL, Study
from camboard.models.names import short_names
from camboard.ui import background, show
from camboard.ui.dataset.sources import Source
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.shell.address import address_of, view_at
from camboard.ui.shell.frame import guarded
from camboard.ui.view import FIRST_IMAGE
from camboard.ui.widgets import callback, pick_one, pick_switch
from camboard.ui.work import answer_to, progress_bar, study_key, suited
from camboard.util.files import write_atomically
from camboard.util.output_folder import FINDINGS_NAME
from camboard.util.progress import Progress
from camboard.util.text import listed
from camboard.workspace.folders import contents_in_words
from camboard.workspace.ids import run_id
from camboard.workspace.store import new_id

_SHOWN_RUN = "dataset.run"
_VIEW_NAME = "view.json"  # in a run's folder: the address of the choices that it was started with
_STAMP_NAME = "files.txt"  # likewise: the stamp that its files had then


def batch_of(source: Source, row: st.delta_generator.DeltaGenerator) -> Path | None:
    """Draws the buttons in `row`, and waits for a running batch. Gives the batch's folder if it has a table to show."""
    session = current_session()
    with row:
        own_label = pick_switch("Explain each image's own label", "dataset.label")
    study = session.study_of(
        session.view.model_copy(update={"images": (FIRST_IMAGE,), "window": None, "own_classes": ()})
    )
    study = replace(study, question=replace(study.question, classes=(OWN_LABEL,))) if own_label else suited(study)
    out = session.workspace.item("batches", source.id) / run_id(study.recipes, study.question)
    earlier = _pick_earlier_run(out, row)
    buttons = row.container(horizontal=True, width="content")
    _other_unfinished_runs(session, out)
    wanted, session.wanted_search = session.wanted_search, None
    if wanted == out:
        _start(session, source, study, out, "shortcuts")
    _wait(session, out)
    finished, started = (out / FINDINGS_NAME).exists(), (out / SETTINGS_NAME).exists()
    start = partial(callback(_start), session, source, study, out)
    label = "Run again" if finished else "Resume" if started else "Run"
    meaning = "It takes in new and changed images, and starts afresh if a model has changed." if finished else None
    buttons.button(label, "run-batch", meaning, start, type="secondary" if finished else "primary")
    if earlier:
        show.text("This is an earlier run. Its models' files or its choices are not those of the sidebar.", "warning")
        return earlier
    found = read_experiments(out) if finished else Experiments()
    if not found.concepts:
        meaning = "Shows what each model recognises, such as ears, fur or a watermark."
        buttons.button("Find concepts", None, meaning, partial(start, "concepts"), icon=":material/category:")
    if not (search := found.search) or not found.is_searched:
        buttons.button("Look for shortcuts", on_click=partial(start, "shortcuts"), icon=":material/search:")
    elif search.answered(read_answers(out)).awaits_repair(found.repairs):
        meaning = "Refits the last layer of each model that relies on a shortcut. Your own files stay as they are."
        buttons.button("Repair", None, meaning, partial(start, "repair"), type="primary", icon=":material/build:")
    if finished and (changed := _retrained(study, out)):
        show.text(f"These results are old: {listed(changed)} has changed since. Click Run again.", "warning")
    if finished and (stamp := out / _STAMP_NAME).exists() and stamp.read_text() != _stamp_of(source):
        show.text("These results are old: the images, masks or metadata have changed. Click Run again.", "warning")
    if not finished:
        kept = " Earlier runs are under Results." if any(out.parent.glob(f"*/{FINDINGS_NAME}")) else ""
        stopped = "This run was stopped before its end. What it had done is kept."
        if started:
            show.text(stopped, "warning")
        else:
            show.text(_contents(source))
            show.text(f"Choose the models in the sidebar, and click Run.{kept}", "help")
    return out if (out / TABLE_NAME).exists() else None


def _stamp_of(source: Source) -> str:
    """Changes with the source's files. An upload's never change."""
    is_upload = source.id in current_session().workspace.state.folders
    return "" if is_upload else tree_stamp(source.images, source.masks, source.metadata)


def _contents(source: Source) -> str:
    images = source.images
    assert images
    return answer_to(
        "contents", lambda: (source, _stamp_of(source)), lambda _: contents_in_words(images, source.metadata)
    )


def _other_unfinished_runs(session: Session, out: Path) -> None:
    """Draws a line for each run over these images that is under way or stopped, and that has other choices."""

    def go_back(file: Path) -> None:
        view, _ = view_at(json.loads(file.read_bytes()), session.first_view, session.models)
        session.view = view.model_copy(update={"images": session.view.images, "own_classes": ()})

    with st.container():
        for file in sorted(out.parent.glob(f"*/{_VIEW_NAME}")):
            if (folder := file.parent) != out and not (folder / FINDINGS_NAME).exists():
                task = background.existing(session.workspace, str(folder))
                if not (task and task.is_running) and not (folder / SETTINGS_NAME).exists():
                    continue
                state = "is still running" if task and task.is_running else "was stopped before its end"
                with st.container(horizontal=True, vertical_alignment="center"):
                    show.text(f"A run with other choices {state}.", "help")
                    st.button("Go back to its choices", f"back-{folder.name}", on_click=callback(go_back), args=(file,))


def _pick_earlier_run(out: Path, row: st.delta_generator.DeltaGenerator) -> Path | None:
    """Draws a box of the other finished runs on these images, if there are any. Gives the one that is picked."""
    finished = {
        file.stat().st_mtime: file.parent for file in out.parent.glob(f"*/{FINDINGS_NAME}") if file.parent != out
    }
    titles = {"now": "For the sidebar's choices"}
    for when, folder in sorted(finished.items(), reverse=True):
        models = short_names(model.name for model in read_settings(folder).models).values()
        titles[f"{out.parent.name}-{folder.name}"] = (
            f"Earlier, {datetime.fromtimestamp(when):%d %b %H:%M:%S}: {listed(models, 3)}"
        )
    with row:
        picked = pick_one("Results", _SHOWN_RUN, titles, width=260) if finished else "now"
    return None if picked == "now" else out.with_name(picked.partition("-")[2])


def _retrained(study: Study, out: Path) -> list[str]:
    """The names of the recipes whose weights or code have changed since this batch, as when a file of theirs has."""
    settings = read_settings(out)
    made = itertools.zip_longest(settings.weights, settings.code)  # An earlier release kept no digest of the code.
    then = dict(zip((model.name for model in settings.models), made, strict=True))

    def check(progress: Progress) -> list[str]:
        changed = []
        for recipe in (one for one in study.recipes if one.spec and one.spec.kind == "recipe" and one.name in then):
            with contextlib.suppress(InputError):  # a recipe that fails now will say so when it is run
                model, (weights, code) = POOL.load(recipe, progress), then[recipe.name]
                if model.weights_digest != weights or code not in (None, model.code_digest):
                    changed.append(recipe.name)
        return changed

    return answer_to("retrained", lambda: (study_key(study), then), check)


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


def _start(session: Session, source: Source, study: Study, out: Path, further: str | None = None) -> None:
    """Starts the batch with the experiments that it was asked for before, and perhaps with one `further` one."""
    assert source.images
    asked = read_settings(out) if (out / SETTINGS_NAME).exists() else None
    shortcuts, repair, concepts = (
        name == further or getattr(asked, name, False) for name in ("shortcuts", "repair", "concepts")
    )
    images = FolderImages(source.images)
    images.name = source.name

    view, stamp = json.dumps(address_of(session.view, session.models)), _stamp_of(source)

    def prepare() -> None:
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / _VIEW_NAME, view.encode(), durable=False)
        write_atomically(out / _STAMP_NAME, stamp.encode(), durable=False)
        # What the visitor has said of these images holds for every model. The latest answer wins.
        files = sorted(out.parent.glob(f"*/{ANSWERS_NAME}"), key=lambda file: file.stat().st_mtime)
        if answers := {key: nature for file in files for key, nature in read_answers(file.parent).items()}:
            add_answers(out, answers)
        if names := {one.model_dump_json(): one for file in files for one in read_concept_names(file.parent)}:
            write_concept_names(out, list(names.values()))

    def run(progress: Progress) -> None:
        batch = partial(
            tasks.batch,
            images,
            study.recipes,
            out,
            study.question,
            title=None,
            masks=source.masks,
            metadata=source.metadata,
            shortcuts=shortcuts,
            repair=repair,
            concepts=concepts,
            load=partial(POOL.load, progress=progress),
            progress=progress,
        )
        try:
            batch()
        except AnotherBatch:  # A model was edited or retrained, so the rows here become an earlier run.
            out.rename(out.with_name(new_id(out.name, datetime.now())))
            prepare()
            batch()

    session.workspace.update()  # makes its folder, which only its owner can read
    session.pick(_SHOWN_RUN, [])
    prepare()
    background.started(session.workspace, str(out), run)
