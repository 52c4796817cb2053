"""Makes a `LoadedModel` of a Keras network, with the preprocessing that the network itself declares."""

import contextlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from camboard.data.preprocessing import PRESETS, Preprocessing
from camboard.errors import InputError
from camboard.models.backends.base import Order
from camboard.models.backends.keras3.backend import KerasBackend
from camboard.models.loading.loaded import LoadedModel, UserPreprocess

# A layer that expects pixels from 0 to 255 multiplies them by less than this, or has learnt a variance above this.
_MOST_PIXEL_SCALE, _LEAST_PIXEL_VARIANCE = 0.05, 50

# TensorFlow would otherwise take the whole GPU from torch. It refuses once a user's code has started it.
for _gpu in tf.config.list_physical_devices("GPU"):
    with contextlib.suppress(RuntimeError):
        tf.config.experimental.set_memory_growth(_gpu, True)


def wrap_network(network: keras.Model, preprocess: UserPreprocess | None, device: str | None) -> LoadedModel:
    """Puts a network behind a backend. It runs on a GPU if there is one, unless `device` is "cpu".

    Without a `preprocess`, the input's size is read from the network, and a network that scales its own input gets raw
    pixels.
    """
    if keras.backend.backend() != "tensorflow":
        raise InputError(f"Keras runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow.")
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    order, size, channels = _input_form(network)
    backend = KerasBackend(network, order, "gpu" if has_gpu and device != "cpu" else "cpu")
    scaling: dict[str, Any] = {}
    if _rescales(list(backend.modules.values())):
        scaling = {**PRESETS["raw"], "source": "the model rescales its input itself"}
    return LoadedModel(backend, preprocess or Preprocessing(size, channels=channels, **scaling))


def _input_form(network: keras.Model) -> tuple[Order, tuple[int, int], int]:
    """The axis order, (height, width) and channel count of the network's input. An open side is taken as 224."""
    shape = getattr(network, "input_shape", None) or (None, None, None, 3)
    if isinstance(shape, dict):
        shapes = list(shape.values())
    elif isinstance(shape, list):
        shapes = shape
    else:
        shapes = [shape]
    if len(shapes) > 1 or len(shapes[0]) not in (3, 4):
        raise InputError(f"This model takes {shape}, not one batch of images.")
    sides = shapes[0][1:]
    if len(sides) == 2:
        return "hw", (sides[0] or 224, sides[1] or 224), 1
    if sides[0] in (1, 3) and sides[2] not in (1, 3):
        return "chw", (sides[1] or 224, sides[2] or 224), sides[0]
    return "hwc", (sides[0] or 224, sides[1] or 224), sides[2] or 3


def _rescales(layers: list[Any]) -> bool:
    """Whether a layer before the first weight matrix scales pixel values down from the range 0 to 255.

    Not every such layer does: `Rescaling(2, -1)` expects values from 0 to 1 instead.
    """
    for layer in layers:
        if isinstance(layer, keras.layers.Rescaling):
            return bool(np.max(layer.scale) < _MOST_PIXEL_SCALE)
        if isinstance(layer, keras.layers.Normalization) and layer.built:
            return bool(np.min(layer.variance) > _LEAST_PIXEL_VARIANCE)
        if hasattr(layer, "kernel") or hasattr(layer, "depthwise_kernel"):
            break
    return False
