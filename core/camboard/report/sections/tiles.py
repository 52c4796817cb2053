"""Turns cells and other maps into captioned pictures, called tiles, and lays them out in grids."""

from collections.abc import Sequence

from PIL import Image

from camboard.data.geometry import Frame
from camboard.explain.cell import NO_EVIDENCE, Cell
from camboard.report.blocks import Grid, GridRow, Legend, Tile
from camboard.report.render.arrangement import arrange, caption, shared_scale
from camboard.report.render.heatmap import TILE_SIDE, colour_map_name, drawn_png, peak_of
from camboard.report.style import Style
from camboard.util.arrays import Array

OFF_PHOTO = "Drawn on the model's input: its preprocess hides where that lies in the photo."
_MOST_FULL_SIZE_TILES = 48  # a larger grid gets smaller pictures


def cell_tile(
    cell: Cell, style: Style, scale: float | None = None, side: int = TILE_SIDE, name_method: bool = False
) -> Tile:
    """A cell's picture and caption, with a note if the map is blank or could not be placed on the photo."""
    # A map without positive evidence is not blank when its negative values are drawn.
    note = None if style.signed and cell.note == NO_EVIDENCE else cell.note
    note = note or (OFF_PHOTO if cell.frame is None else None)
    return Tile(
        image=drawn_png(cell.map, cell.backdrop, style, scale, side, cell.marks),
        lines=caption(cell, name_method),
        note=note,
    )


def map_tile(
    values: Array,
    backdrop: tuple[Image.Image, Frame],
    style: Style,
    lines: list[str],
    scale: float | None = None,
    side: int = TILE_SIDE,
) -> Tile:
    """A picture of any (height, width) map, captioned with `lines`. `heatmap.draw` explains the other arguments."""
    blank = scale is None and not peak_of(values, style)
    return Tile(image=drawn_png(values, backdrop, style, scale, side), lines=lines, note=NO_EVIDENCE if blank else None)


def tiled(tiles: Sequence[Tile], per_row: int, title: str = "") -> list[GridRow]:
    """The tiles in rows of `per_row`, with gaps to fill the last. Only the first row has the title."""
    gaps = [None] * (-len(tiles) % per_row)
    padded: list[Tile | None] = [*tiles, *gaps]
    return [
        GridRow(title=title if start == 0 else "", tiles=padded[start : start + per_row])
        for start in range(0, len(padded), per_row)
    ]


def legend(style: Style, scale: float | None = None) -> Legend:
    """The colour bar for maps in this style. `scale` is the value at full colour, if they all share one."""
    if scale is None:
        low, high = ("against", "for") if style.signed else ("0", "each map's peak")
    else:
        high = f"{scale:.3g}"
        low = f"−{high}" if style.signed else "0"
    return Legend.model_validate({"colour_map": colour_map_name(style), "low": low, "high": high})


def cell_grid(cells: Sequence[Cell], style: Style, models: Sequence[str]) -> Grid:
    """The grid of the cells' pictures. `models` are the study's model names in order, which gives each its colour."""
    arranged, scale = arrange(cells, style), shared_scale(cells, style)
    side = TILE_SIDE if len(cells) <= _MOST_FULL_SIZE_TILES else TILE_SIDE * 2 // 3
    rows, several_methods = [], len({cell.method for cell in cells}) > 1
    for title, row in arranged.rows:
        present = {cell.model for cell in row if cell}
        colour = models.index(present.pop()) if len(present) == 1 else None
        tiles = [cell_tile(cell, style, scale, side, several_methods) if cell else None for cell in row]
        rows.append(GridRow(title=title, colour=colour, tiles=tiles))
    return Grid(columns=arranged.columns, rows=rows, legend=legend(style, scale))
