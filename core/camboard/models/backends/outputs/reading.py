"""Turns a model's output into one NumPy array of logits, and keeps the way back for the backward pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from camboard.errors import InputError
from camboard.models.backends.graph import Graph
from camboard.models.backends.outputs import choosing
from camboard.models.backends.outputs.boxes import Candidates, candidates_in
from camboard.models.backends.outputs.choosing import ActivationCall
from camboard.models.backends.scorer import Scorer
from camboard.models.backends.wiring import OutputActivation, OutputForm
from camboard.util.arrays import Array

_LEAST_PROBABILITY = 1e-30  # it keeps a logarithm, and its derivative in float32, finite
_LEAST_REST = 1e-7  # likewise for 1 less a probability, which float32 resolves no further
_UNIT_LENGTH = 1e-4
_SAME_PROPORTIONS = 0.1


@dataclass(frozen=True)
class Reading:
    """What was read from one pass's output."""

    logits: Array  # (batch, ...), with the classes or channels on the second axis
    form: OutputForm
    tensors: list[Any]  # the framework's own, from which the logits were made
    # Given a weight for each of the logits, it gives the weights for `tensors` that start the same backward pass.
    pull_back: Callable[[Array], list[Array]]
    boxes: Array | None = None


def read_output(
    output: Any, seen: Sequence[ActivationCall], backend: Scorer, graph: Graph, batch: int, size: tuple[int, ...]
) -> Reading:
    """Reads the output as the backend's wiring asks. Raises InputError if that does not settle what is meant.

    `seen` are the softmaxes and sigmoids that ran, `batch` counts the images, and `size` is their height and width.
    """
    readout, known = backend.wiring.readout, backend.wiring.form
    if readout is None:
        return Reading(np.empty((batch, 0)), OutputForm("vector", 0), [], lambda _: [])
    if readout.output is not None and not readout.channel:
        if (part := choosing.part_named(output, readout.output, backend)) is None:
            tensors = dict(choosing.named_tensors(output, backend))
            raise InputError(f"The model has no output {readout.output!r}. It returns {choosing.described(tensors)}.")
        output = part
    if readout.functions:
        return _through_functions(output, readout.functions, backend, batch)
    if candidates := candidates_in(output, backend, size):
        return _of_candidates(candidates)
    if not (tensors := dict(choosing.named_tensors(output, backend))):
        raise InputError(f"The model returns a {type(output).__name__} without any tensor of floating-point numbers.")
    if known is None or known.name not in tensors:  # in training mode, some models return more
        known, (name, passed_over) = None, choosing.choose(tensors, seen, backend, graph, batch)
    else:
        name, passed_over = known.name, known.passed_over
    tensor, activation = choosing.before_activation(tensors[name], () if readout.as_returned else seen, backend)
    shape = tuple(tensors[name].shape)
    values, restore = _arranged(backend.to_numpy(tensor).reshape(shape), backend, batch, size)
    if known is None:
        steps = choosing.last_steps(tensor, backend, graph)
        if activation == "none" and not readout.as_returned:
            activation = choosing.probabilities_kind(values, steps)
        unit_length = values.shape[1] > 1 and np.abs(np.linalg.norm(values, axis=1) - 1).max() < _UNIT_LENGTH
        # Tokens end in a norm. Rows that end in a sigmoid alone have scores in them, as a detector's raw boxes do.
        bends = [step for step in steps if values.ndim != 3 or "igmoid" not in step]
        headed = activation != "none" or choosing.has_head(bends)
        squashed = activation == "none" and choosing.is_squashed(values, steps)
        known = OutputForm("vector", 0, name, passed_over, activation, headed, bool(unit_length), squashed)
    elif activation == "none" and known.activation in ("shares", "chances"):
        activation = known.activation
    logits, slope = _as_logits(values, activation)
    kind: Any = {2: "vector", 3: "tokens", 4: "map"}[values.ndim]
    form = replace(known, kind=kind, width=values.shape[1], activation=activation)
    return Reading(logits, form, [tensor], lambda weights: [restore(weights * slope).reshape(tuple(tensor.shape))])


