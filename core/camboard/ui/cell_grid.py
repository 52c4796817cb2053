"""Draws a result's grid of heatmaps on a page, and the dialog that shows one of them large."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.render.arrangement import arrange, shared_scale
from camboard.report.render.html import fragment
from camboard.report.render.interactive import cell_figure
from camboard.report.sections import tiles
from camboard.report.sections.comparison import model_names
from camboard.report.style import Style
from camboard.ui import show


def draw_cells(place: DeltaGenerator, style: Style, result: Result, finished: bool = False) -> None:
    """Draws the result's cells in `place`, over what was there. Once it is `finished`, each can be opened large."""

    def open_tile(row: int, column: int) -> None:
        if cell := arrange(result.cells, style).rows[row][1][column]:
            _open_large(cell, style, shared_scale(result.cells, style))

    with place.container():
        show.grid(tiles.cell_grid(result.cells, style, model_names(result)), open_tile if finished else None)


@st.dialog("Heatmap", width="large")
def _open_large(cell: Cell, style: Style, scale: float | None) -> None:
    show.title(cell.model)
    st.plotly_chart(cell_figure(cell, style, scale), config=show.PLOT_CONFIG)
    st.html(fragment("caption", tiles.cell_tile(cell, style, scale)) + fragment("legend", tiles.legend(style, scale)))
    show.text(f"Hover for raw values. Input: {cell.input.preprocess}.", "help")
