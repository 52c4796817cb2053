"""Finds out whether a model crops, pads or flips its input before its first layer with weights.

If it does, its feature maps cover another part of the image than the input does, or lie another way up, and a heatmap
that was simply stretched over the input would point at the wrong place. To find out, test patterns are sent into the
model and caught as they reach that layer. Comparing what arrives with what was sent shows what happened on the way.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame, recover_frame
from camboard.data.input_values import InputValues, channels_first
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import CallSite
from camboard.models.tracing.layout import UPRIGHT, Orientation, upright
from camboard.util.arrays import Array

_FILTER_REACH = 4  # padding of up to this many pixels is ignored, because the convolution after it uses it up


@dataclass(frozen=True)
class Placement:
    """How a layer's feature maps lie over the model's input."""

    window: Frame = WHOLE  # the part of the input that they cover, in shares of its width and height
    orientation: Orientation = UPRIGHT


class _Arrived(BaseException):
    """Ends a pass early, and carries the tensor that arrived. It is no `Exception`, which Keras would wrap."""


def find_placement(backend: Backend, values: InputValues, first_layer: CallSite) -> Placement | None:
    """How the image lies when it reaches the call `first_layer`, or None if test patterns cannot tell."""
    input_tensor = values.tensor
    height, width = input_tensor.shape[1:]

    def stop(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if site != first_layer:
            return call(*args, **kwargs)
        raise _Arrived(backend.to_numpy(backend.tensors((args, kwargs))[0])[0])

    @functools.cache
    def arriving(pixels: bytes) -> Array:
        """What reaches the layer, as (channels, height, width), when the model is given this grey picture."""
        gray = np.broadcast_to(np.frombuffer(pixels, np.uint8).reshape(height, width), input_tensor.shape)
        value_range = float(np.ptp(input_tensor)) or 1.0
        scaled = input_tensor.min() + gray * value_range / 255
        batch = values.batch(scaled.astype(input_tensor.dtype)[None])
        try:
            with backend.running(as_given=False), backend.intercept(stop, [first_layer[0]]):
                backend.run(batch)
        except _Arrived as arrived:
            if arrived.args[0].ndim == 3:
                return channels_first(arrived.args[0], backend.usual_order)
        return gray  # the layer takes tokens, whose places `layout.py` finds by its own experiment

    flat = Image.new("RGB", (width, height), "gray")
    # `recover_frame` finds only crops and padding, so each of the eight orientations is undone in turn until it does.
    for orientation in itertools.starmap(Orientation, itertools.product((False, True), repeat=3)):

        def seen(image: Image.Image, orientation: Orientation = orientation) -> Array:
            return upright(arriving(image.convert("L").tobytes()), orientation)

        if frame := recover_frame(seen, flat, seen(flat)):
            left, top, right, bottom = frame.box((width, height))
            if max(-left, -top, right - width, bottom - height) <= _FILTER_REACH:
                frame = Frame(max(0, frame.left), max(0, frame.top), min(1, frame.right), min(1, frame.bottom))
            return Placement(frame, orientation)
    return None
