"""Which part of a photo a model's input covers, and how a map is laid over the photo."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from camboard.util.arrays import Array


@dataclass(frozen=True)
class Frame:
    """A rectangle that says which part of a photo a model's input covers, or which part of an input a map covers.

    Its edges are shares of the outer picture's width and height. Padding reaches past 0 or 1, and a mirrored frame has
    its left edge to the right of its right edge.
    """

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    def box(self, size: tuple[float, float]) -> tuple[float, float, float, float]:
        """The left, top, right and bottom edges in pixels, on a picture whose `size` is (width, height)."""
        return self.left * size[0], self.top * size[1], self.right * size[0], self.bottom * size[1]

    def around(self, inner: "Frame") -> "Frame":
        """Where `inner`, which is given in shares of this frame, lies on the outer picture."""
        left, top, right, bottom = inner.box((self.right - self.left, self.bottom - self.top))
        return replace(
            inner, left=self.left + left, top=self.top + top, right=self.left + right, bottom=self.top + bottom
        )

    def inside(self, outer: "Frame") -> "Frame":
        """The reverse of `around`: this frame in shares of `outer`, where both lie on the same picture."""
        width, height = outer.right - outer.left, outer.bottom - outer.top
        left, right = (self.left - outer.left) / width, (self.right - outer.left) / width
        top, bottom = (self.top - outer.top) / height, (self.bottom - outer.top) / height
        return replace(self, left=left, top=top, right=right, bottom=bottom)

    def distance(self, other: "Frame") -> float:
        """How far apart the two frames' edges lie at most."""
        return max(abs(ours - theirs) for ours, theirs in zip(self.box((1, 1)), other.box((1, 1)), strict=True))

    @property
    def upright(self) -> "Frame":
        """The same rectangle, not mirrored."""
        (left, right), (top, bottom) = sorted((self.left, self.right)), sorted((self.top, self.bottom))
        return Frame(left, top, right, bottom)

    @property
    def grid(self) -> "Frame":
        """The rectangle that a map's positions divide evenly."""
        return self


@dataclass(frozen=True, kw_only=True)
class InsetFrame(Frame):
    """The frame of a map whose positions keep away from its edges, as after convolutions without padding.

    The outermost positions read all the way to the edges, so their values are drawn there too.
    """

    spans: tuple[float, float]  # the shares of the width and of the height that the positions divide
    shifts: tuple[float, float] = (0, 0)  # of their middle from the frame's, across and down, in the same shares

    @property
    def grid(self) -> Frame:
        """The part of the frame that the positions divide."""
        (width, height), (across, down) = self.spans, np.add(self.shifts, 0.5).tolist()
        return self.around(Frame(across - width / 2, down - height / 2, across + width / 2, down + height / 2))


MapFrame = InsetFrame | Frame  # spelled out for fields that are stored, so that an inset is read back
WHOLE = Frame()


def resized(values: Array, height: int, width: int) -> Array:
    """A map or a picture resized smoothly to (height, width), as float32. Values sit at their pixels' centres."""
    shrinks = height < values.shape[0] and width < values.shape[1]
    filter_ = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(np.ascontiguousarray(values, np.float32), (max(1, width), max(1, height)), interpolation=filter_)


def covered(frame: Frame, shape: tuple[int, ...]) -> Array:
    """The positions of a (height, width) grid whose centres lie in the frame, as booleans.

    A frame that is too small to hold a centre gets the position that it lies in.
    """

    def along(start: float, end: float, count: int) -> Array:
        centres = (np.arange(count) + 0.5) / count
        nearest = np.arange(count) == np.clip(int((start + end) / 2 * count), 0, count - 1)
        return np.asarray(((start <= centres) & (centres <= end)) | nearest)

    return np.outer(along(frame.top, frame.bottom, shape[0]), along(frame.left, frame.right, shape[1]))


def project(values: Array, frame: Frame, size: tuple[int, int], smooth: bool = True) -> Array:
    """Lays a map that covers `frame` over the whole picture, whose `size` is (width, height).

    The result is (height, width), with NaN outside the frame, where the model saw nothing. Without `smooth`, each pixel
    takes the nearest value, so that the map's positions show as squares.
    """
    if frame == WHOLE and smooth:
        return resized(values, size[1], size[0])
    left, top, right, bottom = frame.box(size)
    height, width = abs(bottom - top), abs(right - left)  # a mirrored frame runs backwards
    if values.shape[0] > height and values.shape[1] > width:
        values = resized(values, max(1, round(height)), max(1, round(width)))
    laid_across = np.ascontiguousarray(laid_along(values.T, frame, 0, size[0], smooth).T)
    return laid_along(laid_across, frame, 1, size[1], smooth)


def laid_along(values: Array, frame: Frame, axis: int, pixels: int, smooth: bool = True) -> Array:
    """The rows of `values`, laid over this many pixels across (axis 0) or down (axis 1). Those outside are NaN."""

    def shares_of(outer: Frame) -> Array:
        start, end = outer.box((pixels, pixels))[axis::2]
        return np.asarray((np.arange(pixels) + 0.5 - start) / (end - start))

    result, shares = _sampled(values, shares_of(frame.grid), smooth), shares_of(frame)
    result[(shares < 0) | (shares > 1)] = np.nan
    return result


def _sampled(values: Array, positions: Array, smooth: bool) -> Array:
    """The rows of `values` at these positions from 0 to 1: interpolated if `smooth`, or else the nearest."""
    at = np.clip(positions * len(values) - 0.5, 0, len(values) - 1)
    at = at if smooth else np.rint(at)
    before = values[np.floor(at).astype(int)]
    return before + (values[np.ceil(at).astype(int)] - before) * (at % 1).astype(np.float32)[:, None]
