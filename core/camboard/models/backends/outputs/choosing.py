"""Finds the tensor to explain among a model's outputs, and tells from the graph what kind of output it is.

A model may return a tensor, a tuple or a dict, and it may end in a softmax or a sigmoid. The backends note every
softmax and sigmoid that runs, so an output that one of them made can be followed back to the logits that went into it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camboard.errors import InputError
from camboard.models.backends.graph import Graph
from camboard.models.backends.scorer import Scorer
from camboard.models.backends.wiring import OutputActivation
from camboard.options import option
from camboard.util.arrays import Array
from camboard.util.text import listed

# The names under which models return their class scores, in order of preference.
_LOGIT_KEYS = ("logits", "logit", "class_logits", "out", "output", "outputs", "scores", "predictions", "pred", "probs")
# These match the names of operations in both frameworks' graphs.
_SQUASHES = re.compile("(?i)^(sigmoid|softmax)")
_BENDS = re.compile("(?i)elu|silu|swish|mish|tanh|threshold|norm|sqrt|erf|sigmoid")
_RESCALES = re.compile("^(Mul|Add|Div|RealDiv|Sub)")
_PICKS = re.compile("(?i)^(a?max|topk|sort)(backward|v2|$)")


@dataclass(frozen=True)
class ActivationCall:
    """A softmax or sigmoid that ran during the pass."""

    kind: OutputActivation
    before: Any  # the tensor that went in
    after: Any  # the tensor that came out


def parts_of(output: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """The parts of a dict, tuple or dataclass, by key or position. `names` are the model's own for its positions."""
    if isinstance(output, Mapping):
        return {str(key): value for key, value in output.items()}
    if isinstance(output, list | tuple):
        keys = getattr(output, "_fields", names)
        return dict(zip(keys if len(keys) == len(output) else map(str, range(len(output))), output, strict=True))
    return {} if hasattr(output, "shape") else dict(getattr(output, "__dict__", {}))


def part_named(output: Any, name: str, backend: Scorer) -> Any:
    """The part of the output with this key or position, or with a path such as "heads.1". None if there is none."""
    parts = parts_of(output, backend.output_names)
    if name in parts:
        return parts[name]
    if name.isdecimal() and int(name) < len(parts):
        return list(parts.values())[int(name)]
    first, dot, rest = name.partition(".")
    return part_named(part_named(output, first, backend), rest, backend) if dot else None


def named_tensors(output: Any, backend: Scorer, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each floating-point tensor in the output, with the name that --output takes for it."""
    if hasattr(output, "shape"):
        yield from ((path, tensor) for tensor in backend.tensors(output))
    elif path.count(".") < 3:  # an object may refer to itself
        for key, part in parts_of(output, backend.output_names).items():
            yield from named_tensors(part, backend, f"{path}.{key}" if path else key)


def described(tensors: Mapping[str, Any]) -> str:
    """The names and shapes of these outputs, for a message."""
    return listed((f"{name} {tuple(tensor.shape)}".strip() for name, tensor in tensors.items()), 8)


def choose(
    tensors: Mapping[str, Any], seen: Sequence[ActivationCall], backend: Scorer, graph: Graph, batch: int
) -> tuple[str, tuple[str, ...]]:
    """The name of the output to explain, and those of the others. Raises InputError, to ask, if several could be meant.

    An output stands out by its name, such as "logits", or by being the only one with a head, as beside features.
    A vector comes before a map, such as a classifier's own attention map or reconstruction.
    """
    behind = {name: before_activation(tensor, seen, backend)[0] for name, tensor in tensors.items()}
    # Logits and their own softmax count once.
    distinct = list({id(tensor): name for name, tensor in reversed(behind.items())}.values())[::-1]
    chosen = [key for key in _LOGIT_KEYS if key in tensors][:1] or distinct
    if len(chosen) > 1:
        headed = [name for name in chosen if has_head(last_steps(behind[name], backend, graph))]
        vectors = [name for name in headed if is_vector(tuple(behind[name].shape), batch)]
        chosen = vectors or headed
    if len(chosen) != 1:
        raise InputError(
            f"The model returns {len(tensors)} outputs: {described(tensors)}. "
            f"Choose the one to explain with {option('output')}."
        )
    return chosen[0], tuple(name for name in distinct if behind[name] is not behind[chosen[0]])


def is_vector(shape: tuple[int, ...], batch: int) -> bool:
    """Whether the shape is (batch, values), apart from any axes of length 1."""
    if batch == 1:
        return sum(side > 1 for side in shape) <= 1 and 0 not in shape
    return shape[:1] == (batch,) and sum(side > 1 for side in shape[1:]) <= 1


def last_steps(tensor: Any, backend: Scorer, graph: Graph) -> list[str]:
    """The names of the operations that lie between the tensor and the last matrix products or convolutions."""
    return [graph.operation(node) for node in graph.since_weights(backend.node(tensor))]


def has_head(steps: Sequence[str]) -> bool:
    """Whether an output with these `last_steps` could be logits. Features end in an activation or a normalisation."""
    return not any(map(_BENDS.search, steps))


def before_activation(tensor: Any, seen: Sequence[ActivationCall], backend: Scorer) -> tuple[Any, OutputActivation]:
    """The tensor before an output's softmax or sigmoid, and which it was. The `seen` calls are matched by value."""
    kind: OutputActivation = "none"
    for activation_call in reversed(seen):
        if np.prod(tuple(activation_call.after.shape)) != np.prod(tuple(tensor.shape)):
            continue
        output, after = backend.to_numpy(tensor).ravel(), backend.to_numpy(activation_call.after).ravel()
        with np.errstate(all="ignore"):
            # The model may have taken the log of a softmax, or the exponential of a log-softmax.
            pairs = ((output, after), (np.exp(output), after), (output, np.exp(after)))
            if any(np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True) for a, b in pairs):
                tensor, kind = activation_call.before, activation_call.kind
    return tensor, kind


def is_squashed(values: Array, steps: Sequence[str]) -> bool:
    """Whether values with these `last_steps` come from a sigmoid, and are in its range but for a resize's overshoot."""
    return bool(-0.25 <= values.min() <= values.max() <= 1.25) and any("igmoid" in step for step in steps)


def probabilities_kind(values: Array, steps: Sequence[str]) -> OutputActivation:
    """Whether (batch, classes, ...) values with no logits behind them are probabilities, such as a mean of several.

    Raises InputError if the model returns only its top probability, since that is of another class in each image.
    """
    if not 0 <= values.min() <= values.max() <= 1 + 1e-6:
        return "none"
    if values.shape[1] > 1 and np.abs(values.sum(1) - 1).max() < 1e-5:
        return "shares"
    squashes = list(filter(_SQUASHES.search, steps))
    if not squashes or not has_head([step for step in steps if step not in squashes]):
        return "none"
    if len(squashes) == 1 and "igmoid" in squashes[0] and any(map(_RESCALES.search, steps)):
        return "none"  # one sigmoid, stretched over the range of a value such as an age
    if values.shape[1] == 1 and any(map(_PICKS.search, steps)) and any("oftmax" in step for step in squashes):
        raise InputError(
            "The model returns only its confidence in the class that it picked, and no logits. "
            "In a recipe, make it return the logits of all classes."
        )
    return "chances"
