"""Whether a user's preprocess was written for 8-bit images, or for the deeper values of a scientific or medical file.

A preprocess that divides by 4095 makes a nearly black input of an 8-bit image, and one that divides by 255 makes a far
too bright one of 12-bit values. Neither fails. So the preprocess is tried on a ramp from black to white in both forms.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image

from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.models.randomness import seeded_unless_busy
from camboard.options import option
from camboard.util.arrays import Array

# The span of a network's input, from black to white, is 1, 2, or a few standard deviations.
_LEAST_SPAN, _MOST_SPAN = 0.5, 16
_EXACT_SPANS = (1, 2)  # of "0 to 1" and "-1 to 1"
_CLOSE = 0.03


def image_of_values(values: Array) -> Image.Image:
    """Gray values as the PIL image that Pillow would open for them: mode I;16, I or F."""
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return Image.fromarray(np.asarray(values, np.uint16))
    return Image.fromarray(np.asarray(values, np.float32 if values.dtype.kind == "f" else np.int32))


def wants_file_values(preprocess: Callable[[Image.Image], Array], photo: Photo) -> bool:
    """Whether to give this preprocess the photo's own values. Raises InputError, to ask, if trying it cannot tell."""
    raw, window = photo.raw, photo.window
    assert raw and window
    if raw.values.dtype == np.uint8:
        return False
    width, height = photo.preview.size
    levels = np.broadcast_to(np.linspace(0, 255, width).round().astype(np.uint8), (height, width))
    values = raw.from_levels(255 - levels if raw.inverted else levels, window)  # both ramps rise
    from_bytes = _tried(preprocess, Image.fromarray(levels).convert("RGB"))
    from_values = _tried(preprocess, image_of_values(values))
    if from_bytes is None:
        return from_values is not None
    byte_span = _span(from_bytes)
    if from_values is None:
        if byte_span < _LEAST_SPAN / 4:  # too faint even for an unusual 8-bit scaling
            raise _question(photo)
        return False
    value_span = _span(from_values)
    if _stops_at_255(preprocess, levels.astype(np.promote_types(values.dtype, np.uint16))):
        return False
    if from_values.shape == from_bytes.shape and np.abs(from_values - from_bytes).mean() <= _CLOSE * byte_span:
        # It scales each image by that image's own values, so either would do, unless the window cuts some off.
        if raw.exceeds(window):
            raise _question(photo)
        return False
    if byte_span < _LEAST_SPAN:
        return value_span > byte_span
    linear = _close(value_span / byte_span, (float(values.max()) - float(values.min())) / 255)
    if not linear:
        return _LEAST_SPAN <= value_span <= _MOST_SPAN  # it has a window or a curve of its own
    reaches_zero = from_bytes.min() <= _CLOSE and from_bytes.max() >= 0  # as every scaling of 0 to 255 does
    if (reaches_zero and any(_close(byte_span, one) for one in _EXACT_SPANS)) or from_values.shape != from_bytes.shape:
        return False
    byte_fits, value_fits = reaches_zero and byte_span <= _MOST_SPAN, _LEAST_SPAN <= value_span <= _MOST_SPAN
    if byte_fits == value_fits or _close(byte_span, 255):  # the second does not scale at all
        raise _question(photo)
    return value_fits


def _stops_at_255(preprocess: Callable[[Image.Image], Array], ramp: Array) -> bool:
    """Whether values count up to 255 and no further, as they do after `convert("RGB")`. `ramp` runs from 0 to 255."""
    below, at, beyond = (_tried(preprocess, image_of_values((16 * ramp).clip(0, top))) for top in (254, 255, 4095))
    if below is None or at is None or beyond is None or not below.shape == at.shape == beyond.shape:
        return False
    if np.array_equal(beyond, at):
        return not np.array_equal(at, below)
    # Most of each image lies at its top, so the median is blind to the blur that resizing leaves at the bend.
    return bool(np.median(np.abs(beyond - at)) < _CLOSE * np.median(np.abs(at - below)))


def _tried(preprocess: Callable[[Image.Image], Array], image: Image.Image) -> Array | None:
    try:
        with seeded_unless_busy(0), np.errstate(all="ignore"):
            return preprocess(image).astype(np.float64)
    except Exception:  # it cannot take this form of image, which is an answer too
        return None


def _span(output: Array) -> float:
    """The largest difference within one channel."""
    return float(np.nan_to_num(np.ptp(output, axis=(1, 2)).max(), nan=np.inf))


def _close(first: float, second: float) -> bool:
    return abs(first - second) <= _CLOSE * second


def _question(photo: Photo) -> InputError:
    return InputError(
        f"{photo.name} has more than 8 bits, and camboard cannot tell which this preprocess was written for. Give "
        f"{option('preprocess', 'file-values')} to hand it the file's own values, or {option('preprocess', '8-bit')} "
        f"to hand it an RGB image in which {photo.window} is 0 to 255."
    )
