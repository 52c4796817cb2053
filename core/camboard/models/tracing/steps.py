"""Reads from the graph of a pass what each call is made from, and whether the image may have moved on the way.

A kernel is a layer with weights that makes feature maps, such as a convolution. It counts as covering all that it
reads, so the image can move only in the step from one kernel to the next. Most steps have only operations that leave
every position in its place, and so a plain CNN needs no experiment.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from camboard.data.geometry import WHOLE, Frame
from camboard.models.backends.graph import INPUT, CallSite, Graph, Node
from camboard.models.backends.scorer import Pass
from camboard.models.tracing.calls import Call, Spans

# These match the names of operations in both frameworks' graphs.
_KEEPS_PLACES = re.compile(
    "(?i)norm|elu|silu|swish|mish|sigmoid|tanh|softplus|clamp|clip|pool|dropout|upsample|resize(?<!cropandresize)"
    "|^(add(v2|n|back)|biasadd|r?sub|mul|(real)?div|neg|pow|r?sqrt|square|erf|abs|maximum|minimum|mean"
    "|round|floor|sign|log(1p)?back|expback|fakequant|fusedmovingavg|clone|tocopy|cast|identity|alias|cat|concat)"
    "|(?-i:Pad)"
)
_PADS = re.compile("Pad|CopySlices")  # torch pads circularly by copying slices
_SAMPLES = re.compile("(?i)sampler|projectivetransform|cropandresize")


@dataclass(frozen=True)
class Step:
    """The way to one value from the kernels before it."""

    sources: frozenset[CallSite]  # those kernels, or `INPUT`
    direct: bool = True  # some path from them has no other layer with weights
    may_move: bool = False  # such a path has an operation that may move the image, other than a padding
    steered: bool = False  # such a path samples the image at places that the model may have computed
    attends: bool = False  # such a path has a softmax, or the call is part of an attention module
    padded: bool = False  # such a path pads the image
    placeless: bool = False  # every path goes through a layer that gives one vector, or a strip of rearranged values
    span: Spans = (1.0, 1.0)  # of the poolings on the way, as in `Call.span`
    pooled: Frame = WHOLE  # the part that their windows cover, where they drop rows or add some


def steps_to(
    calls: Sequence[Call], kernels: Collection[CallSite], traced: Pass, in_attention: Collection[CallSite]
) -> dict[CallSite, Step]:
    """The step to each call's output, or for a layer with weights to its input.

    Where the graph does not show it, as under `no_grad`, a call is taken to follow the latest kernel, in any way.
    """
    known: dict[Node, Step | None] = {traced.source: Step(frozenset([INPUT]))} if traced.source is not None else {}
    steps, latest, is_direct = {}, INPUT, True
    for call in calls:
        end = call.taken if call.is_weighted_layer else call.node
        for node in traced.graph.ancestors(end, known):
            if node not in known:
                parents = filter(None, map(known.get, traced.graph.parents(node)))
                known[node] = _joined(parents, traced.graph, node)
        step = steps[call.site] = known.get(end) or Step(frozenset([latest]), is_direct, may_move=True)
        if call.site in in_attention:
            steps[call.site] = replace(step, attends=True)
        if call.site in kernels:
            latest, known[call.node] = call.site, Step(frozenset([call.site]), placeless=step.placeless)
        elif call.is_weighted_layer and known.get(end):
            is_vector = call.shape is not None and sum(side > 1 for side in call.shape) <= 1
            is_strip = step.may_move and call.shape is not None and len(call.shape) == 3 and 1 in call.shape
            known[call.node] = Step(step.sources, direct=False, placeless=step.placeless or is_vector or is_strip)
            steps[call.site] = replace(step, placeless=step.placeless or is_strip)
        elif call.span != (1, 1) and not step.padded:
            span = step.span[0] * call.span[0], step.span[1] * call.span[1]
            steps[call.site] = known[call.node] = replace(step, span=span)
        is_direct = call.site in kernels if call.is_weighted_layer else is_direct
        known.pop(None, None)
    return steps


def ends_in_place(traced: Pass) -> bool:
    """Whether the output is at most resized after the last layer with weights, and so lies as that layer does."""
    operations = [traced.graph.operation(node) for node in traced.graph.since_weights(traced.end)]
    is_joined = any(re.match("(?i)cat|concat", one) for one in operations)  # perhaps of tiles
    keeps_places = all(_KEEPS_PLACES.search(one) and not _PADS.search(one) for one in operations)
    return traced.end is not None and keeps_places and not is_joined


def least_moved(frames: Iterable[Frame]) -> Frame:
    """Of the frames of branches that are joined, the one that is nearest to the whole."""
    return min(frames, key=lambda frame: frame.distance(WHOLE))


def _joined(parents: Iterable[Step], graph: Graph, node: Node) -> Step | None:
    """The step to the result of an operation. It is None for a value that does not come from the image."""
    if not (steps := list(parents)):
        return None
    direct = [step for step in steps if step.direct]
    placed = [step for step in steps if not step.placeless]  # a gate that one branch gives another does not mix them
    joined = Step(
        frozenset[CallSite]().union(*(step.sources for step in placed or steps)), bool(direct), placeless=not placed
    )
    if not direct:
        return joined
    operation = graph.operation(node)
    may_move = any(step.may_move for step in direct) or not _KEEPS_PLACES.search(operation)
    steered = any(step.steered for step in direct) or _samples(operation, len(steps))
    padded = any(step.padded for step in direct) or bool(_PADS.search(operation))
    attends = any(step.attends for step in direct) or "Softmax" in operation
    span = min(step.span for step in direct)
    # What a pooling drops of a padding is no part of the image.
    pooled = least_moved(step.pooled for step in direct).around(WHOLE if padded else graph.pooled_frame(node))
    return replace(joined, may_move=may_move, steered=steered, attends=attends, padded=padded, span=span, pooled=pooled)


def _samples(operation: str, inputs_from_image: int) -> bool:
    """A grid may come from the image by a way that no gradient shows, so any grid counts."""
    return "GridSampler" in operation or (inputs_from_image > 1 and bool(_SAMPLES.search(operation)))
