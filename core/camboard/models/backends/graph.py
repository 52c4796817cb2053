"""The graph of operations behind one pass, in a form that both frameworks can give."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable

Node = Hashable


class Graph(ABC):
    @abstractmethod
    def parents(self, node: Node) -> Iterable[Node]: ...

    @abstractmethod
    def multiplies(self, node: Node) -> bool:
        """Whether it is a matrix product or a convolution."""

    def ancestors(self, node: Node, stops: Collection[Node] = ()) -> list[Node]:
        """The node and all that it was computed from, parents first. The walk goes no further than `stops`."""
        order: dict[Node, None] = {}
        pending = [(node, False)] * (node is not None)
        while pending:
            current, expanded = pending.pop()
            if expanded or current in stops:
                order[current] = None
            elif current not in order:
                pending += [(current, True), *((parent, False) for parent in self.parents(current))]
        return list(order)


# A module's name, and which of its calls in a pass is meant, counting from 1.
CallSite = tuple[str, int]

Resolution = tuple[int, int]
