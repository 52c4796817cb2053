"""What the searches for marks share: an image's fine detail, and where that is the same in many images.

A mark adds the same edges to each image, however faint it is, while those of the scenes under it cancel in the mean.
Dekel et al. use that in "On the Effectiveness of Visible Watermarks", CVPR 2017.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from camboard.data.geometry import Frame, project, resized
from camboard.util.arrays import Array

SIDE = 192  # pixels along a typical image's longer side, at which marks are looked for
LEAST_SHARE, LEAST_COUNT = 0.15, 5  # of a class's images that a mark must be in
_DETAIL_SIGMA = 1.5  # pixels; what a blur of this size removes is the detail
_DETAIL_LEVELS = 12  # stronger detail than this counts hardly more, so a faint edge weighs much as a strong one
_ABOVE_CHANCE = 5  # times the square of the mean that unrelated images would give
_LEAST_DETAIL = 0.01  # the square of the weakest mean detail that counts
_LEAST_PIXELS = 40  # in one piece of a mark
_COVERAGE_SIDE = 70
_SAME_PLACE = 0.08  # of the image's sides: how far a fixed mark's centre may scatter
_BAND = 0.22  # of the image's height: what counts as its top or its bottom
_LARGEST_HOLE = 0.15  # of the picture; a larger hole is the inside of a frame, and not of a mark


@dataclass(frozen=True, eq=False)
class Mark:
    """Something that recurs in the images of one class."""

    places: Mapping[int, Frame]  # where it lies on each image that has it, by the image's place in the sample
    shape: Array  # booleans over such a frame: which pixels belong to it

    def lies_at(self, image: int, across: float, down: float) -> bool:
        """Whether this point of an image, in shares of its size, is within the mark's frame there."""
        place = self.places.get(image)
        return place is not None and place.left <= across <= place.right and place.top <= down <= place.bottom

    @property
    def centres(self) -> Array:
        """Its centre in each of its images, across and down, as (images, 2)."""
        return np.array([(one.left + one.right, one.top + one.bottom) for one in self.places.values()]) / 2

    @property
    def moves(self) -> bool:
        """Whether its place differs from image to image."""
        return bool(np.quantile(np.abs(self.centres - np.median(self.centres, 0)).max(1), 0.8) > _SAME_PLACE)

    @property
    def runs_along(self) -> str | None:
        """The edge, "top" or "bottom", if it moves only along that one, as a piece of a caption does."""
        low, high = np.quantile(self.centres[:, 1], [0.1, 0.9])
        edge = "bottom" if low > 1 - _BAND else "top" if high < _BAND else None
        return edge if self.moves else None

    @property
    def coverage(self) -> Array:
        """For each position of an image, the share of the mark's images in which it lies there."""
        size, shape = (_COVERAGE_SIDE, _COVERAGE_SIDE), self.shape.astype(np.float32)
        return np.asarray(np.mean([np.nan_to_num(project(shape, place, size)) for place in self.places.values()], 0))

    @property
    def keeps_to_the_edges(self) -> bool:
        """Whether it hardly ever lies further in than a seventh of the image."""
        edge, coverage = _COVERAGE_SIDE // 7, self.coverage
        return bool(coverage[edge:-edge, edge:-edge].sum() < 0.25 * coverage.sum())

    @property
    def keeps_off_the_middle(self) -> bool:
        """Whether its centre is mostly outside the middle half of the image, where an aligned object would be."""
        return bool(np.median(np.abs(self.centres - 0.5).max(1)) > 0.3)

    @property
    def is_a_border(self) -> bool:
        """Whether it runs along the image's edges."""
        rows, columns = ((self.coverage > 0.25).any(axis).mean() for axis in (0, 1))
        return bool(min(rows, columns) > 0.7 and self.keeps_to_the_edges)


def detail(pixels: Array) -> Array:
    """An image's fine edges in each colour, from -1 to 1, in its own shape."""
    return np.asarray(np.tanh((pixels - cv2.GaussianBlur(pixels, (0, 0), _DETAIL_SIGMA)) / _DETAIL_LEVELS))


def cut_out(pixels: Array, place: Frame, height: int, width: int) -> Array:
    """The part of a picture in this frame, at this size. Past the picture's edge, its last pixels are repeated."""
    left, top, right, bottom = place.box((pixels.shape[1], pixels.shape[0]))
    size = max(1, round(right - left)), max(1, round(bottom - top))
    centre = (left + right - 1) / 2, (top + bottom - 1) / 2
    return resized(cv2.getRectSubPix(pixels, size, centre), height, width)


def recurring(details: Array, others: Array | None = None) -> Array:
    """Which positions have the same detail in many of these aligned images, and not in the `others`, as booleans.

    Both are (images, height, width, 3).
    """
    mean, by_chance = details.mean(0), details.var(0, ddof=1) / len(details)
    own = _smoothed(mean**2) > np.maximum(_ABOVE_CHANCE * _smoothed(by_chance), _LEAST_DETAIL)
    if others is not None:
        by_chance += others.var(0) / len(others)
        own &= _smoothed((mean - others.mean(0)) ** 2) > _ABOVE_CHANCE / 2 * _smoothed(by_chance)
    kept = (own & (_piece_sizes(own) >= _LEAST_PIXELS)).astype(np.uint8)
    closed = cv2.morphologyEx(kept, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)) > 0
    return with_holes_filled(closed)


def with_holes_filled(shape: Array) -> Array:
    """A shape together with the small areas that it encloses."""
    return np.asarray(shape | ((_piece_sizes(~shape) < _LARGEST_HOLE * shape.size) & shape.any()))


def _piece_sizes(shape: Array) -> Array:
    """For each true position, how many pixels its connected piece has."""
    _, pieces, sizes, _ = cv2.connectedComponentsWithStats(shape.astype(np.uint8))
    return np.take(sizes[:, cv2.CC_STAT_AREA], pieces.astype(int))


def bounds(shape: Array, margin: int = 3) -> tuple[slice, slice]:
    """The rows and columns that contain all that is true in this array, with a margin."""
    rows, columns = (np.flatnonzero(shape.any(axis)) for axis in (1, 0))
    return (
        slice(max(0, rows[0] - margin), min(shape.shape[0], rows[-1] + 1 + margin)),
        slice(max(0, columns[0] - margin), min(shape.shape[1], columns[-1] + 1 + margin)),
    )


def having_it(scores: Array, other_scores: Array) -> list[int]:
    """The indices of the `scores` that are clearly above other classes' scores for a mark. Empty if too few are."""
    usual, best = np.median(other_scores), np.quantile(scores, 1 - LEAST_SHARE)
    needed = max((usual + best) / 2, np.quantile(other_scores, 0.75) + 0.05)
    found = np.flatnonzero(scores > needed).tolist()
    return found if best - usual > 0.15 and len(found) >= max(LEAST_COUNT, LEAST_SHARE * len(scores)) else []


def _smoothed(values: Array) -> Array:
    return cv2.GaussianBlur(values.mean(2), (0, 0), 1.5)
