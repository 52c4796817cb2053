"""How values flowed through one pass, read from the framework's graph of operations."""

from collections.abc import Collection

from camboard.models.backends.graph import Graph, Node


class DataFlow:
    """The paths from a pass's input to its logits. Empty when the graph does not join the two."""

    def __init__(self, graph: Graph, source: Node, logits: Node) -> None:
        self._graph, self._logits = graph, logits
        self.order: dict[Node, int] = {}
        furthest: dict[Node, int] = {}
        for node in graph.ancestors(logits):
            parents = [parent for parent in graph.parents(node) if parent in self.order]
            if parents or node == source:
                self.order[node] = len(self.order)
                furthest |= dict.fromkeys(parents, self.order[node])
        self._cuts, reach = set(), 0
        for node, at in self.order.items():
            if reach <= at:
                self._cuts.add(node)
            reach = max(reach, furthest.get(node, at))

    def carries(self, node: Node) -> bool:
        """Whether it comes from the input and reaches the logits."""
        return not self.order or node in self.order

    def is_cut(self, node: Node) -> bool:
        """Whether every path goes through it."""
        return not self.order or node in self._cuts

    def last_of(self, nodes: Collection[Node]) -> set[Node]:
        """Those that reach the logits without passing through another."""
        return set(self._graph.ancestors(self._logits, nodes)).intersection(nodes)

    def origins(self, nodes: Collection[Node]) -> dict[Node, frozenset[Node]]:
        """For every node, the earliest of `nodes` on each path that leads to it."""
        found: dict[Node, frozenset[Node]] = {}
        for node in self.order:
            inherited = frozenset[Node]().union(*(found.get(parent, ()) for parent in self._graph.parents(node)))
            found[node] = inherited or frozenset([node] * (node in nodes))
        return found
