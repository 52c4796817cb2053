"""Finds out whether a Keras model scales its own input, and so takes raw pixels from 0 to 255.

Flat images on a ramp from black to white are sent in, and followed as far as the first layer with a weight matrix.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from camboard.data.input_values import InputBatch, Order
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import CallSite
from camboard.util.arrays import Array

_RAMP = (0, 85, 170, 255)
# How far apart black and white lie in a range that networks take: 1 for 0 to 1, and about 4.5 for ImageNet's scaling.
_LEAST_SPAN, _MOST_SPAN = 0.5, 255 * 0.05
# Dividing by the data's own deviation spreads them further if the images had little contrast.
_MOST_STANDARDISED_SPAN = 255 / 50**0.5
_MOST_BEND = 0.05  # how far a scaled ramp may be from straight, as a share of its span; half precision needs some room
_STANDARDISING = (keras.layers.Normalization, keras.layers.BatchNormalization)


class _Arrived(BaseException):
    """Ends a pass early. It is no `Exception`, which Keras would wrap."""


@dataclass
class _Way:
    """What became of one image on its way to the first weight matrix."""

    values: dict[CallSite, Array] = field(default_factory=dict)  # each call's output, and that last layer's input
    arrived: Array | None = None


def takes_raw_pixels(backend: Backend, shape: tuple[int, int, int], order: Order) -> bool:
    """Whether the model scales pixels down to a network's range. `shape` is its input's (channels, height, width).

    The ramp must be scaled in proportion somewhere, and must still be small when it arrives. A small range alone shows
    nothing: clipping, or standardising each image, gives one whatever the model was trained on.
    """
    layers = [layer for layer in (backend.network, *backend.modules.values()) if isinstance(layer, keras.Layer)]
    if not all(layer.built for layer in layers):  # a pass would make its weights
        return _declares_scaling(layers)
    try:
        ways = [_follow(backend, InputBatch(np.full((1, *shape), level, np.float32), order)) for level in _RAMP]
    except Exception:  # the model may need another size, which the user has yet to give
        return _declares_scaling(layers)
    sites = [site for site in ways[0].values if all(site in way.values for way in ways)]
    standardised = any(isinstance(backend.modules[name], _STANDARDISING) for name, _ in sites)
    most = _MOST_STANDARDISED_SPAN if standardised else _MOST_SPAN
    if not all(way.arrived is not None and np.abs(way.arrived).max() < most for way in ways):
        return False
    return any(_is_scaled_ramp([way.values[site] for way in ways], most) for site in sites)


def _follow(backend: Backend, batch: InputBatch) -> _Way:
    """Runs the model as far as its first weight matrix."""
    way = _Way()

    def note(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer = backend.modules[site[0]]
        if backend.has_weight_matrix(layer) and not isinstance(layer, _STANDARDISING):
            way.arrived = way.values[site] = backend.to_numpy(backend.tensors((args, kwargs))[0])
            raise _Arrived
        output = call(*args, **kwargs)
        if tensors := backend.tensors(output):
            way.values[site] = backend.to_numpy(tensors[0])
        return output

    with suppress(_Arrived), backend.running(as_given=False), backend.intercept(note):
        backend.run(batch, gradients=False)
    return way


def _is_scaled_ramp(steps: list[Array], most_span: float) -> bool:
    """Whether one call's values, from black to white, rise in a straight line by as much as a network takes."""
    if len({step.shape for step in steps}) > 1:
        return False
    rise = steps[-1] - steps[0]
    span = np.abs(rise).max()
    bend = max(np.abs(steps[0] + rise * level / 255 - step).max() for level, step in zip(_RAMP, steps, strict=True))
    return bool(_LEAST_SPAN < span < most_span and bend < _MOST_BEND * span)


def _declares_scaling(layers: list[Any]) -> bool:
    """For a model that cannot be run: whether a layer before the first kernel scales down from 0 to 255.

    Not every such layer does: `Rescaling(2, -1)` expects values from 0 to 1 instead.
    """
    for layer in layers:
        if isinstance(layer, keras.layers.Rescaling):
            return bool(_LEAST_SPAN < 255 * np.max(layer.scale) < _MOST_SPAN)
        if isinstance(layer, keras.layers.Normalization) and layer.built:
            return bool(_MOST_STANDARDISED_SPAN * np.sqrt(np.min(layer.variance)) > 255)
        if hasattr(layer, "kernel") or hasattr(layer, "depthwise_kernel"):
            break
    return False
