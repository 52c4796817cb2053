"""A Keras pass as one TensorFlow graph. It takes a second or two to make, and then runs several times as fast."""

import contextvars
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from camboard.data.input_values import InputBatch
from camboard.models.backends.base import Differentiated, Weigh
from camboard.models.backends.graph import INPUT, CallSite
from camboard.models.backends.keras3.operations import OperationLog, is_float
from camboard.models.backends.outputs.choosing import ActivationCall
from camboard.models.backends.outputs.reading import Reading, read_output
from camboard.models.backends.scorer import Pass

if TYPE_CHECKING:
    from camboard.models.backends.keras3.backend import KerasBackend


class CompiledPass:
    """A forward pass on any number of inputs like `example`, and a backward pass to the `sites` if there are any.

    The output is read by the same code as in an eager pass. The graph calls back for that between its two halves, since
    the target, and so the start of the backward pass, may depend on the prediction.
    """

    def __init__(self, backend: "KerasBackend", example: InputBatch, sites: Sequence[CallSite]) -> None:
        self._backend, self._sites, self._order = backend, list(sites), example.order
        self._seeds_for: Callable[[Sequence[Any]], list[Any]] = list
        one = example.arranged
        function = tf.function(self._trace, autograph=False)
        self._graph = function.get_concrete_function(tf.TensorSpec((None, *one.shape[1:]), one.dtype))

    def __call__(self, batch: InputBatch, weigh: Weigh) -> Differentiated:
        """Runs the graph, inside the backend's `running`."""
        backend, context = self._backend, contextvars.copy_context()

        def seeds_for(ends: Sequence[Any]) -> list[Any]:
            run, read = self._read(ends, batch)
            [seed], [start] = read.pull_back(weigh(run)), read.tensors
            return [backend.like(seed, end) if end is start else tf.zeros_like(end) for end in ends]

        # TensorFlow calls back on a thread of its own, which does not have this one's wiring.
        self._seeds_for = lambda ends: context.run(seeds_for, ends)
        try:
            ends, outputs, gradients = self._graph(tf.convert_to_tensor(np.ascontiguousarray(batch.arranged)))
        finally:
            self._seeds_for = list
        return (
            self._read(ends, batch)[0],
            {site: backend.to_numpy(outputs[at]) for at, site in enumerate(self._sites) if site != INPUT},
            {site: None if g is None else backend.to_numpy(g) for site, g in zip(self._sites, gradients, strict=True)},
        )

    def _trace(self, images: Any) -> tuple[list[Any], list[Any], list[Any]]:
        """Builds the graph. Its `ends` are the model's outputs, and what came before and after each softmax."""
        backend, watched = self._backend, {INPUT: images}
        log = OperationLog(self._order == "channels first", linked=False)
        tape = tf.GradientTape(watch_accessed_variables=False)

        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            def keep(tensor: Any) -> Any:
                tape.watch(watched.setdefault(site, tf.identity(tensor)))
                return watched[site]

            output = call(*args, **kwargs)
            return backend.with_main_tensor(output, keep) if site in self._sites else output

        with tape, log.listening(), backend.intercept(handler, {site[0] for site in self._sites if site != INPUT}):
            if INPUT in self._sites:
                tape.watch(images)
            output = backend.call_network(images)
        self._structure = tf.nest.map_structure(lambda _: None, output)
        outputs = tf.nest.flatten(output)
        # Most softmaxes and sigmoids are inside the model, and to hand those out would be slow.
        calls = [
            call
            for call in log.activation_calls
            if any(call.after.shape[1:].num_elements() == one.shape[1:].num_elements() for one in outputs)
        ]
        self._kinds = [call.kind for call in calls]
        ends = [*outputs, *(tensor for call in calls for tensor in (call.before, call.after))]
        sources = [watched[site] for site in self._sites]
        if not sources:
            return ends, [], []
        seeds = tf.py_function(lambda *values: self._seeds_for(values), ends, [end.dtype for end in ends])
        starts = [
            (end, tf.ensure_shape(seed, end.shape)) for end, seed in zip(ends, seeds, strict=True) if is_float(end)
        ]
        gradients = tape.gradient([end for end, _ in starts], sources, [seed for _, seed in starts])
        return ends, sources, [None if g is None else tf.convert_to_tensor(g) for g in gradients]

    def _read(self, ends: Sequence[Any], batch: InputBatch) -> tuple[Pass, Reading]:
        count = len(ends) - 2 * len(self._kinds)
        output = tf.nest.pack_sequence_as(self._structure, ends[:count])
        calls = list(map(ActivationCall, self._kinds, ends[count::2], ends[count + 1 :: 2]))
        no_graph = OperationLog(False, linked=False)
        read = read_output(output, calls, self._backend, no_graph, len(batch), batch.size)
        run = Pass(read.logits, read.form, read.boxes, set(), no_graph, None, None, lambda _, at: [None] * len(at))
        return run, read
