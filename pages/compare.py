"""The Compare page: a grid of heatmaps that shows where each model looks, and how far they agree."""

from functools import partial

import streamlit as st

from camboard.report.sections import agreement, comparison, predictions
from camboard.ui import show, widgets
from camboard.ui.compare.cell_grid import draw_cells
from camboard.ui.compare.presets import PRESETS
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, header
from camboard.ui.stability.diagnoses import diagnose_button
from camboard.ui.work import current_result, pick_cell, pick_image, with_model_files

bar, session = header("Where each model looks"), current_session()
with bar.popover("Examples", icon=":material/lightbulb:", key=session.key("examples")):
    for name, preset in PRESETS.items():
        st.button(name, on_click=preset.apply, args=(session,), help=preset.story, width="stretch")
style = session.style
# Both places are reserved first, so that the progress bar stays above a grid that is redrawn as its cells finish.
status, meanwhile = st.container(), st.empty()

with status:
    result = current_result(partial(draw_cells, meanwhile, style))
meanwhile.empty()  # Drawing over it would leave the rows of a model that has failed since.
draw_cells(st.empty(), style, result, finished=True)
with status:
    show.blocks(comparison.cautions(result), "cautions")
    for name in predictions.guessing_models(result):
        diagnose_button(name)
    if result.failures:
        st.button("Try again", on_click=session.answers.clear, icon=":material/refresh:")

title, tab = widgets.tabs("compare.tab", ["Predictions", "Agreement", "Difference"])
with tab:
    if title == "Predictions":
        show.text(" ".join(comparison.findings(result)))
        details = comparison.prediction_blocks(result)
    else:
        with st.container(horizontal=True):
            one = result.of_image(pick_image().name)
            if title == "Agreement":
                measure = widgets.pick_one("Measure", "compare.measure", agreement.MEASURES, width=220)
                details = [*agreement.model_tables(one, measure), *agreement.agreement_blocks(one.cells, [measure])]
            else:
                a, b = agreement.first_pair(one)
                first = pick_cell("Map A", one.cells, "compare.a", a)
                b = b if first is a else agreement.nearest_other(one.cells, first)
                second = pick_cell("Map B", one.cells, "compare.b", b)
                details = agreement.difference(first, second, style)
    show.blocks(details, title)
dated = with_model_files(result)
add_to_report(
    bar,
    lambda: dated(Part.of(comparison.comparison_section(result, style, details), result, style)),
    "Where the models look",
)
