"""How far convolutions and poolings without padding draw a map's positions in from the edges.

Six 5 × 5 convolutions leave 40 positions of 64, and those lie over the middle 40 pixels. Stretched over all 64, the
heat of an object near the edge would miss it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from camboard.data.geometry import Frame, InsetFrame
from camboard.models.backends.graph import INPUT, CallSite
from camboard.models.tracing.calls import Call, Spans
from camboard.models.tracing.steps import Step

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


def with_spans(window: Frame, spans: Spans) -> Frame:
    """The window with these spans, if they are far enough from 1 to matter."""
    return InsetFrame(**asdict(window), spans=spans) if max(abs(1 - one) for one in spans) >= _LEAST_INSET else window
