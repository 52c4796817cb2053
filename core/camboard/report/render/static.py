"""Draws charts with matplotlib, for files. Unlike Plotly's, they need no script and no browser."""

import functools
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from camboard.report.blocks import Chart, Matrix
from camboard.report.style import colour_of

_WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS")
_MOST_ROWS_WITH_NUMBERS = 20  # a larger matrix has no room to print its values
_SETTINGS_LOCK = threading.RLock()  # matplotlib's settings are global


@functools.cache
def fonts() -> list[str]:
    """The fonts to try in order, with any installed ones that have Chinese and Japanese characters."""
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed), "sans-serif"]


@contextmanager
def _settings() -> Iterator[None]:
    """Puts matplotlib's defaults and camboard's own settings in force, whatever style the user's program has set."""
    own = {"font.size": 8, "font.family": fonts(), "text.parse_math": False, "svg.fonttype": "none"}
    own |= {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "camboard"}
    own |= {"pdf.fonttype": 42, "ps.fonttype": 42}  # TrueType; publishers reject matplotlib's usual Type 3
    with _SETTINGS_LOCK, matplotlib.style.context(["default", own]), warnings.catch_warnings(action="ignore"):
        yield


class PrintFigure(Figure):
    """A matplotlib figure that is always saved with TrueType fonts, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """As matplotlib's own, at a resolution for print unless `dpi` is given."""
        with _settings():
            options.setdefault("dpi", 300)
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, "png", dpi=160)


@contextmanager
def matplotlib_figure(width: float, height: float) -> Iterator[Figure]:
    """Gives an empty figure of this size in inches. Draw it inside the `with`, where the settings apply."""
    with _settings():
        yield PrintFigure((width, height), dpi=160)


def figure_bytes(figure: Figure, kind: str, **options: Any) -> bytes:
    """The figure as a file of this kind, such as "png". `options` go to matplotlib's `savefig`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, **options)
    return buffer.getvalue()


def _inline_svg(figure: Figure, **options: Any) -> str:
    """The figure as an <svg> element for an HTML page. It has no date, so equal figures give equal text."""
    svg = figure_bytes(figure, "svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")), **options).decode()
    return svg[svg.index("<svg") :]


def chart_svg(chart: Chart, width: float) -> str:
    """A chart as an <svg> element, without its title. `width` is in inches."""
    categories = any(isinstance(x, str) for series in chart.series for x in series.x[:1])
    # The names of categories are set at a slant, so they need a taller figure and a larger share of it.
    height, label_share = (2.4, 0.14) if categories else (1.9, 0.0)
    with matplotlib_figure(width, height) as figure:
        axes = figure.add_axes((0.58 / width, 0.24 + label_share, 1 - 0.7 / width, 0.68 - label_share))
        bars = sum(series.shape == "bars" for series in chart.series)
        for series in chart.series:
            looks: dict[str, Any] = {"color": colour_of(series.colour), "label": series.name}
            if series.shape == "bars" and not categories and len(series.x) > 1:
                centres = np.array(series.x)
                half = (centres[1] - centres[0]) / 2
                edges = [*(centres - half), centres[-1] + half]
                axes.stairs(series.y, edges, fill=True, alpha=0.65 if bars > 1 else 1, **looks)
            else:
                line_format = {"line": "-", "dashes": ":"}.get(series.shape, "o")
                axes.plot(series.x, series.y, line_format, markersize=3, **looks)
            if series.low and series.high:
                axes.vlines(series.x, series.low, series.high, color=looks["color"], linewidth=0.8)
        axes.set(xlabel=chart.x_title, ylabel=chart.y_title, ylim=chart.y_range)
        axes.locator_params("y", nbins=4)
        if categories:
            axes.tick_params("x", labelrotation=20)
        else:
            axes.locator_params("x", nbins=4)
            axes.ticklabel_format(scilimits=(-2, 4))
        if len(chart.series) > 1:
            # The legend takes one line if it fits. An inch has room for about 14 characters, and a key takes up 6.
            characters = sum(len(series.name) + 6 for series in chart.series)
            across = len(chart.series) if characters < 14 * width else 1
            axes.legend(frameon=False, fontsize=7, loc="lower left", bbox_to_anchor=(0, 1), ncols=across)
        return _inline_svg(figure, bbox_inches="tight" if len(chart.series) > 1 or categories else None)


def matrix_svg(matrix: Matrix) -> str:
    """A matrix as an <svg> element of coloured squares. Its columns show only the number that each row's label has."""
    count = len(matrix.labels)
    side = min(7.0, 1 + 0.3 * count)
    with matplotlib_figure(side, side) as figure:
        axes = figure.add_subplot()
        axes.pcolormesh(matrix.values, cmap="PRGn" if matrix.lowest < 0 else "Greens", vmin=matrix.lowest, vmax=1)
        middles = np.arange(count) + 0.5
        axes.set_xticks(middles, [f"[{at + 1}]" for at in range(count)], fontsize=6)
        axes.set_yticks(middles, [f"{label} [{at + 1}]" for at, label in enumerate(matrix.labels)])
        axes.invert_yaxis()
        if count <= _MOST_ROWS_WITH_NUMBERS:
            for (row, column), value in np.ndenumerate(np.array(matrix.values)):
                colour = "white" if abs(value) > 0.6 else "black"  # the ends of the colour scale are dark
                axes.text(column + 0.5, row + 0.5, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=6)
        return _inline_svg(figure, bbox_inches="tight")
