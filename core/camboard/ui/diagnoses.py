"""Starts, stops and shows a workspace's diagnoses.

A request is stored before it runs, and its outcome as soon as it has one. So a diagnosis needs no open tab, and one
that a restart cut short starts again when its owner comes back.
"""

import secrets
from functools import partial
from typing import Any

import streamlit as st

from camboard.errors import InputError
from camboard.explain.study import LAST
from camboard.methods import METHODS
from camboard.report.formats.bundle import Bundle
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.procedure import MOST_RUNS
from camboard.ui import background, show
from camboard.ui.address import address_of, at_hand, view_at
from camboard.ui.frame import guarded
from camboard.ui.gallery import GALLERY, Example, diagnose_request
from camboard.ui.session import Session, current_session
from camboard.ui.view import View
from camboard.ui.widgets import callback, pick_number, pick_one
from camboard.ui.work import pick_image, progress_bar
from camboard.util.progress import Progress
from camboard.workspace.outcomes import keep_diagnosis, read_diagnosis
from camboard.workspace.state import DiagnosisRequest

_SHOWN = "stability.shown"


def controls() -> int:
    """Draws the row of widgets that starts a diagnosis, and gives the number of runs."""
    session = current_session()
    view = session.view
    with st.container(horizontal=True, vertical_alignment="bottom"):
        pick_image()
        if not view.models:
            show.text("Choose a model in the sidebar, or try an example.", "help")
            return pick_number(st.number_input, "Runs", "stability.runs", 4, MOST_RUNS, 16, width=120)
        model = pick_one("Model", "stability.model", session.names)
        chosen = [layer] if (layer := session.picked("stability.layer")) and model not in session.layers else []
        layers = {LAST: "Deepest stage"} | {
            name: name for name in (*session.layers.get(model, []), *chosen) if name != LAST
        }
        layer = pick_one("Layer", "stability.layer", layers, width=170)
        methods = {name: METHODS[name].title for name in view.methods or View().methods}
        method = pick_one("Method", "stability.method", methods, width=150)
        runs = pick_number(st.number_input, "Runs", "stability.runs", 4, MOST_RUNS, 16, width=120)
        asked = _one_target(session, model).model_copy(
            update={"models": (model,), "layers": (layer,), "methods": (method,)}
        )
        st.button("Diagnose", type="primary", on_click=callback(_ask), args=(session, asked, runs, None))
    return runs


def example_button(example: Example, runs: int, place: str, **looks: Any) -> None:
    """Draws a button that diagnoses one of the gallery's examples. `place` tells apart two buttons for one example."""
    session = current_session()
    image = _one_image(session)
    arguments = session, View(images=image.images, window=image.window, models=(example.model,)), runs, example.kind
    st.button(example.title, f"{place}-{example.kind}", on_click=callback(_ask), args=arguments, **looks)


def resume() -> None:
    """Makes sure that the workspace's unfinished diagnosis, if it has one, is running."""
    session = current_session()
    if request := session.workspace.state.running:
        _task(session, request)


def shown_diagnosis() -> tuple[list[Diagnosis], Bundle] | None:
    """Waits behind a progress bar for a running diagnosis, and gives the one to show, with its twin's if it has one.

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
                raise
    kept, wanted = workspace.state.diagnoses, session.picked(_SHOWN)
    if wanted and wanted not in kept:
        show.text("This view had a diagnosis that this workspace does not have. A link cannot carry one.", "warning")
        session.pick(_SHOWN, [])
    if len(kept) > 1:
        names = {one: f"{number}. {name}" for number, (one, name) in reversed(list(enumerate(kept.items(), 1)))}
        return read_diagnosis(workspace, pick_one("Diagnosis", _SHOWN, names, width=520))
    return read_diagnosis(workspace, next(iter(kept))) if kept else None


def is_of_other_choices(diagnosis: Diagnosis) -> bool:
    """Whether the diagnosis is of another image or model than those that are chosen now."""
    session = current_session()
    names = session.names
    model = names.get(session.picked("stability.model") or "") or next(iter(names.values()), None)
    same_model = diagnosis.name in (model, *(example.model for example in GALLERY))
    return not same_model or diagnosis.study.photo.digest != session.photos[session.shown_image].digest


def _one_image(session: Session) -> View:
    """The view with only the image that the page shows, under the window that it has among the others."""
    image, view = session.shown_image, session.view
    own = view.own_classes[view.images.index(image)] if view.own_classes else ()
    changes: dict[str, Any] = {
        "images": (image,),
        "window": session.photos[image].window,
        "own_classes": (),
        "picks": {},
    }
    return view.model_copy(update=changes | {"classes": tuple(f"index:{index}" for index in own) or view.classes})


def _one_target(session: Session, model: str) -> View:
    """As `_one_image`, with only one target: a class, unless the model is known to have none."""
    view, labels = _one_image(session), session.labels.get(model)
    if view.classes and (labels is None or len(labels)):
        return view.model_copy(update={"classes": view.classes[:1], "like": (), "texts": ()})
    return view.model_copy(update={"classes": (), "like": () if view.texts else view.like[:1], "texts": view.texts[:1]})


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
            work = partial(diagnose_request, session.study_of(view), request)
            keep_diagnosis(workspace, request.id, background.in_a_process(work, progress))
        if workspace.state.running == request:
            workspace.update(running=None)
        background.forget(workspace, request.id)

    return background.started(workspace, request.id, run)
