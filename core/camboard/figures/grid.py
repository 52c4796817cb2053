"""Cells -> a grid of captioned pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from PIL import Image

from camboard.arrays import Array
from camboard.cell import NO_EVIDENCE, Cell
from camboard.figures.blocks import Grid, GridRow, Legend, Tile
from camboard.figures.heatmap import TILE_SIDE, colour_map_name, draw, drawn_png, peak_of
from camboard.figures.style import Axis, Style
from camboard.geometry import Frame
from camboard.methods import METHODS

MOST_COLUMNS = 6
OFF_PHOTO = "Drawn on the model's input: its preprocess hides where that lies in the photo."


@dataclass(frozen=True)
class Arrangement:
    columns: list[str]
    rows: list[tuple[str, list[Cell | None]]]


def _place(cell: Cell, axis: Axis) -> str | int:
    places: dict[Axis, str | int] = {"model": cell.model, "layer": -cell.depth, "method": cell.method}
    return places.get(axis, cell.class_slot)


def _name(cells: Sequence[Cell], axis: Axis) -> str:
    """What these cells, which share a place on the axis, are called there."""
    names = {
        {"model": c.model, "layer": c.layer, "method": METHODS[c.method].title, "class": c.label}[axis] for c in cells
    }
    if len(names) == 1:
        return names.pop()
    if axis == "layer":
        return depth_name(cells[0].depth, all(cell.last_stage for cell in cells))
    return "Top class"


def depth_name(depth: int, last_stage: bool = False) -> str:
    return f"{depth} shallower" if depth else "Deepest stage" if last_stage else "Deepest layer chosen"


def arrange(cells: Sequence[Cell], style: Style) -> Arrangement:
    """Layers align from the deepest. An axis that is neither rows nor columns adds rows if it has several values."""

    def places(axis: Axis) -> list[str | int]:
        found = list(dict.fromkeys(_place(cell, axis) for cell in cells))
        return sorted(found) if axis == "layer" else found

    others = [axis for axis in get_args(Axis) if axis not in (style.rows, style.columns) and len(places(axis)) > 1]
    row_axes: list[Axis] = [style.rows] * (style.rows != style.columns) + others
    orders = {axis: places(axis) for axis in (*row_axes, style.columns)}
    rows: dict[tuple[int, ...], list[Cell]] = {}
    for cell in cells:
        rows.setdefault(tuple(orders[axis].index(_place(cell, axis)) for axis in row_axes), []).append(cell)
    columns = orders[style.columns]
    titles = [_name([cell for cell in cells if _place(cell, style.columns) == at], style.columns) for at in columns]
    laid: list[tuple[str, list[Cell | None]]] = []
    for _, members in sorted(rows.items()):
        by_column = {_place(cell, style.columns): cell for cell in members}
        line = [by_column.get(column) for column in columns]
        title = " · ".join(_name(members, axis) for axis in row_axes)
        laid += [(title * (at == 0), line[at : at + MOST_COLUMNS]) for at in range(0, len(line), MOST_COLUMNS)]
    return Arrangement(titles if len(titles) <= MOST_COLUMNS else [], laid)


def shared_scale(cells: Sequence[Cell], style: Style) -> float | None:
    return max(peak_of(cell.map, style) for cell in cells) if style.shared_scale and cells else None


def percent(probability: float) -> str:
    """
    >>> [percent(p) for p in (0.5, 0.004, 1e-7, 0.99999)]
    ['50%', '0.4%', '<0.1%', '>99.9%']
    """
    if probability < 0.001 or probability > 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.99 else f"{probability:.1%}"


def caption(cell: Cell, name_method: bool = False) -> list[str]:
    height, width = cell.map.shape
    method = "" if cell.method == "gradcam" and not name_method else f" · {METHODS[cell.method].title}"
    return [
        cell.layer + method,
        f"{cell.label} {percent(cell.probability)}",
        f"{height}×{width} · peak {cell.peak:.3g}",
    ]


def picture(cell: Cell, style: Style, scale: float | None = None, side: int = TILE_SIDE) -> Image.Image:
    return draw(cell.map, cell.backdrop, style, scale, side)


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
