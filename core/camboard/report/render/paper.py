"""Draws the grid of heatmaps as one labelled figure, at the size at which a paper will print it.

Everything is placed in inches from the top left, after its words have been measured, so nothing overlaps and the width
is exactly the one that was asked for.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from camboard.data.images import Photo
from camboard.methods import METHODS
from camboard.report.render import heatmap
from camboard.report.render.arrangement import (
    Panel,
    arrange,
    caution,
    has_a_method_per_model,
    label_and_reading,
    scale_ends,
    shared_scales,
)
from camboard.report.render.drawable import Drawable, ModelNames
from camboard.report.render.figure_options import WIDTHS, FigureOptions
from camboard.report.render.lettering import Lettering, fitted, width_of
from camboard.report.render.sheet import EDGE, GAP, Picture, Sheet, Tile
from camboard.report.style import Style

_LEAST_TILE, _BAR_HEIGHT = 0.62, 0.06  # inches
_HEADING, _CAPTION = 7.0, 6.0  # points
_MOST_IN_A_COLUMN = 4  # pictures in a row, up to which the default width is a column's
_GREY = "0.35"


def paper_sheet(cells: Sequence[Drawable], names: ModelNames, style: Style, options: FigureOptions) -> Sheet:
    """The grid with each photo beside its maps, headings, captions and a colour bar."""
    most_columns = max(1, int((options.inches or WIDTHS["page"]) / _LEAST_TILE) - 1)
    panels, scales = arrange(cells, style, names, most_columns), shared_scales(cells, style)
    columns = max(panel.width for panel in panels)
    sheet = Sheet(options.inches or WIDTHS["column" if columns <= _MOST_IN_A_COLUMN else "page"], columns)
    one_layer = len({cell.layer for cell in cells}) == 1
    methods = {METHODS[cell.method].title for cell in cells}
    for panel in panels:
        _add_panel(sheet, panel, style, scales, options, one_layer, len(methods) > 1 and has_a_method_per_model(cells))
    names_layer = one_layer and not METHODS[cells[0].method].reads
    shared = [*(methods if len(methods) == 1 else ()), *([cells[0].layer] if names_layer else ())]
    _add_legend(sheet, style, scale_ends(style, scales, cells), " at ".join(shared))
    return sheet


def _add_panel(
    sheet: Sheet,
    panel: Panel[Drawable],
    style: Style,
    scales: dict[str, float],
    options: FigureOptions,
    one_layer: bool,
    own_methods: bool,
) -> None:
    layers = [{cell.layer for row in panel.rows if (cell := row.cells[at])} for at in range(len(panel.columns))]
    wanted, under_headings = options.captions, []
    if wanted is None:  # A layer or a class is named once, as high up as it can be.
        in_rows = all(cell.layer in row.heading.text.split(" · ") for row in panel.rows for cell in row.cells if cell)
        by_column = all(len(names) == 1 for names in layers)
        if by_column and not one_layer and not in_rows:
            under_headings = [
                "" if {one.text} == own else own.pop() for one, own in zip(panel.columns, layers, strict=True)
            ]
        headed = all(
            cell.label in (column.text, *row.heading.text.split(" · "))
            for row in panel.rows
            for column, cell in zip(panel.columns, row.cells, strict=True)
            if cell
        )
        needed = {"image": True, "probability": True, "class": not headed, "layer": not (by_column or in_rows)}
        needed["method"] = own_methods
        wanted = tuple(part for part in needed if needed[part])
    names_images = not callable(wanted) and "image" in wanted

    def photo_tile(photo: Photo, name: str) -> Tile:
        return partial(heatmap.photo_picture, photo), photo.image.size, name

    def map_tile(cell: Drawable) -> Tile:
        words = str(wanted(cell)) if callable(wanted) else _caption(cell, wanted)
        words = "\n".join(filter(None, [words, caution(cell, style)]))
        return partial(heatmap.picture, cell, style, scales.get(cell.method)), cell.backdrop[0].size, words

    before = [] if panel.photos else [""]
    if not panel.photos or names_images:
        titles = [*(["Image"] if before else []), *(column.text for column in panel.columns)]
        sheet.per_column(fitted(titles, sheet.tile, _HEADING, may_turn=True), sit=True)
    if under_headings:
        sheet.per_column(fitted([*before, *under_headings], sheet.tile, _CAPTION), _GREY)
    sheet.top += GAP / 2
    if panel.photos:
        sheet.row([photo_tile(photo, "") for photo in panel.photos])
        sheet.top += GAP / 2
    rows, above = [], None
    for row in panel.rows:
        name = row.photo.name if row.photo and names_images and row.photo is not above else ""
        photo = [photo_tile(row.photo, name)] if row.photo else []
        rows.append([*photo, *(map_tile(cell) if cell else None for cell in row.cells)])
        above = row.photo
    # The maps' captions are all of one size, and a long file name does not make them smaller.
    captions = iter(fitted([t[2] if t else "" for tiles in rows for t in tiles[len(before) :]], sheet.tile, _CAPTION))
    for row, tiles in zip(panel.rows, rows, strict=True):
        if row.heading.text:
            sheet.line(row.heading.text, _HEADING)
        sheet.row(tiles)
        name_of_photo = fitted([tile[2] for tile in tiles[: len(before)] if tile], sheet.tile, _CAPTION)
        sheet.per_column([*name_of_photo, *(next(captions) for _ in row.cells)])
        sheet.top += GAP * 2 / 3
    sheet.top += GAP


def _caption(cell: Drawable, wanted: Sequence[str]) -> str:
    if "class" in wanted:
        target = label_and_reading(cell) if "probability" in wanted else cell.label
    else:
        target = cell.reading if "probability" in wanted else ""
    others = {"layer": cell.layer, "method": METHODS[cell.method].title, "peak": f"peak {cell.map.max():.3g}"}
    return "\n".join(filter(None, [target, *(text for part, text in others.items() if part in wanted)]))


def _add_legend(sheet: Sheet, style: Style, ends: tuple[str, str], subject: str) -> None:
    """Adds the colour bar with the words at its ends, after `subject`, which is what all the maps share."""
    low, high = ends
    start, bar = f"{subject}:  {low}" if subject else low, min(0.9, sheet.width / 4)
    if width_of(start + high, _CAPTION) + bar + 4 * GAP > sheet.width and subject:
        sheet.line(subject, _CAPTION, _GREY)
        start = low
    before, left = Lettering((start,), _CAPTION), EDGE + width_of(start, _CAPTION) + GAP
    [after] = fitted([high], sheet.width - left - bar - GAP - EDGE, _CAPTION)
    colours = Image.fromarray(np.repeat(heatmap.palette(heatmap.colours_of(style))[None], 8, 0))
    top = sheet.top + (before.line_height - _BAR_HEIGHT) / 2
    sheet.pictures.append(Picture(lambda _: colours, left, top, bar, _BAR_HEIGHT))
    sheet.texts += [(before, EDGE, sheet.top, "left", _GREY), (after, left + bar + GAP, sheet.top, "left", _GREY)]
    sheet.top += max(before.height, after.height)
