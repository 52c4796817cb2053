"""Reads where the objects are from the files that datasets come with: mask images, COCO, YOLO and Pascal VOC.

All the objects in one image count together, whatever their classes.
"""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from camboard.batch.image_set import ObjectMask
from camboard.batch.listing import list_folder
from camboard.data.geometry import resized
from camboard.data.image_formats.everyday import open_with_pillow
from camboard.errors import InputError
from camboard.util.arrays import Array
from camboard.util.files import read_bytes

MAX_COCO_BYTES, MAX_MASK_BYTES, MAX_BOXES_BYTES = 600_000_000, 100_000_000, 2_000_000
MAX_MASK_PIXELS = 150_000_000
_SIDE = 448  # pixels along both sides of a mask as it is kept
_MOST_CLASS_VALUES = 64  # a mask with more gray levels than this has soft edges, and its values are no classes
# What Pillow, the parsers and the arithmetic here raise on a file that is not what it should be.
_MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError, ArithmeticError, RecursionError)

Annotation = Callable[[], ObjectMask]  # reads one image's mask; it may raise InputError


def read_annotations(path: Path) -> dict[str, Annotation]:
    """The annotations in a COCO file or in a folder, each by its own or its image's path.

    Of a folder with several kinds, as VOC's has, the most exact kind is taken. Raises InputError if there are none.
    """
    if path.is_file():
        return _coco(path)
    if not path.is_dir():
        raise InputError(f"There are no masks at {str(path)!r}.")
    listing = list_folder(path)
    json_files, xml_files, text_files = (
        [name for name in listing.others if name.lower().endswith(suffix)] for suffix in (".json", ".xml", ".txt")
    )
    boxes: dict[str, Annotation] = {name: partial(_voc, path / name) for name in xml_files}
    boxes = boxes or {name: partial(_yolo, path / name) for name in text_files}
    images: dict[str, Annotation] = {name: partial(_mask_image, file) for name, file in listing.images.items()}
    if len(json_files) == 1 and len(boxes) < 3 and b'"annotations"' in read_bytes(path / json_files[0], MAX_COCO_BYTES):
        return _coco(path / json_files[0])
    # Boxes often lie beside their photos, which are no masks. A stray text file does not make masks into photos.
    if found := boxes if len(boxes) >= len(images) / 2 else images:
        return found
    raise InputError(f"{path.name} holds no mask images, COCO file, YOLO text files or Pascal VOC files.")


@contextmanager
def _reading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not {what}: {cause}.") from error


def _mask_image(path: Path) -> ObjectMask:
    with _reading(path.name, "a readable mask"):
        try:
            opened = open_with_pillow(io.BytesIO(read_bytes(path, MAX_MASK_BYTES)))
            _check_pixels(*opened.size)
        except Image.DecompressionBombError as error:
            raise ValueError("it is too large") from error
        except UnidentifiedImageError as error:
            raise ValueError("it is no PNG, JPEG or TIFF image. Save it as a PNG") from error
        image = ImageOps.exif_transpose(opened)
        inside = _object_pixels(image, is_lossy=opened.format == "JPEG")
    return ObjectMask(resized(inside, _SIDE, _SIDE) > 0.5, image.width / image.height)


def _object_pixels(image: Image.Image, is_lossy: bool) -> Array:
    """Which pixels of a mask are the object: as a rule, all that are not 0."""
    if image.mode == "P" and not _has_class_numbers(image):
        image = image.convert("RGBA")
    values = np.asarray(image)
    if image.mode in ("RGBA", "LA"):
        if np.ptp(values[..., -1]):  # a cut-out, or strokes on a clear layer
            return np.asarray(values[..., -1] > 127)
        values = values[..., :-1]
    values = values.max(2) if values.ndim == 3 else values
    levels = set(np.unique(values).tolist())
    has_fractions = values.dtype.kind == "f" and bool((values % 1).any())
    is_soft = image.mode != "P" and len(levels) > _MOST_CLASS_VALUES and values.dtype == np.uint8
    if is_lossy or is_soft or has_fractions:
        half = max(levels) / 2
        if (np.abs(values - half) < half / 2).mean() > 0.25:
            raise ValueError("it looks like a photo")
        return np.asarray(values > max(half, 0 if has_fractions else 16))
    if 2 in levels and levels <= {1, 2, 3} and len(levels) > 1:  # the Oxford pets' trimap, in which 2 is the background
        return np.asarray(values != 2)
    if 0 not in levels and len(levels) > 1:
        raise ValueError("no pixel is 0, so its background is not known. Save it in gray, with a black background")
    is_outline = image.mode == "P" and len(levels) > 2  # Pascal VOC draws an uncertain outline as 255
    return np.asarray((values != 0) & (values != 255) if is_outline else values != 0)


