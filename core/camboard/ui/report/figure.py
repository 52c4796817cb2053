"""The Report page's figure for a paper: its options, its preview and its downloads."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

import streamlit as st

from camboard.report.formats.parts import Part
from camboard.report.render.figure_files import figure_files
from camboard.report.render.figure_options import CAPTIONS, KINDS, WIDTHS, FigureOptions
from camboard.report.render.paper import paper_sheet
from camboard.report.render.sheet import Sheet
from camboard.report.style import AxisChoice
from camboard.ui.session import current_session
from camboard.ui.show import text
from camboard.ui.widgets import pick_one, pick_several
from camboard.ui.work import answer_to

_PREVIEW_DPI = 170


def figure_panel(parts: Sequence[Part]) -> None:
    """Draws the figure of one of the report's parts, with its options and a download button for each kind of file."""
    numbered = {part.section.id or "draft": (at, part) for at, part in enumerate(parts, 1) if part.has_figure}
    if not numbered:
        text("No part of the report has heatmaps to make a figure of. Add one from the Compare page.", "help")
        return
    left, right = st.columns([1, 3], gap="medium")
    with left:
        titles = {key: f"{at}. {part.section.title}: {part.section.subject}" for key, (at, part) in numbered.items()}
        _, part = numbered[pick_one("Part", "figure.part", titles)]
        typed = current_session().picked("figure.width") or "auto"
        widths = {"auto": "Automatic", **{name: f"One {name} ({inches} in)" for name, inches in WIDTHS.items()}}
        widths.setdefault(typed, typed)
        width = pick_one("Width", "figure.width", widths, accept_new_options=True, help="Or type a length, as in 88mm.")
        choices = {axis: "As in the part" if axis == "auto" else axis.title() for axis in get_args(AxisChoice)}
        axes = {side: pick_one(side.title(), f"figure.{side}", choices) for side in ("rows", "columns")}
        captions = pick_several("Captions", "figure.captions", ["none", *CAPTIONS], placeholder="Automatic")
    options = FigureOptions.of(width, captions or None)

    def draw(_: object) -> tuple[Sheet, bytes]:
        cells, names, style = part.drawable()
        figure = paper_sheet(
            cells, names, style if set(axes.values()) == {"auto"} else style.model_copy(update=axes), options
        )
        return figure, _file(figure, "png")

    with right.container(key="figure"):
        figure, png = answer_to("figure", lambda: (part.studies[0].id, axes, options), draw)
        inches = figure.width, figure.height
        text(f"{inches[0]:.1f} × {inches[1]:.1f} inches, shown larger than it prints", "help")
        st.image(png, width=round(inches[0] * _PREVIEW_DPI), output_format="PNG", alt="The figure")
    with left.container(horizontal=True, gap="xsmall"):
        for kind in KINDS:
            st.download_button(kind.upper(), partial(_file, figure, kind), f"figure.{kind}", on_click="ignore")


def _file(figure: Sheet, kind: str) -> bytes:
    return figure_files(figure, [kind])[kind]
