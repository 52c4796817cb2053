"""Does the class really depend on the pixels that a map ranks highest?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from camboard.data.geometry import WHOLE, Frame, project, resized
from camboard.data.targets import Target
from camboard.explain.explainer import Explainer
from camboard.similarity import displayed, rank_correlation
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property

STEPS = 10
OCCLUSION_SIDE = 7
RANDOM_MAPS = 5


@dataclass(frozen=True, eq=False)
class Faithfulness:
    """The class's probability as the top 0%, 10%, ... of the pixels are greyed out, or put into a blurred image."""

    deletion: Array
    insertion: Array
    drop: float  # the share of the probability lost when the image is weighted by the map
    increase: float  # 1 if the probability rose instead
    occlusion: float  # rank correlation with what hiding each square costs

    @property
    def deletion_area(self) -> float:
        return float(np.trapezoid(self.deletion, dx=1 / STEPS))

    @property
    def insertion_area(self) -> float:
        return float(np.trapezoid(self.insertion, dx=1 / STEPS))

    @property
    def score(self) -> float:
        """Higher is better: a good map keeps the class with little, and loses it with little."""
        return self.insertion_area - self.deletion_area


class FaithfulnessTest:
    """For one model, input and class. What all its maps are measured against is computed once."""

    def __init__(self, explainer: Explainer, target: Target) -> None:
        self._explainer, self._probability = explainer, target.as_class().as_probability()
        input_tensor = self._input_tensor = explainer.input.tensor.astype(np.float32)
        self._grey = np.broadcast_to(input_tensor.mean((1, 2), keepdims=True), input_tensor.shape)
        self._blurred = np.stack(
            [cv2.GaussianBlur(plane, (0, 0), max(input_tensor.shape[1:]) / 22) for plane in input_tensor]
        )
        self._whole, self._all_grey, self._all_blurred = self._chances([input_tensor, self._grey, self._blurred])

    def measure(self, values: Array, window: Frame = WHOLE, occlusion: bool = True) -> Faithfulness:
        """`values` is a raw map of any size, over that window of the input."""
        input_tensor = self._input_tensor
        size = input_tensor.shape[2], input_tensor.shape[1]
        shown = np.nan_to_num(project(displayed(values), window, size))
        # Among equal pixels, reading order would favour the top of the image. Smooth noise favours no place.
        ties = resized(np.random.default_rng(0).random((14, 14)), *input_tensor.shape[1:])
        rank = np.lexsort((ties.ravel(), -shown.ravel())).argsort().reshape(shown.shape)

        def inputs() -> Iterator[Array]:
            for step in range(1, STEPS):
                top = rank < rank.size * step / STEPS
                yield np.where(top, self._grey, input_tensor)
                yield np.where(top, input_tensor, self._blurred)
            yield self._grey + shown * (input_tensor - self._grey)

        chances = self._chances(inputs())
        return Faithfulness(
            np.array([self._whole, *chances[0:-1:2], self._all_grey]),
            np.array([self._all_blurred, *chances[1:-1:2], self._whole]),
            float(max(0, self._whole - chances[-1]) / (self._whole or 1)),
            float(chances[-1] > self._whole),
            rank_correlation(resized(shown, OCCLUSION_SIDE, OCCLUSION_SIDE), self.occlusion) if occlusion else np.nan,
        )

    @cached_property
    def occlusion(self) -> Array:
        """What greying out each square costs the class's probability."""
        rows, columns = (np.arange(side) * OCCLUSION_SIDE // side for side in self._input_tensor.shape[1:])
        squares = rows[:, None] * OCCLUSION_SIDE + columns
        hidden = (np.where(squares == square, self._grey, self._input_tensor) for square in range(OCCLUSION_SIDE**2))
        return (self._whole - self._chances(hidden)).reshape(OCCLUSION_SIDE, OCCLUSION_SIDE)

    @cached_property
    def random(self) -> Faithfulness:
        """The mean of several coarse random maps. Pixel noise would be a straw man: it acts as an attack."""
        generator = np.random.default_rng(1)
        drawn = [self.measure(generator.random((7, 7))) for _ in range(RANDOM_MAPS)]
        means = [np.mean([getattr(one, name) for one in drawn], 0) for name in vars(drawn[0])]
        return Faithfulness(means[0], means[1], *map(float, means[2:]))

    @cached_property
    def centre(self) -> Faithfulness:
        offsets = np.linspace(-1, 1, 56)
        return self.measure(np.exp(-(offsets[:, None] ** 2 + offsets**2) / 0.5))

    def _chances(self, inputs: Iterable[Array]) -> Array:
        explainer, kind = self._explainer, self._explainer.input.tensor.dtype
        size = explainer.model.batch_size(explainer.structure.layers)
        predictions = explainer.model.predict_many((input_tensor.astype(kind) for input_tensor in inputs), size)
        return np.array([self._probability.value(prediction) for prediction in predictions])
