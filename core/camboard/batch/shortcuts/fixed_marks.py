"""Finds a mark that lies at the same place in many images of a class. That needs no model."""

from collections.abc import Iterator, Sequence

import numpy as np

from camboard.batch.shortcuts.recurrence import SIDE, Mark, bounds, detail, having_it, recurring
from camboard.batch.shortcuts.sample import Example
from camboard.data.geometry import Frame, resized
from camboard.util.arrays import Array


def fixed_marks(sample: Sequence[Example], groups: Sequence[str]) -> Iterator[tuple[str, Mark]]:
    """Yields each of these classes that has such a mark, with the mark."""
    details = np.stack([detail(resized(one.pixels, SIDE, SIDE)) for one in sample])
    for group in groups:
        is_own = np.array([one.group == group for one in sample])
        own, others = details[is_own], details[~is_own]
        shape = recurring(own, others)
        if not shape.any():
            continue
        usual = own[:, shape].mean(0)
        found = having_it(*(_match(images[:, shape], usual) for images in (own, others)))
        if found and (shape := recurring(own[found], others)).any():
            rows, columns = bounds(shape)
            place = Frame(columns.start / SIDE, rows.start / SIDE, columns.stop / SIDE, rows.stop / SIDE)
            yield group, Mark(dict.fromkeys(np.flatnonzero(is_own)[found].tolist(), place), shape[rows, columns])


def _match(details: Array, usual: Array) -> Array:
    """The cosine of each image's detail, (images, positions, 3), with the `usual` one."""
    lengths = np.sqrt((details**2).sum((1, 2)) * (usual**2).sum())
    return np.asarray((details * usual).sum((1, 2)) / np.maximum(lengths, 1e-6))
