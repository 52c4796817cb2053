"""Finds a mark that lies at the same place in many images of a class. That needs no model."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from camboard.batch.shortcuts.recurrence import SIDE, Mark, bounds, detail, having_it, recurring, with_holes_filled
from camboard.batch.shortcuts.sample import Example
from camboard.data.geometry import Frame, resized
from camboard.util.arrays import Array

_GAP = 15  # pixels; what lies closer is one piece, as the letters of a word are
_EXACT = 0.8  # the share of the detail at a position that the images have in common
_CLEAR_MATCH = 0.6  # a cosine


def fixed_marks(sample: Sequence[Example], groups: Sequence[str]) -> Iterator[tuple[str, Mark]]:
    """Yields each such mark with its class. A logo that changes corners is a mark in each."""
    details = np.stack([detail(resized(one.pixels, SIDE, SIDE)) for one in sample])
    for group in groups:
        is_own = np.array([one.group == group for one in sample])
        own, others = details[is_own], details[~is_own]
        for shape in _alternatives(recurring(own, others), own):
            usual = own[:, shape].mean(0)
            found = having_it(*(_match(images[:, shape], usual) for images in (own, others)))
            if found and (shape := _without_strays(recurring(own[found], others), own[found])).any():
                rows, columns = bounds(shape)
                place = Frame(columns.start / SIDE, rows.start / SIDE, columns.stop / SIDE, rows.stop / SIDE)
                yield group, Mark(dict.fromkeys(np.flatnonzero(is_own)[found].tolist(), place), shape[rows, columns])


def _alternatives(shape: Array, details: Array) -> list[Array]:
    """The shape whole, or else its pieces if hardly any image has two of them."""
    count, numbers = cv2.connectedComponents(cv2.dilate(shape.astype(np.uint8), np.ones((_GAP, _GAP), np.uint8)))
    pieces = [shape & (numbers == number) for number in range(1, count)]
    if len(pieces) < 2:
        return pieces
    matches = np.stack([_match(details[:, piece], details[:, piece].mean(0)) for piece in pieces])
    had = (matches > _CLEAR_MATCH).sum(0)
    return pieces if (had > 1).sum() < 0.1 * (had == 1).sum() else [shape]


def _without_strays(shape: Array, details: Array) -> Array:
    """If a part of the shape is the same in all these images, only that part. The rest is the object's outline."""
    common, total = (cv2.GaussianBlur(one.mean(2), (0, 0), 2) for one in (details.mean(0) ** 2, (details**2).mean(0)))
    exact = shape & (common > _EXACT * (total + 0.003))
    if exact.sum() < 0.1 * shape.sum():
        return shape
    return np.asarray(shape & with_holes_filled(cv2.dilate(exact.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0))


def _match(details: Array, usual: Array) -> Array:
    """The cosine of each image's detail, (images, positions, 3), with the `usual` one."""
    lengths = np.sqrt((details**2).sum((1, 2)) * (usual**2).sum())
    return np.asarray((details * usual).sum((1, 2)) / np.maximum(lengths, 1e-6))
