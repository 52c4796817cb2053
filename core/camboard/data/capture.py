"""The tensors that one pass through a model leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass

from camboard.data.prediction import Prediction
from camboard.data.targets import Target
from camboard.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Capture:
    """A model's output for one image, and per layer the activation and the gradient of one target.

    The tensors are read-only float32 arrays of shape (channels, height, width), keyed by layer name. A capture keeps
    no model, so everything that is computed from it works alike for PyTorch and Keras.
    """

    prediction: Prediction
    target: Target
    activations: Mapping[str, Array]
    gradients: Mapping[str, Array]  # empty when no method needed them and no cache could have kept them

    def __repr__(self) -> str:
        return f"<Capture of the {self.target.key}, at {len(self.activations)} layers>"
