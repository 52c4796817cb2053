"""One map, with all that is needed to draw it honestly."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from camboard.data.capture import Capture
from camboard.data.geometry import Frame
from camboard.data.targets import Target
from camboard.methods import METHODS
from camboard.models.inputs import ModelInput
from camboard.util.arrays import Array

NOT_FINITE = "The map holds NaN or infinite values."
NO_GRADIENT = "No gradient reaches this layer."
NO_EVIDENCE = "No positive evidence for this class here."
SATURATED = "No gradient reaches this layer: the probability is saturated. Use the logit."
CANCELLED = "No positive evidence: the gradient averages to zero in every channel. Try HiResCAM."


@dataclass(frozen=True, eq=False)
class Cell:
    model: str
    layer: str
    method: str
    label: str
    map: Array  # raw and signed, at the layer's own size
    note: str | None  # why the map is blank
    channel_weights: Array | None
    capture: Capture
    input: ModelInput
    window: Frame  # the part of the input that the map covers
    depth: int  # 0 for the deepest of its model's layers in this study, then 1, 2, ...
    last_stage: bool  # whether the layer is its model's deepest stage
    class_slot: int = 0  # which of the study's classes it answers

    @property
    def target(self) -> Target:
        return self.capture.target

    @property
    def class_index(self) -> int:
        return self.target.as_class().index

    @property
    def probability(self) -> float:
        return self.target.as_class().as_probability().value(self.capture.prediction)

    @property
    def activation(self) -> Array:
        return self.capture.activations[self.layer]

    @property
    def gradient(self) -> Array | None:
        return self.capture.gradients.get(self.layer)

    @property
    def peak(self) -> float:
        return float(self.map.max())

    @property
    def frame(self) -> Frame | None:
        """Where the map lies on the photo; None when the preprocess hides that."""
        return self.input.frame.around(self.window) if self.input.frame else None

    @property
    def backdrop(self) -> tuple[Image.Image, Frame]:
        """What to draw the map on, and where."""
        return (self.input.photo.preview, self.frame) if self.frame else (self.input.picture, self.window)

    @property
    def title(self) -> str:
        return f"{self.model} · {self.layer} · {METHODS[self.method].title} · {self.label}"


def blank_reason(values: Array, capture: Capture, layer: str, method: str) -> str | None:
    if not np.isfinite(values).all() or not np.isfinite(capture.prediction.logits).all():
        return NOT_FINITE
    if values.max() > 0:
        return None
    if not METHODS[method].needs_gradient:
        return NO_EVIDENCE
    if not capture.gradients[layer].any():
        at_logits = capture.target.gradient(capture.prediction)
        return SATURATED if np.abs(at_logits).max() < 1e-30 else NO_GRADIENT
    return CANCELLED if method == "gradcam" and not values.any() and capture.activations[layer].any() else NO_EVIDENCE
