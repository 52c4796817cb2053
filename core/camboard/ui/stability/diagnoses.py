"""Starts, stops and shows a workspace's diagnoses.

A request is stored before it runs, and its outcome as soon as it has one. So a diagnosis needs no open tab, and one
that a restart cut short starts again when its owner comes back.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from camboard import tasks
from camboard.errors import InputError
from camboard.report.formats.bundle import Bundle
from camboard.report.sections.stability import subject_of
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.procedure import MOST_RUNS
from camboard.stability.script.diagnosis import ScriptDiagnosis
from camboard.ui import background, show
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.shell.address import address_of, at_hand, view_at
from camboard.ui.shell.frame import go_to, guarded
from camboard.ui.stability.choices import MODEL, one_image, pick_question
from camboard.ui.stability.gallery import Example, diagnose_request
from camboard.ui.view import View
from camboard.ui.widgets import callback, pick_one
from camboard.ui.work import pick_image, progress_bar
from camboard.util.progress import Progress
from camboard.util.text import listed
from camboard.workspace.outcomes import keep_diagnosis, keep_opened_diagnosis, read_diagnosis, read_opened_diagnosis
from camboard.workspace.state import DiagnosisRequest, SavedDiagnosis

_SHOWN = "stability.shown"
_RUNS = (4, 8, 16, 32, 64, 128, MOST_RUNS)  # a list, since a quick click on Diagnose can overtake a typed number


@dataclass(frozen=True)
class Shown:
    """A recipe's diagnosis, as it is kept in the workspace."""

    saved: SavedDiagnosis
    diagnosis: Diagnosis
    twin: Diagnosis | None  # an example may come with the diagnosis of a healthy relative
    studies: Bundle


def controls() -> tuple[View | None, int]:
    """Draws the row of widgets that starts a diagnosis. Gives what it would be of, if anything, and its runs."""
    session = current_session()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        pick_image()
        asked = pick_question() if session.view.models else None
        runs = int(pick_one("Runs", "stability.runs", {str(count): str(count) for count in _RUNS}, "16", width=100))
        if asked:
            st.button("Diagnose", type="primary", on_click=callback(_ask), args=(session, asked, runs, None))
        else:
            show.text("Choose a model in the sidebar, or try an example.", "help")
    return asked, runs


def diagnose_button(name: str) -> None:
    """Draws a button that leads to the Stability page, with the model of this name chosen there."""
    session = current_session()
    model = next(model for model, own in session.names.items() if own == name)

    def go() -> None:
        session.pick(MODEL, [model])
        go_to("Stability")

    st.button(show.literal(f"Diagnose {name}"), f"diagnose-{model}", on_click=go, icon=":material/arrow_forward:")


def script_menu(bar: Any) -> None:
    """Draws the menu that opens a diagnosis which the command has made."""
    session = current_session()
    key = session.key("diagnosis-file")

    def uploaded() -> None:
        if file := st.session_state[key]:
            session.renew("diagnosis-file")
            session.pick(_SHOWN, [keep_opened_diagnosis(session.workspace, file.getvalue(), file.name)])
            session.renew("script-menu")

    with bar.popover("A script", icon=":material/folder_open:", key=session.key("script-menu")):
        show.text("The dashboard never runs a script or a notebook. Run this where it lives:")
        st.code("camboard diagnose-script my_notebook.ipynb --out out", None)
        st.file_uploader("Then open out/diagnosis.json", key=key, on_change=callback(uploaded, "script"))
        show.messages("script")


def example_button(example: Example, runs: int, place: str, **looks: Any) -> None:
    """Draws a button that diagnoses one of the gallery's examples. `place` tells apart two buttons for one example."""
    session = current_session()
    image = one_image(session)
    arguments = session, View(images=image.images, window=image.window, models=(example.model,)), runs, example.kind
    st.button(example.title, f"{place}-{example.kind}", on_click=callback(_ask), args=arguments, **looks)


def resume() -> None:
    """Makes sure that the workspace's unfinished diagnosis, if it has one, is running."""
    session = current_session()
    if request := session.workspace.state.running:
        _task(session, request)


