"""One map -> one picture."""

import functools
import weakref

import cv2
import matplotlib
import numpy as np
from PIL import Image

from camboard.data.geometry import Frame, project
from camboard.data.images import fitted, png_bytes
from camboard.explain.cell import Cell
from camboard.report.style import Style
from camboard.util.arrays import Array, digest
from camboard.util.cache import MemoryCache

TILE_SIDE = 400
_SIZED: dict[tuple[int, int], tuple[Array, str]] = {}
_PICTURES = MemoryCache(60_000_000)


def colour_map_name(style: Style) -> str:
    return "RdBu_r" if style.signed else style.colour_map


@functools.cache
def palette(name: str) -> Array:
    """(256, 3) RGB"""
    return matplotlib.colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3]


def peak_of(values: Array, style: Style) -> float:
    return float(np.abs(values).max() if style.signed else max(values.max(), 0))


def _sized(image: Image.Image, side: int) -> tuple[Array, str]:
    """The pixels and their digest, kept for as long as the image lives, so that a grid resizes its photo once."""
    if (id(image), side) not in _SIZED:
        pixels = np.asarray(image.resize(fitted(image.size, side), Image.Resampling.LANCZOS))
        _SIZED[id(image), side] = pixels, digest(pixels)
        weakref.finalize(image, _SIZED.pop, (id(image), side), None)
    return _SIZED[id(image), side]


def drawn_png(
    values: Array, backdrop: tuple[Image.Image, Frame], style: Style, scale: float | None, side: int
) -> bytes:
    """Remembered by content: a page draws its pictures again on every click."""
    key = digest(values, _sized(backdrop[0], side)[1], backdrop[1], style, scale)
    if (entry := _PICTURES.get(key)) is None:
        entry = _PICTURES.put(
            key, {"png": np.frombuffer(png_bytes(draw(values, backdrop, style, scale, side)), np.uint8)}
        )
    return entry["png"].tobytes()


def draw(
    values: Array, backdrop: tuple[Image.Image, Frame], style: Style, scale: float | None = None, side: int = TILE_SIDE
) -> Image.Image:
    """`scale` is the value drawn at full colour; by default the map's own peak."""
    photo = _sized(backdrop[0], side)[0]
    scale = peak_of(values, style) if scale is None else scale
    shown = (values if style.signed else np.maximum(values, 0)) / (scale or 1)
    laid = project(shown.astype(np.float32), backdrop[1], photo.shape[1::-1], smooth=style.view != "matrix")
    unseen = np.isnan(laid)
    levels = (laid + 1) * 127.5 if style.signed else laid * 255
    levels[unseen] = 0
    colours = palette(colour_map_name(style)).take((levels.clip(0, 255) + 0.5).astype(np.uint8), 0)
    if style.view == "overlay":
        # On a grey photo every colour is the map's: an orange cat cannot pass for heat.
        grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        colours = cv2.addWeighted(grey, 1 - style.opacity, colours, style.opacity, 0)
    elif style.view == "added":
        colours = cv2.addWeighted(photo, 1, colours, style.opacity, 0)
    if unseen.any():  # washed out, so that it cannot be read as "no evidence"
        colours[unseen] = 170 + photo[unseen].mean(1, keepdims=True) / 4
    return Image.fromarray(colours)


def picture(cell: Cell, style: Style, scale: float | None = None, side: int = TILE_SIDE) -> Image.Image:
    return draw(cell.map, cell.backdrop, style, scale, side)
