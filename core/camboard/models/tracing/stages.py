"""A model's default layers, read from the structure of one pass rather than from a table of architectures."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import TypeVar

from camboard.models.backends.graph import CallSite, Resolution
from camboard.models.tracing.calls import Call
from camboard.models.tracing.flow import DataFlow
from camboard.models.tracing.structure import Layer

MOST_STAGES = 4
_ATTENTION = re.compile(r"att(entio)?n", re.IGNORECASE)
T = TypeVar("T")


def find_stages(root: Call, layers: list[Layer], flow: DataFlow) -> tuple[tuple[str, ...], bool]:
    """Shallow to deep: the end of each resolution, or evenly spaced blocks where the resolution never changes.

    A model whose branches meet only after pooling gets each branch's end instead, and True beside them.
    """
    carrying = {call.site for call in root.descendants() if flow.carries(call.node)}
    spatial = {layer.site: layer for layer in layers if layer.site in carrying}
    units = _units(root, spatial, None)
    runs = _runs(units, spatial)
    if not runs:
        return (layers[-1].name,), False
    ends, parallel = [_end(run, flow) for run in runs], False
    entries = _attention_inputs(root, spatial)
    class_token = any(spatial[call.site].layout.extra_tokens for call in (ends[-1], *entries[-1:]))
    if entries and (class_token or len(runs) == 1) and len(entries) + class_token > 1:
        # After the last attention only the class token may reach the head, which leaves the patches no gradient.
        ends = _spread(entries)
    elif not flow.is_cut(ends[-1].node) and len(last := flow.last_of({unit.node for unit in units})) > 1:
        ends, parallel = [unit for unit in units if unit.node in last], True
    elif len(runs) == 1:
        ends = _spread(_blocks(runs[0], spatial) or ends)
    return tuple(dict.fromkeys(spatial[call.site].name for call in ends[-MOST_STAGES:])), parallel


def _units(call: Call, spatial: Mapping[CallSite, Layer], resolution: Resolution | None) -> list[Call]:
    """The outermost calls that hold no more than one stage, less those that only pass their input on."""
    units: list[Call] = []
    for child in call.children:
        inner = [c for c in (*child.descendants(), child) if c.site in spatial]
        learned = {spatial[c.site].layout.resolution for c in inner if c.has_weight_matrix}
        if child.site in spatial:
            learned.add(spatial[child.site].layout.resolution)
        if child.site not in spatial or len(learned - {resolution}) > 1:
            found = _units(child, spatial, resolution)
            # A block may finish its work with functions, after its last inner module.
            units += found + [child] * (child.site in spatial and all(c.value != child.value for c in inner[:-1]))
        elif child.value not in child.reads:
            units.append(child)
        resolution = spatial[units[-1].site].layout.resolution if units else resolution
    return units


def _runs(units: list[Call], spatial: Mapping[CallSite, Layer]) -> list[list[Call]]:
    """Consecutive units of one resolution. A resolution that is only pooled, padded or rescaled is no stage."""
    runs = [list(run) for _, run in groupby(units, lambda unit: spatial[unit.site].layout.resolution)]
    runs = [run for run in runs if any(call.has_weight_matrix for unit in run for call in (unit, *unit.descendants()))]
    last_visit = {spatial[run[0].site].layout.resolution: run for run in runs}
    return [run for run in runs if last_visit[spatial[run[0].site].layout.resolution] is run]


def _end(run: list[Call], flow: DataFlow) -> Call:
    """The last unit that every path goes through; the very last may be a gate, a shortcut or a side branch.

    A function's output serves only where it joins paths. After a plain `F.relu`, the module has the better name.
    """
    at = max((at for at, unit in enumerate(run) if flow.is_cut(unit.node)), default=len(run) - 1)
    return run[at - 1] if at and run[at].operation and flow.is_cut(run[at - 1].node) else run[at]


def _attentions(call: Call) -> list[Call]:
    """The outermost attention modules. One that starts with its own norm is a block around the attention."""
    named = _ATTENTION.search(call.kind + " " + re.split(r"[./]", call.site[0])[-1])
    if named and not any("norm" in child.kind.lower() for child in call.children[:1]):
        return [call]
    return [found for child in call.children for found in _attentions(child)]


def inside_attention(root: Call) -> list[Call]:
    """Less the convolutions there, whose outputs are grids for sure."""
    return [call for attention in _attentions(root) for call in attention.descendants() if "Conv" not in call.kind]


def _attention_inputs(root: Call, spatial: Mapping[CallSite, Layer]) -> list[Call]:
    """For each attention, the last spatial output before it: in most transformers, the block's first norm."""
    calls = root.descendants()
    entries = []
    for attention in _attentions(root):
        start = calls.index(attention) - len(attention.descendants()) if attention is not root else 0
        entries += [call for call in calls[:start] if call.site in spatial and not call.operation][-1:]
    return list(dict.fromkeys(entries))


def _blocks(run: list[Call], spatial: Mapping[CallSite, Layer]) -> list[Call]:
    """The repeated blocks of a model with one resolution."""
    families = [
        [child for child in call.children if child.site in spatial and child.children]
        for unit in run
        for call in (unit, *unit.descendants())
    ]
    alike = [family for family in families if len(family) > 2 and len({call.kind for call in family}) == 1]
    return max(alike, key=len, default=[])


def _spread(items: list[T]) -> list[T]:
    count = min(MOST_STAGES, len(items))
    return [items[len(items) * (step + 1) // count - 1] for step in range(count)]