def _has_class_numbers(image: Image.Image) -> bool:
    """Whether a palette image's numbers are classes, with 0 for the background.

    A program that only shrinks a PNG numbers its colours in any order, so black or clear may then have another number.
    """
    colours = np.asarray(image.convert("RGBA"))
    is_background = (colours[..., :3].max(2) == 0) | (colours[..., 3] == 0)
    return not is_background.any() or bool(is_background[np.asarray(image) == 0].any())


def _yolo(path: Path) -> ObjectMask:
    with _reading(path.name, "a YOLO file, with a class and four shares of the image on each line"):
        outlines = []
        for line in filter(str.strip, read_bytes(path, MAX_BOXES_BYTES).decode("utf-8-sig").splitlines()):
            numbers = [float(word) for word in line.split()[1:]]
            if len(numbers) < 4 or not all(-0.5 <= number <= 1.5 for number in numbers[:4]):
                raise ValueError(f"it has the line {line[:40]!r}")
            across, down, width, height = numbers[:4]
            box = _corners(across - width / 2, down - height / 2, across + width / 2, down + height / 2)
            outlines.append(numbers if len(numbers) >= 6 and len(numbers) % 2 == 0 else box)
        return ObjectMask(_drawn(outlines, 1, 1), None)


def _voc(path: Path) -> ObjectMask:
    with _reading(path.name, "a Pascal VOC file"):
        root = ElementTree.fromstring(read_bytes(path, MAX_BOXES_BYTES))
        width, height = (float(root.findtext(f"size/{side}", "0")) for side in ("width", "height"))
        if min(width, height) <= 0:
            raise ValueError("it does not give the image's size")
        edges = ("xmin", "ymin", "xmax", "ymax")
        boxes = [[float(box.findtext(edge, "")) for edge in edges] for box in root.findall("object/bndbox")]
        return ObjectMask(_drawn([_corners(*box) for box in boxes], width, height), width / height)


def _coco(path: Path) -> dict[str, Annotation]:
    with _reading(path.name, "a COCO file, with images and annotations"):
        content = json.loads(read_bytes(path, MAX_COCO_BYTES))
        objects: dict[Any, list[Any]] = {}
        for one in content["annotations"]:
            objects.setdefault(one["image_id"], []).append(one)
        return {
            str(image["file_name"]): partial(_coco_mask, image, objects[image["id"]])
            for image in content["images"]
            if image["id"] in objects
        }


def _coco_mask(image: dict[str, Any], objects: Sequence[dict[str, Any]]) -> ObjectMask:
    with _reading(f"The entry for {image['file_name']}", "as COCO defines it"):
        width, height, inside = float(image["width"]), float(image["height"]), np.zeros((_SIDE, _SIDE), bool)
        for one in objects:
            if isinstance(shape := one.get("segmentation"), dict):
                inside |= resized(_run_lengths(shape), _SIDE, _SIDE) > 0.5
            elif shape and any(shape):
                inside |= _drawn(shape if isinstance(shape[0], list) else [shape], width, height)
            else:
                left, top, across, down = map(float, one["bbox"])
                inside |= _drawn([_corners(left, top, left + across, top + down)], width, height)
        return ObjectMask(inside, width / height)


def _run_lengths(shape: dict[str, Any]) -> Array:
    """A mask from COCO's counts of background and object pixels in turn, which run down each column."""
    (height, width), counts = shape["size"], shape["counts"]
    _check_pixels(width, height)
    counts = _unpacked(counts) if isinstance(counts, str) else counts
    if sum(counts) != height * width:
        raise ValueError("its counts do not add up to its size")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T


def _unpacked(text: str) -> list[int]:
    """COCO's counts from their text form. Each letter has five bits of a signed number, and a bit for "more follow"."""
    counts: list[int] = []
    number = shift = 0
    for bits in (ord(letter) - 48 for letter in text):
        number, shift = number | (bits & 31) << shift, shift + 5
        if shift > 60:
            raise ValueError("a count is too large")
        if not bits & 32:
            signed = number - (1 << shift) if bits & 16 else number
            counts.append(signed + (counts[-2] if len(counts) > 2 else 0))  # later ones are stored as differences
            number = shift = 0
    return counts


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_MASK_PIXELS:
        raise ValueError(f"it has more than the limit of {MAX_MASK_PIXELS // 10**6} megapixels")


def _corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]


def _drawn(outlines: Iterable[Sequence[float]], width: float, height: float) -> Array:
    """The inside of these polygons, each x, y, x, y and so on in an image of this size."""
    canvas = np.zeros((2 * _SIDE, 2 * _SIDE), np.uint8)  # finer, since the outline itself is filled too
    for outline in filter(len, outlines):
        shares = np.asarray(outline, float).reshape(-1, 2) / (width, height)
        if not np.isfinite(shares).all():
            raise ValueError("a corner is not a number")
        cv2.fillPoly(canvas, [np.rint(np.clip(shares, -1, 2) * len(canvas) - 0.5).astype(np.int32)], (1,))
    return np.asarray(resized(canvas, _SIDE, _SIDE) > 0.5)
