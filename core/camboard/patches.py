"""Finds the square of a photo in which a channel or a concept fires most, and cuts it out."""

import cv2
import numpy as np
from PIL import Image

from camboard.data.geometry import Frame, project
from camboard.util.arrays import Array

PATCH_SIDE = 112  # pixels
_GRID = 56  # positions along each side of the photo, among which the peak is looked for
_POSITIONS = 2.3  # of the layer, along a patch's side
_LEAST_SHARE, _MOST_SHARE = 0.2, 0.5  # of the photo's side


def strongest_patch(values: Array, frame: Frame, size: tuple[int, int]) -> tuple[float, Frame]:
    """How strongly a map fires at its peak, and the square around that on a photo of this (width, height).

    The map is smoothed a little first, which finds a peak that lies between two of its positions.
    """
    step = abs((frame.right - frame.left) * (frame.bottom - frame.top) / values.size) ** 0.5
    laid = np.nan_to_num(project(values, frame, (_GRID, _GRID)))
    smooth = cv2.GaussianBlur(laid, (0, 0), max(0.3, 0.4 * step * _GRID))
    down, across = np.unravel_index(smooth.argmax(), smooth.shape)
    side = min(*size, np.clip(_POSITIONS * step, _LEAST_SHARE, _MOST_SHARE) * (size[0] * size[1]) ** 0.5)
    width, height = side / size[0], side / size[1]
    left = np.clip((across + 0.5) / _GRID - width / 2, 0, 1 - width)
    top = np.clip((down + 0.5) / _GRID - height / 2, 0, 1 - height)
    return float(smooth.max()), Frame(*(round(float(edge), 4) for edge in (left, top, left + width, top + height)))


def cut_patch(picture: Image.Image, place: Frame) -> Image.Image:
    """That square of the picture, at PATCH_SIDE."""
    return picture.resize((PATCH_SIDE, PATCH_SIDE), Image.Resampling.LANCZOS, place.box(picture.size))
