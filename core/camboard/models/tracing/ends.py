"""Measures what a model does to the image before its first layer, and to its boxes or map after its last."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from camboard.data.geometry import WHOLE, Frame, resized
from camboard.data.input_values import InputValues
from camboard.errors import LOG, InputError
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import CallSite
from camboard.models.backends.outputs.boxes import candidates_in, is_detector
from camboard.models.randomness import seeded
from camboard.models.tracing.origins import Origins, arriving
from camboard.models.tracing.placement import Placement, fitted_rectangle, is_explained
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array

_SAME_PICTURE = 0.99  # a correlation
_SQUEEZED = 0.6  # of the input's side
_RANDOM_TRIES, _SQUARES = 12, 12
_LEAST_UNTOUCHED = 0.35  # a share of the values; dropout and erasing leave more
_LEAST_ALIKE = 0.6  # a correlation; a change of colours, a blur or a little noise leave more


def moves_at_random(backend: Backend, values: InputValues, first: CallSite | None, draws: bool) -> bool:
    """Whether a pattern of gray squares reaches the first layer in other places from one pass to the next.

    Each pass ends at that layer, so this is cheap. If the model `draws` from the shared generators, they are put back.
    """
    if first is None:
        return False
    tensor, arrivals = values.tensor, []
    rows, columns = (np.arange(side) * _SQUARES // side for side in tensor.shape[1:])
    shares = np.random.default_rng(0).random((_SQUARES, _SQUARES))[np.ix_(rows, columns)]
    pattern = tensor.min() + np.broadcast_to(shares, tensor.shape) * (float(np.ptp(tensor)) or 1)
    try:
        for seed in range(_RANDOM_TRIES):
            with seeded(seed) if draws else nullcontext(), backend.running(as_given=False):
                arrivals.append(arriving(backend, values.with_tensor(pattern.astype(tensor.dtype)), first).ravel())
    except Exception:  # such as a model that looks for an object first
        LOG.info("A test pattern did not reach the model's first layer.", exc_info=True)
    return any(_lie_differently(arrivals[0], one) for one in arrivals)


def _lie_differently(one: Array, other: Array) -> bool:
    if one.shape != other.shape or np.mean(one == other) > _LEAST_UNTOUCHED:
        return one.shape != other.shape
    return bool(abs(np.corrcoef(one, other)[0, 1]) < _LEAST_ALIKE)


def check_boxes(backend: Backend, values: InputValues) -> None:
    """Raises InputError if a wrapper gives its detector another picture, and returns the boxes as they lie on that."""
    inner = [name for name, module in backend.modules.items() if is_detector(module)][:1]
    if not inner or is_detector(backend.network):
        return
    seen = []

    def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given, output = backend.to_numpy(backend.tensors((args, kwargs))[0]), call(*args, **kwargs)
        seen.append((given.reshape(given.shape[-3:]), candidates_in(output, backend, values.batch().size)))
        return output

    with backend.running(as_given=False), backend.intercept(handler, inner):
        returned = backend.run(values.batch(), gradients=False).boxes
    for given, own in seen:
        if own is None or returned is None or not np.array_equal(own.boxes, returned):
            continue
        small = [[resized(plane, _SQUARES, _SQUARES).ravel() for plane in one] for one in (given, values.tensor)]
        with np.errstate(invalid="ignore", divide="ignore"):
            is_moved = np.corrcoef(np.vstack(small))[: len(given), len(given) :].max() < _SAME_PICTURE
        # Boxes that come with their logits are in shares of the picture, and the others in its pixels.
        if is_moved or (own.logits is None and given.shape[1:] != values.tensor.shape[1:]):
            raise InputError(
                f"This model crops, pads, flips or resizes the image for {inner[0]}, and returns the boxes unchanged. "
                "So they do not lie over its input. Map them back, or move that step to the preprocess."
            )


def check_padding(backend: Backend, values: InputValues) -> None:
    """Raises InputError if a detector's boxes are shares of the image without the padding that its input has.

    A detector that reads `pixel_mask` may have been trained either way. With a mask that hides nothing, both ways give
    shares of the whole input. So the image is squeezed, and its best box is found with the true mask and with that one.
    """
    if not values.is_padded:
        return
    assert values.others
    given = np.asarray(values.others.values["pixel_mask"])
    sides = np.array([given.reshape(given.shape[-2:]).any(axis).sum() for axis in (1, 0)])
    height, width = np.where(sides < given.shape[-2:], _SQUEEZED * np.array(given.shape[-2:]), sides).astype(int)
    tensor, mask = np.zeros_like(values.tensor), np.zeros_like(given)
    tensor[:, :height, :width] = [resized(plane[: sides[0], : sides[1]], height, width) for plane in values.tensor]
    mask[..., :height, :width] = 1

    def boxes(pixel_mask: Array) -> Array:
        assert values.others
        others = replace(values.others, values={**values.others.values, "pixel_mask": pixel_mask})
        with backend.running(as_given=False):
            found = backend.run(InputValues(tensor, values.order, others).batch(), gradients=False).boxes
        assert found is not None
        return np.asarray(found[0][found[0, :, 4] >= 0])

    masked, unmasked = boxes(mask), boxes(np.ones_like(given))
    best = masked[masked[:, 5].argmax()]
    alike = unmasked[(unmasked[:, 4] == best[4]) & (unmasked[:, 5] > best[5] / 2), :4]
    readings = best[:4], best[:4] * np.tile([width / given.shape[-1], height / given.shape[-2]], 2)
    padded, unpadded = (np.abs(alike - one).sum(1).min(initial=np.inf) for one in readings)
    if unpadded < padded / 2:
        raise InputError(
            "This detector gives its boxes as shares of the image without the padding that its processor adds, so they "
            "would be drawn too large. Use the processor without pad_size, or with do_pad=False."
        )


def output_part(backend: Backend, values: InputValues, last: Layer) -> Frame | None:
    """The part of the last layer that a map of outputs covers, which runs backwards if it is flipped.

    Three backward passes show where in the output each of the layer's positions ends up. It is None if that is no crop,
    padding or flip.
    """
    _, handles, run = backend.run_watching(values.batch(), [last.site])
    if not handles or run.logits.ndim != 4:
        return None
    plain = np.broadcast_to(np.random.default_rng(0).normal(size=(run.logits.shape[1], 1, 1)), run.logits.shape)
    weights = np.ones(run.logits.shape[2:]), *(Placement().places(*run.logits.shape[2:]) - 0.5)
    effects = [run.vjp((plain * one).astype(np.float32), [handles[last.site]])[0] for one in weights]
    maps = [last.layout.maps(last.layout.rows(one))[0] for one in effects if one is not None]
    if not maps or not (origins := Origins.of(np.stack(maps))):
        return None
    found = fitted_rectangle(origins, transposed=False, start=None)
    assert found.window
    with suppress(ZeroDivisionError):
        if is_explained(origins, found, np.reciprocal(np.array(run.logits.shape[:1:-1], float))):
            return WHOLE.inside(found.window.around(found.orientation.frame))
    return None
