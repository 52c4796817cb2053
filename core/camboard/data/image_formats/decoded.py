"""What every reader gives, and the limits and refusals that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from camboard.data.windowing import RawPixels
from camboard.errors import InputError
from camboard.util.arrays import Array

MAX_PIXELS = 150_000_000
TURNED = "turned upright as its EXIF tag asks"


@dataclass(frozen=True)
class Decoded:
    """A file's upright pixels, before its window, colour profile and transparency are applied."""

    pixels: Image.Image | RawPixels  # an 8-bit image in any mode, or values that need a window
    changes: list[str] = field(default_factory=list)  # what the reader did, in words for the user
    alpha: Image.Image | None = None
    profile: bytes | None = None  # an ICC colour profile
    fourth: Array | None = None  # a fourth band that is no transparency, (height, width), on the scale of `pixels`
    refusal: str | None = None  # set if its bands have no known colours: the error to give a model of three channels
    missing: Array | None = None  # booleans, (height, width): the pixels of an 8-bit image that have no data
    stored_size: tuple[int, int] | None = None  # the file's width and height, if its pixels were stretched to squares


def check_pixels(name: str, width: int, height: int) -> None:
    """Raises InputError for an image that is empty or too large. Call it before the pixels are decoded."""
    if not width * height:
        raise InputError(f"{name} has no pixels.")
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width} × {height}, more than the limit of {MAX_PIXELS // 10**6} megapixels.")


def volume_refusal(name: str, slices: int | None = None) -> InputError:
    """The error for a file with more than two dimensions."""
    size = f" of {slices} slices or frames" if slices else ""
    return InputError(f"{name} is a volume{size}. camboard explains 2-D images, so save the one slice that you want.")


def bands_refusal(name: str, bands: int) -> InputError:
    """The error for a file whose channels have no known colours."""
    return InputError(
        f"{name} has {bands} bands, and does not say which are red, green and blue. Save one band, or those three."
    )


def four_bands(
    values: Array, name: str, changes: Sequence[str] = (), no_data: tuple[float, float] | None = None
) -> Decoded:
    """Four bands of unknown colours, (height, width, 4). Only a model of four channels may be given them."""
    check_pixels(name, values.shape[1], values.shape[0])
    shown = [*changes, "the first three of its four bands shown as red, green and blue"]
    refusal = str(bands_refusal(name, 4))
    return Decoded(
        pixels_of(RawPixels(values[..., :3], no_data=no_data)),
        shown,
        fourth=values[..., 3],
        refusal=refusal,
        missing=missing_pixels(values, no_data),
    )


def pixels_of(raw: RawPixels) -> Image.Image | RawPixels:
    """Makes a PIL image of booleans, or of uint8 with no stated window. Other values need a window, and stay raw."""
    if raw.values.dtype.kind not in "buif":
        raise ValueError(f"its values are of the type {raw.values.dtype}")
    if raw.values.dtype.kind == "b":
        return Image.fromarray(np.where(raw.values != raw.inverted, np.uint8(255), np.uint8(0)))
    if raw.values.dtype == np.uint8 and not raw.stated:
        return Image.fromarray(255 - raw.values if raw.inverted else raw.values)
    return raw


def missing_pixels(values: Array, no_data: tuple[float, float] | None) -> Array | None:
    """Where every band has a value that marks no data. One band alone does not count: pure red has 255 and 0 in it."""
    return np.asarray(np.atleast_3d((values >= no_data[0]) & (values <= no_data[1])).all(2)) if no_data else None


def alpha_image(alpha: Array) -> Image.Image:
    """An alpha channel of any number type as an 8-bit image."""
    opaque = 1 if alpha.dtype.kind in "fb" else np.iinfo(alpha.dtype).max
    opaque = alpha.max() if alpha.max() in (255, 1023, 4095, 16383) else opaque  # fewer bits, stored in 16
    return Image.fromarray(np.rint(np.clip(alpha / opaque, 0, 1) * 255).astype(np.uint8))


def upright(values: Array, orientation: int) -> Array:
    """Turns (height, width, ...) values as an EXIF or TIFF orientation from 1 to 8 asks."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values
