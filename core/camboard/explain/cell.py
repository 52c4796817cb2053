"""One heatmap, with all that is needed to draw it and to say what it shows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.capture import Capture
from camboard.data.geometry import WHOLE, Frame, project
from camboard.data.images import Photo
from camboard.data.targets import ClassTarget, Marks, Target
from camboard.errors import InputError
from camboard.methods import METHODS
from camboard.models.inputs.model_input import ModelInput
from camboard.models.tracing.structure import NO_FIXED_PLACE, ONLY_SCORES
from camboard.util.arrays import Array
from camboard.util.display import ShowsItself
from camboard.util.text import percent

# The reasons that a blank map can give.
NOT_FINITE = "The map holds NaN or infinite values."
NO_GRADIENT = (
    "No gradient reaches this layer: the target does not use it, the ReLUs after it are all at zero, or the model's "
    "code cuts it off, as no_grad and detach do."
)
AT_ITS_PEAK = "The target cannot rise, as when the reference is the image itself, so it has no gradient."
NO_EVIDENCE = "No positive evidence for this target here."
SATURATED = "No gradient reaches this layer: the probability is saturated. Use the logit."
ROUNDED = "This detector gives only a score, and that of this box rounds to 100%, which hides what it rests on."
CANCELLED = "No positive evidence: the gradient averages to zero in every channel. Try HiResCAM."

_SATURATED_GRADIENT = 1e-30  # a gradient this small at the logits means that the probability is saturated


@dataclass(frozen=True, eq=False, repr=False)
class Cell(ShowsItself):
    """One map in the grid: what one method makes of one model's layer, for one target and one image.

    `map` has the raw values, `heatmap` has them as they are drawn, and `camboard.picture` lays them on the photo.
    """

    model: str
    layer: str  # "input" or "attention" for a method of the whole model
    method: str  # its name in METHODS, as in "gradcam"
    label: str  # the target's title, such as the class's name
    map: Array  # (height, width), raw and signed, at the layer's resolution or the input's
    note: str | None  # why the map is blank; None if it is not
    channel_weights: Array | None  # (channels,); None for methods that weigh each element
    capture: Capture
    input: ModelInput
    window: Frame  # the part of the input that the map covers
    depth: int  # 0 for the deepest of its model's layers in this study, then 1, 2, ...
    last_stage: bool  # whether the layer is its model's deepest stage
    class_slot: int = 0  # which of the study's classes it answers
    caveat: str | None = None  # why the map is less exact than its method promises
    seen: Image.Image | None = None  # what the network saw at this layer, if the model has warped the image by then
    guesses_classes: bool = False  # see `Model.guesses_classes`
    output_window: Frame | None = WHOLE  # see `ModelStructure.output_window`

    def __repr__(self) -> str:
        blank = f" Blank: {self.note}" if self.note else ""
        return f"<Cell of {self.image}: {self.title}, map {self.map.shape}.{blank}>"

    @property
    def photo(self) -> Photo:
        """The image that the map explains."""
        return self.input.photo

    @property
    def image(self) -> str:
        """The name of the image that the map explains."""
        return self.input.photo.name

    @property
    def heatmap(self) -> Array:
        """The map at the image's own (height, width), as float32 from 0 to 1, ready to be laid over the image.

        Negative values are 0, and so is whatever the model did not see. Raises InputError if the model's preprocess
        hides where the map lies on the image.
        """
        if self.seen:
            raise InputError(f"{NO_FIXED_PLACE} Use `cell.map`, or `camboard.picture`.")
        if self.frame is None:
            raise InputError(
                f"camboard cannot tell what the preprocess of {self.model} keeps, so the map has no known place on "
                f"{self.image}. Give the preprocessed tensor as the image, or use `cell.map`."
            )
        laid = np.nan_to_num(project(np.maximum(self.map, 0), self.frame, self.input.photo.image.size))
        return np.asarray(laid / (laid.max() or 1), np.float32)

    @property
    def target(self) -> Target:
        """The number that the map explains, such as a class's logit."""
        return self.capture.target

    @property
    def value(self) -> float:
        """The target's value for this image."""
        return self.target.value(self.capture.prediction)

    @property
    def class_index(self) -> int | None:
        """The index of the class that the map explains; None if it explains no class."""
        return self.target.class_index

    @property
    def probability(self) -> float | None:
        """The probability that the model gives to the explained class, from 0 to 1; None if there is no class."""
        return self.target.probability(self.capture.prediction)

    @property
    def reading(self) -> str:
        """The number that goes with the target in a caption: its probability, or else its value."""
        if self.guesses_classes and self.target.scale == "logit":
            prediction = self.capture.prediction
            is_squashed = prediction.independent and (
                prediction.task != "classification" or not prediction.is_exclusive
            )
            return f"output {self.probability if is_squashed else self.value:.4g}"
        if (chance := self.probability) is not None:
            return percent(chance)
        return f"{self.target.unit} {self.value:.3g}" if self.target.unit else f"{self.value:.4g}"

    @property
    def marks(self) -> Marks | None:
        """What is drawn over the map to show its target: the outline of a box or segment, or a reference image."""
        if not (marks := self.target.marks):
            return None
        if self.seen or not self.output_window:
            return Marks(inset=marks.inset)
        return marks.within((self.input.frame or WHOLE).around(self.output_window))

    @property
    def has_layer(self) -> bool:
        """Whether the map is of one layer. That of a method of the whole model, such as occlusion, is not."""
        return METHODS[self.method].reads is None and self.layer in self.capture.activations

    @property
    def activation(self) -> Array:
        """The layer's output for this image, (channels, height, width). Raises InputError unless it `has_layer`."""
        if not self.has_layer:
            why = f"{METHODS[self.method].title} looks at no one layer, so it has no channels."
            raise InputError(why if self.capture.activations else ONLY_SCORES)
        return self.capture.activations[self.layer]

    @property
    def gradient(self) -> Array | None:
        """The target's gradient with respect to the activation, in its shape. None if there was no backward pass."""
        return self.capture.gradients.get(self.layer) if self.has_layer else None

    @property
    def peak(self) -> float:
        """The raw map's largest value."""
        return float(self.map.max())

    @property
    def frame(self) -> Frame | None:
        """Where the map lies on the photo, or None if the model or its preprocess hides that."""
        return self.input.frame.around(self.window) if self.input.frame and not self.seen else None

    @property
    def backdrop(self) -> tuple[Image.Image, Frame]:
        """The picture to draw the map on, and where: the photo if `frame` is known, or else what the network saw."""
        if self.frame:
            return self.input.photo.preview, self.frame
        return self.seen or self.input.picture, self.window

    @property
    def title(self) -> str:
        """A caption that names the model, the layer, the method and the class."""
        return f"{self.model} · {self.layer} · {METHODS[self.method].title} · {self.label}"

    def as_row(self) -> dict[str, Any]:
        """What a table says of the cell, by column."""
        height, width = self.map.shape
        names = {"model": self.model, "layer": self.layer, "method": self.method, "class": self.class_index}
        sizes = {"height": height, "width": width, "peak": self.peak}
        last = {"note": self.note, "value": self.value, "image": self.image}
        return names | {"label": self.label, "probability": self.probability} | sizes | last | {"caveat": self.caveat}


def blank_reason(values: Array, capture: Capture, layer: str, method: str) -> str | None:
    """Says why a method's raw map has nothing to draw, in a sentence for the user. It is None for a normal map."""
    if not np.isfinite(values).all() or not np.isfinite(capture.prediction.logits).all():
        return NOT_FINITE
    if values.max() > 0:
        return None
    if not METHODS[method].needs_gradient:
        return NO_EVIDENCE
    if not capture.gradients[layer].any():
        at_logits = capture.target.gradient(capture.prediction)
        if np.abs(at_logits).max() >= _SATURATED_GRADIENT:
            return NO_GRADIENT
        return SATURATED if isinstance(capture.target, ClassTarget) else AT_ITS_PEAK
    if method == "gradcam" and not values.any() and capture.activations[layer].any():
        return CANCELLED
    return NO_EVIDENCE
