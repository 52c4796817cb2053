"""What a method is given and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from camboard.data.capture import Capture
from camboard.data.geometry import WHOLE, project
from camboard.data.targets import Target
from camboard.models.model import Model
from camboard.models.runtime.resume import PartialPass
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array
from camboard.util.progress import Progress

# (activation, gradient) -> a weight per channel, or one per element
Formula = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class MethodContext:
    """One layer and one class of one input."""

    model: Model
    input_tensor: Array
    layer: Layer
    capture: Capture
    captures_of: Callable[[Sequence[Target]], list[Capture]]  # the same input and layer, for other targets
    partial_pass: PartialPass
    seed: int
    progress: Progress

    @property
    def target(self) -> Target:
        return self.capture.target

    @property
    def activation(self) -> Array:
        return self.capture.activations[self.layer.name]

    @property
    def gradient(self) -> Array:
        return self.capture.gradients[self.layer.name]

    def enlarged(self, values: Array) -> Array:
        """A map of this layer at the input's size."""
        laid = project(values, self.layer.window, (self.input_tensor.shape[2], self.input_tensor.shape[1]))
        return laid if self.layer.window == WHOLE else np.nan_to_num(laid)


@dataclass(frozen=True)
class Attribution:
    map: Array  # signed, before the final ReLU and any scaling
    channel_weights: Array | None  # None for methods that weigh each element


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    compute: Callable[[MethodContext], Attribution]
    formula: Formula | None = None  # set when the capture alone is enough, so that no model runs
    samples: bool = False
    needs_gradient: bool = True
    resumes: bool = False  # it runs what follows the layer
    input_sized: bool = False  # its map covers the input, not the layer


def weighted(weights: Array, activation: Array) -> Attribution:
    weights = weights.astype(np.float32, copy=False)
    # einsum, not a matrix product: BLAS would wake threads that then compete with the framework's.
    if weights.ndim == 1:
        return Attribution(np.einsum("c,chw->hw", weights, activation), weights)
    return Attribution(np.einsum("chw,chw->hw", weights, activation), None)


def from_formula(name: str, title: str, formula: Formula, needs_gradient: bool = True) -> Method:
    def compute(context: MethodContext) -> Attribution:
        gradient = context.gradient if needs_gradient else np.empty(0)
        return weighted(formula(context.activation, gradient), context.activation)

    return Method(name, title, compute, formula, needs_gradient=needs_gradient)
