"""From what a model returns to its logits, whether or not it ends in a softmax or a sigmoid."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camboard.errors import InputError
from camboard.models.backends.base import Backend, OutputActivation
from camboard.models.backends.graph import Graph, Node
from camboard.util.arrays import Array

_LOGIT_KEYS = ("logits", "logit", "class_logits", "out", "output", "outputs", "scores", "predictions", "pred", "probs")


@dataclass(frozen=True)
class ActivationCall:
    """A softmax or sigmoid that ran during the pass."""

    kind: OutputActivation
    before: Any
    after: Any


def _candidates(output: Any, tensors: Callable[[Any], list[Any]], batch: int) -> list[Any]:
    """The tensors in a model's output that hold one number per image and class."""
    fields = output._asdict() if hasattr(output, "_asdict") else getattr(output, "__dict__", None)
    named = output if isinstance(output, Mapping) else fields or {}
    found = next((tensors(named[key]) for key in _LOGIT_KEYS if key in named and tensors(named[key])), None)
    found = found or tensors(output) or tensors(dict(named))
    fitting = [tensor for tensor in found if _holds_classes(tuple(tensor.shape), batch)]
    if not fitting:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in found[:4]) or type(output).__name__
        raise InputError(f"The model returns {shapes}, not a classifier's (batch, classes) scores.")
    return fitting


def _holds_classes(shape: tuple[int, ...], batch: int) -> bool:
    if batch == 1:
        return sum(side > 1 for side in shape) <= 1 and 0 not in shape
    return shape[:1] == (batch,) and sum(side > 1 for side in shape[1:]) <= 1


def _position_of_logits(nodes: Sequence[Node], graph: Graph) -> int:
    """Of (features, logits) in any order: the one output that has a layer of its own, which no other went through."""
    places = {node or at: at for at, node in enumerate(nodes)}
    if len(places) > 1:
        lineages = {at: set(graph.ancestors(nodes[at])) for at in places.values()}
        shared = Counter(node for lineage in lineages.values() for node in lineage)
        places = {
            at: at for at, lineage in lineages.items() if any(shared[n] == 1 and graph.multiplies(n) for n in lineage)
        }
    if len(places) != 1:
        raise InputError(
            f"The model returns {len(nodes)} outputs that could be its class scores. "
            "In a recipe, wrap it to return only the one to explain, or a dict with the key 'logits'."
        )
    return next(iter(places.values()))


def find_logits(
    output: Any, seen: Sequence[ActivationCall], backend: Backend, graph: Graph, batch: int
) -> tuple[Any, OutputActivation]:
    behind = [
        _before_activation(tensor, seen, backend.to_numpy) for tensor in _candidates(output, backend.tensors, batch)
    ]
    if backend.output_position is None or backend.output_position >= len(behind):
        backend.output_position = _position_of_logits([backend.node(tensor) for tensor, _ in behind], graph)
    return behind[backend.output_position]


def _before_activation(
    tensor: Any, seen: Sequence[ActivationCall], to_numpy: Callable[[Any], Array]
) -> tuple[Any, OutputActivation]:
    """The logits behind an output, and what had been applied to them. They are matched by value."""
    kind: OutputActivation = "none"
    for activation_call in reversed(seen):
        if np.prod(tuple(activation_call.after.shape)) != np.prod(tuple(tensor.shape)):
            continue
        output, after = to_numpy(tensor).ravel(), to_numpy(activation_call.after).ravel()
        with np.errstate(all="ignore"):
            pairs = ((output, after), (np.exp(output), after), (output, np.exp(after)))
            if any(np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True) for a, b in pairs):
                tensor, kind = activation_call.before, activation_call.kind
    return tensor, kind


def are_probabilities(outputs: Array) -> bool:
    """True of an average of softmaxes or a hand-written one, and next to never of logits."""
    return outputs.shape[1] > 1 and outputs.min() >= 0 and bool(np.abs(outputs.sum(1) - 1).max() < 1e-5)
