"""A classifier's last linear layer: what it is given, and the model with other weights in it."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from camboard.data.input_values import InputBatch, InputValues, batches_of, channels_first
from camboard.errors import InputError
from camboard.models.backends.graph import CallSite
from camboard.models.interventions import OtherWeights
from camboard.models.runtime.passes import SAME_ANSWER, Passes, trial_batch
from camboard.util.arrays import Array, relative_gap

_BATCH = 8
_NOT_LINEAR = "Its answers do not come straight from one linear layer, so there is none to refit. Train it again."


class LinearHead:
    """The logits are `matrix` @ features + `bias`. Raises InputError for a model that has no such layer."""

    def __init__(self, passes: Passes, values: InputValues) -> None:
        self._passes, backend, last = passes, passes.backend, passes.structure(values).last_layers
        self.weights = backend.weights(last[0]) if len(last) == 1 else {}
        matrices, biases = ([key for key, one in self.weights.items() if (one.ndim > 1) == want] for want in (1, 0))
        if len(matrices) != 1 or len(biases) > 1:
            raise InputError(_NOT_LINEAR)
        self.name, self._keys, matrix = last[0], (*matrices, *biases), self.weights[matrices[0]]
        matrix = matrix if backend.outputs_first else matrix.T
        self.matrix = matrix.reshape(len(matrix), -1).astype(np.float64)
        self.bias = self.weights[biases[0]].astype(np.float64) if biases else None
        trial = values.batch(trial_batch(values.tensor))
        features, logits = self._run(trial[-1:])
        if features.shape[1] != self.matrix.shape[1] or logits.shape[1:] != (len(self.matrix),):
            raise InputError(_NOT_LINEAR)
        if relative_gap(features @ self.matrix.T + (0 if self.bias is None else self.bias), logits) > SAME_ANSWER:
            raise InputError(_NOT_LINEAR)
        batches = passes.fast_path_works("head", values, lambda: relative_gap(self._run(trial)[0][-1:], features))
        self._size = _BATCH if batches else 1

    def features(self, inputs: Iterable[InputValues]) -> Array:
        """What the layer is given for each input, as (inputs, features)."""
        parts = (self._run(batch)[0] for batch in batches_of(inputs, self._size))
        return np.array(list(itertools.chain.from_iterable(parts)), np.float64)

    def replaced(self, matrix: Array, bias: Array | None) -> OtherWeights:
        """The intervention that puts these weights in the layer."""
        own = self.weights[self._keys[0]]
        shaped = matrix.reshape(own.shape) if self._passes.backend.outputs_first else matrix.reshape(own.T.shape).T
        arrays = (np.ascontiguousarray(one, own.dtype) for one in (shaped, bias) if one is not None)
        return OtherWeights(dict(zip(self._keys, arrays, strict=True)))

    def save(self, weights: OtherWeights, stem: Path) -> Path:
        """Writes all of the model's weights, with these in the layer, to this path with a suffix. Gives that path."""
        with self._passes.under([weights]).running():
            return self._passes.backend.save_weights(stem)

    def _run(self, batch: InputBatch) -> tuple[Array, Array]:
        """The features and the logits. A 1 × 1 convolution's features are averaged, as its outputs are."""
        backend, found = self._passes.backend, []

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            found.append(backend.to_numpy(backend.tensors((args, kwargs))[0]))
            return call(*args, **kwargs)

        with self._passes.running(), backend.intercept(handler, [self.name]):
            logits = backend.run(batch, gradients=len(batch) == 1).logits
        if not found:  # the model only borrows its matrix
            raise InputError(_NOT_LINEAR)
        if found[-1].ndim == 4:
            return np.stack([channels_first(one, backend.usual_order).mean((1, 2)) for one in found[-1]]), logits
        return found[-1].reshape(len(batch), -1), logits
