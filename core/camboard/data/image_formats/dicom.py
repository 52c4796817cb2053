"""DICOM files with one 2-D image. Only the pixels leave this module: no tag is kept, and no message quotes one."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels, uid
from pydicom.multival import MultiValue

from camboard.data.image_formats import dicom_jpeg
from camboard.data.image_formats.decoded import Decoded, check_pixels, missing_pixels, pixels_of, volume_refusal
from camboard.data.image_formats.pixel_aspect import with_square_pixels
from camboard.data.windowing import RawPixels, Window
from camboard.errors import InputError
from camboard.util.arrays import Array

dicom_jpeg.register()

# Each of these tags gives a pixel's height and then its width.
_CENTIMETRES = 3  # as the unit of an ultrasound region; other regions plot speed or depth against time
_SPACINGS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "ImagePlanePixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)


def decode(data: bytes, name: str) -> Decoded:
    """Reads the image, in the units that its rescale gives, with the window and the polarity that it states."""
    try:
        file = pydicom.dcmread(io.BytesIO(data), force=True)
        return with_square_pixels(_decode(file, name), name, _pixel_aspect(file))
    except InputError:
        raise
    except Exception:  # pydicom's own messages may quote a tag's value, so they are not passed on
        raise InputError(f"{name} is damaged or truncated, or its DICOM compression cannot be read.") from None


def _decode(file: pydicom.Dataset, name: str) -> Decoded:
    if not any(keyword in file for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise InputError(f"{name} is a DICOM file without an image.")
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise volume_refusal(name, frames)
    check_pixels(name, file.Columns, file.Rows)
    if "TransferSyntaxUID" not in file.file_meta:  # an old file without a header
        implicit = file.original_encoding[0]
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    kind = file.PhotometricInterpretation
    # pydicom takes a JFIF marker for a sign of YBR, but a lossless codec has converted no colours.
    is_as_stored = kind == "RGB" and file.file_meta.TransferSyntaxUID in (uid.JPEGLossless, uid.JPEGLosslessSV1)
    values = pixels.pixel_array(file, raw=is_as_stored)
    if kind == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, file)[..., :3]
    if values.ndim == 3:
        return Decoded(pixels_of(RawPixels(values)))
    rescaled, changes = _rescaled(values, file), []
    if rescaled is not values:
        changes.append("rescaled to the units that the file states")
    stated = _stated_window(file)
    if _setting(file, "VOILUTFunction") == "SIGMOID" or (not stated and "VOILUTSequence" in file):
        changes.append("a straight window used in place of the file's display curve")
    inverted = kind == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    if not stated and rescaled is values and file.get("BitsStored", 8) < 8:  # as in a mask of one bit
        stated = Window(0, 2**file.BitsStored - 1)
    raw = RawPixels(rescaled, inverted, _padding(file), stated)
    return Decoded(pixels_of(raw), changes, missing=missing_pixels(rescaled, raw.no_data))


def _values(file: pydicom.Dataset, keyword: str) -> list[Any]:
    """A tag's values, or [None]. An enhanced file keeps its settings in functional groups."""
    groups = [*file.get("PerFrameFunctionalGroupsSequence", []), *file.get("SharedFunctionalGroupsSequence", [])]
    nested = (element.value for group in groups for element in group.iterall() if element.keyword == keyword)
    value = file.get(keyword) if keyword in file else next(nested, None)
    return list(value) if isinstance(value, MultiValue) else [value]


def _setting(file: pydicom.Dataset, keyword: str) -> Any:
    """A tag's first value, or None."""
    return _values(file, keyword)[0]


def _pixel_aspect(file: pydicom.Dataset) -> float:
    """A pixel's height over its width, by the first tag that gives it."""
    for keyword in _SPACINGS:
        with suppress(TypeError, ValueError):  # it is missing, empty or broken
            height, width = map(float, _values(file, keyword))
            if height > 0 and width > 0:
                return height / width
    for region in file.get("SequenceOfUltrasoundRegions") or ():
        units = region.get("PhysicalUnitsXDirection"), region.get("PhysicalUnitsYDirection")
        if units == (_CENTIMETRES, _CENTIMETRES) and region.get("PhysicalDeltaX") and region.get("PhysicalDeltaY"):
            return abs(float(region.PhysicalDeltaY / region.PhysicalDeltaX))
    return 1


def _rescaled(values: Array, file: pydicom.Dataset) -> Array:
    """Stored values in their real units, such as Hounsfield units. It is the same array if they are those already."""
    if file.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(values, file)
    slope, intercept = float(_setting(file, "RescaleSlope") or 1), float(_setting(file, "RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return values
    whole_numbers = values.dtype.kind != "f" and values.itemsize <= 2 and slope == 1 and intercept.is_integer()
    return np.asarray(values.astype(np.float64) * slope + intercept, np.int32 if whole_numbers else np.float32)


def _stated_window(file: pydicom.Dataset) -> Window | None:
    """The first window that the file offers, by the DICOM standard's formula (PS3.3, C.11.2.1.2)."""
    centre, width = _setting(file, "WindowCenter"), _setting(file, "WindowWidth")
    if centre in (None, "") or not width:
        return None
    low, high = float(centre) - float(width) / 2, float(centre) + float(width) / 2
    # The usual function counts whole values, so it ends one short. Widths of one or less are for fractional values.
    exact = _setting(file, "VOILUTFunction") == "LINEAR_EXACT" or float(width) <= 1
    return Window(low, high if exact else high - 1) if low < high else None


def _padding(file: pydicom.Dataset) -> tuple[float, float] | None:
    """The values that fill the image outside the scanned area, in rescaled units."""
    first, last = file.get("PixelPaddingValue"), file.get("PixelPaddingRangeLimit")
    if not isinstance(first, int):
        return None
    stored = np.array([first, last if isinstance(last, int) else first], np.int64)
    # Signed padding is often written as if it were unsigned.
    ends = _rescaled(stored.astype(np.int16 if file.PixelRepresentation else np.uint16), file)
    return float(ends.min()), float(ends.max())
