"""Picks a model's default layers from the structure of one pass, so that no table of architectures is needed.

A stage is the part of a network that works at one resolution, and the default layers are the ends of the stages: in a
ResNet, `layer1` to `layer4`. To find them, the tree of calls is cut into units, which are the largest calls that stay
within one stage. Consecutive units of one resolution make a stage. Most transformers keep one resolution throughout, so
they get evenly spaced blocks instead.

In this module, `spatial` contains the layers that lie on a path from the input to the logits, by their call sites.
"""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import TypeVar

from camboard.models.backends.graph import CallSite, Node, Resolution
from camboard.models.tracing.calls import Call
from camboard.models.tracing.flow import DataFlow
from camboard.models.tracing.structure import Layer

MOST_STAGES = 4
_ATTENTION = re.compile(r"att(entio)?n", re.IGNORECASE)
T = TypeVar("T")


def find_stages(root: Call, layers: list[Layer], flow: DataFlow) -> tuple[tuple[str, ...], bool]:
    """The names of the default layers from shallow to deep, and whether they end parallel branches.

    They are the end of each resolution, or evenly spaced blocks where the resolution never changes. A model whose
    branches meet only after pooling gets the end of each branch instead. Only the last `MOST_STAGES` are kept.
    """
    spatial = _on_a_path(root, layers, flow)
    units = _units(root, spatial, None)
    stages = _by_resolution(units, spatial)
    if not stages:
        return (layers[-1].name,), False
    ends, parallel = [_stage_end(stage, flow) for stage in stages], False
    attention_inputs = _attention_inputs(root, spatial)
    class_token = any(spatial[call.site].layout.extra_tokens for call in (ends[-1], *attention_inputs[-1:]))
    if attention_inputs and (class_token or (len(stages) == 1 and len(attention_inputs) > 1)):
        # After the last attention only the class token may reach the head, which leaves the patches no gradient.
        branches = _branches_with_attention(attention_inputs, units, flow)
        ends, parallel = (branches, True) if branches[1:] else (_evenly_spaced(attention_inputs), False)
    elif not flow.is_cut(ends[-1].node) and len(last := flow.last_of({unit.node for unit in units})) > 1:
        ends, parallel = [unit for unit in units if unit.node in last], True
    elif len(stages) == 1:
        ends = _evenly_spaced(_blocks(stages[0], spatial) or ends)
    ends = ends if parallel else ends[-MOST_STAGES:]  # Any branch may be the one that has the object.
    return tuple(dict.fromkeys(spatial[call.site].name for call in ends)), parallel


def _branches_with_attention(attention_inputs: list[Call], units: list[Call], flow: DataFlow) -> list[Call]:
    """The last attention's input in each transformer, and the end of any network that runs beside them."""
    ends: list[Call] = []
    before: set[Node] = set()
    for call in reversed(attention_inputs if flow.order else []):
        if call.node not in before:
            ends.insert(0, call)
            before |= flow.sources_of(call.node)
    attending = {call.node for call in attention_inputs}
    beside = [one for one in units if ends and one.node not in before and not attending & flow.sources_of(one.node)]
    if not any(call.has_weight_matrix for call in _all_calls(beside)):
        return ends
    last = flow.last_of({unit.node for unit in beside})
    return [*(unit for unit in beside if unit.node in last), *ends]


def ends_early(root: Call, last: Layer) -> bool:
    """Whether several attentions follow the last layer that has a place, as they do once the tokens are reordered."""
    calls = root.descendants()
    later = set(calls[[call.site for call in calls].index(last.site) + 1 :])
    return sum(attention in later for attention in _attentions(root)) > 2


def stage_ends(root: Call, layers: list[Layer], flow: DataFlow) -> tuple[str, ...]:
    """The name of the layer that ends each resolution, from shallow to deep, however many there are."""
    spatial = _on_a_path(root, layers, flow)
    stages = _by_resolution(_units(root, spatial, None), spatial)
    return tuple(spatial[_stage_end(stage, flow).site].name for stage in stages)


def _on_a_path(root: Call, layers: list[Layer], flow: DataFlow) -> dict[CallSite, Layer]:
    carrying = {call.site for call in root.descendants() if flow.carries(call.node)}
    return {layer.site: layer for layer in layers if layer.site in carrying}


