"""Running only what follows a layer. Earlier modules answer from a recording, so skip connections stay right."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from camboard.data.input_values import InputValues
from camboard.data.prediction import Prediction
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import CallSite
from camboard.models.runtime.passes import Passes, trial_batch
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array, relative_gap

_TOKENS_AT_ONCE = 64


class PartialPass:
    """One input, run up to one layer, so that the rest of the model can be run on edited outputs of that layer."""

    def __init__(self, passes: Passes, values: InputValues, layer: Layer) -> None:
        self.layer = layer
        self._passes, self._input, self._site = passes, values, layer.site
        self._recorded: dict[CallSite, Any] = {}  # the outputs of the outermost calls up to the layer's, in order

    @property
    def _backend(self) -> Backend:
        return self._passes.backend

    def predict_edited(self, count: int, edit: Callable[[Array, int], None]) -> Iterator[Prediction]:
        """The prediction after each of `count` edits of the layer's output.

        `edit` gets a fresh copy of the output as (channels, height, width) and the edit's number, and changes the
        copy in place.
        """
        passes, layout = self._passes, self.layer.layout
        original = self._original()
        trial = trial_batch(original[0])

        def resuming_works(copy: bool) -> bool:
            def gap() -> float:
                ours, plain = self._resumed(trial.copy(), copy), self._whole(trial)
                return relative_gap(*(np.stack([one.logits for one in found]) for found in (ours, plain)))

            return passes.fast_path_works("resuming on copies" if copy else "resuming", self._input, gap, self._site)

        def predict_batch(part: slice) -> list[Prediction]:
            outputs = original.repeat(part.stop - part.start, 0)
            for number, maps in enumerate(layout.maps(outputs), part.start):
                edit(maps, number)
            return self._whole(outputs) if copying is None else self._resumed(outputs, copying)

        copying = next((copy for copy in (False, True) if resuming_works(copy)), None)
        layers = passes.structure(self._input).layers
        size = passes.batch_size(layers if copying else layers[layers.index(self.layer) :])
        yield from passes.in_batches(count, size, predict_batch)

    def predict_each_token(self) -> Iterator[Prediction]:
        """For each of a layer's tokens in turn, the prediction if all of them were that one.

        A head that pools by attention gives the same for the token alone, which is far quicker.
        """
        passes, tokens = self._passes, self._original()[0]

        def repeated(part: slice) -> list[Prediction]:
            return self._whole(tokens[part, None].repeat(len(tokens), 1))

        def alone(part: slice) -> list[Prediction]:
            return self._resumed(tokens[part, None].copy(), copy=False)

        def gap() -> float:
            return relative_gap(alone(slice(0, 2))[1].logits, repeated(slice(1, 2))[0].logits)

        run = alone if passes.fast_path_works("single tokens", self._input, gap, self._site) else repeated
        return passes.in_batches(len(tokens), _TOKENS_AT_ONCE, run)

    def _original(self) -> Array:
        """The layer's own output, with a batch axis of length one first."""
        if self._site not in self._recorded:
            self._passes.run_frozen(self._input, self._record)
        return self.layer.layout.rows(self._backend.to_numpy(self._backend.tensors(self._recorded[self._site])[0]))

    def recording(self) -> AbstractContextManager[None]:
        """To be entered around a pass on the same input, which then serves as the recording and saves a pass."""
        backend, recorded = self._backend, self._recorded
        recorded.clear()
        finished: list[CallSite] = []

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            start = len(finished)
            output = call(*args, **kwargs)
            if self._site not in recorded:
                for inner in finished[start:]:
                    recorded.pop(inner, None)
                finished.append(site)
                recorded[site] = backend.map_tensors(lambda tensor: backend.repeated(tensor, 1, copy=True), output)
            return output

        return backend.intercept(handler, {*backend.modules, self._site[0]})

    def _record(self) -> None:
        with self.recording():
            self._backend.run(self._input.batch())

    def _whole(self, outputs: Array) -> list[Prediction]:
        """The plain path: the whole model runs once for each of the layer's outputs, (batch, *the layer's shape)."""
        return [self._whole_once(self.layer.layout.rows(row[None])) for row in outputs]

    def _whole_once(self, output: Array) -> Prediction:
        backend = self._backend

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = call(*args, **kwargs)
            if site != self._site:
                return result
            return backend.with_main_tensor(result, lambda tensor: backend.watch(backend.like(output, tensor))[0])

        with self._passes.running(), backend.intercept(handler, [self._site[0]]):
            return self._passes.predictions(backend.run(self._input.batch()))[0]

    def _resumed(self, outputs: Array, copy: bool) -> list[Prediction]:
        """The fast path: only what follows the layer runs, on all of its outputs at once.

        Without `copy` each recorded tensor is only viewed as a batch, which fails if the model writes into it.
        """
        backend, count = self._backend, len(outputs)
        arranged, waiting = self.layer.layout.rows(outputs), list(self._recorded)

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not waiting or site[0] != waiting[0][0]:
                return call(*args, **kwargs)
            due = waiting.pop(0)
            # A batch of one is no broadcast view, so a write into it would spoil the recording unnoticed.
            copied = (copy or count == 1) and due != self._site
            result = backend.map_tensors(lambda tensor: backend.repeated(tensor, count, copied), self._recorded[due])
            return (
                result if due != self._site else backend.with_main_tensor(result, lambda t: backend.like(arranged, t))
            )

        with self._passes.running(), backend.intercept(handler, {module for module, _ in waiting}):
            return self._passes.predictions(backend.run(self._input.repeated(count), gradients=False))
