"""The Stability page: why a heatmap changes between runs, and how to fix it."""

import streamlit as st

from camboard.report.sections import stability, variance, verdict
from camboard.ui import show
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, header
from camboard.ui.stability import diagnoses
from camboard.ui.stability.choices import changes_since, learn_layers
from camboard.ui.stability.gallery import GALLERY

bar = header("Why does the heatmap change?")
session = current_session()

asked, runs = diagnoses.controls()
with bar.popover("Examples", icon=":material/lightbulb:", key=session.key("examples")):
    for example in GALLERY:
        diagnoses.example_button(example, runs, "menu", help=example.story, width="stretch")
diagnoses.script_menu(bar)

shown = diagnoses.shown_diagnosis()
if isinstance(shown, diagnoses.Shown):
    diagnosis, twin, studies = shown.diagnosis, shown.twin, shown.studies
    style, models = session.style, list(session.names.values())
    colour = models.index(diagnosis.name) if diagnosis.name in models else len(models)
    changed = changes_since(shown.saved, diagnosis, asked)
    diagnoses.headline(shown, changed)
    show.blocks(stability.diagnosis_blocks(diagnosis, style, twin, shared=False), "proof")
    with st.expander("All runs, and the statistics"):
        show.blocks(variance.variance_details(diagnosis, style, colour), "variance")
    add_to_report(
        bar,
        lambda: Part(
            stability.as_old(stability.diagnosis_section(diagnosis, style, colour, twin), changed),
            lambda: studies,
            made_from=diagnosis.files,
        ),
        "Does it repeat?",
    )
elif shown:
    script = shown
    with st.container(gap="xxsmall"):
        show.text(f"{script.name}, from a file. The choices above do not apply to it.", "column")
        show.text(script.headline, "lead")
    show.blocks(verdict.script_blocks(script), "script")
    add_to_report(bar, lambda: Part.of(verdict.script_section(script)), "Does it repeat?")
else:
    show.text(
        "A diagnosis builds and runs the model again and again. It lets one step of a run vary while it keeps the rest "
        "the same, names the step that moves the heatmap, and gives the fix. It takes about half a minute."
    )
    show.text("Or see what each cause looks like", "heading")
    for row in (GALLERY[:4], GALLERY[4:]):
        for column, example in zip(st.columns(4), row, strict=False):
            with column.container(border=True, height="stretch", gap="xsmall"):
                show.text(example.kind, "column")
                show.text(example.story)
                st.space("stretch")
                diagnoses.example_button(example, runs, "card", icon=":material/play_arrow:")
# This may have to build the model, so it comes last.
if asked:
    learn_layers(asked)
