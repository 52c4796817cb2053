"""NumPy's .npy files that hold one gray or RGB image, with the channels first or last."""

import io
import math

import numpy as np

from camboard.data.image_formats.decoded import Decoded, check_pixels, four_bands, pixels_of, volume_refusal
from camboard.data.windowing import RawPixels
from camboard.errors import InputError
from camboard.util.arrays import Array


def decode(data: bytes, name: str) -> Decoded:
    """Reads the array, and never unpickles anything."""
    try:
        values = np.load(io.BytesIO(data), allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(f"{name} holds Python objects, not an array of numbers.") from error
    return from_array(values, name)


def from_array(values: Array, name: str) -> Decoded:
    """Reads an array of one gray or colour image. Axes of length one are dropped."""
    values = values.squeeze()
    if values.ndim < 2 or values.dtype.kind not in "buif":
        raise InputError(f"{name} holds an array of {values.dtype} with the shape {values.shape}, not an image.")
    if values.ndim == 3 and (bands := min(values.shape)) <= 4:
        if bands < 3 or values.shape.count(bands) > 1 or values.shape[1] == bands:
            raise InputError(
                f"{name} has the shape {values.shape}, which does not say what its channels are. "
                "Save one channel, or red, green and blue."
            )
        values = values if values.shape[2] == bands else np.moveaxis(values, 0, 2)
        if bands == 4:
            return four_bands(values, name)
    elif values.ndim > 2:
        raise volume_refusal(name, math.prod(sorted(values.shape)[:-2]))
    check_pixels(name, values.shape[1], values.shape[0])
    return Decoded(pixels_of(RawPixels(values)))
