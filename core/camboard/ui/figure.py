"""The Report page's figure for a paper: its options, its preview and its downloads."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import streamlit as st

from camboard.report.render.drawable import Drawable, ModelNames
from camboard.report.render.figure_options import CAPTIONS, WIDTHS, FigureOptions
from camboard.report.render.paper import KINDS, figure_files, paper_figure
from camboard.report.style import AxisChoice, Style
from camboard.ui.show import text

_PREVIEW_DPI = 170


def figure_panel(cells: Sequence[Drawable], names: ModelNames, style: Style) -> None:
    """Draws the options of a figure of these cells, the figure itself, and a download button for each kind of file."""
    kept: dict[str, Any] = {"persist_state": "session"}
    left, right = st.columns([1, 3], gap="medium")
    with left:
        meanings = {"auto": "Automatic", **{name: f"One {name} ({inches} in)" for name, inches in WIDTHS.items()}}
        width = st.selectbox(
            "Width",
            meanings,
            format_func=lambda name: meanings.get(name, name),
            accept_new_options=True,
            help="Or type a length, such as 88mm.",
            key="figure-width",
            **kept,
        )
        axes = {
            side: st.selectbox(side.title(), get_args(AxisChoice), format_func=str.title, key=f"figure-{side}", **kept)
            for side in ("rows", "columns")
        }
        captions = st.multiselect("Captions", ["none", *CAPTIONS], placeholder="Automatic", key="figure-words", **kept)
    style = style.model_copy(update={side: axis for side, axis in axes.items() if axis != "auto"})
    figure = paper_figure(cells, names, style, FigureOptions.of(width, captions or None))

    def file(kind: str) -> bytes:
        return figure_files(figure, [kind])[kind]

    with left.container(horizontal=True, gap="xsmall"):
        for kind in KINDS:
            st.download_button(kind.upper(), partial(file, kind), f"figure.{kind}", on_click="ignore")
    with right.container(key="figure"):
        inches = figure.get_size_inches()
        text(f"{inches[0]:.1f} × {inches[1]:.1f} inches, shown larger than it prints", "help")
        st.image(file("png"), width=round(inches[0] * _PREVIEW_DPI), output_format="PNG", alt="The figure")
