"""The Compare page: a grid of heatmaps that shows where each model looks, and how far they agree."""

from functools import partial

import streamlit as st

from camboard.report.sections import comparison
from camboard.ui import show
from camboard.ui.cell_grid import draw_cells
from camboard.ui.frame import add_to_report, header
from camboard.ui.presets import PRESETS
from camboard.ui.session import current_session
from camboard.ui.work import current_result, pick_cell, pick_image

bar = header("Where each model looks")
with bar.popover("Examples", icon=":material/lightbulb:"):
    for name, preset in PRESETS.items():
        st.button(name, on_click=preset.apply, help=preset.story, width="stretch")
style = current_session().style
# Both places are reserved first, so that the progress bar stays above a grid that is redrawn as its cells finish.
status, grid_place = st.container(), st.empty()

with status:
    result = current_result(partial(draw_cells, grid_place, style))
draw_cells(grid_place, style, result, finished=True)
add_to_report(bar, lambda: comparison.comparison_section(result, style), "Where the models look")
with status:
    show.blocks(comparison.cautions(result), "cautions")
    if result.failures:
        st.button("Try again", on_click=current_session().memos.clear, icon=":material/refresh:")

# With on_change="rerun" each tab knows whether it is open, so a closed one need compute nothing.
predictions, agreement, difference = st.tabs(["Predictions", "Agreement", "Difference"], key="tab", on_change="rerun")
with predictions:
    show.text(" ".join(comparison.findings(result)))
    show.blocks([comparison.predictions_table(result), comparison.preprocessing(result)], "predictions")
if agreement.open:
    with agreement:
        one = result.of_image(pick_image().name)
        measure = st.segmented_control("Measure", ["Rank", "Overlap"], default="Rank", required=True)
        show.blocks(comparison.agreement_blocks(one.cells, [measure.lower()]), "agreement")
if difference.open:
    with difference:
        one = result.of_image(pick_image().name)
        left, right = st.columns(2)
        with left:
            first = pick_cell("Map A", one.cells, "first", one.cell())
        with right:
            second = pick_cell("Map B", one.cells, "second", one.cells[-1 if len(one.runs) > 1 else 0])
        show.blocks(comparison.difference(first, second, style), "difference")
