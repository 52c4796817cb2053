"""Draws one map as a picture: it is scaled, coloured, and laid over its photo."""

import functools
import weakref
from collections.abc import Callable

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageOps

from camboard.data.geometry import Frame, project
from camboard.data.images import Photo, scaled_size
from camboard.data.targets import Marks
from camboard.methods import METHODS
from camboard.report.render.drawable import Drawable
from camboard.report.style import SIGNED_COLOURS, Colours, Style
from camboard.util.arrays import Array, digest
from camboard.util.cache import MemoryCache

TILE_SIDE = 400  # pixels along the longer side of a picture in a grid
_RESIZED: dict[tuple[int, int], tuple[Array, str]] = {}  # by the image's id and the side
_PICTURES = MemoryCache(60_000_000)  # bytes of PNG


def colours_of(style: Style) -> str | Colours:
    """The colour map to draw with, as its name or its colours. Signed maps always run from blue to red."""
    return SIGNED_COLOURS if style.signed else style.colour_map


@functools.lru_cache(32)
def palette(colours: str | Colours) -> Array:
    """The colours of a colour map from lowest to highest, as (256, 3) RGB in uint8."""
    if isinstance(colours, str):
        return matplotlib.colormaps[colours](np.linspace(0, 1, 256), bytes=True)[:, :3]
    return np.array([ImageColor.getrgb(colour) for colour in colours], np.uint8)


def peak_of(values: Array, style: Style) -> float:
    """The largest value that the style would show of a map, ignoring its sign. It is 0 if nothing would show."""
    return float(np.abs(values).max() if style.signed else max(values.max(), 0))


def full_colour(cell: Drawable, style: Style) -> float:
    """The raw value that a cell's own map draws at full colour: its peak, or the 99th percentile of a speckled map."""
    if METHODS[cell.method].speckled:
        shown = np.abs(cell.map) if style.signed else np.maximum(cell.map, 0)
        if capped := float(np.percentile(shown, 99)):
            return capped
    return peak_of(cell.map, style)


def _resized(image: Image.Image, side: int) -> tuple[Array, str]:
    """The image's pixels, resized to have `side` as their longer side, and their digest.

    They are kept for as long as the image lives, so that a grid resizes its photo once.
    """
    key = id(image), side
    if key not in _RESIZED:
        pixels = np.asarray(image.resize(scaled_size(image.size, side), Image.Resampling.LANCZOS))
        _RESIZED[key] = pixels, digest(pixels)
        weakref.finalize(image, _RESIZED.pop, key, None)
    return _RESIZED[key]


def drawn_png(
    values: Array,
    backdrop: tuple[Image.Image, Frame],
    style: Style,
    scale: float | None,
    side: int,
    marks: Marks | None = None,
) -> bytes:
    """The picture from `draw` as a PNG. It is cached by content, since a page draws its pictures on every click."""
    image, frame = backdrop
    _, image_digest = _resized(image, side)
    marked = (marks.area, marks.frame, marks.inset and _resized(marks.inset, side)[1]) if marks else ()
    key = digest(values, image_digest, frame, style, scale, *marked)
    return _cached_png(key, lambda: draw(values, backdrop, style, scale, side, marks))


def photo_picture(photo: Photo, side: int) -> Image.Image:
    """The photo in its own colours, with a longer side of `side` pixels."""
    return Image.fromarray(_resized(photo.preview, side)[0])


def photo_png(photo: Photo, side: int) -> bytes:
    """The `photo_picture` as a PNG."""
    return _cached_png(_resized(photo.preview, side)[1], lambda: photo_picture(photo, side))


def _cached_png(key: str, make: Callable[[], Image.Image]) -> bytes:
    if (entry := _PICTURES.get(key)) is None:
        # OpenCV packs a PNG in half of Pillow's time.
        _, png = cv2.imencode(".png", cv2.cvtColor(np.asarray(make()), cv2.COLOR_RGB2BGR))
        entry = _PICTURES.put(key, {"png": png})
    return entry["png"].tobytes()


def draw(
    values: Array,
    backdrop: tuple[Image.Image, Frame],
    style: Style,
    scale: float | None = None,
    side: int = TILE_SIDE,
    marks: Marks | None = None,
) -> Image.Image:
    """Draws a raw (height, width) map as an RGB picture whose longer side is `side` pixels.

    `backdrop` is the image to draw on, and the part of it that the map covers. `scale` is the value that is drawn at
    full colour, by default the map's own peak. `marks` show the target.
    """
    image, frame = backdrop
    photo, _ = _resized(image, side)
    height, width = photo.shape[:2]
    scale = peak_of(values, style) if scale is None else scale
    shown = (values if style.signed else np.maximum(values, 0)) / (scale or 1)
    projected = project(shown.astype(np.float32), frame, (width, height), smooth=style.view != "matrix")
    unseen = np.isnan(projected)  # the pixels that the map does not cover, such as those outside a crop
    levels = (projected + 1) * 127.5 if style.signed else projected * 255
    levels[unseen] = 0
    colours = palette(colours_of(style)).take((levels.clip(0, 255) + 0.5).astype(np.uint8), 0)
    if style.view == "overlay":
        # On a grey photo every colour is the map's: an orange cat cannot pass for heat.
        grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        colours = cv2.addWeighted(grey, 1 - style.opacity, colours, style.opacity, 0)
    elif style.view == "added":
        colours = cv2.addWeighted(photo, 1, colours, style.opacity, 0)
    if unseen.any():  # These are washed out to pale grey, so that they cannot be read as "no evidence".
        colours[unseen] = 170 + photo[unseen].mean(1, keepdims=True) / 4
    return _marked(colours, marks) if marks else Image.fromarray(colours)


def _marked(colours: Array, marks: Marks) -> Image.Image:
    """The picture with the target's outline, in white on black so that it shows on any colour, and its reference."""
    height, width = colours.shape[:2]
    line = max(1, round(max(height, width) / 300))
    if marks.area is not None:
        inside = project(marks.area.astype(np.float32), marks.frame, (width, height), smooth=False) >= 0.5
        outlines, _ = cv2.findContours(inside.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        colours = np.ascontiguousarray(colours)
        for colour, thickness in (((0, 0, 0), 2 * line + 2), ((255, 255, 255), line + 1)):
            cv2.drawContours(colours, outlines, -1, colour, thickness)
    image = Image.fromarray(colours)
    if marks.inset:
        inset, _ = _resized(marks.inset, max(1, min(height, width) // 4))
        small = ImageOps.expand(Image.fromarray(inset), line, "white")
        image.paste(small, (0, height - small.height))
    return image


def picture(cell: Drawable, style: Style, scale: float | None = None, side: int = TILE_SIDE) -> Image.Image:
    """Draws a cell's map on its own backdrop. `draw` explains `scale` and `side`."""
    return draw(cell.map, cell.backdrop, style, scale or full_colour(cell, style), side, cell.marks)
