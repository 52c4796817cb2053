"""Reads an image file, however it was saved, as upright 8-bit sRGB pixels, and lists what was done to it."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError

from camboard.data import image_formats
from camboard.data.image_formats.decoded import MAX_PIXELS, Decoded, volume_refusal
from camboard.data.image_formats.everyday import from_pillow
from camboard.data.image_formats.npy import from_array
from camboard.data.tensors import GivenTensor
from camboard.data.windowing import NO_DATA_SET_TO_BLACK, RawPixels, ValueRange, Window, common_window
from camboard.errors import InputError
from camboard.util.arrays import Array, digest
from camboard.util.files import check_size, read_bytes
from camboard.util.lazy import cached_property

MAX_BYTES = 500_000_000
PREVIEW_SIDE = 896
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".mgz")
_READABLE = "JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF, DICOM or NumPy"


@dataclass(frozen=True, eq=False)
class Photo:
    """An image that is ready for any model's preprocess: upright 8-bit RGB pixels that carry no metadata."""

    name: str
    image: Image.Image
    changes: tuple[str, ...] = ()  # what was done to the file's pixels on reading, in words for the user
    source: Decoded | None = None  # kept if the file is not plain 8-bit, so that it can be given another window
    window: Window | None = None  # the one that made `image` of the file's values
    four_channels: Image.Image | None = None  # RGBA, with the file's fourth band or its transparency as it is
    refusal: str | None = None  # why only a model of four channels can take it
    tensor: GivenTensor | None = None  # if set, it is what every model is given, and `image` only pictures it
    stored_size: tuple[int, int] | None = None  # the file's width and height, if its pixels were stretched to squares

    def __repr__(self) -> str:
        return f"<Photo {self.name}, {self.image.width} × {self.image.height}>"

    @property
    def raw(self) -> RawPixels | None:
        """The file's own values; None for a plain 8-bit file, whose values are `image`."""
        return self.source.pixels if self.source and isinstance(self.source.pixels, RawPixels) else None

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the pixels, which identifies the photo whatever its file was called."""
        return digest(np.asarray(self.image))

    @cached_property
    def key(self) -> str:
        """As `digest`, but it also tells apart two deep files or two tensors whose pictures are the same."""
        hidden = [self.raw.values, self.window] if self.raw else []
        hidden += [np.asarray(self.four_channels)] if self.four_channels else []
        hidden += [self.tensor.array] if self.tensor else []
        return digest(self.digest, *hidden) if hidden else self.digest

    @cached_property
    def preview(self) -> Image.Image:
        """The image, shrunk if need be to at most `PREVIEW_SIDE` pixels a side, so that it is quick to draw on."""
        if max(self.image.size) <= PREVIEW_SIDE:
            return self.image
        return self.image.resize(scaled_size(self.image.size, PREVIEW_SIDE), Image.Resampling.LANCZOS, reducing_gap=2)

    def with_window(self, window: Window | None) -> "Photo":
        """The same file under another window, or with None under its own. A plain 8-bit photo stays as it is."""
        return _photo(self.name, self.source, window) if self.source else self

    def with_pixels(self, image: Image.Image) -> "Photo":
        """A photo of these edited 8-bit pixels. If this one has values of its own, those are edited to match."""
        if self.tensor:
            edited = self.tensor.with_pixels(image)
            return Photo(self.name, edited.picture(), tensor=edited)
        fourth = self.four_channels and self.four_channels.getchannel("A").resize(image.size)
        four_channels = Image.merge("RGBA", (*image.split(), fourth)) if fourth else None
        if not self.raw or not self.window:
            return Photo(self.name, image, four_channels=four_channels)
        levels = np.asarray(image if self.raw.values.ndim == 3 else image.convert("L"))
        raw = replace(self.raw, values=self.raw.from_levels(levels, self.window))
        return Photo(self.name, image, (), Decoded(raw), self.window, four_channels)


ImageSource = str | os.PathLike[str] | Image.Image | Photo


def scaled_size(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """Scales a (width, height) so that its longer side is `longest` pixels, and keeps its proportions."""
    scale = longest / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def load_photo(source: ImageSource, window: Window | None = None) -> Photo:
    """Makes a `Photo` of a path or a PIL image. Raises InputError if it cannot be read or is too large.

    `window` is for an image with more than 8 bits. By default it is chosen from the file.
    """
    if isinstance(source, Photo):
        return source.with_window(window) if window else source
    if isinstance(source, Image.Image):
        name = Path(os.fsdecode(getattr(source, "filename", "") or "image")).name
        with _reading(name):
            return _photo(name, from_pillow(source, name), window)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"An image is a path, a PIL image, a tensor or an array, not a {type(source).__name__}.")
    if Path(source).is_dir():
        raise InputError(f"{Path(source).name} is a folder. Name its images, or use `camboard batch` or `run_batch`.")
    return decode_photo(read_bytes(source, MAX_BYTES), Path(source).name, window)


def photo_of_array(array: Array, name: str, window: Window | None = None) -> Photo:
    """Makes a `Photo` of one image in memory. Floats are a model's input as it stands, and integers are pixels."""
    if array.dtype.kind != "f":
        with _reading(name):
            return _photo(name, from_array(array, name), window)
    given = GivenTensor.of(array, name)
    return Photo(name, given.picture(), (given.description,), tensor=given)


