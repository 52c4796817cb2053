"""Running only what follows a layer. Earlier modules answer from a recording, so skip connections stay right."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from camboard.models.backends.base import Pass, Runner
from camboard.models.backends.graph import Site
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array


class Resumption:
    """Call it within a session. Outputs are the layer's own, for a batch."""

    def __init__(self, runner: Runner, planes: Array, layer: Layer) -> None:
        self.planes, self.layer = planes, layer
        self._runner, self._site = runner, layer.site
        self._recorded: dict[Site, Any] = {}

    @property
    def recorded(self) -> bool:
        return self._site in self._recorded

    @property
    def output(self) -> Array:
        return self._runner.to_numpy(self._runner.tensors(self._recorded[self._site])[0])

    def recording(self) -> AbstractContextManager[None]:
        """To be entered around one pass on the input."""
        runner, recorded = self._runner, self._recorded
        recorded.clear()
        finished: list[Site] = []

        def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            start = len(finished)
            output = call(*args, **kwargs)
            if self._site not in recorded:
                for inner in finished[start:]:
                    recorded.pop(inner, None)
                finished.append(site)
                recorded[site] = runner.map_tensors(lambda tensor: runner.repeated(tensor, 1, copy=True), output)
            return output

        return runner.intercept(handler, {*runner.modules, self._site[0]})

    def plainly(self, output: Array) -> Pass:
        """The whole model, on one image, with the layer's output replaced."""
        runner = self._runner

        def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = call(*args, **kwargs)
            if site != self._site:
                return result
            return runner.with_first(result, lambda tensor: runner.watch(runner.like(output, tensor))[0])

        with runner.intercept(handler, [self._site[0]]):
            return runner.run(self.planes[None])

    def quickly(self, outputs: Array, copy: bool) -> Pass:
        """Without `copy` the recordings are only viewed as a batch, which fails if the model writes into them."""
        runner, count = self._runner, len(outputs)
        waiting = list(self._recorded)

        def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not waiting or site[0] != waiting[0][0]:
                return call(*args, **kwargs)
            due = waiting.pop(0)
            # A batch of one is no broadcast view, so a write into it would spoil the recording unnoticed.
            copied = (copy or count == 1) and due != self._site
            result = runner.map_tensors(lambda tensor: runner.repeated(tensor, count, copied), self._recorded[due])
            return result if due != self._site else runner.with_first(result, lambda t: runner.like(outputs, t))

        with runner.intercept(handler, {module for module, _ in waiting}):
            return runner.run(np.broadcast_to(self.planes, (count, *self.planes.shape)), gradients=False)
