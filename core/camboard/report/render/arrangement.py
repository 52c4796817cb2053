"""Where each cell goes in a grid of pictures, and what is written under it. Pages and figures for papers share this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from camboard.explain.cell import Cell
from camboard.methods import METHODS
from camboard.report.render.heatmap import peak_of
from camboard.report.style import Axis, Style

MOST_COLUMNS = 6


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
