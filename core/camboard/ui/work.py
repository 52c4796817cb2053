"""Gives pages their results. Long work shows its progress, can be stopped, and is not done twice."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import streamlit as st

from camboard import tasks
from camboard.data.images import Photo
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.methods import METHODS
from camboard.report.formats.parts import Part
from camboard.report.sections.agreement import short_titles
from camboard.ui.server import POOL
from camboard.ui.session import SHOWN_IMAGE, current_session
from camboard.ui.shell.other_targets import found_objects
from camboard.ui.show import literal, text
from camboard.ui.widgets import pick_one
from camboard.util.arrays import digest
from camboard.util.files import content_digest, file_stamp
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


def answer_to(
    name: str,
    asked: Callable[[], object],
    work: Callable[[Progress], T],
    on_stop: Callable[[], None] | None = None,
    while_stopped: Callable[[], object] | None = None,
) -> T:
    """The answer of `work`, which is run only if `asked()` has changed since the last answer under this `name`.

    `asked` must give all that the answer depends on. It is a function because the work itself can change that, as when
    building a model shows which files it reads. If the visitor has stopped this work, the page ends here,
    with what `while_stopped` draws.
    """
    session = current_session()
    if name in session.answers and session.answers[name][0] == asked():
        st.empty()  # in the progress bar's place, so that what follows keeps its position
        answer: T = session.answers[name][1]
        return answer
    if session.stopped.get(name) == asked():
        text(
            "Stopped. Resume keeps what is finished, and starts the step that was under way from its beginning.", "help"
        )
        st.button("Resume", on_click=session.stopped.clear, icon=":material/play_arrow:")
        if while_stopped:
            while_stopped()
        st.stop()

    def stop() -> None:
        session.stopped[name] = asked()
        if on_stop:
            on_stop()

    with progress_bar(name, stop) as progress:
        answer = work(progress)
    session.answers[name] = asked(), answer
    return answer


def study_key(study: Study) -> tuple[object, ...]:
    """A value that changes whenever the study's results could, also when one of its models' files is edited."""
    models = [(r.name, r.spec, r.settings, r.device, POOL.revision(r)) for r in study.recipes]
    return [(photo.key, photo.name) for photo in study.photos], models, study.question, study.classes_by_image


def suited(study: Study) -> Study:
    """The study without the targets that suit none of its models. They stay chosen, and a warning is drawn for each."""
    narrowed, said = answer_to(
        "suited", lambda: study_key(study), lambda progress: tasks.suited(study, partial(POOL.load, progress=progress))
    )
    with st.container():
        for sentence in said:
            text(sentence, "warning")
    return narrowed


def current_result(meanwhile: Callable[[Result], None] | None = None) -> Result:
    """The result for the choices in the sidebar. During slow work, `meanwhile` draws the cells that have finished."""
    session = current_session()
    study = suited(session.study)

    def draw_finished() -> int:
        """Draws the cells that were finished before a click on Stop, and gives their number."""
        asked, so_far = session.answers.get("finished cells", (None, None))
        if not (meanwhile and asked is study and so_far.cells):
            return 0
        meanwhile(so_far)
        return len(so_far.cells)

    def run(progress: Progress) -> Result:
        drawn, shown = time.monotonic(), draw_finished()

        def on_cell(so_far: Result) -> None:
            nonlocal drawn
            if len(so_far.cells) <= shown:  # These come from the cache, and are on show already.
                return
            cell = so_far.cells[-1]
            session.answers["finished cells"] = study, so_far
            slow = time.monotonic() - drawn > _REDRAW_SECONDS
            if meanwhile and slow and (cell.depth == 0 or METHODS[cell.method].formula is None):
                meanwhile(so_far)
                drawn = time.monotonic()

        return tasks.compare(study, load=partial(POOL.load, progress=progress), progress=progress, on_cell=on_cell)

    result = answer_to("result", lambda: study_key(study), run, while_stopped=draw_finished)
    _forget_if_outdated("result", study)
    runs = {model: result.runs[name] for model, name in session.names.items() if name in result.runs}
    layers = {model: [layer.name for layer in found.structure.layers] for model, found in runs.items()}
    labels = {model: found.labels for model, found in runs.items()}
    objects = {(model, session.view.images): own for model, found in runs.items() if (own := found_objects(found))}
    changed = any(session.layers.get(one) != layers[one] or session.labels.get(one) != labels[one] for one in layers)
    if changed or objects != session.found:
        session.found = objects
        session.layers |= layers
        session.labels |= labels
        st.rerun()  # The sidebar was drawn before these were known, and must offer them.
    return result


def trial_result(model: str) -> Result:
    """The result of one of the visitor's models on their image, at its stages and its top class."""
    session = current_session()
    study = Study((session.photos[session.shown_image],), (session.recipe(model),), Question(crop=session.view.crop))
    result = answer_to(
        "trial",
        lambda: study_key(study),
        lambda progress: tasks.try_model(
            study.photo, study.recipes[0], study.question.crop, partial(POOL.load, progress=progress)
        ),
    )
    _forget_if_outdated("trial", study)
    return result


def _forget_if_outdated(name: str, study: Study) -> None:
    """A file that was saved during the work is in the answer's key, though the answer is of its earlier content."""
    if any(map(POOL.is_outdated, study.recipes)):
        current_session().answers.pop(name, None)


def pick_image() -> Photo:
    """The image for a page that shows only one. If several are chosen, it draws a box for picking among them."""
    session = current_session()
    photos = session.photos
    if len(photos) > 1:
        pick_one("Image", SHOWN_IMAGE, {image: photo.name for image, photo in photos.items()}, width=190)
    return photos[session.shown_image]


def pick_cell(label: str, cells: Sequence[Cell], name: str, default: Cell) -> Cell:
    """Draws a box for choosing one of an image's cells, and gives the chosen one.

    The choice is kept under `name` by what the cell is, not by its place, so it outlasts changes to the rest of the
    grid.
    """
    ids = {full_name: model for model, full_name in current_session().names.items()}
    keys = [digest(ids.get(cell.model), cell.layer, cell.method, cell.class_slot)[:8] for cell in cells]
    titles = dict(zip(keys, short_titles(cells), strict=True))
    return cells[keys.index(pick_one(label, name, titles, keys[cells.index(default)]))]


def with_model_files(result: Result) -> Callable[[Part], Part]:
    """A function that gives a part the digest of each of the models' files, by which it is later known to be old.

    A file that changes before it is called gets a digest that fits no content.
    """
    stamps = {file: file_stamp(file) for recipe in result.study.recipes for file in POOL.files(recipe)}

    def marked(part: Part) -> Part:
        digests = {str(file): content_digest(file) if file_stamp(file) == then else "" for file, then in stamps.items()}
        return replace(part, made_from=digests)

    return marked