def shown_diagnosis() -> Shown | ScriptDiagnosis | None:
    """Waits behind a progress bar for a running diagnosis, and gives the one to show.

    If there are several, it draws a box for choosing among them.
    """
    session = current_session()
    workspace = session.workspace
    if request := workspace.state.running:
        with guarded(), progress_bar("diagnosis", partial(_end, session, request)) as progress:
            try:
                _task(session, request).result(progress)
            except background.Stopped:  # in another tab
                st.rerun()
            except Exception:
                _end(session, request)  # a failure is shown once, not tried again on every click
                for model in filter(session.models.has, view_at(request.view, View(), session.models)[0].models):
                    show.text(f"The diagnosis of {session.recipe(model).name} has failed.", "column")
                raise
    kept, wanted = workspace.state.diagnoses, session.picked(_SHOWN)
    if wanted and wanted not in kept:
        show.text("This view had a diagnosis that this workspace does not have. A link cannot carry one.", "warning")
        session.pick(_SHOWN, [])
    if len(kept) > 1:
        names = {one: saved.name for one, saved in reversed(kept.items())}
        chosen: str | None = pick_one("Diagnosis", _SHOWN, names, width=520)
    else:
        chosen = next(iter(kept), None)
    if chosen is None:
        return None
    if kept[chosen].opened:
        return read_opened_diagnosis(workspace, chosen)
    (diagnosis, *twin), studies = read_diagnosis(workspace, chosen)
    return Shown(kept[chosen], diagnosis, next(iter(twin), None), studies)


def headline(shown: Shown, changed: Sequence[str]) -> None:
    """Draws what a diagnosis was of and its answer, which is marked as old if the choices or files have changed."""
    saved, diagnosis = shown.saved, shown.diagnosis
    with st.container(gap="xxsmall"):
        if changed:
            again = "Run the example again" if saved.example else "Click Diagnose"
            show.text(
                f"This verdict is old: you have changed {listed(changed, 6)} since. {again} for a new one.", "warning"
            )
        if saved.example:
            show.text("This verdict is on an example, and not on the model that is chosen above.", "warning")
        show.text(subject_of(diagnosis), "column")
        show.text(f"Old verdict: {diagnosis.headline}" if changed else diagnosis.headline, "old" if changed else "lead")


def _ask(session: Session, view: View, runs: int, example: str | None) -> None:
    """Asks for a diagnosis in place of a running one. A second click for the same one changes nothing."""
    request = DiagnosisRequest(
        id=secrets.token_hex(8), view=address_of(view, session.models), runs=runs, example=example
    )
    running = session.workspace.state.running
    if running and running.model_copy(update={"id": request.id}) == request:
        request = running
    elif running:
        _end(session, running)
    session.workspace.update(running=request)
    session.pick(_SHOWN, [request.id])
    session.renew("examples")


def _end(session: Session, request: DiagnosisRequest) -> None:
    """Takes back a request, and ends its processes."""
    if session.workspace.state.running == request:
        session.workspace.update(running=None)
    if session.picked(_SHOWN) == request.id and request.id not in session.workspace.state.diagnoses:
        session.pick(_SHOWN, [])
    background.stop(session.workspace, request.id)


def _task(session: Session, request: DiagnosisRequest) -> background.Task[None]:
    workspace = session.workspace

    def run(progress: Progress) -> None:
        if request.id not in workspace.state.diagnoses:  # a kill may have come between keeping it and the next step
            view, lost = at_hand(view_at(request.view, View(), session.models)[0], session.models)
            if lost:
                raise InputError(f"The diagnosis could not go on. {lost[0]}")
            study, _ = tasks.suited(session.study_of(view), partial(POOL.load, progress=progress))
            work = partial(diagnose_request, study, request)
            keep_diagnosis(workspace, request, background.in_a_process(work, progress))
        if workspace.state.running == request:
            workspace.update(running=None)
        background.forget(workspace, request.id)

    return background.started(workspace, request.id, run)
