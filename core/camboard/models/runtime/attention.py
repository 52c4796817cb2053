"""Finds a transformer's attention matrices, and their gradients, in the graph of a pass.

No module needs to return them, and no architecture is known by name. An attention matrix is the output of a softmax
that lies between the input and the logits. Its row i says how much token i takes from each of the tokens.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from camboard.data.input_values import InputValues
from camboard.data.targets import Target
from camboard.errors import InputError
from camboard.models.backends.base import Handler
from camboard.models.backends.graph import CallSite, Node
from camboard.models.backends.scorer import Pass
from camboard.models.runtime.passes import Passes
from camboard.models.tracing.flow import DataFlow
from camboard.models.tracing.layout import Layout
from camboard.util.arrays import Array

_NO_ATTENTION = "This method reads a transformer's attention, and this model has none."
_OTHER_ATTENTION = (
    "This method needs a plain vision transformer, in which every block attends over the same patches. "
    "This model's attention is in windows, changes size, or is of another kind. Use Grad-CAM."
)


@dataclass(frozen=True)
class _Matrix:
    """One attention matrix of one pass."""

    values: Array  # (heads, queries, tokens)
    handle: Any
    place: int  # in the order of the pass


class Attention:
    """The attention of a plain vision transformer on one input. Raises InputError for any other model.

    `blocks` has each block's matrix, averaged over its heads, as (tokens, tokens). `read` says how much the model's
    head takes from each token of the last block, (tokens,), and sums to 1.
    """

    def __init__(self, passes: Passes, inputs: InputValues) -> None:
        self._passes, self._backend, self._input = passes, passes.backend, inputs
        self.blocks: list[Array] = []
        self.read: Array = np.empty(0)
        self._ends: list[CallSite] = []  # the call that ends each block
        self._pooled = False  # whether one more attention pools the tokens, as in SigLIP
        passes.run_frozen(inputs, self._find)
        self._layout = self._token_layout(len(self.read))

    def on_patches(self, values: Array) -> Array:
        """A value for each token as a (height, width) map, without the class token and its like."""
        return np.array(self._layout.maps(values[None, :, None])[0, 0], np.float32)

    def early_exit_gradients(self, target: Target) -> Iterator[Array]:
        """For each block, the target's gradient at its attention if the head read that block in place of the last.

        Each is (heads, queries, tokens), and costs a pass. The head is given the mean of the block's tokens. A head
        that pools by attention is given the tokens themselves, and the gradient is that of its own attention.
        """
        for block in range(len(self._ends)):
            yield self._passes.run_frozen(self._input, partial(self._early_exit_gradient, block, target))

    def _early_exit_gradient(self, block: int, target: Target) -> Array:
        backend, kept = self._backend, []

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            output = call(*args, **kwargs)
            if site == self._ends[block]:
                tokens = backend.tensors(output)[0]
                token_axis = list(tokens.shape).index(len(self.read))
                kept.append(tokens * 1 if self._pooled else backend.averaged(tokens, token_axis))
            return backend.with_main_tensor(output, lambda _: kept[0]) if site == self._ends[-1] else output

        # The later blocks no longer lead to the logits, so the matrix that is wanted is the last one that does.
        run, _, matrices = self._run(handler, [self._ends[block][0], self._ends[-1][0]])
        return _gradient(run, self._passes.output_gradient(run, [target]), matrices[-1])

    def _run(self, handler: Handler, names: list[str]) -> tuple[Pass, DataFlow, list[_Matrix]]:
        """Runs a pass, and gives the attention matrices that lead to its logits, in order."""
        backend = self._backend
        with backend.input_in_graph(), backend.unfused_attention(), backend.intercept(handler, set(names)):
            run = backend.run(self._input.batch())
        flow, matrices = DataFlow(run.graph, run.source, run.end), []
        for node, place in flow.order.items():
            if (found := run.graph.softmax(node)) and found[0].ndim > 2:
                values, handle = found
                if values.ndim > 3 and values.size > np.prod(values.shape[-3:]):  # several windows
                    raise InputError(_OTHER_ATTENTION)
                matrices.append(_Matrix(values.reshape(values.shape[-3:]), handle, place))
        if not matrices:
            raise InputError(_NO_ATTENTION if flow.order else "No gradient reaches this model's input.")
        return run, flow, matrices

    def _find(self) -> None:
        backend = self._backend
        outputs: dict[Node, tuple[CallSite, tuple[int, ...]]] = {}  # the first call to give each value, with its shape

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            output = call(*args, **kwargs)
            for tensor in backend.tensors(output)[:1]:
                outputs.setdefault(backend.node(tensor), (site, tuple(tensor.shape)))
            return output

        run, flow, matrices = self._run(handler, list(backend.modules))
        queries, count = matrices[-1].values.shape[1:]
        self._pooled = queries != count
        blocks = matrices[:-1] if self._pooled else matrices
        if not blocks or any(block.values.shape[1:] != (count, count) for block in blocks):
            raise InputError(_OTHER_ATTENTION)
        # All that the model knows passes through a block's output, so that is a cut. The final norm is one too.
        cuts = {
            flow.order[node]: site
            for node, (site, shape) in outputs.items()
            if node in flow.order and flow.is_cut(node) and len(shape) == 3 and count in shape[:2]
        }
        places = [*(block.place for block in blocks), matrices[-1].place if self._pooled else len(flow.order)]
        after = [[cuts[at] for at in sorted(cuts) if start < at < stop] for start, stop in pairwise(places)]
        if not all(after):
            raise InputError(_OTHER_ATTENTION)
        # The last block ends as many cuts after its attention as the one before it does.
        self._ends = [*(own[-1] for own in after[:-1]), after[-1][: len(after[-2]) if after[1:] else None][-1]]
        self.blocks = [block.values.mean(0) for block in blocks]
        if self._pooled:
            self.read = matrices[-1].values.mean((0, 1))
        else:
            # The head reads the tokens whose rows get a gradient: the class token, or all of them if it pools them.
            direction = np.random.default_rng(0).standard_normal(run.logits.shape)
            is_read = np.asarray(_gradient(run, direction, blocks[-1]).any((0, 2)))
            self.read = is_read / (is_read.sum() or 1)

    def _token_layout(self, count: int) -> Layout:
        """Where each of so many tokens lies, as tracing found for the last layer that has them."""
        for layer in reversed(self._passes.structure(self._input).layers):
            layout = layer.layout
            if len(layout.shape) == 2 and layout.channels_at == "last" and layout.shape[0] == count:
                return replace(layout, shape=(count, 1))
        raise InputError(_OTHER_ATTENTION)


def _gradient(run: Pass, weights: Array, matrix: _Matrix) -> Array:
    [found] = run.vjp(weights, [matrix.handle])
    return np.zeros_like(matrix.values) if found is None else found.reshape(matrix.values.shape)
