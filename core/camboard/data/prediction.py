"""What a model says about one image."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from camboard.util.arrays import Array

# What a model's output means. "function" is for a model whose output goes through a user's own function.
Task = Literal["classification", "regression", "embedding", "segmentation", "detection", "function"]
# What a user may say that it means. "multi-label" is classification with a sigmoid per class.
TaskName = Literal["classification", "multi-label", "regression", "embedding", "segmentation", "detection"]
TASK_NAMES: tuple[TaskName, ...] = get_args(TaskName)
NEAR_A_GUESS = 0.1  # in probability
FEW_CLASSES = 20  # fewer than this are few
_FLAT = 0.85  # of the highest possible entropy


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for one image, from before any final softmax or sigmoid. The task decides the shape of `logits`:

    - classification: (classes,). A model with a single logit z has two classes, with the logits -z and z.
    - segmentation: (classes, height, width), with a single logit doubled likewise.
    - regression and embedding: the values as the model gives them, (values,), perhaps with positions on further axes.
    - detection: (candidates,), the logit of each pair of a box and a class. `boxes` says which pair that is.
    - function: (functions,), the value of each.
    """

    logits: Array
    independent: bool  # a sigmoid per class (binary and multi-label heads), not a softmax over them
    task: Task = "classification"
    # (candidates, 6): left, top, right and bottom in shares of the input; the class, or -1 for none; the probability.
    # A detector with its own rule for which boxes it reports has a seventh column, which is 1 for those.
    boxes: Array | None = None

    @property
    def probabilities(self) -> Array:
        """The probability of each class, in the shape of `logits`."""
        return np.moveaxis(probabilities(np.moveaxis(self.logits, 0, -1), self.independent), -1, 0)

    @property
    def top_class(self) -> int:
        """The index of a classifier's most likely class."""
        return int(np.argmax(self.logits))

    @property
    def has_few_classes(self) -> bool:
        """Whether it is a classifier's with so few classes that even an empty picture is likely to be one of them."""
        return self.task == "classification" and len(self.logits) < FEW_CLASSES

    @property
    def is_exclusive(self) -> bool:
        """Whether one class can gain only what another loses, as with a softmax or a single logit."""
        return not self.independent or (len(self.logits) == 2 and self.logits[0] == -self.logits[1])

    @property
    def outputs(self) -> Array:
        """Each class's number as the model gave it, as far as that is known: after its sigmoid, if it has several."""
        return self.logits if self.is_exclusive else self.probabilities

    @property
    def leads(self) -> Array:
        """Each class's logit, without what all have in common. A softmax ignores that, and sigmoids do not."""
        logits = self.logits.astype(np.float64)
        return logits if self.independent else np.asarray(logits - logits.mean())

    def log_odds(self, index: int) -> float:
        """log(p / (1 - p)) of a classifier's class, which still tells 99.9% from 99.999%."""
        others = 0 if self.independent else np.logaddexp.reduce(np.delete(self.logits, index))
        return float(self.logits[index] - others)

    @property
    def is_flat(self) -> bool:
        """Whether a classifier's probabilities are all close to a guess, as those of an untrained model are."""
        if self.task != "classification":
            return False
        chances = self.probabilities
        if self.independent:
            return bool(np.abs(chances - 0.5).max() < NEAR_A_GUESS)
        entropy = -np.sum(chances * np.log(np.maximum(chances, 1e-300)))
        return bool(chances.max() < 1 / len(chances) + NEAR_A_GUESS and entropy > _FLAT * np.log(len(chances)))

    @property
    def vector(self) -> Array:
        """An embedding or the values of a regression, averaged over any positions, as (values,) in float64."""
        return np.asarray(self.logits.reshape(len(self.logits), -1).mean(1, dtype=np.float64))

    def top(self, count: int) -> list[int]:
        """The indices of a classifier's `count` most likely classes, the likeliest first."""
        return np.argsort(-self.logits, kind="stable")[:count].tolist()


def probabilities(logits: Array, independent: bool) -> Array:
    """Turns logits into float64 probabilities: a sigmoid of each if `independent`, else a softmax on the last axis."""
    logits = logits.astype(np.float64)
    with np.errstate(invalid="ignore"):
        if independent:
            return np.exp(-np.logaddexp(0, -logits))
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
