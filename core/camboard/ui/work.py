"""Gives pages their results. Long work shows its progress, can be stopped, and is not done twice."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import streamlit as st

from camboard import tasks
from camboard.data.images import Photo
from camboard.evidence.assessment import Evidence
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.methods import METHODS
from camboard.report.sections.comparison import short_titles
from camboard.ui.other_targets import found_objects
from camboard.ui.server import POOL
from camboard.ui.session import current_session
from camboard.ui.show import literal, text
from camboard.util.arrays import digest
from camboard.util.progress import Progress

T = TypeVar("T")
_PROGRESS_SECONDS = 0.2  # the least time between two updates of a progress bar
_REDRAW_SECONDS = 0.7  # the least time between two drawings of an unfinished grid


@contextmanager
def progress_bar(name: str, on_stop: Callable[[], None]) -> Iterator[Progress]:
    """Gives a function that reports progress in a bar with a Stop button. Quick work shows no bar.

    Each update lets Streamlit end the page's run, which is how a click on Stop gets through.
    """
    place = st.empty()
    bars: list[Any] = []
    last = time.monotonic()

    def show(task: str, done: float) -> None:
        nonlocal last
        if time.monotonic() - last < _PROGRESS_SECONDS:
            return
        last = time.monotonic()
        if not bars:
            row = place.container(horizontal=True, vertical_alignment="bottom")
            bars.append(row.progress(0.0))
            row.button("Stop", key=f"stop-{name}", on_click=on_stop, icon=":material/stop:")
        bars[0].progress(min(1.0, max(0.0, done)), literal(task))

    try:
        yield show
    finally:
        place.empty()


def remembered(name: str, asked: Callable[[], object], work: Callable[[Progress], T]) -> T:
    """The answer of `work`, which is run only if `asked()` has changed since the last answer under this `name`.

    `asked` must give all that the answer depends on. It is a function because the work itself can change that, as when
    building a model shows which files it reads. If the visitor has stopped this work, the page ends here.
    """
    session = current_session()
    if name in session.memos and session.memos[name][0] == asked():
        st.empty()  # in the progress bar's place, so that what follows keeps its position
        answer: T = session.memos[name][1]
        return answer
    if session.stopped.get(name) == asked():
        text("Stopped. Change a choice in the sidebar, or go on from where it was.", "help")
        st.button("Resume", on_click=session.stopped.clear, icon=":material/play_arrow:")
        st.stop()
    with progress_bar(name, lambda: session.stopped.update({name: asked()})) as progress:
        answer = work(progress)
    session.memos[name] = asked(), answer
    return answer


def study_key(study: Study) -> object:
    """A value that changes whenever the study's results could, also when one of its models' files is edited."""
    models = [(r.name, r.spec, r.settings, r.device, POOL.revision(r)) for r in study.recipes]
    return [(photo.key, photo.name) for photo in study.photos], models, study.question


def current_result(meanwhile: Callable[[Result], None] | None = None) -> Result:
    """The result for the choices in the sidebar. During slow work, `meanwhile` draws the cells that have finished."""
    session = current_session()
    study = session.study

    def run(progress: Progress) -> Result:
        drawn = time.monotonic()

        def on_cell(so_far: Result) -> None:
            nonlocal drawn
            cell = so_far.cells[-1]
            slow = time.monotonic() - drawn > _REDRAW_SECONDS
            if meanwhile and slow and (cell.depth == 0 or METHODS[cell.method].formula is None):
                meanwhile(so_far)
                drawn = time.monotonic()

        return tasks.compare(study, load=partial(POOL.load, progress=progress), progress=progress, on_cell=on_cell)

    result = remembered("result", lambda: study_key(study), run)
    layers = {name: [layer.name for layer in found.structure.layers] for name, found in result.runs.items()}
    labels = {name: found.labels for name, found in result.runs.items()}
    objects = {(name, study.photos[0].key): found_objects(found) for name, found in result.runs.items()}
    objects = {key: found for key, found in objects.items() if found}
    changed = any(
        session.layers.get(name) != layers[name] or session.labels.get(name) != labels[name] for name in layers
    )
    if changed or objects != session.found:
        session.found = objects
        session.layers |= layers
        session.labels |= labels
        st.rerun()  # The sidebar was drawn before these were known, and must offer them.
    return result


def current_evidence(result: Result) -> Evidence:
    """The evidence for the cells of `current_result`."""
    return remembered(
        "evidence",
        lambda: result.cells,
        lambda progress: tasks.assess(result.study, load=POOL.load, progress=progress, made=result),
    )


def trial_result(name: str) -> Result:
    """The result of one of the visitor's models on their image, at its stages and its top class."""
    session = current_session()
    study = Study((session.photo,), (session.recipe(name),), Question(crop=session.question.crop))
    return remembered(
        "trial",
        lambda: study_key(study),
        lambda progress: tasks.try_model(
            study.photo, study.recipes[0], study.question.crop, partial(POOL.load, progress=progress)
        ),
    )


def pick_image() -> Photo:
    """The image for a page that shows only one. If several are chosen, it draws a box for picking among them."""
    session = current_session()
    if len(names := [photo.name for photo in session.photos]) > 1:
        tied = session.tied(f"image-{digest(names)[:8]}", lambda name: session.picked.update(image=name))
        st.selectbox("Image", names, names.index(session.photo.name), width=260, **tied)
    return session.photo


def pick_cell(label: str, cells: Sequence[Cell], key: str, default: Cell) -> Cell:
    """Draws a box for choosing one of the cells, and gives the chosen one.

    The choice is kept under `key` by what the cell is, not by its place, so it outlasts changes to the rest of the
    grid.
    """
    by_name = {f"{cell.image} {cell.model} {cell.layer} {cell.method} {cell.class_slot}": cell for cell in cells}
    titles = dict(zip(by_name, short_titles(cells), strict=True))
    chosen = current_session().picked.get(key)
    at = list(by_name).index(chosen) if chosen in by_name else cells.index(default)
    # The key changes with the titles, so that other cells get a new widget.
    tied = current_session().tied(
        f"{key}-{digest(titles)[:8]}", lambda name: current_session().picked.update({key: name})
    )
    return by_name[st.selectbox(label, by_name, at, titles.__getitem__, **tied)]
