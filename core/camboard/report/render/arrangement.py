"""Where each cell goes in a grid of pictures, and what is written under it. Pages and figures for papers share this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar, get_args

from camboard.data.images import Photo
from camboard.explain.cell import NO_EVIDENCE
from camboard.methods import METHODS
from camboard.report.render.drawable import Drawable, ModelNames
from camboard.report.render.heatmap import full_colour
from camboard.report.style import Axis, Style

C = TypeVar("C", bound=Drawable)
MOST_COLUMNS = 6  # of maps, without the photo beside them
OFF_PHOTO = "Drawn on what the network saw: the model or its preprocess hides where that lies in the photo."
_AS_COLUMNS: tuple[Axis, ...] = ("layer", "method", "model", "class", "image")  # by default, the first that varies


@dataclass(frozen=True)
class Heading:
    """The title of a row or a column."""

    text: str
    model: str | None = None  # the full name of the model that it names, if it names one


@dataclass(frozen=True)
class Row(Generic[C]):
    """One row of maps."""

    heading: Heading  # its text is empty if the photo or the row above says it all
    photo: Photo | None  # to stand before the maps; None where each column has another image
    cells: list[C | None]  # None leaves a gap


@dataclass(frozen=True)
class Panel(Generic[C]):
    """Some of a grid's columns, with all of their rows. A wide grid is several panels, one under another."""

    columns: list[Heading]
    photos: list[Photo]  # to stand above the maps, if the columns are the images
    rows: list[Row[C]]

    @property
    def width(self) -> int:
        """How many pictures stand in a row, with the photo."""
        return len(self.columns) + (0 if self.photos else 1)


def arrange(cells: Sequence[C], style: Style, names: ModelNames, most_columns: int = MOST_COLUMNS) -> list[Panel[C]]:
    """Lays the cells out in the rows and columns that the style asks for.

    The models' layers are lined up from the deepest. An axis that is neither the rows nor the columns adds rows if it
    has several values. The maps of methods of the whole model are at no depth, so they follow in panels of their own.
    """
    varying = [axis for axis in get_args(Axis) if len(_places(cells, axis)) > 1]
    if has_a_method_per_model(cells):
        varying = [axis for axis in varying if axis != "method"]
    whole = [cell for cell in cells if METHODS[cell.method].reads]
    if not whole or "layer" not in varying:
        return _panels(cells, style, names, most_columns, varying)
    layered = [cell for cell in cells if not METHODS[cell.method].reads]
    no_layers = style.model_copy(update={key: "auto" for key in ("rows", "columns") if getattr(style, key) == "layer"})
    return [
        *_panels(layered, style, names, most_columns, varying),
        *_panels(whole, no_layers, names, most_columns, [axis for axis in varying if axis != "layer"]),
    ]


def has_a_method_per_model(cells: Sequence[Drawable]) -> bool:
    """Whether each model has only one method, as by default. The captions then name it, and no row or column does."""
    return len({(cell.model, cell.method) for cell in cells}) == len(_places(cells, "model"))


def _panels(
    cells: Sequence[C], style: Style, names: ModelNames, most_columns: int, varying: Sequence[Axis]
) -> list[Panel[C]]:
    """The panels of these cells, whose headings name each of the `varying` axes."""
    orders = {axis: _places(cells, axis) for axis in get_args(Axis)}
    across = style.columns
    if across == "auto":
        across = next((axis for axis in (*_AS_COLUMNS, "model") if axis in varying and axis != style.rows), "auto")
    if across == "auto":
        across = "layer" if style.rows == "model" else "model"
    # The model is named even if there is only one.
    down: list[Axis] = [axis for axis in dict.fromkeys([style.rows, *varying, "model"]) if axis not in ("auto", across)]
    columns = orders[across]
    heading = partial(_heading, names=names, earliest=max(cell.depth for cell in cells))
    per_panel = math.ceil(len(columns) / math.ceil(len(columns) / most_columns))  # so that seven are four and three
    panels = []
    for start in range(0, len(columns), per_panel):
        shown = columns[start : start + per_panel]
        by_column = [[cell for cell in cells if _place(cell, across) == place] for place in shown]
        by_row: dict[tuple[int, ...], list[C | None]] = {}
        for at, members in enumerate(by_column):
            for cell in members:
                key = tuple(orders[axis].index(_place(cell, axis)) for axis in down)
                by_row.setdefault(key, [None] * len(shown))[at] = cell
        rows = _rows([by_row[key] for key in sorted(by_row)], down, across, heading)
        photos = [members[0].photo for members in by_column] if across == "image" else []
        panels.append(Panel([heading(members, [across]) for members in by_column], photos, rows))
    return panels


