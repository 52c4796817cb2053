"""Reads an image file, however it was saved, as upright 8-bit sRGB pixels, and lists what was done to it."""

import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from camboard.errors import InputError
from camboard.util.arrays import Array, digest
from camboard.util.files import check_size, read_bytes
from camboard.util.lazy import cached_property

pillow_heif.register_heif_opener()

MAX_PIXELS = 150_000_000
MAX_BYTES = 500_000_000
PREVIEW_SIDE = 896
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
SUFFIXES = ("jpg", "jpeg", "jfif", "png", "webp", "avif", "heic", "heif", "tif", "tiff", "bmp", "gif")

_TAG = ExifTags.Base
_TIFF_RGB = 2  # the PhotometricInterpretation of a colour TIFF
_PNG_DEEP_COLOUR = (b"\x10\x02", b"\x10\x06")  # a header's bit depth and colour type: 16-bit RGB and 16-bit RGBA


@dataclass(frozen=True, eq=False)
class Photo:
    """An image that is ready for any model's preprocess: upright 8-bit RGB pixels that carry no metadata."""

    name: str
    image: Image.Image
    changes: tuple[str, ...] = ()  # what was done to the file's pixels on reading, in words for the user

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the pixels, which identifies the photo whatever its file was called."""
        return digest(np.asarray(self.image))

    @cached_property
    def preview(self) -> Image.Image:
        """The image, shrunk if need be to at most `PREVIEW_SIDE` pixels a side, so that it is quick to draw on."""
        if max(self.image.size) <= PREVIEW_SIDE:
            return self.image
        return self.image.resize(scaled_size(self.image.size, PREVIEW_SIDE), Image.Resampling.LANCZOS, reducing_gap=2)


ImageSource = str | os.PathLike[str] | Image.Image | Photo


def scaled_size(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """Scales a (width, height) so that its longer side is `longest` pixels, and keeps its proportions."""
    scale = longest / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def load_photo(source: ImageSource) -> Photo:
    """Makes a `Photo` of a path or a PIL image. Raises InputError if it cannot be read or is too large."""
    if isinstance(source, Photo):
        return source
    if isinstance(source, Image.Image):
        name = Path(os.fsdecode(getattr(source, "filename", "") or "image")).name
        _check_pixels(name, *source.size)
        return _cleaned(name, source, [])
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"An image is a path or a PIL image, not a {type(source).__name__}.")
    return decode_photo(read_bytes(source, MAX_BYTES), Path(source).name)


def decode_photo(data: bytes, name: str) -> Photo:
    """Makes a `Photo` of an image file's bytes. Raises InputError if they cannot be read or are too large."""
    name = name.encode(errors="replace").decode()
    check_size(name, len(data), MAX_BYTES)
    if not data:
        raise InputError(f"{name} is empty.")
    changes: list[str] = []
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns below our own pixel limit
            image = _open_deep_colour(data, name, changes) or Image.open(io.BytesIO(data), formats=FORMATS)
            _check_pixels(name, *image.size)
            return _cleaned(name, image, changes)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not a readable JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF image.") from error
    except Exception as error:  # each decoder has its own exception types
        raise InputError(f"{name} is damaged or truncated ({error}).") from error


