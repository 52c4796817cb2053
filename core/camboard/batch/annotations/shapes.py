"""What the readers of all formats share: their limits, their errors, and the drawing of a shape as a mask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np

from camboard.batch.image_set import ObjectMask
from camboard.data.geometry import resized
from camboard.errors import InputError
from camboard.util.arrays import Array

MAX_LIST_BYTES, MAX_MASK_BYTES, MAX_BOXES_BYTES = 600_000_000, 100_000_000, 2_000_000
MAX_MASK_PIXELS = 150_000_000
SIDE = 448  # pixels along both sides of a mask as it is kept
# What Pillow, the parsers and the arithmetic here raise on a file that is not what it should be.
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError, ArithmeticError, RecursionError)

Annotation = Callable[[], ObjectMask]  # reads one image's mask; it may raise InputError


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Turns a failure inside the block into an InputError which says that the file is not `what` it should be."""
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not {what}: {cause}.") from error


def check_pixels(width: int, height: int) -> None:
    """Raises ValueError for a mask that is too large to be made."""
    if width * height > MAX_MASK_PIXELS:
        raise ValueError(f"it has more than the limit of {MAX_MASK_PIXELS // 10**6} megapixels")


def corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    """A box as an outline."""
    return [left, top, right, top, right, bottom, left, bottom]


def drawn(outlines: Iterable[Sequence[float]], width: float, height: float) -> Array:
    """The inside of these polygons, each x, y, x, y and so on in an image of this size."""
    canvas = np.zeros((2 * SIDE, 2 * SIDE), np.uint8)  # finer, since the outline itself is filled too
    for outline in filter(len, outlines):
        shares = np.asarray(outline, float).reshape(-1, 2) / (width, height)
        if not np.isfinite(shares).all():
            raise ValueError("a corner is not a number")
        cv2.fillPoly(canvas, [np.rint(np.clip(shares, -1, 2) * len(canvas) - 0.5).astype(np.int32)], (1,))
    return np.asarray(resized(canvas, SIDE, SIDE) > 0.5)


def ellipse(across: float, down: float, half_width: float, half_height: float) -> list[float]:
    """The outline of an ellipse around this centre."""
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return [
        float(one)
        for angle in angles
        for one in (across + half_width * np.cos(angle), down + half_height * np.sin(angle))
    ]


def pasted(part: Array, left: int, top: int, width: float, height: float) -> Array:
    """The mask of a whole image, from that of the part whose corner lies at (left, top)."""
    check_pixels(int(width), int(height))
    whole = np.zeros((int(height), int(width)), np.uint8)
    window = whole[top : top + part.shape[0], left : left + part.shape[1]]
    window[:] = part[: window.shape[0], : window.shape[1]]
    return np.asarray(resized(whole, SIDE, SIDE) > 0.5)
