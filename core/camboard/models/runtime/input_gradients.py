"""The gradient of a target with respect to the model's input, for the methods whose map has a value for each pixel."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np

from camboard.data.input_values import InputValues, channels_first
from camboard.data.targets import Target
from camboard.errors import InputError
from camboard.models.backends.graph import INPUT
from camboard.models.runtime.passes import Passes, trial_batch
from camboard.models.runtime.predicting import predict
from camboard.util.arrays import Array, relative_gap


def input_gradients(passes: Passes, example: InputValues, inputs: Iterable[Array], target: Target) -> Iterator[Array]:
    """The gradient at each of the inputs, which are edits of `example`'s tensor. A batch of them is taken at a time."""
    as_floats = _as_floats(passes, example)

    def gap(tuned: bool) -> float:
        trial = trial_batch(as_floats)
        ours, [plain] = (
            _gradients(passes, example, trial, target, tuned)[-1],
            _gradients(passes, example, trial[-1:], target),
        )
        # Single values would not do, because rounding can tip a ReLU and so change one of them entirely.
        return relative_gap(np.abs(ours).mean((1, 2)), np.abs(plain).mean((1, 2)))

    def of_batch(batch: Array) -> Iterator[Array]:
        return passes.in_batches(len(batch), size, lambda part: _gradients(passes, example, batch[part], target, tuned))

    size = passes.batch_size(passes.structure(example).layers, backward=True, values=example)
    tuned = passes.can_be_tuned("input gradients", example, lambda: gap(True))
    if not tuned and not passes.fast_path_works("input gradients", example, lambda: gap(False)):
        size = 1
    pending = iter(inputs)
    while rows := list(itertools.islice(pending, size)):
        yield from of_batch(np.stack(rows).astype(as_floats.dtype, copy=False))


def guided_gradient(passes: Passes, values: InputValues, target: Target) -> Array:
    """The target's gradient at the input by guided backpropagation, (channels, height, width)."""
    return _gradients(passes, values, _as_floats(passes, values)[None], target, guided=True)[0]


def _gradients(
    passes: Passes, example: InputValues, batch: Array, target: Target, tuned: bool = False, guided: bool = False
) -> list[Array]:
    backend, inputs, targets = passes.backend, example.batch(batch), [target] * len(batch)
    differentiate = backend.run_tuned if tuned else backend.run_and_differentiate

    def work() -> Array | None:
        with backend.guided() if guided else nullcontext():
            return differentiate(inputs, [INPUT], lambda run: passes.output_gradient(run, targets))[2][INPUT]

    if (found := passes.run_frozen(example, work)) is None:
        raise InputError("No gradient reaches this model's input.")
    return [channels_first(row, example.order) for row in found]


def _as_floats(passes: Passes, values: InputValues) -> Array:
    """The input as floats, since integers have no gradient. The model must then answer as it did before."""
    if values.tensor.dtype.kind == "f":
        return values.tensor
    floats = values.tensor.astype(np.float32)

    def gap() -> float:
        return relative_gap(predict(passes, values.with_tensor(floats)).logits, predict(passes, values).logits)

    if not passes.fast_path_works("floats for integers", values, gap):
        raise InputError("This model takes only whole numbers as its input, and those have no gradient.")
    return floats
