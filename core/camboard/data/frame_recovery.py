"""Finds by experiment which part of a photo a user's own preprocess keeps.

`recover_frame` measures that for one photo, with five more runs of the preprocess. Most preprocesses treat all photos
by one `FrameRule`, which is measured once and then only checked against each photo's own tensor.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame, project, resized
from camboard.util.arrays import Array

Size = tuple[int, int]  # a width and a height

# The correlations with which a recovered frame must predict the test texture and the user's own image.
_TEXTURE_FIT, _IMAGE_FIT = 0.9, 0.7
_EDGE_TOLERANCE = 0.01  # a fitted edge this close to the photo's own edge is taken to be on it
_LANDSCAPE, _PORTRAIT = (400, 300), (270, 480)  # a rule is measured on the first size, and chosen on the second
# A rule's frame must reproduce the photo's fine detail this well, at this many pixels a side. Half of one spoils it.
_DETAIL_FIT, _DETAIL_SIDE, _LEAST_DETAIL_SIDE = 0.9, 48, 16
_ALIGNED_SIDE, _LEAST_MOVE = 64, 0.025  # in pixels, and as a share of the photo
_DARK = 8  # of 255; a border that is no brighter may be trimmed
# What a preprocess may scale a photo by: each of its own sides, the shorter one, the longer one, or nothing.
_UNITS: tuple[Callable[[Size], Size], ...] = (
    lambda size: size,
    lambda size: (min(size), min(size)),
    lambda size: (max(size), max(size)),
    lambda size: (1, 1),
)


@dataclass(frozen=True)
class FrameRule:
    """How the frame follows from a photo's size, as when the shorter side is resized and the centre is cropped."""

    measured: Frame  # on a photo of the size _LANDSCAPE
    unit: int  # its index in _UNITS
    anchor: float  # the point that stays in place: 0.5 for the centre, and 0 for the top left corner

    @classmethod
    def of(cls, preprocess: Callable[[Image.Image], Array]) -> "FrameRule | None":
        """The rule that a preprocess follows on two test textures, or None if it follows none."""
        wide, tall = (_picture(_texture(24), size) for size in (_LANDSCAPE, _PORTRAIT))
        if (measured := recover_frame(preprocess, wide, preprocess(wide))) is None:
            return None
        rules = (cls(measured, unit, anchor) for anchor, unit in itertools.product((0.5, 0.0), range(len(_UNITS))))
        seen = preprocess(tall)
        return next((rule for rule in rules if rule.frame(tall, seen)), None)

    def frame(self, image: Image.Image, seen: Array) -> Frame | None:
        """The rule's frame for this image, but only if `seen`, the preprocess's output, shows just that part of it."""
        unit = _UNITS[self.unit]
        across, down = np.divide(unit(image.size), image.size) / np.divide(unit(_LANDSCAPE), _LANDSCAPE)
        edges = (np.array(self.measured.box((1, 1))) - self.anchor) * (across, down, across, down) + self.anchor
        frame = Frame(*map(_snapped, edges.tolist(), (0.0, 0.0, 1.0, 1.0)))
        return frame if _has_the_same_detail(frame, image, seen) else None


