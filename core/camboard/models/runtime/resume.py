"""Running only what follows a layer. Earlier modules answer from a recording, so skip connections stay right."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from camboard.models.backends.base import Backend, Pass
from camboard.models.backends.graph import CallSite
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array


class PartialPass:
    """Call it within a session. Outputs are the layer's own, for a batch."""

    def __init__(self, backend: Backend, input_tensor: Array, layer: Layer) -> None:
        self.input_tensor, self.layer = input_tensor, layer
        self._backend, self._site = backend, layer.site
        self._recorded: dict[CallSite, Any] = {}

    @property
    def recorded(self) -> bool:
        return self._site in self._recorded

    @property
    def output(self) -> Array:
        return self._backend.to_numpy(self._backend.tensors(self._recorded[self._site])[0])

    def recording(self) -> AbstractContextManager[None]:
        """To be entered around one pass on the input."""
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

    def plainly(self, output: Array) -> Pass:
        """The whole model, on one image, with the layer's output replaced."""
        backend = self._backend

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = call(*args, **kwargs)
            if site != self._site:
                return result
            return backend.with_first(result, lambda tensor: backend.watch(backend.like(output, tensor))[0])

        with backend.intercept(handler, [self._site[0]]):
            return backend.run(self.input_tensor[None])

    def quickly(self, outputs: Array, copy: bool) -> Pass:
        """Without `copy` the recordings are only viewed as a batch, which fails if the model writes into them."""
        backend, count = self._backend, len(outputs)
        waiting = list(self._recorded)

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not waiting or site[0] != waiting[0][0]:
                return call(*args, **kwargs)
            due = waiting.pop(0)
            # A batch of one is no broadcast view, so a write into it would spoil the recording unnoticed.
            copied = (copy or count == 1) and due != self._site
            result = backend.map_tensors(lambda tensor: backend.repeated(tensor, count, copied), self._recorded[due])
            return result if due != self._site else backend.with_first(result, lambda t: backend.like(outputs, t))

        with backend.intercept(handler, {module for module, _ in waiting}):
            return backend.run(np.broadcast_to(self.input_tensor, (count, *self.input_tensor.shape)), gradients=False)
