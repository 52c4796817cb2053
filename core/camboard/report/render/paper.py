"""Draws the grid of heatmaps as one labelled figure, for a paper."""

import textwrap
from collections.abc import Sequence

from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from camboard.explain.cell import Cell
from camboard.report.render.arrangement import arrange, caption, shared_scale
from camboard.report.render.heatmap import colour_map_name, picture
from camboard.report.render.static import figure_bytes, matplotlib_figure
from camboard.report.style import Style

_TILE_SIDE = 560  # pixels
_DPI = 300
_MOST_PIXELS = 9000  # along the figure's longer side; a larger figure gets a lower dpi


def paper_figure(cells: Sequence[Cell], style: Style, kinds: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """The labelled grid with a colour bar, as the bytes of a file for each of the file types in `kinds`."""
    arranged, scale = arrange(cells, style), shared_scale(cells, style)
    rows, columns = len(arranged.rows), max(len(row) for _, row in arranged.rows)
    width, height = cells[0].backdrop[0].size
    tile_height = min(2.6, 1.7 * height / width)  # in inches, as is the figure's size
    with matplotlib_figure(2.6 + 1.8 * columns, 0.4 + (tile_height + 0.55) * rows) as figure:
        figure.set_layout_engine("constrained")
        grid = figure.subplots(rows, columns, squeeze=False)
        for axes in grid.flat:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, title in zip(grid[0], arranged.columns, strict=False):
            axes.set_title(textwrap.fill(title, 26), fontsize=8, fontweight="bold")
        for line, (title, row) in zip(grid, arranged.rows, strict=True):
            # A space after each colon lets a long model name break there, and is taken out again where it did not.
            wrapped = textwrap.fill(title.replace(":", ": "), 28, break_long_words=False).replace(": ", ":")
            line[0].set_ylabel(wrapped, fontweight="bold", fontsize=7, rotation=0, ha="right", va="center")
            for axes, cell in zip(line, row, strict=False):
                if cell:
                    axes.imshow(picture(cell, style, scale, _TILE_SIDE), interpolation="none")
                    name, *facts = caption(cell)
                    lines = [name[-40:], " · ".join(facts), *textwrap.wrap(cell.note or "", 40)]
                    axes.set_xlabel("\n".join(lines), fontsize=6)
        top = scale or 1
        colours = ScalarMappable(Normalize(-top if style.signed else 0, top), colour_map_name(style))
        label = "share of each map's peak" if scale is None else "raw map value"
        figure.colorbar(colours, ax=grid, shrink=min(0.9, 2 / rows), aspect=25, label=label)
        dpi = min(_DPI, int(_MOST_PIXELS / max(figure.get_size_inches())))
        return {kind: figure_bytes(figure, kind, dpi=dpi) for kind in kinds}
