"""Turns cells and other maps into captioned pictures, called tiles, and lays them out in grids."""

from collections.abc import Sequence

from PIL import Image

from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.explain.cell import NO_EVIDENCE
from camboard.report.blocks import Grid, GridRow, Legend, Tile
from camboard.report.render.arrangement import Heading, arrange, caption, caution, scale_ends, shared_scales
from camboard.report.render.drawable import Drawable, ModelNames
from camboard.report.render.heatmap import TILE_SIDE, colours_of, drawn_png, full_colour, peak_of, photo_png
from camboard.report.style import Style
from camboard.util.arrays import Array

# The pixels along a picture's longer side, in a grid of up to so many maps.
_SIDES = {3: 640, 48: TILE_SIDE, 240: TILE_SIDE * 2 // 3}
_ALL_SIDES = 4130  # over the square root of the number of maps in a larger grid, so that its pixels stay bounded


def cell_tile(
    cell: Drawable, style: Style, scale: float | None = None, side: int = TILE_SIDE, name_method: bool = False
) -> Tile:
    """A cell's picture and caption, with a note if the map is blank or could not be placed on the photo."""
    image = drawn_png(cell.map, cell.backdrop, style, scale or full_colour(cell, style), side, cell.marks)
    return Tile(image=image, lines=caption(cell, name_method), note=caution(cell, style))


def photo_tile(photo: Photo, side: int = TILE_SIDE) -> Tile:
    """The photo in its own colours, with its name."""
    return Tile(image=photo_png(photo, side), lines=[photo.name])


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


def legend(style: Style, scales: dict[str, float] | None = None, cells: Sequence[Drawable] = ()) -> Legend:
    """The colour bar for maps in this style. `scales` has each method's value at full colour, if its maps share one."""
    low, high = scale_ends(style, scales or {}, cells)
    return Legend.model_validate({"colour_map": colours_of(style), "low": low, "high": high})


def cell_grids(cells: Sequence[Drawable], style: Style, names: ModelNames) -> list[Grid]:
    """The cells' pictures, each photo beside or above its maps. There is a grid for each panel of the arrangement."""
    scales, several_methods = shared_scales(cells, style), len({cell.method for cell in cells}) > 1
    side = next((side for most, side in _SIDES.items() if len(cells) <= most), int(_ALL_SIDES / len(cells) ** 0.5))

    def colour(heading: Heading) -> int | None:
        return list(names).index(heading.model) if heading.model else None

    def tile(cell: Drawable | None) -> Tile | None:
        return cell_tile(cell, style, scales.get(cell.method), side, several_methods) if cell else None

    grids, panels = [], arrange(cells, style, names)
    for panel in panels:
        gaps = [None] * (max(one.width for one in panels) - panel.width)  # so that all panels' pictures are of one size
        rows = [GridRow(tiles=[*(photo_tile(photo, side) for photo in panel.photos), *gaps])] if panel.photos else []
        for row in panel.rows:
            tiles = [*([photo_tile(row.photo, side)] if row.photo else []), *map(tile, row.cells), *gaps]
            title = row.heading
            rows.append(GridRow(title=title.text, colour=colour(title), model=title.model, tiles=tiles))
        headings = panel.columns if panel.photos else [Heading("Image"), *panel.columns]
        grids.append(
            Grid(
                columns=[heading.text for heading in headings],
                column_models=[(one.model, colour(one)) for one in headings],
                rows=rows,
                legend=legend(style, scales, [cell for row in panel.rows for cell in row.cells if cell]),
            )
        )
    return grids
