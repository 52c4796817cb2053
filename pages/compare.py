"""Where each model looks: a grid of heatmaps, and how far they agree."""

import streamlit as st

from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.render.arrangement import arrange, shared_scale
from camboard.report.render.html import fragment
from camboard.report.render.interactive import cell_figure
from camboard.report.sections import comparison
from camboard.report.sections.tiles import cell_grid, cell_tile, legend
from camboard.ui import show
from camboard.ui.frame import add_to_report, header
from camboard.ui.presets import PRESETS
from camboard.ui.session import current_session
from camboard.ui.work import current_result, pick_cell

bar = header("Where each model looks")
with bar.popover("Examples", icon=":material/lightbulb:"):
    for name, preset in PRESETS.items():
        st.button(name, on_click=preset.apply, help=preset.story, width="stretch")
style = current_session().style
status, grid_place = st.container(), st.empty()


def draw_so_far(partial: Result) -> None:
    with grid_place.container():
        show.grid(cell_grid(partial.cells, style, comparison.model_names(partial)))


@st.dialog("Heatmap", width="large")
def open_large(cell: Cell) -> None:
    scale = shared_scale(result.cells, style)
    show.title(cell.model)
    st.plotly_chart(cell_figure(cell, style, scale), config=show.PLOT_CONFIG)
    st.html(fragment("caption", cell_tile(cell, style, scale)) + fragment("legend", legend(style, scale)))
    show.text(f"Hover for raw values. Input: {cell.input.preprocess}.", "help")


def open_tile(row: int, column: int) -> None:
    if cell := arrange(result.cells, style).rows[row][1][column]:
        open_large(cell)


with status:
    result = current_result(draw_so_far)
with grid_place.container():
    show.grid(cell_grid(result.cells, style, comparison.model_names(result)), open_tile)
add_to_report(bar, lambda: comparison.comparison_section(result, style), "Where the models look")
with status:
    show.blocks(comparison.cautions(result), "cautions")
    if result.failures:
        st.button("Try again", on_click=current_session().memos.clear, icon=":material/refresh:")

predictions, agreement, difference = st.tabs(["Predictions", "Agreement", "Difference"], key="tab", on_change="rerun")
with predictions:
    show.text(" ".join(comparison.findings(result)))
    show.blocks([comparison.top_classes(result), comparison.preprocessing(result)], "predictions")
if agreement.open:
    with agreement:
        measure = st.segmented_control("Measure", ["Rank", "Overlap"], default="Rank", required=True)
        show.blocks(comparison.agreement_blocks(result.cells, [measure.lower()]), "agreement")
if difference.open:
    with difference:
        left, right = st.columns(2)
        with left:
            first = pick_cell("Map A", result.cells, "first", result.cell())
        with right:
            second = pick_cell("Map B", result.cells, "second", result.cells[-1 if len(result.runs) > 1 else 0])
        show.blocks(comparison.difference(first, second, style), "difference")
