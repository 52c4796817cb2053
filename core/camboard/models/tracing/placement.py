"""What a model does to its input before the first kernel: a crop, padding, a flip. Its maps must follow."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame, recover_frame
from camboard.models.backends.base import Backend, channels_first
from camboard.models.backends.graph import CallSite
from camboard.models.tracing.layout import UPRIGHT, Orientation, upright
from camboard.util.arrays import Array

_FILTER_REACH = 4  # pixels of padding that the convolution after them uses up


@dataclass(frozen=True)
class Placement:
    window: Frame = WHOLE
    orientation: Orientation = UPRIGHT


class _Arrived(BaseException):
    """Ends a pass early. Not an Exception, which Keras would wrap."""


def find_placement(backend: Backend, input_tensor: Array, first_layer: CallSite) -> Placement | None:
    """How the image lies when it reaches this call; None if test patterns cannot tell."""
    height, width = input_tensor.shape[1:]

    def stop(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if site != first_layer:
            return call(*args, **kwargs)
        raise _Arrived(backend.to_numpy(backend.tensors((args, kwargs))[0])[0])

    @functools.cache
    def arriving(pixels: bytes) -> Array:
        gray = np.broadcast_to(np.frombuffer(pixels, np.uint8).reshape(height, width), input_tensor.shape)
        batch = (input_tensor.min() + gray * (float(np.ptp(input_tensor)) or 1.0) / 255).astype(input_tensor.dtype)[
            None
        ]
        try:
            with backend.running(as_given=False), backend.intercept(stop, [first_layer[0]]):
                backend.run(batch)
        except _Arrived as arrived:
            if arrived.args[0].ndim == 3:
                return channels_first(arrived.args[0], "chw" if backend.channels_at == "first" else "hwc")
        return gray  # tokens: their places are found by experiment

    flat = Image.new("RGB", (width, height), "gray")
    for orientation in itertools.starmap(Orientation, itertools.product((False, True), repeat=3)):

        def seen(image: Image.Image, orientation: Orientation = orientation) -> Array:
            return upright(arriving(image.convert("L").tobytes()), orientation)

        if frame := recover_frame(seen, flat, seen(flat)):
            left, top, right, bottom = frame.box((width, height))
            if max(-left, -top, right - width, bottom - height) <= _FILTER_REACH:
                frame = Frame(max(0, frame.left), max(0, frame.top), min(1, frame.right), min(1, frame.bottom))
            return Placement(frame, orientation)
    return None
