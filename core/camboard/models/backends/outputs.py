"""Finds the logits behind whatever a model returns.

A model may return a tensor, a tuple or a dict, and it may end in a softmax or a sigmoid. The backends note every
softmax and sigmoid that runs, so an output that one of them made can be followed back to the logits that went into it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camboard.errors import InputError
from camboard.models.backends.base import Backend, OutputActivation
from camboard.models.backends.graph import Graph, Node
from camboard.util.arrays import Array

# The names under which models return their class scores, in order of preference.
_LOGIT_KEYS = ("logits", "logit", "class_logits", "out", "output", "outputs", "scores", "predictions", "pred", "probs")


@dataclass(frozen=True)
class ActivationCall:
    """A softmax or sigmoid that ran during the pass."""

    kind: OutputActivation
    before: Any  # the tensor that went in
    after: Any  # the tensor that came out


def _candidates(output: Any, tensors: Callable[[Any], list[Any]], batch: int) -> list[Any]:
    """The tensors in a model's output that contain one number per image and class."""
    fields = output._asdict() if hasattr(output, "_asdict") else getattr(output, "__dict__", None)
    named = output if isinstance(output, Mapping) else fields or {}
    found = next((tensors(named[key]) for key in _LOGIT_KEYS if key in named and tensors(named[key])), None)
    found = found or tensors(output) or tensors(dict(named))
    fitting = [tensor for tensor in found if _one_per_class(tuple(tensor.shape), batch)]
    if not fitting:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in found[:4]) or type(output).__name__
        raise InputError(f"The model returns {shapes}, not a classifier's (batch, classes) scores.")
    return fitting


def _one_per_class(shape: tuple[int, ...], batch: int) -> bool:
    """Whether the shape is (batch, classes), apart from any axes of length 1."""
    if batch == 1:
        return sum(side > 1 for side in shape) <= 1 and 0 not in shape
    return shape[:1] == (batch,) and sum(side > 1 for side in shape[1:]) <= 1


def _position_of_logits(nodes: Sequence[Node], graph: Graph) -> int:
    """Tells which of several outputs is the logits, as when a model returns its features too.

    It is the only one that has a matrix product or a convolution of its own, which no other output went through.
    """
    # Outputs that share a node count once, as do logits and their own softmax.
    places = list({node or at: at for at, node in enumerate(nodes)}.values())
    if len(places) > 1:
        ancestors = {at: set(graph.ancestors(nodes[at])) for at in places}
        uses = Counter(node for found in ancestors.values() for node in found)
        places = [at for at in places if any(uses[node] == 1 and graph.multiplies(node) for node in ancestors[at])]
    if len(places) != 1:
        raise InputError(
            f"The model returns {len(nodes)} outputs that could be its class scores. "
            "In a recipe, wrap it to return only the one to explain, or a dict with the key 'logits'."
        )
    return places[0]


def find_logits(
    output: Any, seen: Sequence[ActivationCall], backend: Backend, graph: Graph, batch: int
) -> tuple[Any, OutputActivation]:
    """The tensor of logits behind a model's output, and the activation that the model had applied to it.

    `seen` are the softmaxes and sigmoids that ran, and `batch` is the number of images. Raises InputError if no output
    looks like class scores, or if it cannot tell which of several is meant.
    """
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
            # The model may have taken the log of a softmax, or the exponential of a log-softmax.
            pairs = ((output, after), (np.exp(output), after), (output, np.exp(after)))
            if any(np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True) for a, b in pairs):
                tensor, kind = activation_call.before, activation_call.kind
    return tensor, kind


def are_probabilities(outputs: Array) -> bool:
    """Whether each row of (batch, classes) outputs is non-negative and sums to 1.

    That is true of an average of softmaxes or of a hand-written one, and next to never of logits.
    """
    return outputs.shape[1] > 1 and outputs.min() >= 0 and bool(np.abs(outputs.sum(1) - 1).max() < 1e-5)
