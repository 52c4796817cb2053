"""One reader per family of image files. Each gives a `Decoded`, and `data/images.py` makes a `Photo` of that.

A file's kind is told by its first bytes, never by its name. The libraries for the rarer kinds are imported only when
such a file comes.
"""

import io
from typing import Literal

from camboard.data.image_formats import everyday
from camboard.data.image_formats.decoded import Decoded

HEADER_BYTES = 4096  # enough of a file to tell its kind

Kind = Literal["dicom", "tiff", "npy", "everyday"]
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, each in both byte orders
_BARE_DICOM_STARTS = (b"\x02\0\0\0", b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\x16\0")  # a first tag


def kind_of(header: bytes) -> Kind | None:
    """Which reader is for a file that starts like this; None if it is no image that camboard knows."""
    # DICOM comes first: its first 128 bytes are free, and some files put a TIFF header there.
    if header[128:132] == b"DICM" or header.startswith(_BARE_DICOM_STARTS):
        return "dicom"
    if header.startswith(_TIFF_STARTS):
        return "tiff"
    if header.startswith(b"\x93NUMPY"):
        return "npy"
    return "everyday" if everyday.recognises(header) else None


def may_be_deep(header: bytes) -> bool:
    """Whether a file that starts like this can have more than 8 bits, and so need a window."""
    return kind_of(header) in ("dicom", "tiff", "npy") or everyday.is_deep_png(header)


def decode(data: bytes, name: str) -> Decoded:
    """Reads a file with its own reader. Besides InputError, a damaged file raises whatever that library raises."""
    match kind_of(data[:HEADER_BYTES]):
        case "dicom":
            from camboard.data.image_formats import dicom

            return dicom.decode(data, name)
        case "tiff":
            from camboard.data.image_formats import tiff

            return tiff.decode(data, name)
        case "npy":
            from camboard.data.image_formats import npy

            return npy.decode(data, name)
    if everyday.is_deep_png(data):
        return everyday.decode_deep_png(data, name)
    return everyday.from_pillow(everyday.open_with_pillow(io.BytesIO(data), formats=everyday.FORMATS), name)
