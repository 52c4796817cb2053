"""A study's maps as they are stored: enough to check a replay, and to draw them again without their model."""

import base64
import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field, model_validator

from camboard.data.geometry import Frame, MapFrame
from camboard.data.images import Photo, decode_photo, png_bytes
from camboard.data.targets import Marks
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.render.drawable import StoredCell
from camboard.util.arrays import Array
from camboard.util.versioned import StoredValue

_ROOM_FOR_MAPS = 50_000_000  # bytes of study.json, which is half of what may be read again
_BYTES_PER_VALUE = 4 * 4 / 3  # float32 in base64
_INSET_SIZE = (160, 160)  # pixels
_AS_IN_A_CELL = ("label", "reading", "note", "caveat", "depth", "last_stage")
Positive = Annotated[int, Field(gt=0)]


def picture_text(image: Image.Image) -> str:
    """A picture as a PNG in base64, to stand in a JSON file."""
    return base64.b64encode(png_bytes(image)).decode()


def picture_from(text: str) -> Image.Image:
    """The reverse of `picture_text`. Raises InputError if the picture is damaged."""
    return decode_photo(base64.b64decode(text + "=="), "A stored picture").image


class Drawing(StoredValue):
    """What a map's picture and caption need besides its values. The fields are those of `Cell`."""

    label: str
    reading: str
    note: str | None
    depth: int
    last_stage: bool
    covers: MapFrame  # the part of the photo that the map covers, or of `input_picture` if there is one
    input_picture: str | None = None  # only where the map has no known place on the photo
    outline: tuple[str, Frame] | None = None  # a mask, and the part of the picture that it covers
    inset: str | None = None
    caveat: str | None = None

    @classmethod
    def of(cls, cell: Cell) -> "Drawing":
        """Takes from a cell all that would need its model to be made again."""
        (backdrop, covers), marks = cell.backdrop, cell.marks or Marks()
        return cls(
            **{name: getattr(cell, name) for name in _AS_IN_A_CELL},
            covers=covers,
            input_picture=None if cell.frame else picture_text(backdrop),
            outline=None if marks.area is None else (picture_text(Image.fromarray(marks.area)), marks.frame),
            inset=picture_text(ImageOps.contain(marks.inset, _INSET_SIZE)) if marks.inset else None,
        )


class MapEntry(StoredValue):
    """One cell's raw map."""

    image: Annotated[int, Field(ge=0)] = 0  # its place among the study's images
    model: str
    layer: str
    method: str
    class_slot: int  # which of the study's classes it answers
    class_index: int | None
    shape: tuple[Positive, Positive]
    step: Positive = 1  # only every so many rows and columns are stored
    values: str  # little-endian float32, in base64
    drawing: Drawing | None = None  # format 1 has none

    @property
    def map(self) -> Array:
        """The stored values, decoded, as (height, width)."""
        return np.frombuffer(base64.b64decode(self.values), "<f4").reshape(
            [math.ceil(side / self.step) for side in self.shape]
        )

    @model_validator(mode="after")
    def _readable(self) -> "MapEntry":
        self.map  # noqa: B018  (raises ValueError if the values do not fill the shape)
        return self


def map_entries(result: Result) -> list[MapEntry]:
    """An entry for each cell. If together they would make the study too large to read, the largest are thinned out."""
    cells, images, most_values = result.cells, result.images, _ROOM_FOR_MAPS / _BYTES_PER_VALUE
    all_fit = sum(cell.map.size for cell in cells) <= most_values

    def entry(cell: Cell) -> MapEntry:
        step = 1 if all_fit else math.ceil(math.sqrt(cell.map.size * len(cells) / most_values))
        return MapEntry(
            **{key: getattr(cell, key) for key in ("model", "layer", "method", "class_slot", "class_index")},
            image=images.index(cell.image),
            shape=cell.map.shape,
            step=step,
            values=base64.b64encode(cell.map[::step, ::step].astype("<f4").tobytes()).decode(),
            drawing=Drawing.of(cell),
        )

    return list(map(entry, cells))


def stored_cells(entries: Sequence[MapEntry], photos: Sequence[Photo]) -> list[StoredCell]:
    """The maps that can be drawn again, on the study's `photos`."""
    cells = []
    for entry in entries:
        if (drawing := entry.drawing) is None:
            continue
        photo, inset = photos[entry.image], picture_from(drawing.inset) if drawing.inset else None
        marks = Marks(inset=inset)
        if drawing.outline:
            marks = Marks(np.asarray(picture_from(drawing.outline[0]))[..., 0] > 0, drawing.outline[1], inset)
        picture = picture_from(drawing.input_picture) if drawing.input_picture else photo.preview
        cells.append(
            StoredCell(
                **{name: getattr(entry, name) for name in ("model", "layer", "method", "class_slot", "class_index")},
                **{name: getattr(drawing, name) for name in _AS_IN_A_CELL},
                photo=photo,
                map=entry.map,
                frame=None if drawing.input_picture else drawing.covers,
                backdrop=(picture, drawing.covers),
                marks=marks,
            )
        )
    return cells
