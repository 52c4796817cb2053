"""Draws a result's grid of heatmaps on a page, and the dialog that shows one of them large."""

from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.render.arrangement import arrange, shared_scales
from camboard.report.render.heatmap import full_colour
from camboard.report.render.html import fragment
from camboard.report.render.interactive import cell_figure
from camboard.report.sections import tiles
from camboard.report.style import Style
from camboard.ui import show


def draw_cells(place: DeltaGenerator, style: Style, result: Result, finished: bool = False) -> None:
    """Draws the result's cells in `place`, over what was there. Once it is `finished`, each can be opened large."""
    names = result.short_names
    with place.container():
        panels = zip(arrange(result.cells, style, names), tiles.cell_grids(result.cells, style, names), strict=True)
        for number, (panel, grid) in enumerate(panels):
            # The photos are the grid's first row or its first column.
            down, across = (1, 0) if panel.photos else (0, 1)
            openers = {
                (row + down, column + across): partial(_open_large, result, cell, style)
                for row, line in enumerate(panel.rows)
                for column, cell in enumerate(line.cells)
                if cell and finished
            }
            show.grid(grid, openers, f"{number}-" if number else "")


@st.dialog("Heatmap", width="large")
def _open_large(result: Result, cell: Cell, style: Style) -> None:
    scales = {method: scale for method, scale in shared_scales(result.cells, style).items() if method == cell.method}
    side, large = st.columns([1, 4], gap="medium")
    with large.container(key="large-map", height=600, border=False):
        st.plotly_chart(
            cell_figure(cell, style, scales.get(cell.method) or full_colour(cell, style)),
            height="stretch",
            config=show.PLOT_CONFIG,
        )
    with side:
        show.tile(tiles.photo_tile(cell.photo))
        show.title(cell.model, list(result.short_names).index(cell.model))
        st.html(fragment("caption", tiles.cell_tile(cell, style, name_method=True)))
        st.html(fragment("legend", tiles.legend(style, scales, [cell])))
        show.text(f"Hover for raw values. Input: {cell.input.preprocess}.", "help")
