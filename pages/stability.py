"""The Stability page: why a heatmap changes between runs, and how to fix it."""

import streamlit as st

from camboard.report.sections import stability as sections
from camboard.ui import diagnoses, show
from camboard.ui.frame import Part, add_to_report, header
from camboard.ui.gallery import GALLERY
from camboard.ui.session import current_session

bar = header("Why does the heatmap change?")
session = current_session()

runs = diagnoses.controls()
with bar.popover("Examples", icon=":material/lightbulb:", key=session.key("examples")):
    for example in GALLERY:
        diagnoses.example_button(example, runs, "menu", help=example.story, width="stretch")

if found := diagnoses.shown_diagnosis():
    (diagnosis, *twin), studies = found  # An example may come with the diagnosis of a healthy twin.
    style, models = session.style, list(session.names.values())
    colour = models.index(diagnosis.name) if diagnosis.name in models else len(models)
    if diagnoses.is_of_other_choices(diagnosis):
        show.text("This diagnosis is of an earlier choice of image or model.", "warning")
    with st.container(gap="xxsmall"):
        show.text(f"{diagnosis.name} on {diagnosis.study.photo.name}", "column")
        show.text(diagnosis.verdict, "lead")
    show.blocks(sections.proof_blocks(diagnosis, style, *twin), "proof")
    with st.expander("The runs and their variance", expanded=not diagnosis.stable):
        show.blocks(sections.variance_details(diagnosis, style, colour), "variance")
    add_to_report(
        bar,
        lambda: Part(sections.diagnosis_section(diagnosis, style, colour, *twin), lambda: studies),
        "Does it repeat?",
    )
else:
    show.text(
        "A diagnosis builds and runs the model again and again, some of the time in fresh processes. It lets one "
        "factor vary while it holds the rest, names the guilty one, and gives the fix. It takes about half a minute."
    )
    show.text("Or see what each cause looks like", "heading")
    for row in (GALLERY[:4], GALLERY[4:]):
        for column, example in zip(st.columns(4), row, strict=False):
            with column.container(border=True, height="stretch", gap="xsmall"):
                show.text(example.kind, "column")
                show.text(example.story)
                st.space("stretch")
                diagnoses.example_button(example, runs, "card", icon=":material/play_arrow:")
