"""How a call's feature maps lie over the input, and how that is read from the places that its positions read from."""

from dataclasses import astuple, dataclass, field

import numpy as np

from camboard.data.geometry import WHOLE, Frame, resized
from camboard.data.input_values import Order
from camboard.models.backends.graph import CallSite
from camboard.models.tracing.layout import UPRIGHT, Orientation, upright
from camboard.models.tracing.origins import Origins
from camboard.util.arrays import Array

_LEAST_SHIFT = 0.01  # as a share of the input; a move by less than this, or by less than one position, is ignored
_LEAST_WARP = 0.025  # likewise for a move that is no crop or flip, which the blur of a single channel can look like
_LEAST_WARPED = 0.2  # the share of the positions that such a move must shift; padding by reflection shifts fewer
_MOST_REACH = 0.15  # as a share of the input; a position that reads from further around has no place of its own
_MOST_BLUR = 0.4  # of the distance moved
_LONGEST_ROW = 3  # in input widths; a tensor whose rows or columns wind further than this is no picture


@dataclass(frozen=True)
class Placement:
    """How a call's feature maps lie over the model's input."""

    window: Frame | None = WHOLE  # the part that they cover, in shares; None if it is no fixed rectangle
    orientation: Orientation = UPRIGHT
    start: tuple[CallSite, Order] | None = None  # the kernel whose input is the first picture to lie like this
    warp: Array | None = field(default=None, compare=False)  # without a window, the `places` if those are fixed
    is_mixed: bool = False  # each position reads from all over, as in a spectrum

    @property
    def can_be_drawn(self) -> bool:
        """Whether there is a picture to lay the maps on: the input, or else what reaches `start`."""
        return bool(self.window or self.start)

    def places(self, height: int, width: int) -> Array:
        """The place of each position in maps of this size, as (2, height, width): across and down, in shares."""
        if self.warp is not None:
            return np.stack([resized(one, height, width) for one in self.warp])
        places, window = np.empty((2, height, width)), self.window or WHOLE
        across, down = upright(places, self.orientation)
        across[:] = window.left + (window.right - window.left) * _centres(across.shape[1])
        down[:] = window.top + (window.bottom - window.top) * _centres(down.shape[0])[:, None]
        return places


def read_placement(
    origins: Origins, inherited: Placement, cell: Array, start: tuple[CallSite, Order] | None
) -> Placement:
    """The placement that the origins show. `cell` is the distance between neighbouring positions, across and down."""
    height, width = origins.weight.shape
    staying, blur = origins.distance(inherited.places(height, width)), origins.distance(origins.places)
    spread = origins.distance(origins.product.sum((1, 2), keepdims=True) / origins.weight.sum() + 0.5)
    # Pooling reads around a position, but not from anywhere else in particular.
    if blur.max() > _MOST_BLUR * np.linalg.norm(staying) or (spread < np.maximum(2 * blur, _LEAST_SHIFT)).any():
        is_near = (staying < np.maximum(_MOST_REACH, cell)).all()
        return inherited if is_near else Placement(None, start=start, is_mixed=True)
    for fitted in (fitted_rectangle(origins, transposed, start) for transposed in (False, True)):
        if is_explained(origins, fitted, cell):
            return fitted
    if unmoved := next((one for one in (inherited, Placement()) if is_mostly_at(origins, one, cell)), None):
        return unmoved
    warp = origins.warp()
    down, across = (np.median(np.linalg.norm(np.diff(warp, axis=axis), axis=0)) for axis in (1, 2))
    return Placement(None, start=start if max(down * height, across * width) < _LONGEST_ROW else None, warp=warp)


def is_explained(origins: Origins, placement: Placement, cell: Array) -> bool:
    """Whether what the positions read is as near to the placement's places as their own blur allows."""
    allowed = 1.3 * origins.distance(origins.places) + np.maximum(cell / 2, _LEAST_SHIFT)
    return bool((origins.distance(placement.places(*origins.weight.shape)) <= allowed).all())


def is_mostly_at(origins: Origins, placement: Placement, cell: Array) -> bool:
    """Whether all but a few positions read from within a cell of the placement's places."""
    shifts = np.abs(origins.places - placement.places(*origins.weight.shape)).transpose(1, 2, 0)
    is_shifted = (shifts > np.maximum(1.1 * cell, _LEAST_WARP)).any(2)
    return bool(np.average(is_shifted, weights=origins.weight) < _LEAST_WARPED)


def fitted_rectangle(origins: Origins, transposed: bool, start: tuple[CallSite, Order] | None) -> Placement:
    """The rectangle, perhaps flipped, that suits the origins best: a line is fitted across them, and one down."""
    weight, (across, down) = (one.swapaxes(-1, -2) if transposed else one for one in (origins.weight, origins.product))
    ends = []
    for products, weights in ((across.sum(0), weight.sum(0)), (down.sum(1), weight.sum(1))):
        terms = np.stack([np.ones(len(weights)), _centres(len(weights))])
        first, span = np.linalg.lstsq(terms * weights @ terms.T, terms @ products)[0]
        ends.append((float(first + 0.5), float(first + span + 0.5)))
    (left, right), (top, bottom) = ends
    edges = (round(edge) if abs(edge - round(edge)) < _LEAST_SHIFT else edge for edge in (left, top, right, bottom))
    window = Frame(*map(float, edges)).upright
    return Placement(window, Orientation(transposed, top > bottom, left > right), start)


def is_close(one: Placement, other: Placement, cell: Array) -> bool:
    """Whether both are rectangles, the same way up, whose edges lie less than one position apart."""
    if not one.window or not other.window or one.orientation != other.orientation:
        return False
    gaps = np.abs(np.subtract(astuple(one.window), astuple(other.window)))
    return bool((gaps < np.maximum(0.9 * np.tile(cell, 2), _LEAST_SHIFT)).all())


def spacing(places: Array) -> Array:
    """The usual distance between neighbouring positions, across and down the input."""
    return np.asarray(np.max([np.median(np.abs(np.diff(places, axis=axis)), (1, 2)) for axis in (1, 2)], 0))


def _centres(count: int) -> Array:
    return (np.arange(count) + 0.5) / count
