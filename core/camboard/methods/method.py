"""What a method is given, what it gives back, and how it is described to the rest of camboard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, TypeVar

import numpy as np

from camboard.data.capture import Capture
from camboard.data.geometry import WHOLE, project
from camboard.data.input_values import InputValues
from camboard.data.prediction import Prediction
from camboard.data.targets import Target
from camboard.models.model import Model
from camboard.models.runtime.resume import PartialPass
from camboard.models.tracing.structure import Layer, ModelStructure
from camboard.util.arrays import Array
from camboard.util.progress import Progress

# Takes an activation and its gradient, and gives a weight for each channel or for each element.
Formula = Callable[[Array, Array], Array]
T = TypeVar("T")


class Purpose(Enum):
    """What a group of methods is for: a word or two for lists, and a sentence."""

    REGIONS = "Regions", "Which parts of the image count for the class."
    DETAIL = "Detail", "Sharper maps, which also work at early layers."
    PIXELS = "Pixels", "A value for each pixel of the input, with no layer to choose."
    HIDING = "By hiding (slow)", "They hide parts and watch the score, so they need no gradient."
    PATTERN = "Main pattern", "The one pattern that dominates a layer."
    TRANSFORMERS = (
        "Transformers",
        "They follow the attention or the patches of a vision transformer, with no layer to choose.",
    )

    def __init__(self, title: str, meaning: str) -> None:
        self.title, self.meaning = title, meaning


@dataclass(frozen=True)
class MethodContext:
    """All that a method may use to make one map: that of one layer, for one target, of one input."""

    model: Model
    values: InputValues  # all that the model is given
    structure: ModelStructure
    layer: Layer  # a method of the whole model is given the deepest of the study's layers
    capture: Capture  # from the pass that all methods share
    captures: Callable[[Sequence[str], Sequence[Target]], list[Capture]]  # of other layers, or for other targets
    partial_pass: PartialPass  # runs what follows the layer on edited copies of its output
    seed: int  # for methods that draw random numbers
    progress: Progress

    @property
    def input_tensor(self) -> Array:
        """The preprocessed image, (channels, height, width). `values.with_tensor` makes an input of an edited copy."""
        return self.values.tensor

    @property
    def target(self) -> Target:
        """The number that the map is to explain, such as a class's logit."""
        return self.capture.target

    @property
    def activation(self) -> Array:
        """The layer's output for this input, (channels, height, width). It is read-only."""
        return self.capture.activations[self.layer.name]

    @property
    def gradient(self) -> Array:
        """The target's gradient with respect to the activation, in its shape, for methods with `needs_gradient`."""
        return self.capture.gradients[self.layer.name]

    def enlarged(self, values: Array) -> Array:
        """A map of this layer, enlarged to the input's (height, width). It is 0 where the layer does not cover it."""
        laid = project(values, self.layer.input_window, (self.input_tensor.shape[2], self.input_tensor.shape[1]))
        return laid if self.layer.window == WHOLE else np.nan_to_num(laid)

    def reporting(self, task: str, items: Iterable[T], count: int) -> Iterator[T]:
        """Hands on `count` items as they are computed, and reports the progress, which lets the user stop the work."""
        self.progress(task, 0)
        for done, item in enumerate(items, 1):
            yield item
            self.progress(task, done / count)

    def target_values(self, task: str, predictions: Iterable[Prediction], count: int) -> Array:
        """The target's value in each of `count` predictions, with progress reported as they arrive."""
        return np.array([self.target.value(prediction) for prediction in self.reporting(task, predictions, count)])


@dataclass(frozen=True)
class Attribution:
    """What a method gives back: its map, and the weight that it gave to each channel."""

    map: Array  # (height, width); signed, before the final ReLU and any scaling
    channel_weights: Array | None = None  # (channels,); None for methods that do not weigh whole channels
    caveat: str | None = None  # a sentence on why this map is less exact than the method promises


@dataclass(frozen=True)
class Method:
    """One entry of `METHODS`: a method's names, its function, and what that function needs."""

    name: str  # what users type, as in "gradcam"
    title: str  # what captions show, as in "Grad-CAM"
    purpose: Purpose
    compute: Callable[[MethodContext], Attribution]
    formula: Formula | None = None  # set when the capture alone is enough, so that no model runs
    is_random: bool = False  # it draws random numbers, so its map depends on the seed
    needs_gradient: bool = True  # if no chosen method does, the backward pass may be skipped
    resumes: bool = False  # it uses the context's partial pass to run what follows the layer
    input_sized: bool = False  # its map covers the input, not the layer
    speckled: bool = False  # a few pixels outshine the rest, so its map is drawn to a percentile and not to its peak
    # Set for a method of the whole model, which makes one map whatever the layers. Its cell has this for a layer.
    reads: Literal["input", "attention"] | None = None
    shows: str | None = None  # a sentence for its readers, if its map is not of the places that raise the target
    inside: str | None = None  # if its map is no sum over channels, the formula whose map it starts from

    @property
    def needs_only_scores(self) -> bool:
        """Whether it only hides parts of the input, and so works for any model."""
        return self.purpose is Purpose.HIDING and self.reads == "input"

    def at(self, layer: str) -> str:
        """The title with the layer, as in "Grad-CAM at layer4". A method of the whole model has only its title."""
        return self.title if self.reads else f"{self.title} at {'layer ' if layer.isdecimal() else ''}{layer}"


def weighted(weights: Array, activation: Array) -> Attribution:
    """Makes a map, (height, width), by weighting an activation and summing over its channels.

    `activation` is (channels, height, width). `weights` is (channels,), or has the activation's shape.

    >>> weighted(np.array([2.0, -1.0]), np.array([[[1.0, 0.0]], [[0.0, 3.0]]])).map.tolist()
    [[2.0, -3.0]]
    """
    weights = weights.astype(np.float32, copy=False)
    # A matrix product would wake BLAS's threads, which then compete with the framework's. einsum does not.
    if weights.ndim == 1:
        return Attribution(np.einsum("c,chw->hw", weights, activation), weights)
    return Attribution(np.einsum("chw,chw->hw", weights, activation), None)


def from_formula(
    name: str, title: str, purpose: Purpose, formula: Formula, needs_gradient: bool = True, shows: str | None = None
) -> Method:
    """Makes a `Method` of a formula, whose weights are applied to the activation to give the map."""

    def compute(context: MethodContext) -> Attribution:
        gradient = context.gradient if needs_gradient else np.empty(0)
        return weighted(formula(context.activation, gradient), context.activation)

    return Method(name, title, purpose, compute, formula, needs_gradient=needs_gradient, shows=shows)