def png_bytes(image: Image.Image) -> bytes:
    """The image as a PNG file, compressed lightly for speed."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _check_pixels(name: str, width: int, height: int) -> None:
    if not width * height:
        raise InputError(f"{name} has no pixels.")
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width} × {height}, more than the limit of {MAX_PIXELS // 10**6} megapixels.")


def _open_deep_colour(data: bytes, name: str, changes: list[str]) -> Image.Image | None:
    """Opens a PNG or TIFF whose samples are too deep for Pillow, as 8 bits. It gives None for all other files.

    Pillow cuts colour of more than 8 bits to its top byte, or cannot open it, so OpenCV decodes these files.
    """
    if data.startswith(b"\x89PNG") and data[24:26] in _PNG_DEEP_COLOUR:
        header = Image.open(io.BytesIO(data), formats=["PNG"])
        size, info = header.size, header.info
    elif data.startswith((b"II*\0", b"MM\0*")):  # a TIFF, in either byte order
        tags = Image.Exif()
        tags.load(data)
        bits = np.max(tags.get(_TAG.BitsPerSample, 1))
        if bits <= 8 or (tags.get(_TAG.PhotometricInterpretation) != _TIFF_RGB and bits < 64):
            return None
        size, info = (tags[_TAG.ImageWidth], tags[_TAG.ImageLength]), {"icc_profile": tags.get(_TAG.InterColorProfile)}
    else:
        return None
    _check_pixels(name, *size)
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise InputError(f"{name} is damaged or truncated.")
    image = Image.fromarray(_windowed(values if values.ndim == 2 else values[..., 2::-1], changes))  # OpenCV gives BGR
    if values.ndim == 3 and values.shape[2] == 4:
        opaque = 256**values.itemsize - 1 if values.dtype.kind == "u" else 1
        image.putalpha(Image.fromarray(np.rint(np.clip(values[..., 3] / opaque, 0, 1) * 255).astype(np.uint8)))
    image.info = info
    return image


def _cleaned(name: str, image: Image.Image, changes: list[str]) -> Photo:
    """Makes an opened image upright, 8-bit, sRGB and opaque, and notes each step that it needed in `changes`."""
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        changes.append(f"frame {image.tell() + 1} of {image.n_frames} taken")  # type: ignore[attr-defined]
    if image.getexif().get(_TAG.Orientation, 1) != 1:
        changes.append("turned upright as its EXIF tag asks")
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_windowed(np.asarray(image), changes))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode == "CMYK":
        changes.append("converted from CMYK")
    image = _in_srgb(image, profile, changes)
    if alpha is not None and alpha.getextrema() != (255, 255):
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
        changes.append("transparent parts laid on white")
    image.info = {}
    return Photo(name, image, tuple(changes))


def _windowed(values: Array, changes: list[str]) -> Array:
    """Scales 16-bit or floating-point values to 8 bits, and notes in `changes` the range that became 0 to 255.

    That range is the smallest usual one that contains the data, since 12 bits are often stored in 16. If no usual
    range fits, it is the data's own.
    """
    finite = np.isfinite(values)
    if not finite.any():
        raise InputError("The image holds no finite pixel value.")
    low, high = float(values[finite].min()), float(values[finite].max())
    tops = (1, 255) if values.dtype.kind == "f" else (255, 1023, 4095, 16383, 65535)
    slack = 0.1 if values.dtype.kind == "f" else 0  # resampling overshoots a little
    fitting = [top for top in tops if -slack * min(top, high) <= low and high <= top * (1 + slack)]
    # Floats that fill little of 0 to 255 are on some other scale, and would come out black.
    other_scale = values.dtype.kind == "f" and 1 + slack < high < 32
    if fitting and not other_scale:
        low, high = 0, fitting[0]
    changes.append(f"values {low:g} to {high:g} windowed to 8 bits")
    if not finite.all():
        changes.append("NaN and infinite pixels set to black")
    scaled = (np.where(finite, values, low).astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def _in_srgb(image: Image.Image, profile: bytes | None, changes: list[str]) -> Image.Image:
    """The image as RGB, converted to sRGB if it has a colour profile that makes a difference."""
    if not profile:
        return image.convert("RGB")
    plain = image.convert({"CMYK": "CMYK", "L": "L", "LA": "L", "1": "L"}.get(image.mode, "RGB"))
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), plain.mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        changes.append("a colour profile that does not fit the image was ignored")
        return plain.convert("RGB")
    # Each maker's sRGB profile is a level or so off the others. Such a file must equal its twin without one.
    trial = plain.resize((64, 64), Image.Resampling.NEAREST)
    if np.abs(np.asarray(transform.apply(trial), int) - np.asarray(trial.convert("RGB"))).max() <= 1:
        return plain.convert("RGB")
    changes.append(f"colour profile {ImageCms.getProfileDescription(source).strip()[:60]!r} converted to sRGB")
    return transform.apply(plain)
