"""The graph of operations behind one pass, in a form that both frameworks can give."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from camboard.data.geometry import WHOLE, Frame
from camboard.util.arrays import Array

# One value that a pass computed, in whatever form the backend chooses. None stands for a value outside the graph.
Node = Hashable
_MULTIPLIES = re.compile("^(Add|B|Badd)?[Mm][mv]|^Linear|Gemm|MatMul|Conv(?!ert)|Einsum|[CE]\\w*[Dd]ist")


class Graph(ABC):
    """Tells which values of a pass were computed from which."""

    @abstractmethod
    def parents(self, node: Node) -> Iterable[Node]:
        """The nodes that this one was directly computed from."""

    @abstractmethod
    def operation(self, node: Node) -> str:
        """The framework's name for the operation that made the node's value."""

    @abstractmethod
    def softmax(self, node: Node) -> tuple[Array, Any] | None:
        """If a softmax made the node's value: that value, and a handle on it for `Pass.vjp`."""

    @abstractmethod
    def pooled_frame(self, node: Node) -> Frame:
        """If a pooling made the node's value, its `frame_of_windows`. Else it is the whole."""

    def since_weights(self, node: Node) -> set[Node]:
        """The node and what it was computed from, back to the last matrix products or convolutions and without them."""
        found: set[Node] = set()
        pending = [] if node is None else [node]
        while pending:
            if (current := pending.pop()) not in found and not _MULTIPLIES.search(self.operation(current)):
                found.add(current)
                pending += self.parents(current)
        return found

    def ancestors(self, node: Node, stops: Collection[Node] = ()) -> list[Node]:
        """The node and all that it was computed from, parents first. The walk goes no further than `stops`."""
        order: dict[Node, None] = {}
        # Each node is taken up twice: first to queue its parents, and then, once they are listed, to be listed itself.
        pending = [] if node is None else [(node, False)]
        while pending:
            current, expanded = pending.pop()
            if expanded or current in stops:
                order[current] = None
            elif current not in order:
                pending += [(current, True), *((parent, False) for parent in self.parents(current))]
        return list(order)


def frame_of_windows(
    sides: Sequence[int], window: Sequence[int], stride: Sequence[int], padding: Sequence[int], rounds_up: bool
) -> Frame:
    """The part of its input that a pooling's windows cover, if they leave its last rows out or reach past them.

    The arguments give the height first. Padded windows that overlap are taken to cover the whole, and what is added
    or lost evenly on both sides is not counted here.

    >>> [frame_of_windows((8, 5), (2, 2), (2, 2), (0, 0), rounds_up).right for rounds_up in (False, True)]
    [0.8, 1.2]
    """
    side, size, step, pad = (np.resize(one, 2)[::-1] for one in (sides, window, stride, padding))
    # A window of 4 with a stride of 2 and a padding of 1 lies as a plain one of 2 does.
    overlap = np.clip((size - step) // 2, 0, pad)
    size, pad = size - 2 * overlap, pad - overlap
    if (size != step).any() and (pad.any() or rounds_up):
        return WHOLE
    left_over = (side + 2 * pad - size) % step
    end = side + pad + (-left_over % step if rounds_up else -left_over)
    edges = np.where(left_over == 0, [[0], [1]], [-pad / side, end / side])
    return Frame(*edges.ravel().tolist())


# A module's name, and which of its calls in a pass is meant, counting from 1.
CallSite = tuple[str, int]
INPUT: CallSite = ("", 0)  # stands for the input itself, where a gradient is asked for

# A feature map's height and width.
Resolution = tuple[int, int]
