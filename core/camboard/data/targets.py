"""The one number that a heatmap explains, such as the logit of a class.

Methods, the cache and the evidence checks ask a `Target` for its value, gradient, key and title. A new kind of
target is a new subclass.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from camboard.data.labels import Labels
from camboard.data.prediction import Prediction, probabilities
from camboard.errors import InputError
from camboard.util.arrays import Array

Score = Literal["logit", "probability"]
SCORES: tuple[Score, ...] = ("logit", "probability")


class Target(ABC):
    """A number that is computed from a model's output. Equal targets must compare and hash as equal."""

    @abstractmethod
    def value(self, prediction: Prediction) -> float:
        """The number itself."""

    @abstractmethod
    def gradient(self, prediction: Prediction) -> Array:
        """The derivative of the value with respect to each logit, (classes,). The backward pass starts from it."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Text that tells this target from every other one in the cache."""

    @abstractmethod
    def title(self, labels: Labels) -> str:
        """What to call the target in a caption."""

    @property
    def is_probability(self) -> bool:
        """Whether the value runs from 0 to 1, and is not on an open scale as a logit is."""
        return False

    def resolved(self, prediction: Prediction) -> "Target":
        """The target itself. `TopClass` has the same method, so a caller need not tell the two apart."""
        return self

    def as_class(self) -> "ClassTarget":
        """The target as a class, for work that makes sense only for classes. Raises InputError for any other kind."""
        raise InputError("This needs a class to explain.")


@dataclass(frozen=True)
class ClassTarget(Target):
    """The logit or the probability of one class.

    >>> prediction = Prediction(np.array([0.0, 0.0]), independent=False)
    >>> target = ClassTarget(1, "probability")
    >>> target.value(prediction), target.gradient(prediction).tolist()
    (0.5, [-0.25, 0.25])
    """

    index: int
    score: Score = "logit"

    def value(self, prediction: Prediction) -> float:
        """The class's logit or probability."""
        values = prediction.logits if self.score == "logit" else prediction.probabilities
        return float(values[self.index])

    def gradient(self, prediction: Prediction) -> Array:
        """One at the class's own place for a logit; the sigmoid's or the softmax's derivative for a probability."""
        gradient = np.zeros(len(prediction.logits))
        if self.score == "logit":
            gradient[self.index] = 1
            return gradient
        chances = prediction.probabilities
        if prediction.independent:
            gradient[self.index] = chances[self.index] * probabilities(-prediction.logits, True)[self.index]
            return gradient
        gradient = -chances[self.index] * chances
        # Summing the others keeps the digits that 1 - p loses when p is close to 1.
        gradient[self.index] = -np.delete(gradient, self.index).sum()
        return gradient

    @property
    def key(self) -> str:
        """The score and the class index."""
        return f"{self.score} of class {self.index}"

    def title(self, labels: Labels) -> str:
        """The class's name."""
        return labels.title(self.index)

    def as_class(self) -> "ClassTarget":
        """The target itself."""
        return self

    @property
    def is_probability(self) -> bool:
        """Whether the score is the probability."""
        return self.score == "probability"

    def as_probability(self) -> "ClassTarget":
        """The probability of the same class."""
        return replace(self, score="probability")


@dataclass(frozen=True)
class TopClass:
    """Stands for whichever class the model ranks first, which is known only after its forward pass."""

    score: Score = "logit"

    def resolved(self, prediction: Prediction) -> ClassTarget:
        """The target that this stands for, given the model's output."""
        return ClassTarget(prediction.top_class, self.score)


# What can be asked for before the model has run.
TargetChoice = Target | TopClass
