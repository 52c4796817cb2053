"""TIFF files, as microscopes, satellites and scanners write them: any number type, layout and number of bands."""

import io
import logging
import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from camboard.data.image_formats.decoded import (
    TURNED,
    Decoded,
    alpha_image,
    bands_refusal,
    check_pixels,
    four_bands,
    missing_pixels,
    pixels_of,
    upright,
    volume_refusal,
)
from camboard.data.image_formats.everyday import from_pillow, open_with_pillow
from camboard.data.image_formats.pixel_aspect import with_square_pixels
from camboard.data.windowing import RawPixels, Window
from camboard.errors import InputError
from camboard.util.arrays import Array

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or its remarks on odd tags would reach the console

_MOST_BANDS = 16


def decode(data: bytes, name: str) -> Decoded:
    """Reads the file's first image."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        series = next((one for one in file.series if not one.keyframe.is_reduced), file.series[0])  # no thumbnail
        decoded = _decode(series, file.imagej_metadata or {}, data, name)
        return with_square_pixels(decoded, name, _pixel_aspect(series.keyframe))


def _decode(series: tifffile.TiffPageSeries, imagej: dict[str, Any], data: bytes, name: str) -> Decoded:
    page, sizes = series.keyframe, dict(zip(series.axes, series.shape, strict=True))
    check_pixels(name, page.imagewidth, page.imagelength)
    bands = page.samplesperpixel * sizes.get("C", 1)
    frames = series.size // (page.imagewidth * page.imagelength * bands)
    # Plain pages ("I") of 8 bits are a document's, and "T" is time. Any other stack of planes is a volume.
    one_at_a_time = {"T"} if page.bitspersample > 8 else {"T", "I"}
    if any(size > 1 and axis not in {*"YXSC", *one_at_a_time} for axis, size in sizes.items()):
        raise volume_refusal(name, frames)
    if page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB):
        # Palettes, CMYK, YCbCr and Lab are colour models, which Pillow converts and tifffile does not.
        decoded = from_pillow(open_with_pillow(io.BytesIO(data), formats=["TIFF"]), name)
        return replace(decoded, missing=missing_pixels(np.asarray(decoded.pixels), _no_data(page)))
    if bands > _MOST_BANDS:
        raise bands_refusal(name, bands)
    if max(np.add(page.dataoffsets, page.databytecounts)) > len(data):
        raise InputError(f"{name} is damaged or truncated.")  # the missing part would come out black
    changes = [f"frame 1 of {frames} taken"] if frames > 1 else []
    values = _first_frame(series)
    orientation = int(page.tags.valueof("Orientation", 1))
    if 1 < orientation <= 8:
        values = upright(values, orientation)
        changes.append(TURNED)
    if bands == 4 and page.photometric == PHOTOMETRIC.MINISBLACK:
        return four_bands(values, name, changes, _no_data(page))
    colours, alpha = _colours_and_alpha(values, page, name, changes)
    colours, shown = _as_in_imagej(colours, imagej, changes)
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    raw = RawPixels(colours, inverted, _no_data(page), shown or _stated_window(page))
    opacity, fourth = None if alpha is None else alpha_image(alpha), values[..., 3] if bands == 4 else None
    return Decoded(
        pixels_of(raw), changes, opacity, page.iccprofile, fourth, missing=missing_pixels(colours, raw.no_data)
    )


def _first_frame(series: tifffile.TiffPageSeries) -> Array:
    """The first frame as (height, width, bands), whether the bands are interleaved, planes or pages."""
    in_pages = "C" in series.axes
    values, axes = (series.asarray(), series.axes) if in_pages else (series.keyframe.asarray(), series.keyframe.axes)
    values = values[tuple(slice(None) if axis in "YXSC" else 0 for axis in axes)]
    kept = [axis for axis in axes if axis in "YXSC"]
    values = np.moveaxis(values, [kept.index("Y"), kept.index("X")], [0, 1])
    return values.reshape(*values.shape[:2], -1)


def _colours_and_alpha(
    values: Array, page: tifffile.TiffPage, name: str, changes: list[str]
) -> tuple[Array, Array | None]:
    """Tells the picture's own bands from the rest. A further band is transparency only if the file says so.

    Writers mark any fourth band as transparency by default, so its values must also be mostly opaque or clear.
    """
    alpha, last = None, page.extrasamples[-1:]
    if last == (EXTRASAMPLE.ASSOCALPHA,) or (last == (EXTRASAMPLE.UNASSALPHA,) and _is_mask(values[..., -1])):
        values, alpha = values[..., :-1], values[..., -1]
        if last == (EXTRASAMPLE.ASSOCALPHA,):  # the colours were stored multiplied by it
            opacity = np.asarray(alpha_image(alpha))[..., None] / 255
            values = np.minimum(values / np.where(opacity > 0, opacity, 1), _largest(values)).astype(values.dtype)
    bands = values.shape[2]
    if bands == 1:
        return values[..., 0], alpha
    if page.photometric == PHOTOMETRIC.RGB and bands == page.samplesperpixel - (0 if alpha is None else 1):
        if bands > 3:
            changes.append(f"only the red, green and blue of its {bands} bands shown")
    elif bands == 3:
        changes.append("its three bands taken as red, green and blue")
    else:
        raise bands_refusal(name, bands)
    return values[..., :3], alpha


def _is_mask(band: Array) -> bool:
    return bool(((band == 0) | (band == band.max())).mean() > 0.5)


def _as_in_imagej(values: Array, said: dict[str, Any], changes: list[str]) -> tuple[Array, Window | None]:
    """A deep gray image's values under ImageJ's straight calibration, and the range that ImageJ displayed."""
    if values.ndim == 3 or values.itemsize == 1:
        return values, None
    offset, slope = (said.get("c0", 0), said.get("c1", 1)) if said.get("cf") == 0 else (0, 1)
    if (offset, slope) != (0, 1):  # which is also how it stores signed integers
        values = values.astype(np.float32) * slope + offset
        changes.append("rescaled to the units that the file states")
    low, high = (said.get(end, 0) * slope + offset for end in ("min", "max"))
    return values, Window(low, high) if low < high else None


def _pixel_aspect(page: tifffile.TiffPage) -> float:
    """An upright pixel's height over its width, from the file's two resolutions. It is 1 unless both are stated."""
    with suppress(TypeError, ValueError, ZeroDivisionError):  # a broken tag is no reason to refuse good pixels
        across, down = (Fraction(*page.tags.valueof(f"{axis}Resolution")) for axis in "XY")
        return float(down / across if page.tags.valueof("Orientation") in (5, 6, 7, 8) else across / down)
    return 1


def _largest(values: Array) -> float:
    return math.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).max


def _no_data(page: tifffile.TiffPage) -> tuple[float, float] | None:
    """The value that GIS programs name for pixels with no data."""
    if "GDAL_NODATA" not in page.tags:
        return None
    try:
        value = float(page.tags.valueof("GDAL_NODATA"))
    except ValueError:
        return None
    # The tag is text, and may have more digits than the pixels' type.
    value = float(np.array(value, page.dtype)) if page.dtype and page.dtype.kind == "f" else value
    return value, value


def _stated_window(page: tifffile.TiffPage) -> Window | None:
    """The full range of packed samples, such as those of 4 or 12 bits. Whole bytes often carry fewer bits."""
    packed = page.bitspersample > 1 and page.bitspersample % 8
    return Window(0, 2**page.bitspersample - 1) if packed else None
