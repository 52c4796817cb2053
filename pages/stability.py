"""Why a heatmap changes between runs."""

from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from camboard.explain.study import Study
from camboard.methods import METHODS
from camboard.report.sections import stability as figures
from camboard.stability.recipe.gallery import GALLERY, Example, diagnose_example
from camboard.stability.recipe.procedure import MOST_RUNS, diagnose_study
from camboard.ui import diagnoses, show
from camboard.ui.frame import add_to_report, header
from camboard.ui.session import current_session

bar = header("Why does the heatmap change?")
session, models = current_session(), st.session_state["models"]

with st.container(horizontal=True, vertical_alignment="bottom"):
    model = st.selectbox("Model", models, key="diagnosed")
    layer = st.selectbox("Layer", session.layers.get(model or "", []), None, placeholder="Deepest stage", width=190)
    method = st.selectbox("Method", session.question.methods, format_func=lambda name: METHODS[name].title, width=170)
    runs = st.number_input("Runs", 4, MOST_RUNS, 16, key="runs", width=120, persist_state="session")
    if st.button("Diagnose", type="primary", disabled=not model) and model:
        asked = session.question
        question = replace(asked, layers=(layer,) if layer else (), methods=(method,), classes=asked.classes[:1])
        study = Study(session.photo, (session.recipe(model),), question)
        diagnoses.start(lambda progress: [diagnose_study(study, runs, progress)])


def offer(example: Example, place: str, **looks: Any) -> None:
    work = partial(diagnose_example, example, session.photo, runs)
    st.button(example.title, f"{place}-{example.kind}", on_click=diagnoses.start, args=(work,), **looks)


with bar.popover("Examples", icon=":material/lightbulb:"):
    for example in GALLERY:
        offer(example, "menu", help=example.story, width="stretch")

if found := diagnoses.awaited():
    (diagnosis, *twin), style = found, session.style
    colour = models.index(diagnosis.name) if diagnosis.name in models else len(models)
    if diagnosis.study.photo.digest != session.photo.digest or diagnosis.name not in {
        model,
        *(one.model for one in GALLERY),
    }:
        show.text("This diagnosis is of an earlier choice of image or model.", "warning")
    with st.container(gap="xxsmall"):
        show.text(f"{diagnosis.name} on {diagnosis.study.photo.name}", "column")
        show.text(diagnosis.verdict, "lead")
    show.blocks(figures.proof_blocks(diagnosis, style, *twin), "proof")
    with st.expander("The runs and their variance", expanded=not diagnosis.stable):
        show.blocks(figures.variance_details(diagnosis, style, colour), "variance")
    add_to_report(bar, lambda: figures.diagnosis_section(diagnosis, style, colour, *twin), "Does it repeat?")
else:
    show.text(
        "A diagnosis builds and runs the model again and again, some of the time in fresh processes. It lets one "
        "stage vary while it holds the rest, names the guilty one, and gives the fix. It takes about half a minute."
    )
    show.text("Or see what each cause looks like", "heading")
    for row in (GALLERY[:4], GALLERY[4:]):
        for column, example in zip(st.columns(4), row, strict=False):
            with column.container(border=True, height="stretch", gap="xsmall"):
                show.text(example.kind, "column")
                show.text(example.story)
                st.space("stretch")
                offer(example, "card", icon=":material/play_arrow:")
