"""Reads a mask that is a picture."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from camboard.batch.annotations.shapes import MAX_MASK_BYTES, SIDE, check_pixels, reading
from camboard.batch.image_set import ObjectMask
from camboard.data.geometry import resized
from camboard.data.image_formats.everyday import open_with_pillow
from camboard.util.arrays import Array
from camboard.util.files import read_bytes

_MOST_CLASS_VALUES = 64  # a mask with more gray levels than this has soft edges, and its values are no classes
_FEW_SHADES = 4  # a picture with more may be a copy of the photo, as in a small palette
_VOC_OUTLINE = (224, 224, 192)
_MOST_CLASS_NUMBER = 50  # higher values are shades, as in a mask of 0, 128 and 255


def read_mask_image(path: Path) -> ObjectMask:
    """The object in a mask. Raises InputError for a photo, or if its background cannot be told."""
    with reading(path.name, "a readable mask"):
        try:
            opened = open_with_pillow(io.BytesIO(read_bytes(path, MAX_MASK_BYTES)))
            check_pixels(*opened.size)
        except Image.DecompressionBombError as error:
            raise ValueError("it is too large") from error
        except UnidentifiedImageError as error:
            raise ValueError("it is no PNG, JPEG or TIFF image. Save it as a PNG") from error
        image = ImageOps.exif_transpose(opened)
        inside = _object_pixels(image, opened.format == "JPEG", "trimap" in path.parent.name.lower())
        is_bare = ExifTags.Base.Orientation not in opened.getexif()
        miniature = (
            miniature_of(image) if len(np.unique(np.asarray(image))) > _FEW_SHADES or opened.format == "JPEG" else None
        )
    return ObjectMask(resized(inside, SIDE, SIDE) > 0.5, image.width / image.height, is_bare, miniature)


def miniature_of(image: Image.Image) -> Array:
    """A few pixels of the picture, which a copy of it in another size or format has too."""
    is_deep = image.mode.startswith(("I", "F"))
    values = np.asarray(image if is_deep else image.convert("L"), np.float32)
    values = values * 255 / (values.max() or 1) if is_deep else values
    return np.asarray(Image.fromarray(values).resize((16, 16), Image.Resampling.BILINEAR))


def _object_pixels(image: Image.Image, is_lossy: bool, is_trimap: bool) -> Array:
    """Which pixels of a mask are the object: as a rule, all that are not 0."""
    if image.mode == "P" and not _has_class_numbers(image):
        image = image.convert("RGBA")
    values = np.asarray(image)
    if image.mode in ("RGBA", "LA"):
        if np.ptp(values[..., -1]):  # a cut-out, or strokes on a clear layer
            return np.asarray(values[..., -1] > 127)
        values = values[..., :-1]
    if values.shape[2:] == (3,):
        values = np.where((values == _VOC_OUTLINE).all(2, keepdims=True), 0, values).astype(values.dtype)
    has_colours = values.ndim == 3 and bool((np.ptp(values[::4, ::4], 2) > 16).mean() > 0.01)
    values = values.max(2) if values.ndim == 3 else values
    levels = set(np.unique(values).tolist())
    has_fractions = values.dtype.kind == "f" and bool((values % 1).any())
    is_soft = image.mode != "P" and len(levels) > _MOST_CLASS_VALUES and values.dtype == np.uint8
    if is_lossy or is_soft or has_fractions:
        half = max(levels) / 2
        if (np.abs(values - half) < half / 2).mean() > 0.25 or (has_colours and is_soft and not is_lossy):
            raise ValueError("it looks like a photo")
        return np.asarray(values > max(half, 0 if has_fractions else 16))
    # In the Oxford pets' trimaps, 2 is the background. Other masks that count from 1 have theirs first.
    edge = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if levels <= {1, 2, 3} and 2 in levels and (is_trimap or (len(levels) == 3 and np.mean(edge == 2) > 0.5)):
        return np.asarray(values != 2)
    if 0 not in levels and len(levels) > 1:
        raise ValueError("no pixel is 0, so its background is not known. Save it in gray, with a black background")
    # Pascal VOC draws an uncertain outline as 255, beside the numbers of its classes.
    is_outline = len(levels) > 2 and (image.mode == "P" or max(levels - {255}) <= _MOST_CLASS_NUMBER)
    return np.asarray((values != 0) & (values != 255) if is_outline else values != 0)


def _has_class_numbers(image: Image.Image) -> bool:
    """Whether a palette image's numbers are classes, with 0 for the background.

    A program that only shrinks a PNG numbers its colours in any order, so black or clear may then have another number.
    """
    colours = np.asarray(image.convert("RGBA"))
    is_background = (colours[..., :3].max(2) == 0) | (colours[..., 3] == 0)
    return not is_background.any() or bool(is_background[np.asarray(image) == 0].any())
