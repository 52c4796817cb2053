"""A model's default layers, read from the structure of one pass rather than from a table of architectures."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import TypeVar

from camboard.models.layers import Call, Layer, Site
from camboard.models.layout import Grid

MOST_STAGES = 4
_ATTENTION = re.compile(r"att(entio)?n", re.IGNORECASE)
T = TypeVar("T")


def find_stages(root: Call, layers: list[Layer]) -> tuple[str, ...]:
    """Shallow to deep: the end of each resolution, or evenly spaced blocks where the resolution never changes."""
    spatial = {layer.site: layer for layer in layers}
    runs = _runs(_units(root, spatial, None), spatial)
    if not runs:
        return tuple(layer.name for layer in layers[-1:])
    ends = [_end(run, [unit for later in runs[at + 1 :] for unit in later]) for at, run in enumerate(runs)]
    entries = _attention_inputs(root, spatial)
    last_layout = spatial[ends[-1].site].layout
    if entries and (last_layout.extra_tokens or spatial[entries[-1].site].layout.extra_tokens or len(runs) == 1):
        # After the last attention only the class token may reach the head, which leaves the patches no gradient.
        ends = _spread(entries)
    elif len(runs) == 1:
        ends = _spread(_blocks(runs[0], spatial) or ends)
    return tuple(dict.fromkeys(spatial[call.site].name for call in ends[-MOST_STAGES:]))


def _units(call: Call, spatial: Mapping[Site, Layer], grid: Grid | None) -> list[Call]:
    """The outermost calls that hold no more than one stage, less those that only pass their input on."""
    units: list[Call] = []
    for child in call.children:
        inner = [c for c in (*child.descendants(), child) if c.site in spatial]
        learned = {spatial[c.site].layout.grid for c in inner if c.learns}
        if child.site in spatial:
            learned.add(spatial[child.site].layout.grid)
        if child.site not in spatial or len(learned - {grid}) > 1:
            found = _units(child, spatial, grid)
            # A block may finish its work with functions, after its last inner module.
            units += found + [child] * (child.site in spatial and (not found or found[-1].value != child.value))
        elif child.value not in child.reads:
            units.append(child)
        grid = spatial[units[-1].site].layout.grid if units else grid
    return units


def _runs(units: list[Call], spatial: Mapping[Site, Layer]) -> list[list[Call]]:
    """Consecutive units of one resolution. A resolution that is only pooled, padded or rescaled is no stage."""
    runs = [list(run) for _, run in groupby(units, lambda unit: spatial[unit.site].layout.grid)]
    runs = [run for run in runs if any(call.learns for unit in run for call in (unit, *unit.descendants()))]
    last_visit = {spatial[run[0].site].layout.grid: run for run in runs}
    return [run for run in runs if last_visit[spatial[run[0].site].layout.grid] is run]


def _end(run: list[Call], later: list[Call]) -> Call:
    """The last unit that all later work passes through. In a flat graph the very last may be a side branch."""
    for at in reversed(range(len(run))):
        earlier = {unit.value for unit in run[:at]}
        if not any(unit.reads & earlier for unit in run[at + 1 :] + later):
            return run[at]
    return run[-1]


def _attention_inputs(root: Call, spatial: Mapping[Site, Layer]) -> list[Call]:
    """For each attention, the last spatial output before it: in most transformers, the block's first norm."""
    entries: list[Call] = []
    latest: list[Call] = []

    def walk(call: Call, inside: bool) -> None:
        attends = bool(_ATTENTION.search(call.kind + " " + re.split(r"[./]", call.site[0])[-1]))
        is_block = any("norm" in child.kind.lower() for child in call.children[:1])
        if attends and not inside and not is_block:
            entries.extend(latest)
        for child in call.children:
            walk(child, inside or (attends and not is_block))
        if call.site in spatial:
            latest[:] = [call]

    walk(root, False)
    return list({entry.site: entry for entry in entries}.values())


def _blocks(run: list[Call], spatial: Mapping[Site, Layer]) -> list[Call]:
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
