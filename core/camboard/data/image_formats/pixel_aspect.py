"""Stretches an image whose pixels are not square, so that what it shows has its true proportions."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.image_formats.decoded import Decoded, check_pixels
from camboard.data.windowing import RawPixels
from camboard.util.arrays import Array

_LEAST_STRETCH = 1.01  # less is rounding
_MOST_STRETCH = 10  # with more, one axis is hardly space, as in a plot against time


def with_square_pixels(decoded: Decoded, name: str, aspect: float) -> Decoded:
    """Repeats rows or columns, so that no value is lost or made up. `aspect` is a pixel's height over its width."""
    if not aspect > 0 or (stretch := max(aspect, 1 / aspect)) < _LEAST_STRETCH:
        return decoded
    if stretch > _MOST_STRETCH:
        return replace(decoded, changes=[*decoded.changes, f"not stretched, though its pixels are {stretch:.0f} to 1"])
    pixels = decoded.pixels
    width, height = pixels.values.shape[1::-1] if isinstance(pixels, RawPixels) else pixels.size
    size = (width, round(height * stretch)) if aspect > 1 else (round(width * stretch), height)
    check_pixels(name, *size)
    change = f"stretched from {width} × {height} to {size[0]} × {size[1]}, as its pixels are not square"
    return replace(
        decoded,
        pixels=_stretched(pixels, size),
        alpha=_stretched(decoded.alpha, size),
        fourth=_stretched(decoded.fourth, size),
        missing=_stretched(decoded.missing, size),
        changes=[*decoded.changes, change],
        stored_size=(width, height),
    )


def _stretched(plane: Image.Image | RawPixels | Array | None, size: tuple[int, int]) -> Any:
    """The plane at this (width, height), as the same type."""
    if isinstance(plane, Image.Image):
        return plane.resize(size, Image.Resampling.NEAREST)
    if isinstance(plane, RawPixels):
        return replace(plane, values=_stretched(plane.values, size))
    if plane is None:
        return plane
    # Pillow picks the rows and columns here too, so that all the planes stay in step.
    columns, rows = (
        np.asarray(_stretched(Image.fromarray(np.arange(old, dtype=np.int32)[None]), (new, 1)))[0]
        for old, new in zip(plane.shape[1::-1], size, strict=True)
    )
    return plane[np.ix_(rows, columns)]
