"""Cells -> a grid of captioned pictures."""

from collections.abc import Sequence

from PIL import Image

from camboard.data.geometry import Frame
from camboard.explain.cell import NO_EVIDENCE, Cell
from camboard.report.blocks import Grid, GridRow, Legend, Tile
from camboard.report.render.arrangement import (
    arrange,
    caption,
    shared_scale,
)
from camboard.report.render.heatmap import TILE_SIDE, colour_map_name, drawn_png, peak_of
from camboard.report.style import Style
from camboard.util.arrays import Array

OFF_PHOTO = "Drawn on the model's input: its preprocess hides where that lies in the photo."


def cell_tile(
    cell: Cell, style: Style, scale: float | None = None, side: int = TILE_SIDE, name_method: bool = False
) -> Tile:
    note = None if style.signed and cell.note == NO_EVIDENCE else cell.note
    note = note or (OFF_PHOTO if cell.frame is None else None)
    return Tile(
        image=drawn_png(cell.map, cell.backdrop, style, scale, side), lines=caption(cell, name_method), note=note
    )


def map_tile(
    values: Array,
    backdrop: tuple[Image.Image, Frame],
    style: Style,
    lines: list[str],
    scale: float | None = None,
    side: int = TILE_SIDE,
) -> Tile:
    blank = scale is None and not peak_of(values, style)
    return Tile(image=drawn_png(values, backdrop, style, scale, side), lines=lines, note=NO_EVIDENCE if blank else None)


def tiled(tiles: Sequence[Tile], per_row: int, title: str = "") -> list[GridRow]:
    padded: list[Tile | None] = [*tiles, *[None] * (-len(tiles) % per_row)]
    return [GridRow(title=title * (at == 0), tiles=padded[at : at + per_row]) for at in range(0, len(padded), per_row)]


def legend(style: Style, scale: float | None = None) -> Legend:
    high = "each map's peak" if scale is None else f"{scale:.3g}"
    low = "0" if not style.signed else "against" if scale is None else f"−{high}"
    name = colour_map_name(style)
    return Legend.model_validate({"colour_map": name, "low": low, "high": "for" if low == "against" else high})


def cell_grid(cells: Sequence[Cell], style: Style, models: Sequence[str]) -> Grid:
    """`models` are the study's, in order, which gives each its colour."""
    arranged, scale = arrange(cells, style), shared_scale(cells, style)
    side = TILE_SIDE if len(cells) <= 48 else TILE_SIDE * 2 // 3
    rows, several_methods = [], len({cell.method for cell in cells}) > 1
    for title, row in arranged.rows:
        present = {cell.model for cell in row if cell}
        colour = models.index(present.pop()) if len(present) == 1 else None
        tiles = [cell_tile(cell, style, scale, side, several_methods) if cell else None for cell in row]
        rows.append(GridRow(title=title, colour=colour, tiles=tiles))
    return Grid(columns=arranged.columns, rows=rows, legend=legend(style, scale))
