"""What one pass through a model leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from camboard.util.arrays import Array

Score = Literal["logit", "probability"]
SCORES: tuple[Score, ...] = ("logit", "probability")


@dataclass(frozen=True, eq=False)
class Prediction:
    """One logit per class. A model with a single logit z has two classes, with logits -z and z."""

    logits: Array
    independent: bool  # a sigmoid per class (binary and multi-label heads), not a softmax over them

    @property
    def probabilities(self) -> Array:
        return probabilities(self.logits, self.independent)

    @property
    def top_class(self) -> int:
        return int(np.argmax(self.logits))

    def top(self, count: int) -> list[int]:
        return np.argsort(-self.logits, kind="stable")[:count].tolist()

    def score_gradient(self, class_index: int, score: Score) -> Array:
        """The derivative of the class's score with respect to each logit."""
        gradient = np.zeros(len(self.logits))
        if score == "logit":
            gradient[class_index] = 1
            return gradient
        chances = self.probabilities
        if self.independent:
            gradient[class_index] = chances[class_index] * probabilities(-self.logits, True)[class_index]
            return gradient
        gradient = -chances[class_index] * chances
        # Summing the others keeps the digits that 1 - p loses when p is close to 1.
        gradient[class_index] = -np.delete(gradient, class_index).sum()
        return gradient


def probabilities(logits: Array, independent: bool) -> Array:
    """Probabilities along the last axis, in float64."""
    logits = logits.astype(np.float64)
    with np.errstate(invalid="ignore"):
        if independent:
            return np.exp(-np.logaddexp(0, -logits))
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Capture:
    """Per layer, the activation and the gradient of one class's score, as float32 (channels, height, width)."""

    prediction: Prediction
    class_index: int
    score: Score
    activations: Mapping[str, Array]
    gradients: Mapping[str, Array]  # empty when no method needed them and no cache could have kept them
