"""Does the class really depend on the pixels that a map ranks highest?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from camboard.data.capture import probabilities
from camboard.data.geometry import WHOLE, Frame, project, resized
from camboard.explain.explainer import Subject
from camboard.similarity import displayed, rank_correlation
from camboard.util.arrays import Array

STEPS = 10
OCCLUSION_GRID = 7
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

    def __init__(self, subject: Subject, class_index: int) -> None:
        self._subject, self._class = subject, class_index
        planes = self._planes = subject.input.planes.astype(np.float32)
        self._grey = np.broadcast_to(planes.mean((1, 2), keepdims=True), planes.shape)
        self._blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), max(planes.shape[1:]) / 22) for plane in planes])
        self._whole, self._all_grey, self._all_blurred = self._chances([planes, self._grey, self._blurred])

    def measure(self, values: Array, window: Frame = WHOLE, occlusion: bool = True) -> Faithfulness:
        """`values` is a raw map of any size, over that window of the input."""
        planes = self._planes
        size = planes.shape[2], planes.shape[1]
        shown = np.nan_to_num(project(displayed(values), window, size))
        # Among equal pixels, reading order would favour the top of the image. Smooth noise favours no place.
        ties = resized(np.random.default_rng(0).random((14, 14)), *planes.shape[1:])
        rank = np.lexsort((ties.ravel(), -shown.ravel())).argsort().reshape(shown.shape)

        def inputs() -> Iterator[Array]:
            for step in range(1, STEPS):
                top = rank < rank.size * step / STEPS
                yield np.where(top, self._grey, planes)
                yield np.where(top, planes, self._blurred)
            yield self._grey + shown * (planes - self._grey)

        chances = self._chances(inputs())
        return Faithfulness(
            np.array([self._whole, *chances[0:-1:2], self._all_grey]),
            np.array([self._all_blurred, *chances[1:-1:2], self._whole]),
            float(max(0, self._whole - chances[-1]) / (self._whole or 1)),
            float(chances[-1] > self._whole),
            rank_correlation(resized(shown, OCCLUSION_GRID, OCCLUSION_GRID), self.occlusion) if occlusion else np.nan,
        )

    @cached_property
    def occlusion(self) -> Array:
        """What greying out each square costs the class's probability."""
        rows, columns = (np.arange(side) * OCCLUSION_GRID // side for side in self._planes.shape[1:])
        squares = rows[:, None] * OCCLUSION_GRID + columns
        hidden = (np.where(squares == square, self._grey, self._planes) for square in range(OCCLUSION_GRID**2))
        return (self._whole - self._chances(hidden)).reshape(OCCLUSION_GRID, OCCLUSION_GRID)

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
        subject, kind = self._subject, self._subject.input.planes.dtype
        size = subject.backbone.batch_size(subject.survey.layers)
        logits = np.stack(list(subject.backbone.logits((planes.astype(kind) for planes in inputs), size)))
        return probabilities(logits, subject.prediction.independent)[:, self._class]
