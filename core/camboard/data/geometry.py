"""Which part of a photo a model's input covers, and how a map is laid over the photo."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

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

    @property
    def grid(self) -> Frame:
        """The middle of the frame."""
        across, down = ((1 - span) / 2 for span in self.spans)
        return self.around(Frame(across, down, 1 - across, 1 - down))


MapFrame = InsetFrame | Frame  # spelled out for fields that are stored, so that an inset is read back
WHOLE = Frame()

# The correlations with which a recovered frame must predict the test texture and the user's own image.
_TEXTURE_FIT, _IMAGE_FIT = 0.9, 0.7
_EDGE_TOLERANCE = 0.01  # a fitted edge this close to the photo's own edge is taken to be on it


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
    spans = frame.spans if isinstance(frame, InsetFrame) else (1, 1)
    across = (np.arange(size[0]) + 0.5 - left) / (right - left)
    down = (np.arange(size[1]) + 0.5 - top) / (bottom - top)
    height, width = abs(bottom - top), abs(right - left)  # a mirrored frame runs backwards
    if values.shape[0] > height and values.shape[1] > width:
        values = resized(values, max(1, round(height)), max(1, round(width)))
    columns, rows = ((shares - 0.5) / span + 0.5 for shares, span in zip((across, down), spans, strict=True))
    result = _sampled(np.ascontiguousarray(_sampled(values.T, columns, smooth).T), rows, smooth)
    result[(down < 0) | (down > 1)] = np.nan
    result[:, (across < 0) | (across > 1)] = np.nan
    return result


def _sampled(values: Array, positions: Array, smooth: bool) -> Array:
    """The rows of `values` at these positions from 0 to 1: interpolated if `smooth`, or else the nearest."""
    at = np.clip(positions * len(values) - 0.5, 0, len(values) - 1)
    at = at if smooth else np.rint(at)
    before = values[np.floor(at).astype(int)]
    return before + (values[np.ceil(at).astype(int)] - before) * (at % 1).astype(np.float32)[:, None]


def recover_frame(preprocess: Callable[[Image.Image], Array], image: Image.Image, seen: Array) -> Frame | None:
    """Finds by experiment which part of the image a user's own preprocess keeps.

    `seen` is the preprocess's (channels, height, width) output for `image`. A ramp from black to white is sent through
    it in each direction, so that an output pixel's brightness tells where it came from. The answer counts only if it
    also predicts what happens to a random texture and to the image itself. The result is None unless the preprocess
    only scales, crops and pads.
    """

    def shown(pattern: Array) -> Array:
        test_image = Image.fromarray(pattern.astype(np.uint8)).resize(image.size, Image.Resampling.BILINEAR)
        return preprocess(test_image.convert("RGB")).astype(np.float32).mean(0)

    across, down = (np.rint((np.arange(side) + 0.5) / side * 255) for side in image.size)
    squares = int(np.clip(min(*seen.shape[1:], *image.size) // 3, 4, 32))  # a small input would blur finer ones away
    texture = np.random.default_rng(0).integers(0, 256, (squares, squares))
    with np.errstate(all="ignore"):
        outputs = [shown(p) for p in (np.zeros((1, 1)), np.full((1, 1), 255), across[None], down[:, None], texture)]
        if any(output.shape != seen.shape[1:] for output in outputs):
            return None
        black, white, xs, ys, textured = outputs
        # Padding is the same for a black image and a white one, so only the photo's own pixels differ.
        content = white - black > 0.9 * np.max(white - black)
        candidates = []
        if content.any():
            left, right = _edges((xs - black) / (white - black), content)
            top, bottom = _edges(((ys - black) / (white - black)).T, content.T)
            candidates.append(Frame(left, top, right, bottom))
    original = Image.fromarray(texture.astype(np.uint8)).resize(image.size, Image.Resampling.BILINEAR)
    # What the preprocess always blacks out, as around a retina, predicts nothing.
    kept = np.where(content, 1, np.nan) if content.mean() > 0.3 else 1
    for frame in [*candidates, WHOLE]:
        upright = frame.right > frame.left and frame.bottom > frame.top
        fits_texture = upright and _predicts(frame, original, textured * kept, _TEXTURE_FIT)
        if fits_texture and _predicts(frame, image, seen.mean(0) * kept, _IMAGE_FIT):
            return frame
    return None


def _edges(origins: Array, content: Array) -> tuple[float, float]:
    """The left and right edges of a frame, from a line that is fitted through every column's origin.

    `origins` says where each output pixel came from, as a share of the photo's width. `content` marks those that are
    not padding.
    """
    columns = np.nonzero(content)[1]
    if np.ptp(columns) == 0:
        return 0.0, 1.0
    slope, start = np.polyfit((columns + 0.5) / content.shape[1], origins[content], 1)
    left = 0.0 if abs(start) < _EDGE_TOLERANCE else float(start)
    right = 1.0 if abs(start + slope - 1) < _EDGE_TOLERANCE else float(start + slope)
    return left, right


def _predicts(frame: Frame, image: Image.Image, seen: Array, at_least: float) -> bool:
    """Checks a frame: laid on it, `seen` must correlate with the image by `at_least`, and better than if flipped."""
    size = (min(64, image.width), min(64, image.height))
    expected = np.asarray(image.resize(size, Image.Resampling.BOX), np.float32)
    expected = expected.mean(2) if expected.ndim == 3 else expected
    fits: list[float] = []
    for view in (seen, seen[::-1], seen[:, ::-1]):
        laid = project(view.astype(np.float32), frame, size)
        inside = np.isfinite(laid)
        if fits and inside.sum() < 2:
            continue  # Flipped, it has only its padding there.
        if inside.sum() < 2 or np.ptp(expected[inside]) == 0:
            return bool(inside.any())
        if np.ptp(laid[inside]) == 0:
            return False
        fits.append(np.corrcoef(laid[inside], expected[inside])[0, 1])
    return bool(fits[0] >= max(at_least, max(fits) - 1e-3))