def recover_frame(preprocess: Callable[[Image.Image], Array], image: Image.Image, seen: Array) -> Frame | None:
    """Finds by experiment which part of the image a user's own preprocess keeps.

    `seen` is the preprocess's (channels, height, width) output for `image`. A ramp from black to white is sent through
    it in each direction, so that an output pixel's brightness tells where it came from. The answer counts only if it
    also predicts what happens to a random texture and to the image itself. The result is None unless the preprocess
    only scales, crops and pads. A crop that depends on the image, as of its black border, is found by aligning the two.
    """

    def shown(pattern: Array) -> Array:
        return preprocess(_picture(pattern, image.size)).mean(0, dtype=np.float32)

    across, down = (np.rint((np.arange(side) + 0.5) / side * 255) for side in image.size)
    squares = int(np.clip(min(*seen.shape[1:], *image.size) // 3, 4, 32))  # a small input would blur finer ones away
    texture = _texture(squares)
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
    original = _picture(texture, image.size)
    # What the preprocess always blacks out, as around a retina, predicts nothing.
    kept = np.where(content, 1, np.nan) if content.mean() > 0.3 else 1
    for frame in [*candidates, WHOLE]:
        upright = frame.right > frame.left and frame.bottom > frame.top
        if upright and _predicts(frame, original, textured * kept, _TEXTURE_FIT):
            own = _for_this_image(frame, image, seen)
            if own and _predicts(own, image, seen.mean(0) * kept, _IMAGE_FIT):
                return own
    return None


def _for_this_image(frame: Frame, image: Image.Image, seen: Array) -> Frame | None:
    """The patterns' frame, unless the image plainly lies elsewhere, as when the preprocess trims its black border.

    Then it is the frame that aligns the two, or None if that does not reproduce the image's detail either.
    """
    if _has_the_same_detail(frame, image, seen):
        return frame
    gray = _gray(image, seen)
    if inner := gray.point([255 * (level > _DARK) for level in range(256)]).getbbox():
        trimmed = Frame(*np.divide(inner, image.size * 2).tolist()).around(frame)
        if _has_the_same_detail(trimmed, image, seen):
            return trimmed
    side = _ALIGNED_SIDE
    theirs, ours = (resized(one, side, side) for one in (seen.mean(0), np.asarray(gray)))
    left, top, right, bottom = frame.box((side, side))
    across, down = (right - left) / side, (bottom - top) / side
    start = np.array([[across, 0, left + (across - 1) / 2], [0, down, top + (down - 1) / 2]], np.float32)
    try:
        fit, warp = cv2.findTransformECC(theirs, ours, start, cv2.MOTION_AFFINE, (cv2.TERM_CRITERIA_COUNT, 60, 0))
    except cv2.error:  # It is too flat to be aligned, and so it shows no other frame.
        return frame
    scales = warp.diagonal()
    corner = (warp @ ((side - 1) / 2, (side - 1) / 2, 1) + 0.5) / side - scales / 2
    aligned = Frame(*map(_snapped, (*corner, *(corner + scales)), (0.0, 0.0, 1.0, 1.0)))
    if aligned.distance(frame) < _LEAST_MOVE:
        return frame
    if (scales > 0).all() and _has_the_same_detail(aligned, image, seen):
        return aligned
    return None if fit > _TEXTURE_FIT else frame


def _edges(origins: Array, content: Array) -> tuple[float, float]:
    """The left and right edges of a frame, from a line that is fitted through every column's origin.

    `origins` says where each output pixel came from, as a share of the photo's width. `content` marks those that are
    not padding.
    """
    counts = content.sum(0)
    if len(columns := np.flatnonzero(counts)) == 1:
        return 0.0, 1.0
    means = np.where(content, origins, 0).sum(0, dtype=float)[columns] / counts[columns]
    slope, start = np.polyfit((columns + 0.5) / len(counts), means, 1, w=np.sqrt(counts[columns]))
    return _snapped(start, 0.0), _snapped(start + slope, 1.0)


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


def _has_the_same_detail(frame: Frame, image: Image.Image, seen: Array) -> bool:
    """Whether `seen`, laid on the frame, changes from pixel to pixel as the image does, both across and down.

    The brightness itself would not do: that of a smooth photo still fits a frame that is far off.
    """
    shared = Frame(*np.clip(frame.box((1, 1)), 0, 1).tolist())
    if shared.left >= shared.right or shared.top >= shared.bottom:
        return False
    pictures = _gray(image, seen), Image.fromarray(seen.mean(0, dtype=np.float32))
    boxes = shared.box(image.size), Frame(*np.clip(shared.inside(frame).box((1, 1)), 0, 1)).box(pictures[1].size)
    side = int(min(_DETAIL_SIDE, *(box[end] - box[end - 2] for box in boxes for end in (2, 3))))
    if side < _LEAST_DETAIL_SIDE:
        return False
    both = np.stack(
        [
            np.asarray(one.resize((side, side), Image.Resampling.BILINEAR, box))
            for one, box in zip(pictures, boxes, strict=True)
        ]
    )
    for axis in (1, 2):
        expected, found = (one - one.mean() for one in np.diff(both, axis=axis))
        if not (expected * found).sum() > _DETAIL_FIT * np.sqrt((expected**2).sum() * (found**2).sum()):
            return False
    return True


def _gray(image: Image.Image, seen: Array) -> Image.Image:
    """The image in gray, with its colours weighed as the mean of the preprocess's channels weighs them."""
    return image.convert("L", (1 / 3, 1 / 3, 1 / 3, 0) if image.mode == "RGB" and len(seen) > 1 else None)


def _snapped(edge: float, own: float) -> float:
    """A frame's edge, or the photo's own edge if it is as good as on that."""
    return own if abs(edge - own) < _EDGE_TOLERANCE else float(edge)


def _texture(squares: int) -> Array:
    return np.random.default_rng(0).integers(0, 256, (squares, squares))


def _picture(pattern: Array, size: Size) -> Image.Image:
    """Gray levels, enlarged smoothly to an RGB picture."""
    return Image.fromarray(pattern.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR).convert("RGB")