def _rows(
    lines: list[list[C | None]], down: list[Axis], across: Axis, heading_of: Callable[..., Heading]
) -> list[Row[C]]:
    rows, above = [], None
    for line in lines:
        members = [cell for cell in line if cell]
        heading = heading_of(members, [axis for axis in down if axis != "image"])
        photo = None if across == "image" else members[0].photo
        rows.append(Row(Heading("") if heading == above else heading, photo, line))
        above = heading
    return rows


def _places(cells: Sequence[Drawable], axis: Axis) -> list[str | int]:
    found = list(dict.fromkeys(_place(cell, axis) for cell in cells))
    return sorted(found) if axis == "layer" else found


def _place(cell: Drawable, axis: Axis) -> str | int:
    """The value that decides a cell's row or column on this axis. Layers go by depth, since their names differ."""
    if axis in ("layer", "class"):
        return -cell.depth if axis == "layer" else cell.class_slot
    return cell.photo.name if axis == "image" else getattr(cell, axis)


def _heading(cells: Sequence[Drawable], axes: Sequence[Axis], names: ModelNames, earliest: int) -> Heading:
    text = " · ".join(_title(cells, axis, names, earliest) for axis in axes)
    return Heading(text, cells[0].model if "model" in axes else None)


def _title(cells: Sequence[Drawable], axis: Axis, names: ModelNames, earliest: int) -> str:
    """The name that a row's or column's cells share on this axis, or a general one, such as "Deepest stage"."""
    first = cells[0]
    if axis == "layer" and any(cell.layer != first.layer for cell in cells):
        return depth_name(first.depth, earliest, all(cell.last_stage for cell in cells))
    if axis == "class" and any(cell.label != first.label for cell in cells):
        return f"Target {first.class_slot + 1}"
    titles = {"image": first.photo.name, "model": names[first.model], "layer": first.layer, "class": first.label}
    return titles.get(axis, METHODS[first.method].title)


def depth_name(depth: int, earliest: int, last_stage: bool) -> str:
    """What to call the layers of several models that come `depth` places before each one's deepest chosen layer.

    >>> [depth_name(depth, 3, True) for depth in (3, 2, 1, 0)]
    ['Earliest layer shown', 'Middle layer 1', 'Middle layer 2', 'Deepest stage']
    """
    if not depth:
        return "Deepest stage" if last_stage else "Deepest layer chosen"
    if depth == earliest:
        return "Earliest layer shown"
    return f"Middle layer {earliest - depth}" if earliest > 2 else "Middle layer"


def shared_scales(cells: Sequence[Drawable], style: Style) -> dict[str, float]:
    """By method, the raw value that its maps draw at full colour. It is empty if each is scaled to its own peak.

    Methods never share a scale, since their values are in different units.
    """
    scales: dict[str, float] = {}
    for cell in cells if style.shared_scale else ():
        scales[cell.method] = max(scales.get(cell.method, 0), full_colour(cell, style))
    return scales


def scale_ends(style: Style, scales: dict[str, float], cells: Sequence[Drawable] = ()) -> tuple[str, str]:
    """The words for the two ends of a colour bar, given the `shared_scales` and the cells that it is for."""
    if not scales:
        capped = " (99th percentile for pixel maps)" if any(METHODS[cell.method].speckled for cell in cells) else ""
        return ("against", "for") if style.signed else ("0", f"each map's peak{capped}")
    if len(scales) > 1:
        high = ", ".join(f"{scale:.3g} for {METHODS[method].title}" for method, scale in scales.items())
        return "as far below 0" if style.signed else "0", high
    high = f"{next(iter(scales.values())):.3g}"
    return f"−{high}" if style.signed else "0", high


def label_and_reading(cell: Drawable) -> str:
    """A cell's target with its number, as in "espresso 94%" or "like cat.png · similarity 0.61"."""
    runs_together = cell.label[-1:].isdecimal() or not cell.reading.endswith("%")
    return f"{cell.label}{' ·' if runs_together else ''} {cell.reading}"


def caption(cell: Drawable, name_method: bool = False) -> list[str]:
    """The three lines under a cell's picture: its layer, its class, and the map's resolution and peak.

    The method is named beside the layer, but plain Grad-CAM only with `name_method`.
    """
    height, width = cell.map.shape
    method = "" if cell.method == "gradcam" and not name_method else f" · {METHODS[cell.method].title}"
    size = f"{height}×{width} · " if cell.map.any() or not METHODS[cell.method].reads else ""
    return [cell.layer + method, label_and_reading(cell), f"{size}peak {cell.map.max():.3g}"]


def caution(cell: Drawable, style: Style) -> str | None:
    """What must stand under a cell's picture: why it is blank or inexact, or that it does not lie on the photo."""
    # A map without positive evidence is not blank when its negative values are drawn.
    note = None if style.signed and cell.note == NO_EVIDENCE else cell.note
    return note or " ".join(filter(None, [cell.caveat, OFF_PHOTO if cell.frame is None else None])) or None