def decode_photo(data: bytes, name: str, window: Window | None = None) -> Photo:
    """Makes a `Photo` of an image file's bytes. Raises InputError if they cannot be read or are too large."""
    name = name.encode(errors="replace").decode()
    check_size(name, len(data), MAX_BYTES)
    if not data:
        raise InputError(f"{name} is empty.")
    with _reading(name):
        return _photo(name, image_formats.decode(data, name), window)


def decode_tensor(data: bytes, name: str) -> Photo:
    """Makes a `Photo` of a tensor that camboard stored as a .npy file."""
    with _reading(name):
        return photo_of_array(np.load(io.BytesIO(data), allow_pickle=False), name)


def value_range(data: bytes, name: str) -> ValueRange | None:
    """The range of an image file's values if it needs a window, and else None. Everyday files are not decoded."""
    if not image_formats.may_be_deep(data[: image_formats.HEADER_BYTES]):
        return None
    with _reading(name):
        pixels = image_formats.decode(data, name).pixels
        return pixels.value_range if isinstance(pixels, RawPixels) else None


def png_bytes(image: Image.Image) -> bytes:
    """The image as a PNG file, compressed lightly for speed."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def jpeg_bytes(image: Image.Image) -> bytes:
    """The image as a JPEG file of high quality. Colour keeps its full resolution, since in a heatmap it is the data."""
    image.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turns whatever a decoder raises into an InputError that names the file and the cause."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns below our own pixel limit, and pydicom of tags
            yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except UnidentifiedImageError as error:
        if name.lower().endswith(VOLUME_SUFFIXES):
            raise volume_refusal(name) from error
        raise InputError(f"{name} is not a readable {_READABLE} image.") from error
    except Exception as error:  # each decoder has its own exception types
        raise InputError(f"{name} is damaged or truncated ({error}).") from error


def _photo(name: str, decoded: Decoded, window: Window | None) -> Photo:
    """Makes decoded pixels 8-bit, sRGB and opaque, and notes each step that they needed."""
    pixels, changes = decoded.pixels, list(decoded.changes)
    if isinstance(pixels, RawPixels):
        window = window or common_window([pixels.value_range])
        image = Image.fromarray(pixels.levels(window))
        changes += pixels.changes(window)
    else:
        image = pixels
        if window:
            changes.append("no window applied, as it has only 8 bits")
    if image.mode == "CMYK":
        changes.append("converted from CMYK")
    image = _in_srgb(image, decoded.profile, changes)
    if not isinstance(pixels, RawPixels) and decoded.missing is not None and decoded.missing.any():
        image.paste("black", mask=Image.fromarray(decoded.missing))
        changes.append(NO_DATA_SET_TO_BLACK)
    four_channels = None
    if fourth := decoded.alpha or _fourth_band(decoded, window):
        four_channels = Image.merge("RGBA", (*image.split(), fourth))
    if decoded.alpha is not None and decoded.alpha.getextrema() != (255, 255):
        image = Image.composite(image, Image.new("RGB", image.size, "white"), decoded.alpha)
        changes.append("transparent parts laid on white")
    image.info = {}
    source, window = (decoded, window) if isinstance(pixels, RawPixels) else (None, None)
    return Photo(
        name, image, tuple(changes), source, window, four_channels, decoded.refusal, stored_size=decoded.stored_size
    )


def _fourth_band(decoded: Decoded, window: Window | None) -> Image.Image | None:
    """The band as 8 bits, under the same window as the colours."""
    if decoded.fourth is None:
        return None
    shared = window if window and isinstance(decoded.pixels, RawPixels) else Window(0, 255)
    return Image.fromarray(RawPixels(decoded.fourth).levels(shared))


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
