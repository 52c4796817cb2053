"""What a model does to its input before the first kernel: a crop, padding, a flip. Its maps must follow."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame, recover_frame
from camboard.models.backends.base import Runner, as_planes
from camboard.models.backends.graph import Site
from camboard.models.tracing.layout import UPRIGHT, Turn, turned
from camboard.util.arrays import Array

_KERNEL_REACH = 4  # pixels of padding that the convolution after them uses up


@dataclass(frozen=True)
class Placement:
    window: Frame = WHOLE
    turn: Turn = UPRIGHT


class _Arrived(BaseException):
    """Ends a pass early. Not an Exception, which Keras would wrap."""


def find_placement(runner: Runner, planes: Array, kernel: Site) -> Placement | None:
    """How the image lies when it reaches this call; None if test patterns cannot tell."""
    height, width = planes.shape[1:]

    def stop(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if site != kernel:
            return call(*args, **kwargs)
        raise _Arrived(runner.to_numpy(runner.tensors((args, kwargs))[0])[0])

    @functools.cache
    def arriving(pixels: bytes) -> Array:
        gray = np.broadcast_to(np.frombuffer(pixels, np.uint8).reshape(height, width), planes.shape)
        batch = (planes.min() + gray * (float(np.ptp(planes)) or 1.0) / 255).astype(planes.dtype)[None]
        try:
            with runner.session(as_given=False), runner.intercept(stop, [kernel[0]]):
                runner.run(batch)
        except _Arrived as arrived:
            if arrived.args[0].ndim == 3:
                return as_planes(arrived.args[0], "chw" if runner.channels_at == "first" else "hwc")
        return gray  # tokens: their places are found by experiment

    flat = Image.new("RGB", (width, height), "gray")
    for turn in itertools.starmap(Turn, itertools.product((False, True), repeat=3)):

        def seen(image: Image.Image, turn: Turn = turn) -> Array:
            return turned(arriving(image.convert("L").tobytes()), turn)

        if frame := recover_frame(seen, flat, seen(flat)):
            left, top, right, bottom = frame.box((width, height))
            if max(-left, -top, right - width, bottom - height) <= _KERNEL_REACH:
                frame = Frame(max(0, frame.left), max(0, frame.top), min(1, frame.right), min(1, frame.bottom))
            return Placement(frame, turn)
    return None
