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
    """The cells laid out as a grid, with the titles of its rows and columns."""

    columns: list[str]  # their titles; empty if the rows wrap
    rows: list[tuple[str, list[Cell | None]]]  # each row's title and cells, with None for a gap


def _place(cell: Cell, axis: Axis) -> str | int:
    """The value that decides a cell's row or column on this axis. Layers go by depth, since their names differ."""
    places: dict[Axis, str | int] = {"model": cell.model, "layer": -cell.depth, "method": cell.method}
    return places.get(axis, cell.class_slot)


def _name(cells: Sequence[Cell], axis: Axis) -> str:
    """The title of the row or column that these cells share. It is a general one where their own names differ."""
    names = {
        {"model": c.model, "layer": c.layer, "method": METHODS[c.method].title, "class": c.label}[axis] for c in cells
    }
    if len(names) == 1:
        return names.pop()
    if axis == "layer":
        return depth_name(cells[0].depth, all(cell.last_stage for cell in cells))
    return "Top class" if all(cell.class_index is not None for cell in cells) else f"Target {cells[0].class_slot + 1}"


def depth_name(depth: int, last_stage: bool = False) -> str:
    """What to call the layers of several models that come `depth` places before each one's deepest chosen layer."""
    if depth:
        return f"{depth} shallower"
    return "Deepest stage" if last_stage else "Deepest layer chosen"


def arrange(cells: Sequence[Cell], style: Style) -> Arrangement:
    """Lays the cells out in the rows and columns that the style asks for.

    The models' layers are lined up from the deepest. An axis that is neither the rows nor the columns adds rows if it
    has several values. A row of more than `MOST_COLUMNS` cells wraps.
    """

    def places(axis: Axis) -> list[str | int]:
        found = list(dict.fromkeys(_place(cell, axis) for cell in cells))
        return sorted(found) if axis == "layer" else found

    others = [axis for axis in get_args(Axis) if axis not in (style.rows, style.columns) and len(places(axis)) > 1]
    row_axes: list[Axis] = others if style.rows == style.columns else [style.rows, *others]
    orders = {axis: places(axis) for axis in (*row_axes, style.columns)}
    rows: dict[tuple[int, ...], list[Cell]] = {}
    for cell in cells:
        row_key = tuple(orders[axis].index(_place(cell, axis)) for axis in row_axes)
        rows.setdefault(row_key, []).append(cell)
    columns = orders[style.columns]
    titles = [_name([cell for cell in cells if _place(cell, style.columns) == at], style.columns) for at in columns]
    laid_out: list[tuple[str, list[Cell | None]]] = []
    for _, members in sorted(rows.items()):
        by_column = {_place(cell, style.columns): cell for cell in members}
        line = [by_column.get(column) for column in columns]
        title = " · ".join(_name(members, axis) for axis in row_axes)
        for start in range(0, len(line), MOST_COLUMNS):
            laid_out.append((title if start == 0 else "", line[start : start + MOST_COLUMNS]))
    return Arrangement(titles if len(titles) <= MOST_COLUMNS else [], laid_out)


def shared_scale(cells: Sequence[Cell], style: Style) -> float | None:
    """The raw map value that all cells draw at full colour, or None if each is scaled to its own peak."""
    return max(peak_of(cell.map, style) for cell in cells) if style.shared_scale and cells else None


def percent(probability: float) -> str:
    """A probability as a percentage that is never rounded to 0% or 100%.

    >>> [percent(p) for p in (0.5, 0.004, 1e-7, 0.99999)]
    ['50%', '0.4%', '<0.1%', '>99.9%']
    """
    if probability < 0.001 or probability > 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.99 else f"{probability:.1%}"


def reading(cell: Cell) -> str:
    """The number that goes with a cell's target: its probability, or else its value."""
    chance = cell.probability
    return (
        f"{cell.target.unit} {cell.value:.{3 if cell.target.unit else 4}g}".strip()
        if chance is None
        else percent(chance)
    )


def caption(cell: Cell, name_method: bool = False) -> list[str]:
    """The three lines under a cell's picture: its layer, its class, and the map's resolution and peak.

    The method is named beside the layer, but plain Grad-CAM only with `name_method`.
    """
    height, width = cell.map.shape
    method = "" if cell.method == "gradcam" and not name_method else f" · {METHODS[cell.method].title}"
    return [
        cell.layer + method,
        f"{cell.label}{' ·' if cell.target.unit else ''} {reading(cell)}",
        f"{height}×{width} · peak {cell.peak:.3g}",
    ]
