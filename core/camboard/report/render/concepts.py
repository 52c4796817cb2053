"""Draws a concept's patches as one picture, and a map in the colours of its concepts."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageOps

from camboard.batch.concepts.results import Concept, MapParts
from camboard.data.geometry import Frame, project
from camboard.data.images import scaled_size
from camboard.patches import PATCH_SIDE

COLOURS = {"orange": "#FF8C1A", "blue": "#1E90FF", "pink": "#FF2E93"}  # which colour-blind readers can tell apart
_REST = "#FFFFFF"
_GAP, _BORDER = 3, 12  # pixels


def patch_sheet(concept: Concept, columns: int = 3, colour: str | None = None) -> Image.Image:
    """Two rows of the concept's patches, with a border in one of the COLOURS if it is to serve as a legend."""
    step = PATCH_SIDE + _GAP
    sheet = Image.new("RGB", (columns * step - _GAP, 2 * step - _GAP), "#d8dade")
    for at, patch in enumerate(concept.examples[: 2 * columns]):
        picture = Image.open(io.BytesIO(base64.b64decode(patch.jpeg)), formats=["JPEG"])
        sheet.paste(picture, (at % columns * step, at // columns * step))
    return ImageOps.expand(sheet, _BORDER, COLOURS[colour]) if colour else sheet


def coloured_map(
    split: MapParts, numbers: Sequence[int], backdrop: tuple[Image.Image, Frame], side: int
) -> Image.Image:
    """The map over a dim grey photo. Each place leans to the colour of whichever of these concepts adds most to it.

    The other concepts and the remainder are white.
    """
    image, frame = backdrop
    size = scaled_size(image.size, side)
    grey = np.asarray(image.resize(size, Image.Resampling.LANCZOS).convert("L"))[..., None]
    heat = project(np.maximum(split.whole, 0) / (max(split.whole.max(), 0) or 1), frame, size)[..., None]
    parts = np.nan_to_num([project(one, frame, size) for one in (*split.parts, split.remainder)])
    palette = np.array([ImageColor.getrgb(_REST)] * len(parts))
    for number, colour in zip(numbers, COLOURS.values(), strict=False):
        palette[number - 1] = ImageColor.getrgb(colour)
    weights = np.square(np.maximum(parts, 0)).transpose(1, 2, 0)
    colours = weights @ palette / np.maximum(weights.sum(2, keepdims=True), 1e-30)
    opacity = 0.7 * np.nan_to_num(heat) ** 0.7
    pixels = 0.7 * grey * (1 - opacity) + colours * opacity
    return Image.fromarray(np.where(np.isnan(heat), 170 + grey / 4, pixels).astype(np.uint8))
