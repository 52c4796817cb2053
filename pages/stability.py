"""Why a heatmap changes between runs."""

from dataclasses import replace
from functools import partial

import streamlit as st

from camboard.figures.stability import diagnosis_section
from camboard.methods import METHODS
from camboard.stability.gallery import GALLERY, diagnose_example
from camboard.stability.procedure import MOST_RUNS, diagnose_study
from camboard.study import Study
from camboard.ui import diagnoses, show
from camboard.ui.desk import desk
from camboard.ui.frame import add_to_report, guarded, header

bar = header("Why does the heatmap change?")
visitor, models = desk(), st.session_state["models"]

with st.container(horizontal=True, vertical_alignment="bottom"):
    model = st.selectbox("Model", models, key="diagnosed")
    layer = st.selectbox("Layer", visitor.layers.get(model or "", []), None, placeholder="Deepest stage", width=190)
    method = st.selectbox("Method", visitor.question.methods, format_func=lambda name: METHODS[name].title, width=170)
    runs = st.number_input("Runs", 4, MOST_RUNS, 16, width=120)
    if st.button("Diagnose", type="primary", disabled=not model) and model:
        asked = visitor.question
        question = replace(asked, layers=(layer,) if layer else (), methods=(method,), classes=asked.classes[:1])
        study = Study(visitor.photo, (visitor.recipe(model),), question)
        diagnoses.start(lambda progress: [diagnose_study(study, runs, progress)])

outcome = st.container()
show.text("Examples: one for each cause", "heading")
for row in (GALLERY[:4], GALLERY[4:]):
    for column, example in zip(st.columns(4), row, strict=False):
        with column.container(border=True, height="stretch", gap="xsmall"):
            show.text(example.kind, "column")
            show.text(example.story)
            st.space("stretch")
            work = partial(diagnose_example, example, visitor.photo, runs)
            st.button(example.title, on_click=diagnoses.start, args=(work,), icon=":material/play_arrow:")

with outcome, guarded():
    if found := diagnoses.awaited():
        colour = models.index(found[0].name) if found[0].name in models else len(models)
        section = diagnosis_section(found[0], visitor.style, colour, *found[1:])
        show.text(f"{found[0].name} on {found[0].study.photo.name}", "column")
        show.text(found[0].verdict, "lead")
        show.blocks(section.blocks, "diagnosis")
        add_to_report(bar, lambda: section, "Does the heatmap repeat?")
    else:
        show.text(
            "A diagnosis builds and runs the model again and again, some of the time in fresh processes. It lets one "
            "stage vary while it holds the rest, names the guilty one, and gives the fix. It takes about half a minute."
        )
