"""The target of a classifier: the logit or the probability of one class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from camboard.data.labels import Labels
from camboard.data.prediction import Prediction, probabilities
from camboard.data.targets.base import Scale, Target
from camboard.util.arrays import Array

Score = Literal["logit", "probability"]
SCORES: tuple[Score, ...] = ("logit", "probability")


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
        return f"{self.score} of class {self.index}"

    def title(self, labels: Labels) -> str:
        return labels.title(self.index)

    @property
    def scale(self) -> Scale:
        return self.score

    @property
    def class_index(self) -> int:
        return self.index

    def probability(self, prediction: Prediction) -> float:
        """The class's probability, whichever score is explained."""
        return float(prediction.probabilities[self.index])


@dataclass(frozen=True)
class TopClass:
    """Stands for whichever class the model ranks first, which is known only after its forward pass."""

    score: Score = "logit"

    def resolved(self, prediction: Prediction) -> ClassTarget:
        """The target that this stands for, given the model's output."""
        return ClassTarget(prediction.top_class, self.score)
