"""The tree of module calls in one pass, and the name that users know each call by.

Tracing deals in calls and not in modules, because a module can run more than once: a ResNet block uses one ReLU twice,
with a different output each time. A call that is made while another is running is its child. A few plain functions,
such as the addition that ends a residual block, count as calls too.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from camboard.models.backends.graph import CallSite, Node

Spans = tuple[float, float]  # across and down


@dataclass(eq=False)
class Call:
    """One call of a module or function, with what it read and what it gave.

    Each distinct tensor of the pass has a number. So a call that only hands its input on, as dropout does in eval mode,
    can be recognised: its `value` is among its `reads`.
    """

    site: CallSite
    kind: str  # the module's class name, or "function"
    has_weight_matrix: bool  # whether the module has filters or a weight matrix of its own, its children's aside
    reads: set[int]  # the numbers of the tensors among its arguments
    taken: Node = None  # its first argument's node in the graph of operations
    value: int = -1  # the number of its first output tensor; -1 if it gave none
    node: Node = None  # that output's node in the graph
    shape: tuple[int, ...] | None = None  # of that output without the batch axis; None if it has no such axis
    batch_first: bool = True  # False if the batch is the output's second axis
    span: Spans = (1.0, 1.0)  # see `InsetFrame.spans`; of a convolution or a pooling, over its own input
    children: list["Call"] = field(default_factory=list)

    @property
    def operation(self) -> bool:
        """Whether this is a call of a plain function, such as `torch.relu`, and not of a module."""
        return self.kind == "function"

    @property
    def is_weighted_layer(self) -> bool:
        """Whether it applies weights to an input and calls no other such layer, as a convolution does."""
        helpers = (
            child.operation or re.search("Parametrization|FakeQuant|Observer", child.kind) for child in self.children
        )
        return self.has_weight_matrix and bool(self.reads) and all(helpers)

    def descendants(self) -> list["Call"]:
        """The calls made inside this one, in the order in which they finished."""
        return [call for child in self.children for call in (*child.descendants(), child)]


def call_names(calls: list[Call]) -> dict[CallSite, str]:
    """Gives each call a name of its own for users to see and type. `calls` are in the order in which they finished.

    A module that ran once keeps its name, and `relu#2` is the second call of one that ran more often. A function is
    named after the module that it follows, as in `relu(conv2)`.
    """
    counts = Counter(call.site[0] for call in calls)
    names: dict[CallSite, str] = {}
    latest = ""
    for call in calls:
        module, number = call.site
        if call.operation:
            name = f"{module.strip('_()')}({latest})"
            names[call.site] = f"{name}#{number}" if name in names.values() else name
        else:
            names[call.site] = latest = f"{module}#{number}" if counts[module] > 1 else module
    return names


def alias_names(call: Call, name: str, aliases: Mapping[str, list[str]]) -> tuple[str, ...]:
    """The other names of the call named `name`: each alias of its module, with and without the call's `#2`."""
    suffixes = ("", name.removeprefix(call.site[0]))
    return tuple(sorted({alias + suffix for alias in aliases.get(call.site[0], []) for suffix in suffixes}))


class CallTree:
    """Builds the tree of calls as a framework reports them."""

    def __init__(self) -> None:
        self.root = Call(("", 1), "", False, set())
        self._open = [self.root]

    def enter(self, call: Call) -> None:
        """Notes that a call has begun, as a child of the innermost call that is still running."""
        self._open[-1].children.append(call)
        self._open.append(call)

    def leave(self, value: int, node: Node, shape: tuple[int, ...]) -> None:
        """Notes the output of the innermost running call, which has ended. `shape` includes the batch axis."""
        call = self._open.pop()
        call.value, call.node = value, node
        # The traced batch is one image, so a longer first axis means tokens, which torch's own transformer puts first.
        call.batch_first = not (len(shape) == 3 and shape[0] > 1)
        batch_axis = 0 if call.batch_first else 1
        has_batch_axis = shape[batch_axis : batch_axis + 1] == (1,)
        call.shape = shape[:batch_axis] + shape[batch_axis + 1 :] if has_batch_axis else None