def _units(call: Call, spatial: Mapping[CallSite, Layer], resolution: Resolution | None) -> list[Call]:
    """The outermost calls inside `call` that span no more than one stage. `resolution` is that of their input.

    Calls that only pass their input on are left out.
    """
    units: list[Call] = []
    for child in call.children:
        inner = [c for c in (*child.descendants(), child) if c.site in spatial]
        learned = {spatial[c.site].layout.resolution for c in inner if c.has_weight_matrix}
        if child.site in spatial:
            learned.add(spatial[child.site].layout.resolution)
        spans_stages = len(learned - {resolution}) > 1
        if child.site not in spatial or spans_stages:
            units += _units(child, spatial, resolution)
            # A block may finish its work with functions, after its last inner module.
            if child.site in spatial and all(c.value != child.value for c in inner[:-1]):
                units.append(child)
        elif child.value not in child.reads:
            units.append(child)
        resolution = spatial[units[-1].site].layout.resolution if units else resolution
    return units


def _by_resolution(units: list[Call], spatial: Mapping[CallSite, Layer]) -> list[list[Call]]:
    """Groups consecutive units of one resolution into stages.

    A resolution that is only pooled, padded or rescaled is no stage. If the model returns to a resolution, only its
    last visit counts.
    """
    stages = [list(stage) for _, stage in groupby(units, lambda unit: spatial[unit.site].layout.resolution)]
    stages = [stage for stage in stages if any(call.has_weight_matrix for call in _all_calls(stage))]
    last_visit = {spatial[stage[0].site].layout.resolution: stage for stage in stages}
    return [stage for stage in stages if last_visit[spatial[stage[0].site].layout.resolution] is stage]


def _all_calls(units: list[Call]) -> list[Call]:
    """Each unit, followed by the calls inside it."""
    return [call for unit in units for call in (unit, *unit.descendants())]


def _stage_end(stage: list[Call], flow: DataFlow) -> Call:
    """The unit that ends a stage: the last one that every path goes through.

    The very last unit will not always do, since it may be a gate, a skip connection or a side branch. A function's
    output serves only where it joins paths. After a plain `F.relu`, the module before it has the better name.
    """
    at = max((at for at, unit in enumerate(stage) if flow.is_cut(unit.node)), default=len(stage) - 1)
    return stage[at - 1] if at and stage[at].operation and flow.is_cut(stage[at - 1].node) else stage[at]


def _attentions(call: Call) -> list[Call]:
    """The outermost attention modules, which are recognised by their class or their name.

    One that starts with its own norm is a block around the attention, so the search goes on inside it.
    """
    named = _ATTENTION.search(call.kind + " " + re.split(r"[./]", call.site[0])[-1])
    if named and not any("norm" in child.kind.lower() for child in call.children[:1]):
        return [call]
    return [found for child in call.children for found in _attentions(child)]


def pools_by_attention(root: Call) -> bool:
    """Whether the last attention makes one vector of all the tokens, as SigLIP's head does."""
    return any(call.shape and sum(side > 1 for side in call.shape) == 1 for call in _attentions(root)[-1:])


def inside_attention(root: Call) -> list[Call]:
    """The calls inside attention modules."""
    return [call for attention in _attentions(root) for call in attention.descendants()]


def _attention_inputs(root: Call, spatial: Mapping[CallSite, Layer]) -> list[Call]:
    """For each attention, the last spatial output before it: in most transformers, the block's first norm."""
    calls = root.descendants()
    attention_inputs = []
    for attention in _attentions(root):
        start = calls.index(attention) - len(attention.descendants()) if attention is not root else 0
        attention_inputs += [call for call in calls[:start] if call.site in spatial and not call.operation][-1:]
    return list(dict.fromkeys(attention_inputs))


def _blocks(stage: list[Call], spatial: Mapping[CallSite, Layer]) -> list[Call]:
    """The repeated blocks of a model with one resolution: the longest list of three or more siblings of one kind."""
    families = [[one for one in call.children if one.site in spatial and one.children] for call in _all_calls(stage)]
    alike = [family for family in families if len(family) > 2 and len({call.kind for call in family}) == 1]
    return max(alike, key=len, default=[])


def _evenly_spaced(items: list[T]) -> list[T]:
    """Up to `MOST_STAGES` of the items, at even steps and ending with the last."""
    count = min(MOST_STAGES, len(items))
    return [items[len(items) * (step + 1) // count - 1] for step in range(count)]
