"""Tests how far a map moves when the image changes in ways that should not matter. The model stays the same."""

import io
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from PIL import Image, ImageOps

from camboard.data.geometry import WHOLE, Frame, project
from camboard.evidence.redraw import Redraw, likeness
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.similarity import COMMON_SIZE
from camboard.util.arrays import Array

JPEG_QUALITY = 75
NOISE_LEVELS = 3  # the noise's standard deviation, on the scale of 0 to 255
SHIFT_SHARE = 0.02  # of the image's width and height
_COARSE_SIDE = 7  # positions, as in a CNN's deepest map
_MIRRORED = Frame(1, 0, 0, 1)


def sensitivity(explainer: Explainer, cells: Sequence[Cell], redraw: Redraw) -> Iterator[tuple[str, list[float]]]:
    """Changes the image slightly in several ways, and yields each one's name and each cell's likeness to its old map.

    A shifted or mirrored map is moved back before it is compared. If the input's place on the photo is not known, only
    JPEG and noise are tried.
    """
    model, photo = explainer.model, explainer.input.photo
    # On a huge photo, noise and JPEG would vanish in the resize, so all this works on its preview.
    # A deep photo's values and a tensor are made again from 8 bits, so that they differ only by the change.
    as_it_is = photo.preview is photo.image and not photo.raw and not photo.tensor
    start = cells if as_it_is else redraw(model.prepare(photo.with_pixels(photo.preview)))
    # A fourth channel, or another input such as a mask, would not move with the image.
    frame = None if len(explainer.input.tensor) > 3 or _has_other_pictures(explainer) else explainer.input.frame
    for name, image, place in _changes(photo.preview, frame, explainer.input.tensor.shape[1:]):
        if photo.tensor and name == "resize filter":  # a tensor is not resized
            continue
        target = cells[0].target.moved(place.around(frame).inside(frame)) if frame else None
        redrawn = redraw(model.prepare(photo.with_pixels(image)), target)
        pairs = zip(start, redrawn, strict=True)
        # A moved image is cut into other patches, so a fine map cannot repeat position by position.
        side = None if place == WHOLE else _COARSE_SIDE
        yield name, [likeness(_placed(old, WHOLE, side), _placed(new, place, side)) for old, new in pairs]


def _has_other_pictures(explainer: Explainer) -> bool:
    given = explainer.input.values.others
    others = given.values.items() if given else ()
    return any(getattr(value, "ndim", 0) > 2 for key, value in others if key != "pixel_mask")


def _placed(cell: Cell, place: Frame, most_side: int | None) -> Array:
    """The positive part of a cell's map on the original photo, given where its own image lies on that photo.

    A map with more than `most_side` positions along each side is blurred until it is no sharper than one with so many.
    """
    values = np.maximum(cell.map, 0)
    if most_side and min(values.shape) > most_side:
        across, down = (np.sqrt((side / most_side) ** 2 - 1) / 2 for side in values.shape[::-1])
        values = cv2.GaussianBlur(values.astype(np.float32), (0, 0), across, sigmaY=down)
    return project(values, place.around(cell.frame or WHOLE), COMMON_SIZE)


def _changes(
    image: Image.Image, frame: Frame | None, size: tuple[int, ...]
) -> Iterator[tuple[str, Image.Image, Frame]]:
    """Yields each change's name, the changed image, and where it lies on the original. `size` is the input's."""
    pixels = np.asarray(image)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    yield "JPEG", Image.open(buffer).convert("RGB"), WHOLE
    noisy = pixels + np.random.default_rng(0).normal(0, NOISE_LEVELS, pixels.shape)
    yield "noise", Image.fromarray(np.clip(np.rint(noisy), 0, 255).astype(np.uint8)), WHOLE
    if frame is None:  # a moved map could not be moved back
        return
    right, down = (max(1, round(side * SHIFT_SHARE)) for side in image.size)
    shifted = np.pad(pixels, ((down, 0), (right, 0), (0, 0)), mode="edge")[: image.height, : image.width]
    left, top = -right / image.width, -down / image.height
    yield "shift", Image.fromarray(shifted), Frame(left, top, left + 1, top + 1)
    yield "flip", ImageOps.mirror(image), _MIRRORED
    # OpenCV, which does not antialias, brings the image to the model's scale, so its own resize has nothing to do.
    scaled = round(size[1] / (frame.right - frame.left)), round(size[0] / (frame.bottom - frame.top))
    yield "resize filter", Image.fromarray(cv2.resize(pixels, scaled, interpolation=cv2.INTER_LINEAR)), WHOLE
