"""Targets without classes: one of the output's values, and its similarity to a reference image or a text."""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from camboard.data.geometry import Frame, covered
from camboard.data.labels import Labels
from camboard.data.prediction import Prediction
from camboard.data.targets.base import Marks, Scale, Target
from camboard.util.arrays import Array, digest


@dataclass(frozen=True)
class ValueTarget(Target):
    """One value of the output, such as an age. Of a map of values, such as depths, it is the mean over `region`.

    >>> ValueTarget(1).value(Prediction(np.array([58.0, -3.0]), False, "regression"))
    -3.0
    """

    index: int
    region: Frame | None = None  # in shares of the input; None for all of it

    def value(self, prediction: Prediction) -> float:
        """The value, with its own sign and in the model's own units."""
        values = prediction.logits[self.index]
        return float(np.sum(values * self._shares(values), dtype=np.float64))

    def gradient(self, prediction: Prediction) -> Array:
        """Points to what raises the value, also where it is below zero."""
        gradient = np.zeros(prediction.logits.shape, np.float32)
        gradient[self.index] = self._shares(gradient[self.index])
        return gradient

    def _shares(self, values: Array) -> Array:
        inside = covered(self.region, values.shape) if self.region and values.ndim == 2 else np.ones(values.shape)
        return np.asarray(inside / max(1, inside.sum()))

    @property
    def key(self) -> str:
        return f"value {self.index} in {self.region}"

    def title(self, labels: Labels) -> str:
        return labels.title(self.index)

    @property
    def scale(self) -> Scale:
        return "other"

    @property
    def marks(self) -> Marks | None:
        return Marks(np.ones((1, 1), bool), self.region) if self.region else None

    def moved(self, new_input: Frame) -> "ValueTarget":
        return replace(self, region=self.region and self.region.inside(new_input).upright)


@dataclass(frozen=True)
class FunctionTarget(ValueTarget):
    """The number that one of a user's functions makes of the output. The backend has applied the function already."""

    name: str = ""

    def title(self, labels: Labels) -> str:
        return self.name


@dataclass(frozen=True)
class SimilarityTarget(Target):
    """The cosine similarity of the image's embedding to a fixed one, times `gain`, plus `offset`.

    For a text, those two are the model's own, so that the value is the logit that the model gives to the pair.

    >>> SimilarityTarget("like a.png", (3.0, 4.0)).value(Prediction(np.array([2.0, 0.0]), False, "embedding"))
    0.6
    """

    name: str
    embedding: tuple[float, ...] = field(repr=False)
    gain: float = 1.0
    offset: float = 0.0
    reference: Image.Image | None = field(default=None, compare=False, repr=False)  # None for a text

    def value(self, prediction: Prediction) -> float:
        return self.gain * float(_unit(prediction.vector) @ _unit(np.array(self.embedding))) + self.offset

    def gradient(self, prediction: Prediction) -> Array:
        """The part of the fixed embedding that is at right angles to the image's, since length does not count."""
        own, other = _unit(prediction.vector), _unit(np.array(self.embedding))
        across = other - own * (own @ other)
        if np.linalg.norm(across) < _SAME_DIRECTION:
            across[:] = 0  # what is left is rounding error, which would be drawn as a map
        slope = self.gain * across / (np.linalg.norm(prediction.vector) or 1)
        positions = prediction.logits.size // len(slope)
        return np.repeat(slope / positions, positions).reshape(prediction.logits.shape)

    @property
    def key(self) -> str:
        return f"similarity to {digest(np.array(self.embedding), self.gain, self.offset)}"

    def title(self, labels: Labels) -> str:
        """The text, or the reference's name."""
        return self.name

    @property
    def scale(self) -> Scale:
        """A text has a logit, and a reference a plain cosine."""
        return "other" if self.reference else "logit"

    @property
    def unit(self) -> str:
        return "similarity" if self.reference else "logit"

    @property
    def marks(self) -> Marks | None:
        return Marks(inset=self.reference) if self.reference else None


_SAME_DIRECTION = 1e-5


def _unit(vector: Array) -> Array:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))
