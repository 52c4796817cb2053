"""What drawing needs to know of a map. A `Cell` has it all, and so has a map that was read from a stored study."""

from collections.abc import Mapping
from dataclasses import dataclass

from PIL import Image

from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.data.targets import Marks
from camboard.explain.cell import Cell
from camboard.util.arrays import Array

# Each model's short name by its full one. They are in the study's order, which gives each model its colour.
ModelNames = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class StoredCell:
    """A map from a stored study, with the part of a `Cell` that drawing needs. `Cell` explains each field."""

    photo: Photo
    model: str
    layer: str
    method: str
    class_slot: int
    class_index: int | None
    map: Array
    label: str
    reading: str
    note: str | None
    caveat: str | None
    depth: int
    last_stage: bool
    frame: Frame | None
    backdrop: tuple[Image.Image, Frame]
    marks: Marks


Drawable = Cell | StoredCell
