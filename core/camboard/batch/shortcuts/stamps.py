"""Tells whether a class's objects are aligned, as faces and characters are, and finds a stamp beside such an object.

An aligned object recurs too, but it varies. A stamp is the same to the pixel, and has an edge all around.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from camboard.batch.shortcuts.recurrence import LEAST_COUNT, LEAST_SHARE, SIDE, Mark, bounds, with_holes_filled
from camboard.batch.shortcuts.sample import Example
from camboard.data.geometry import Frame, resized
from camboard.util.arrays import Array

_SMALL_SIDE = 48  # pixels, at which a face's or a chest's parts lie in about the same places
_LEAST_COMMON = 0.2  # the share of the coarse detail at a position that aligned images have in common
_FLAT = 3  # a standard deviation in levels, of the corners of a backdrop
_SEEDS, _MOST_OTHERS = 8, 24
_MOST_MISMATCH = 0.03  # of two images' detail, where they have the same stamp
_LEAST_ENERGY = 20  # the mean square of a stamp's detail, in levels
_LEAST_CONTRAST, _MOST_DEVIATION = 22, 18  # in levels
_LEAST_AREA, _REACH = 12, 12  # pixels; the second is how far it may go beyond its exact part
_MOST_OPEN = 0.1  # of its outline


def aligned_classes(sample: Sequence[Example], groups: Sequence[str]) -> set[str]:
    """The classes whose images have much in common in their middle, or show one thing on a plain backdrop.

    A large watermark is common too, but only in its own class. So a lesser share counts only if other classes have it.
    """
    shares, on_backdrop, middle = {}, set[str](), slice(_SMALL_SIDE // 5, -(_SMALL_SIDE // 5))
    for group in groups:
        small = [resized(one.pixels, _SMALL_SIDE, _SMALL_SIDE) for one in sample if one.group == group]
        coarse = np.tanh(np.stack([_blurred(one, 1.2) - _blurred(one, 3) for one in small]) / 12)
        common, total = coarse.mean(0) ** 2 - coarse.var(0, ddof=1) / len(coarse), (coarse**2).mean(0)
        is_common = _blurred(common.mean(2), 1.2) > _LEAST_COMMON * (_blurred(total.mean(2), 1.2) + 0.003)
        has_backdrop = np.mean([np.sort(corners_of(one).std(1).max(1))[2] < _FLAT for one in small]) > 0.7
        shares[group] = float(is_common[middle, middle].mean())
        on_backdrop |= {group} if has_backdrop else set()

    def is_aligned(group: str) -> bool:
        elsewhere = np.median([share for other, share in shares.items() if other != group] or [0])
        return bool(shares[group] > 0.6 or min(shares[group], elsewhere) > 0.25)

    return set(filter(is_aligned, groups)) | on_backdrop


def corners_of(small: Array) -> Array:
    """The pixels in the four corners of a picture of about 48 pixels a side, as (4, 16, 3)."""
    ends = slice(4), slice(-4, None)
    return np.stack([small[rows, columns].reshape(-1, 3) for rows in ends for columns in ends])


def working_side(sample: Sequence[Example]) -> int:
    """The side at which the images are compared. Enlarging small ones would blur what tells a stamp."""
    return min(SIDE, int(np.median([max(one.photo.image.size) for one in sample])))


def exact_stamp(sample: Sequence[Example], group: str) -> Mark | None:
    """The stamp that lies at one place in many images of the class, and in hardly any others."""
    side, own = working_side(sample), [at for at, one in enumerate(sample) if one.group == group]
    others = [at for at, one in enumerate(sample) if one.group != group]
    others = others[:: -(-len(others) // _MOST_OTHERS)]
    pixels = np.stack([resized(sample[at].pixels, side, side) for at in (*own, *others)])
    details = np.stack([one - _blurred(one, 1) for one in pixels])
    energies, candidates = np.stack([_energy(one) for one in details]), []
    for seed in range(len(own))[:: -(-len(own) // _SEEDS)]:
        mismatches = np.stack([_energy(one - details[seed]) for one in details])
        matches = (mismatches < _MOST_MISMATCH * (energies + energies[seed])) & (energies[seed] > _LEAST_ENERGY)
        lead = _blurred(matches[: len(own)].mean(0) - matches[len(own) :].mean(0), 1)
        row, column = np.unravel_index(lead.argmax(), lead.shape)
        donors = np.flatnonzero(matches[: len(own), row, column])
        if len(donors) >= max(LEAST_COUNT, LEAST_SHARE * len(own)) and lead.max() > len(donors) / len(own) / 2:
            without = len(own) + np.flatnonzero(~matches[len(own) :, row, column])  # Another class may have it too.
            candidates.append((donors, without, matches[donors].mean(0) > 0.8))
    for donors, without, exact in sorted(candidates, key=lambda one: -len(one[0])):
        if len(without) and (shape := _outline(exact, pixels[donors], pixels[without])).any():
            rows, columns = bounds(shape, 2)
            place = Frame(columns.start / side, rows.start / side, columns.stop / side, rows.stop / side)
            return Mark({own[at]: place for at in donors}, shape[rows, columns])
    return None


def _outline(exact: Array, donors: Array, others: Array) -> Array:
    """The `exact` pixels that hardly vary and that other classes lack, as far as they end in an edge all around."""
    mean, usual = donors.mean(0), others.mean(0)
    background = np.median(mean, (0, 1))
    contrast = np.minimum(_gap(mean, usual), _gap(mean, background))
    is_its_own = (donors.std(0).mean(2) < _MOST_DEVIATION) & (contrast > _LEAST_CONTRAST)
    is_its_own = with_holes_filled(is_its_own)
    # The letters of a word are one piece.
    _, pieces = cv2.connectedComponents(_grown(is_its_own & _grown(exact, _REACH), 2).astype(np.uint8))
    shape = np.zeros(exact.shape, bool)
    for piece in (is_its_own & (pieces == number) for number in np.unique(pieces[exact & is_its_own])):
        outside, colour = _grown(piece, 2) & ~_grown(piece, 1), _local_mean(mean, piece) - background
        # A steady part of the object, such as the end of a stroke, goes on beyond its outline in the same colour.
        amount = ((mean - background) * colour).sum(2) / np.maximum((colour**2).sum(2), 1)
        goes_on = (amount > 0.25) & (_gap(mean - background, amount[..., None] * colour) < _LEAST_CONTRAST)
        goes_on &= _grown(goes_on & _grown(piece, 1) & ~piece, 1)  # Past a gap, it is only the object that lies near.
        if outside.any() and goes_on[outside].mean() < _MOST_OPEN and exact[piece].mean() > 0.25:
            shape |= piece
    return shape if shape.sum() >= _LEAST_AREA else np.zeros_like(shape)


def _gap(one: Array, other: Array) -> Array:
    return np.asarray(np.abs(one - other).max(-1))


def _local_mean(pixels: Array, area: Array) -> Array:
    """At each position, the mean of the nearby pixels that lie in the area."""
    weights = _blurred(area.astype(np.float32), 1)[..., None]
    return np.asarray(_blurred(pixels * area[..., None], 1) / np.maximum(weights, 1e-9))


def _grown(shape: Array, pixels: int) -> Array:
    return np.asarray(cv2.dilate(shape.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0)


def _energy(detail: Array) -> Array:
    return _blurred(np.einsum("hwc,hwc->hw", detail, detail) / 3, 1.2)


def _blurred(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma)
