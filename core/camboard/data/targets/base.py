"""What every kind of target can be asked."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

from PIL import Image

from camboard.data.geometry import WHOLE, Frame
from camboard.data.labels import Labels
from camboard.data.prediction import Prediction
from camboard.util.arrays import Array

# What a target's value is measured in. Only the differences between logits have a meaning that all models share.
Scale = Literal["logit", "probability", "other"]


@dataclass(frozen=True, eq=False)
class Marks:
    """What is drawn over a heatmap to show its target."""

    area: Array | None = None  # (height, width) of booleans, whose outline is drawn
    frame: Frame = WHOLE  # the part of the picture that `area` covers
    inset: Image.Image | None = None  # a reference image, drawn small in a corner

    def within(self, outer: Frame) -> "Marks":
        """The same marks on a larger picture, of which their own covers the part `outer`."""
        return replace(self, frame=outer.around(self.frame))


class Target(ABC):
    """A number that is computed from a model's output. Equal targets must compare and hash as equal."""

    @abstractmethod
    def value(self, prediction: Prediction) -> float:
        """The number itself."""

    @abstractmethod
    def gradient(self, prediction: Prediction) -> Array:
        """The derivative of the value with respect to `prediction.logits`. The backward pass starts from it."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Text that tells this target from every other one in the cache."""

    @abstractmethod
    def title(self, labels: Labels) -> str:
        """What to call the target in a caption."""

    @property
    def scale(self) -> Scale:
        """What the value is measured in."""
        return "logit"

    @property
    def unit(self) -> str:
        """The word that stands before the value in a caption, if any."""
        return ""

    @property
    def class_index(self) -> int | None:
        """The class that the target is about; None if it is about none."""
        return None

    @property
    def marks(self) -> Marks | None:
        """What to draw on the model's input to show the target; None if the caption says it all."""
        return None

    @property
    def missing(self) -> str | None:
        """Why there is nothing to explain, if the model did not find what was asked for."""
        return None

    def probability(self, prediction: Prediction) -> float | None:
        """The probability that goes with the value; None for a target that has none."""
        return None

    def moved(self, new_input: Frame) -> "Target":
        """The same target for a shifted or mirrored input. `new_input` is where that lies on the present one."""
        return self

    def resolved(self, prediction: Prediction) -> "Target":
        """The target itself. `TopClass` and `FoundObject` have the same method, so callers need not tell them apart."""
        return self
