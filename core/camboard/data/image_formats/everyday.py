"""The formats that Pillow reads: JPEG, PNG, WebP, AVIF, HEIC, BMP and GIF."""

import io

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from camboard.data.image_formats.decoded import TURNED, Decoded, alpha_image, check_pixels, upright
from camboard.data.windowing import RawPixels

pillow_heif.register_heif_opener()

# Taken now, since importing ultralytics puts a function in its place that installs a package when a file is unreadable.
open_with_pillow = Image.open
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF")
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def recognises(header: bytes) -> bool:
    """Whether a file that starts like this is in one of these formats."""
    Image.init()
    return any(accept and accept(header) is True for _, accept in (Image.OPEN[name] for name in FORMATS))


def is_deep_png(header: bytes) -> bool:
    """Whether a file that starts like this is a PNG with 16 bits per sample."""
    return header.startswith(b"\x89PNG") and header[24:25] == b"\x10"


def from_pillow(image: Image.Image, name: str) -> Decoded:
    """Takes the present frame of an image that Pillow has opened. The image itself is not changed."""
    check_pixels(name, *image.size)
    changes = []
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # an MPO's further frames are only previews
        changes.append(f"frame {image.tell() + 1} of {image.n_frames} taken")  # type: ignore[attr-defined]
    if image.format == "TIFF" and _orientation(image, []) != 1:
        changes.append(TURNED)  # Pillow itself turns a TIFF as it loads it, and then drops the tag
    image.load()
    profile = image.info.get("icc_profile")
    if (orientation := _orientation(image, changes)) != 1:
        image = image.transpose(_TRANSPOSES[orientation])
        changes.append(TURNED)
    if image.mode.startswith(("I", "F")):
        return Decoded(RawPixels(np.asarray(image)), changes, profile=profile)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    return Decoded(image, changes, alpha, profile)


def decode_deep_png(data: bytes, name: str) -> Decoded:
    """Reads a 16-bit PNG. Pillow would cut colour to its top byte, which leaves 12-bit data nearly black."""
    import imagecodecs

    header = open_with_pillow(io.BytesIO(data), formats=["PNG"])
    changes: list[str] = []
    check_pixels(name, *header.size)
    values = np.atleast_3d(imagecodecs.png_decode(data))
    if (orientation := _orientation(header, changes)) != 1:
        values = upright(values, orientation)
        changes.append(TURNED)
    alpha = alpha_image(values[..., -1]) if values.shape[2] in (2, 4) else None
    colours = values[..., :3] if values.shape[2] > 2 else values[..., 0]
    return Decoded(RawPixels(colours), changes, alpha, header.info.get("icc_profile"))


def _orientation(image: Image.Image, changes: list[str]) -> int:
    """The EXIF orientation, from 1 (upright) to 8. Broken EXIF data is no reason to refuse good pixels."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # the parser raises whatever the broken bytes lead to
        changes.append("EXIF data that cannot be read ignored")
        return 1
    return int(orientation) if orientation in _TRANSPOSES else 1
