"""What a model says about one image."""

from dataclasses import dataclass

import numpy as np

from camboard.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for one image, as one logit per class.

    A model with a single logit z has two classes, with the logits -z and z.
    """

    logits: Array  # (classes,)
    independent: bool  # a sigmoid per class (binary and multi-label heads), not a softmax over them

    @property
    def probabilities(self) -> Array:
        """The probability of each class, (classes,)."""
        return probabilities(self.logits, self.independent)

    @property
    def top_class(self) -> int:
        """The index of the most likely class."""
        return int(np.argmax(self.logits))

    def top(self, count: int) -> list[int]:
        """The indices of the `count` most likely classes, the likeliest first."""
        return np.argsort(-self.logits, kind="stable")[:count].tolist()


def probabilities(logits: Array, independent: bool) -> Array:
    """Turns logits into float64 probabilities: a sigmoid of each if `independent`, else a softmax on the last axis."""
    logits = logits.astype(np.float64)
    with np.errstate(invalid="ignore"):
        if independent:
            return np.exp(-np.logaddexp(0, -logits))
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
