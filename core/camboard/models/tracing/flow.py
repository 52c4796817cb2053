"""Tells how values flowed through one pass, from the framework's graph of operations.

The order of the calls does not show what feeds what. The last call of a block may be its skip connection, and an
auxiliary head never reaches the logits at all. The graph does show it: each value is a node, whose parents are the
values that it was computed from. A node that every path from the input to the logits goes through is called a cut. All
that the model knows about the image passes there, which makes it a good place for a heatmap.
"""

from collections.abc import Collection

from camboard.models.backends.graph import Graph, Node


class DataFlow:
    """The paths from a pass's input, whose node is `source`, to its logits.

    `order` numbers the nodes on those paths, parents first. It is empty if the graph does not join the two ends.
    Nothing can be ruled out then, so `carries` and `is_cut` are true of every node.
    """

    def __init__(self, graph: Graph, source: Node, logits: Node) -> None:
        self._graph, self._logits = graph, logits
        self.order: dict[Node, int] = {}
        furthest: dict[Node, int] = {}  # for each node, the number of the last node that reads it
        for node in graph.ancestors(logits):
            parents = [parent for parent in graph.parents(node) if parent in self.order]
            if parents or node == source:
                self.order[node] = len(self.order)
                furthest |= dict.fromkeys(parents, self.order[node])
        # A node is a cut unless some earlier node is read by a later one, which makes a path around it.
        self._cuts, reach = set(), 0
        for node, at in self.order.items():
            if reach <= at:
                self._cuts.add(node)
            reach = max(reach, furthest.get(node, at))

    def carries(self, node: Node) -> bool:
        """Whether the node's value comes from the input and reaches the logits."""
        return not self.order or node in self.order

    def is_cut(self, node: Node) -> bool:
        """Whether every path from the input to the logits goes through the node."""
        return not self.order or node in self._cuts

    def sources_of(self, node: Node) -> set[Node]:
        """The node, and all that its value is computed from."""
        return {node, *self._graph.ancestors(node)}

    def last_of(self, nodes: Collection[Node]) -> set[Node]:
        """Those of `nodes` that have a path to the logits which passes through none of the others."""
        return set(self._graph.ancestors(self._logits, nodes)).intersection(nodes)
