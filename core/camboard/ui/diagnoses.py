"""Starts, stops and waits for a visitor's diagnosis.

It runs in a process of its own, away from the server's random number generators and from other visitors.
"""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import streamlit as st

from camboard import tasks
from camboard.data.labels import Labels
from camboard.explain.study import Question, Study
from camboard.methods import METHODS
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.procedure import MOST_RUNS
from camboard.ui.frame import guarded
from camboard.ui.gallery import Example, diagnose_example
from camboard.ui.session import current_session
from camboard.ui.work import pick_image, progress_bar
from camboard.util.jobs import Job
from camboard.util.progress import Progress

Work = Callable[[Progress], list[Diagnosis]]  # gives a diagnosis, and after it that of its twin if it has one
MOST_AT_ONCE = 2  # each is up to four processes with a framework loaded
_JOBS: weakref.WeakSet[Job[list[Diagnosis]]] = weakref.WeakSet()
_JOBS_LOCK = threading.Lock()


@dataclass
class _Request:
    """A diagnosis that was asked for. It has a `job` once it has started, and `found` once it has finished."""

    work: Work
    job: Job[list[Diagnosis]] | None = None
    found: list[Diagnosis] | None = None


def controls() -> tuple[str | None, int]:
    """Draws the row of widgets that starts a diagnosis. Gives the chosen model's name and the number of runs."""
    session = current_session()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        pick_image()
        model = st.selectbox("Model", st.session_state["models"], key="diagnosed")
        layer = st.selectbox("Layer", session.layers.get(model or "", []), None, placeholder="Deepest stage", width=190)
        asked = session.question
        method = st.selectbox("Method", asked.methods, format_func=lambda name: METHODS[name].title, width=170)
        runs = st.number_input("Runs", 4, MOST_RUNS, 16, key="runs", width=120, persist_state="session")
        if st.button("Diagnose", type="primary", disabled=not model) and model:
            question = replace(
                _first_target(asked, session.labels.get(model)), layers=(layer,) if layer else (), methods=(method,)
            )
            study = Study((session.photo,), (session.recipe(model),), question)
            start(lambda progress: [tasks.diagnose(study, runs, progress)])
    return model, runs


def _first_target(asked: Question, labels: Labels | None) -> Question:
    """The question with only one target: a class, unless the model is known to have none."""
    if asked.classes and (labels is None or len(labels)):
        return replace(asked, classes=asked.classes[:1], like=(), texts=())
    return replace(asked, classes=(), like=() if asked.texts else asked.like[:1], texts=asked.texts[:1])


def example_button(example: Example, runs: int, place: str, **looks: Any) -> None:
    """Draws a button that diagnoses one of the gallery's examples. `place` tells apart two buttons for one example."""
    work = partial(diagnose_example, example, current_session().photo, runs)
    st.button(example.title, f"{place}-{example.kind}", on_click=start, args=(work,), **looks)


def start(work: Work) -> None:
    """Asks for a diagnosis in place of any earlier one. Its process is started by `latest_diagnosis`."""
    stop()
    st.session_state["diagnosis"] = _Request(work)


def stop() -> None:
    """Forgets this tab's diagnosis, and ends its process if it has one."""
    request = st.session_state.pop("diagnosis", None)
    if request and request.job:
        request.job.stop()


def latest_diagnosis() -> list[Diagnosis] | None:
    """Waits behind a progress bar for the diagnosis that was last asked for, and gives it, with its twin's if any.

    Gives None if none was asked for, or if it failed. A diagnosis goes on while the visitor is on other pages.
    """
    request: _Request | None = st.session_state.get("diagnosis")
    if request is None or request.found:
        return request.found if request else None
    with guarded(), progress_bar("diagnosis", stop) as progress:
        while request.job is None:
            with _JOBS_LOCK:
                running = sum(not job.wait(0) for job in _JOBS)
                if running < MOST_AT_ONCE:
                    _JOBS.add(job := Job(request.work))
                    request.job = job
                    break
            progress("Waiting for other visitors' diagnoses", 0)
            time.sleep(0.3)
        while not request.job.wait(0.25):
            progress(*request.job.progress())
        del st.session_state["diagnosis"]  # a failure is shown once, not tried again on every click
        request.found = request.job.result()
        st.session_state["diagnosis"] = request
    return request.found
