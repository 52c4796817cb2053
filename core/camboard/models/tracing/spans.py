"""How far convolutions and poolings without padding draw a map's positions in from the edges.

Six 5 × 5 convolutions leave 40 positions of 64, and those lie over the middle 40 pixels. Stretched over all 64, the
heat of an object near the edge would miss it. And five poolings by 2 leave 4 positions of 150, which lie over the first
128 pixels, since each drops the last row of an odd number.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from camboard.data.geometry import WHOLE, Frame, InsetFrame
from camboard.models.backends.graph import INPUT, CallSite, Graph
from camboard.models.tracing.calls import Call, Spans
from camboard.models.tracing.steps import Step, least_moved

_LEAST_INSET = 0.1  # with less, the map is stretched as other libraries stretch it


def own_span(module: Any, taken: tuple[int, ...], given: tuple[int, ...], channels_at: str) -> Spans:
    """The shares of a convolution's or pooling's input that its output's positions divide. Other layers give 1."""
    stride = getattr(module, "stride", getattr(module, "strides", None))
    if (
        not isinstance(stride, int | tuple | list)
        or "Transpose" in type(module).__name__
        or not len(taken) == len(given) == 4
    ):
        return 1.0, 1.0
    sides = slice(2, 4) if channels_at == "first" else slice(1, 3)
    read, made, step = np.array(taken[sides]), np.array(given[sides]), np.resize(stride, 2)
    down, across = np.where(np.abs(made * step - read) < step, 1, made * step / read).tolist()
    return across, down


def spans_of(calls: Sequence[Call], steps: Mapping[CallSite, Step]) -> dict[CallSite, Spans]:
    """The spans of each call, through all the layers before it."""
    spans: dict[CallSite, Spans] = {INPUT: (1.0, 1.0)}
    for call in calls:
        step = steps[call.site]
        # A convolution that follows a padding of its own trims only that.
        own = call.span if call.is_weighted_layer and not step.padded else (1, 1)
        across, down = np.prod([min(spans[source] for source in step.sources), step.span, own], 0).tolist()
        spans[call.site] = across, down
    return spans


def pooled_frames(calls: Sequence[Call], steps: Mapping[CallSite, Step], graph: Graph) -> dict[CallSite, Frame]:
    """For each call, the part of the input that the windows of the poolings before it cover."""
    frames = {INPUT: WHOLE}
    for call in calls:
        step = steps[call.site]
        is_kernel = call.is_weighted_layer and call.node is not None and not step.padded
        own = graph.pooled_frame(call.node) if is_kernel else WHOLE
        frames[call.site] = least_moved(frames[source] for source in step.sources).around(step.pooled).around(own)
    return frames


def with_spans(window: Frame, spans: Spans, pooled: Frame) -> Frame:
    """The window with these spans, within what the poolings cover. Each counts only if it is large enough to matter."""
    spans = spans if max(abs(1 - one) for one in spans) >= _LEAST_INSET else (1, 1)
    pooled = pooled if pooled.distance(WHOLE) >= _LEAST_INSET / 2 else WHOLE  # all of it is at one edge
    if spans == (1, 1) and pooled == WHOLE:
        return window
    grid = InsetFrame(spans=spans).grid.around(pooled)
    shifts = (grid.left + grid.right - 1) / 2, (grid.top + grid.bottom - 1) / 2
    return InsetFrame(**asdict(window), spans=(grid.right - grid.left, grid.bottom - grid.top), shifts=shifts)
