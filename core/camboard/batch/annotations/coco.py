"""Reads a COCO file, which has the objects of many images."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from camboard.batch.annotations.shapes import SIDE, Annotation, check_pixels, corners, drawn, reading
from camboard.batch.image_set import ObjectMask
from camboard.data.geometry import resized
from camboard.util.arrays import Array


def read_coco(content: Any, name: str) -> dict[str, Annotation]:
    """The annotation of each image that has objects, from a file's parsed JSON."""
    with reading(name, "a COCO file, with images and annotations"):
        objects: dict[Any, list[Any]] = {}
        for one in content["annotations"]:
            objects.setdefault(one["image_id"], []).append(one)
        return {
            str(image["file_name"]): partial(_coco_mask, image, objects[image["id"]])
            for image in content["images"]
            if image["id"] in objects
        }


def _coco_mask(image: dict[str, Any], objects: Sequence[dict[str, Any]]) -> ObjectMask:
    with reading(f"The entry for {image['file_name']}", "as COCO defines it"):
        width, height, inside = float(image["width"]), float(image["height"]), np.zeros((SIDE, SIDE), bool)
        for one in objects:
            if isinstance(shape := one.get("segmentation"), dict):
                inside |= resized(_run_lengths(shape), SIDE, SIDE) > 0.5
            elif shape and any(shape):
                inside |= drawn(shape if isinstance(shape[0], list) else [shape], width, height)
            else:
                left, top, across, down = map(float, one["bbox"])
                inside |= drawn([corners(left, top, left + across, top + down)], width, height)
        return ObjectMask(inside, width / height, is_bare=True)


def _run_lengths(shape: dict[str, Any]) -> Array:
    """A mask from COCO's counts of background and object pixels in turn, which run down each column."""
    (height, width), counts = shape["size"], shape["counts"]
    check_pixels(width, height)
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
