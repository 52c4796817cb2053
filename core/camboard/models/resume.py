"""Running only what follows a layer. Earlier modules answer from a recording, so skip connections stay right."""

from collections.abc import Callable
from typing import Any

import numpy as np

from camboard.arrays import Array
from camboard.models.layers import Site
from camboard.models.runner import Pass, Runner


class Resumption:
    """Call it within a session. Outputs are the layer's own, for a batch."""

    def __init__(self, runner: Runner, planes: Array, site: Site) -> None:
        self._runner, self._planes, self._site = runner, planes, site
        self._recorded: dict[Site, Any] = {}
        self.output = self._record()

    def _record(self) -> Array:
        runner, recorded = self._runner, self._recorded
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

        with runner.intercept(handler, {*runner.modules, self._site[0]}):
            runner.run(self._planes[None])
        return runner.to_numpy(runner.tensors(recorded[self._site])[0])

    def plainly(self, output: Array) -> Pass:
        """The whole model, on one image, with the layer's output replaced."""
        runner = self._runner

        def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = call(*args, **kwargs)
            if site != self._site:
                return result
            return runner.with_first(result, lambda tensor: runner.watch(runner.like(output, tensor))[0])

        with runner.intercept(handler, [self._site[0]]):
            return runner.run(self._planes[None])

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
            return runner.run(np.broadcast_to(self._planes, (count, *self._planes.shape)), gradients=False)
