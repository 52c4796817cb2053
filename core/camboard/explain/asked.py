"""What a question can ask for besides classes: a reference image, a region, and a function of the output."""

import base64
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from camboard.data.geometry import Frame
from camboard.data.images import Photo, decode_photo, decode_tensor, png_bytes
from camboard.errors import InputError
from camboard.models.inputs.given import callable_name
from camboard.util.arrays import npy_bytes


@dataclass(frozen=True)
class Reference:
    """An image whose likeness to the study's own is explained. It holds its pixels, so that a study can store it."""

    name: str
    png: str = field(repr=False)  # in base64
    npy: str | None = field(default=None, repr=False)  # likewise; the tensor, if it was given as one

    @classmethod
    def of(cls, photo: Photo) -> "Reference":
        """Encodes a photo's pixels, and its tensor if it has one, as text that a study can store."""
        png = base64.b64encode(png_bytes(photo.four_channels or photo.image)).decode()
        return cls(photo.name, png, base64.b64encode(npy_bytes(photo.tensor.array)).decode() if photo.tensor else None)

    @property
    def photo(self) -> Photo:
        """The pixels, decoded anew. Raises InputError if they are damaged."""
        if self.npy:
            return decode_tensor(base64.b64decode(self.npy + "=="), self.name)
        return decode_photo(base64.b64decode(self.png + "=="), self.name)


@dataclass(frozen=True)
class OutputFunction:
    """A user's function that makes the number to explain. Only its name can be stored."""

    name: str
    call: Annotated[Callable[[Any], Any] | None, Field(exclude=True)] = field(default=None, compare=False)

    @classmethod
    def of(cls, function: Any) -> "OutputFunction":
        """Names a function, or an object that can be called, such as one of pytorch-grad-cam's targets."""
        if isinstance(function, cls):  # as `camboard.channel` gives it
            return function
        if not callable(function):
            raise InputError(f"A target is a function of the model's output, not a {type(function).__name__}.")
        category = f" {function.category}" if hasattr(function, "category") else ""
        return cls(callable_name(function).removeprefix("the ") + category, function)


def parse_region(region: str | Iterable[float] | None) -> Frame | None:
    """Reads a region that a user gave, as "LEFT,TOP,RIGHT,BOTTOM" or as four numbers. None stays None.

    >>> parse_region("0, 0, 0.5, 1")
    Frame(left=0.0, top=0.0, right=0.5, bottom=1.0)
    """
    if region is None:
        return None
    try:
        left, top, right, bottom = map(float, region.split(",") if isinstance(region, str) else region)
    except (TypeError, ValueError):
        left = top = right = bottom = math.nan
    return checked_region(Frame(left, top, right, bottom))


def checked_region(region: Frame) -> Frame:
    """The region itself. Raises InputError unless it is a rectangle within the image."""
    if not (0 <= region.left < region.right <= 1 and 0 <= region.top < region.bottom <= 1):
        raise InputError("A region is LEFT,TOP,RIGHT,BOTTOM in shares of the image, as in 0,0,0.5,1 for its left half.")
    return region