def _arranged(
    values: Array, backend: Scorer, batch: int, size: tuple[int, ...]
) -> tuple[Array, Callable[[Array], Array]]:
    """The values with their classes or channels on the second axis, and a function that puts the axes back."""
    if choosing.is_vector(values.shape, batch):
        return values.reshape(batch, -1), lambda array: array
    if values.ndim not in (3, 4) or len(values) != batch:
        raise InputError(
            f"The model returns {values.shape}, which is neither a vector nor a map for each image. "
            "In Python, give a `target` function that makes one number of it."
        )

    def misfit(height: int, width: int) -> float:
        """How far two axes are from having the input's proportions."""
        return abs(math.log(height / width * size[1] / size[0]))

    if values.ndim == 3 and values.shape[1] == math.prod(size):  # a row for each pixel, as Keras segmenters often give
        return np.moveaxis(values.reshape(batch, *size, -1), -1, 1), lambda array: np.moveaxis(array, 1, -1)
    if values.ndim == 3 and misfit(*values.shape[1:]) < _SAME_PROPORTIONS:
        return values[:, None], lambda array: array  # a map of one value
    if values.ndim == 4:
        fits = {"first": misfit(*values.shape[2:]), "last": misfit(*values.shape[1:3])}
        usual, unusual = sorted(fits, key=lambda end: end != backend.channels_at)
        if (unusual if fits[unusual] < _SAME_PROPORTIONS < fits[usual] else usual) == "first":
            return values, lambda array: array
    return np.moveaxis(values, -1, 1), lambda array: np.moveaxis(array, 1, -1)


def _as_logits(values: Array, activation: OutputActivation) -> tuple[Array, Array | int]:
    """Logits that give these values, if they are probabilities, and the derivative of each by its value."""
    if activation not in ("shares", "chances"):
        return values, 1
    chances = np.maximum(values, _LEAST_PROBABILITY)
    if activation == "shares":
        return np.log(chances), 1 / chances
    rest = np.maximum(1 - values, _LEAST_REST)
    is_in_range = (values >= 0) & (values <= 1 + 1e-6)
    return np.log(chances) - np.log(rest), is_in_range / (chances * rest)


def _of_candidates(found: Candidates) -> Reading:
    form = OutputForm("boxes", found.classes, is_squashed=found.logits is None)
    if found.logits is not None:
        return Reading(found.logits, form, found.tensors, found.spread, found.boxes)
    logits, slope = _as_logits(found.boxes[..., 5], "chances")
    return Reading(logits, form, found.tensors, lambda weights: found.spread(weights * slope), found.boxes)


def _through_functions(output: Any, functions: Sequence[Callable[[Any], Any]], backend: Scorer, batch: int) -> Reading:
    tensors = []
    for at in range(batch):
        for function in functions:
            result = function(_of_one_image(output, at, backend, batch))
            if not (hasattr(result, "shape") and backend.tensors(result)) or np.prod(tuple(result.shape)) != 1:
                what = f"the shape {tuple(result.shape)}" if backend.tensors(result) else f"a {type(result).__name__}"
                raise InputError(
                    f"A target function must return one number as a tensor, so that it has a gradient, not {what}."
                )
            tensors.append(result)

    def pull_back(weights: Array) -> list[Array]:
        return [np.full(tuple(one.shape), weight) for one, weight in zip(tensors, weights.ravel(), strict=True)]

    values = np.array([backend.to_numpy(tensor).item() for tensor in tensors]).reshape(batch, -1)
    return Reading(values, OutputForm("functions", len(functions)), tensors, pull_back)


def _of_one_image(output: Any, at: int, backend: Scorer, batch: int) -> Any:
    """One image's part of the output: a tensor's row, a detector's dict, or else the whole as a batch of one."""
    is_list_of_dicts = isinstance(output, list) and all(isinstance(one, dict) for one in output)
    if is_list_of_dicts or tuple(getattr(output, "shape", ()))[:1] == (batch,):
        return output[at]
    return output if batch == 1 else backend.map_tensors(lambda tensor: tensor[at : at + 1], output)
