"""The tree of module calls in one pass, and the name that users know each call by."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from camboard.models.backends.graph import CallSite, Node


@dataclass(eq=False)
class Call:
    """One call of a module or function. Values are told apart by number, so that a pass-through is recognised."""

    site: CallSite
    kind: str
    has_weight_matrix: bool  # holds a kernel or a matrix of its own
    reads: set[int]
    taken: Node = None  # its first argument, in the graph
    value: int = -1
    node: Node = None
    shape: tuple[int, ...] | None = None  # of one image's output
    batch_first: bool = True
    children: list["Call"] = field(default_factory=list)

    @property
    def operation(self) -> bool:
        return self.kind == "function"

    def descendants(self) -> list["Call"]:
        """The calls made inside this one, in the order in which they finished."""
        return [call for child in self.children for call in (*child.descendants(), child)]


def call_names(calls: list[Call]) -> dict[CallSite, str]:
    """`relu#2` for a module's second call; `relu(conv2)` for a function, by the module that it follows."""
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


def spellings(call: Call, name: str, aliases: Mapping[str, list[str]]) -> tuple[str, ...]:
    ends = ("", name.removeprefix(call.site[0]))
    return tuple(sorted({alias + end for alias in aliases.get(call.site[0], []) for end in ends}))


class CallTree:
    """Builds the tree of calls as a framework reports them."""

    def __init__(self) -> None:
        self.root = Call(("", 1), "", False, set())
        self._open = [self.root]

    def enter(self, call: Call) -> None:
        self._open[-1].children.append(call)
        self._open.append(call)

    def leave(self, value: int, node: Node, shape: tuple[int, ...]) -> None:
        call = self._open.pop()
        call.value, call.node = value, node
        call.batch_first = not (len(shape) == 3 and shape[0] > 1)  # torch's own transformer puts tokens first
        at = 0 if call.batch_first else 1
        call.shape = shape[:at] + shape[at + 1 :] if shape[at : at + 1] == (1,) else None
