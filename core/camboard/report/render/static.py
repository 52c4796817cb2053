"""Charts and grids through matplotlib, for files: they need no script and no browser."""

import functools
import io
import textwrap
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from camboard.explain.cell import Cell
from camboard.report.blocks import Chart, Matrix
from camboard.report.render.arrangement import arrange, caption, shared_scale
from camboard.report.render.heatmap import colour_map_name, picture
from camboard.report.style import Style, colour_of

_WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS")
_SETTINGS_LOCK = threading.Lock()  # matplotlib's settings are global


@functools.cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed), "sans-serif"]


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    settings = {"font.size": 8, "font.family": _fonts(), "text.parse_math": False, "svg.fonttype": "none"}
    settings |= {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "camboard"}
    with _SETTINGS_LOCK, matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield Figure((width, height))


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, **options)
    return buffer.getvalue()


def _inline_svg(figure: Figure, **options: Any) -> str:
    svg = _saved(figure, "svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")), **options).decode()
    return svg[svg.index("<svg") :]


def chart_svg(chart: Chart, width: float) -> str:
    categories = any(isinstance(x, str) for series in chart.series for x in series.x[:1])
    with _figure(width, 1.9 + 0.5 * categories) as figure:
        axes = figure.add_axes((0.58 / width, 0.24 + 0.14 * categories, 1 - 0.7 / width, 0.68 - 0.14 * categories))
        bars = sum(series.shape == "bars" for series in chart.series)
        for series in chart.series:
            looks: dict[str, Any] = {"color": colour_of(series.colour), "label": series.name}
            if series.shape == "bars" and not categories and len(series.x) > 1:
                centres = np.array(series.x)
                half = (centres[1] - centres[0]) / 2
                axes.stairs(
                    series.y, [*(centres - half), centres[-1] + half], fill=True, alpha=0.65 if bars > 1 else 1, **looks
                )
            else:
                axes.plot(
                    series.x, series.y, {"line": "-", "dashes": ":"}.get(series.shape, "o"), markersize=3, **looks
                )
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
            across = len(chart.series) if sum(len(series.name) + 6 for series in chart.series) < 14 * width else 1
            axes.legend(frameon=False, fontsize=7, loc="lower left", bbox_to_anchor=(0, 1), ncols=across)
        return _inline_svg(figure, bbox_inches="tight" if len(chart.series) > 1 or categories else None)


def matrix_svg(matrix: Matrix) -> str:
    count = len(matrix.labels)
    side = min(7.0, 1 + 0.3 * count)
    with _figure(side, side) as figure:
        axes = figure.add_subplot()
        axes.pcolormesh(matrix.values, cmap="PRGn" if matrix.lowest < 0 else "Greens", vmin=matrix.lowest, vmax=1)
        middles = np.arange(count) + 0.5
        axes.set_xticks(middles, [f"[{at + 1}]" for at in range(count)], fontsize=6)
        axes.set_yticks(middles, [f"{label} [{at + 1}]" for at, label in enumerate(matrix.labels)])
        axes.invert_yaxis()
        for (row, column), value in np.ndenumerate(np.array(matrix.values) if count <= 20 else []):
            colour = "white" if abs(value) > 0.6 else "black"
            axes.text(column + 0.5, row + 0.5, f"{value:.2f}", ha="center", va="center", color=colour, fontsize=6)
        return _inline_svg(figure, bbox_inches="tight")


def paper_figure(cells: Sequence[Cell], style: Style, kinds: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """The labelled grid with a colour bar, in each file type."""
    arranged, scale = arrange(cells, style), shared_scale(cells, style)
    rows, columns = len(arranged.rows), max(len(row) for _, row in arranged.rows)
    width, height = cells[0].backdrop[0].size
    tile_height = min(2.6, 1.7 * height / width)
    with _figure(2.6 + 1.8 * columns, 0.4 + (tile_height + 0.55) * rows) as figure:
        figure.set_layout_engine("constrained")
        grid = figure.subplots(rows, columns, squeeze=False)
        for axes in grid.flat:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, title in zip(grid[0], arranged.columns, strict=False):
            axes.set_title(textwrap.fill(title, 26), fontsize=8, fontweight="bold")
        for line, (title, row) in zip(grid, arranged.rows, strict=True):
            wrapped = textwrap.fill(title.replace(":", ": "), 28, break_long_words=False).replace(": ", ":")
            line[0].set_ylabel(wrapped, fontweight="bold", fontsize=7, rotation=0, ha="right", va="center")
            for axes, cell in zip(line, row, strict=False):
                if cell:
                    axes.imshow(picture(cell, style, scale, 560), interpolation="none")
                    name, *facts = caption(cell)
                    lines = [name[-40:], " · ".join(facts), *textwrap.wrap(cell.note or "", 40)]
                    axes.set_xlabel("\n".join(lines), fontsize=6)
        top = scale or 1
        colours = ScalarMappable(Normalize(-top if style.signed else 0, top), colour_map_name(style))
        label = "share of each map's peak" if scale is None else "raw map value"
        figure.colorbar(colours, ax=grid, shrink=min(0.9, 2 / rows), aspect=25, label=label)
        dpi = min(300, int(9000 / max(figure.get_size_inches())))
        return {kind: _saved(figure, kind, dpi=dpi) for kind in kinds}
