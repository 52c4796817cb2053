"""Tests whether the class really depends on the pixels that a map ranks highest.

Deletion and insertion are from Petsiuk et al., "RISE: Randomized Input Sampling for Explanation of Black-box Models",
2018, arXiv:1806.07421. The drop and the increase are one image's part of the average drop and the increase in
confidence of Chattopadhyay et al., "Grad-CAM++: Improved Visual Explanations for Deep Convolutional Networks", 2017,
arXiv:1710.11063.
"""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from camboard.data.geometry import WHOLE, Frame, project, resized
from camboard.data.prediction import Prediction, probabilities
from camboard.data.targets import Target
from camboard.evidence.imputation import imputed
from camboard.explain.explainer import Explainer
from camboard.similarity import as_drawn, rank_correlation
from camboard.util.arrays import Array, digest
from camboard.util.cache import Entry
from camboard.util.lazy import cached_property

STEPS = 10  # in the deletion and insertion curves
OCCLUSION_SIDE = 7  # squares along each side of the input
RANDOM_MAPS = 5
ROAD_SHARES = (0.2, 0.4, 0.6, 0.8)  # of the pixels that are imputed
_RANDOM_SHAPE = (7, 7)  # the resolution of a random map
_RANDOM = np.random.default_rng(1).random((RANDOM_MAPS, *_RANDOM_SHAPE))
_TIE_SHAPE = (14, 14)  # the resolution of the noise that orders equal pixels
_BLOB = np.exp(-np.add.outer(*[np.linspace(-1, 1, 56) ** 2] * 2) / 0.5)
_BLUR_DIVISOR = 22  # the blur's sigma is the input's longer side over this: about 10 pixels at 224


@dataclass(frozen=True, eq=False)
class Faithfulness:
    """How well one map predicts what the model does when parts of the image are hidden.

    The two curves, each (STEPS + 1,), give the class's probability as the hottest 0%, 10%, ... 100% of the pixels
    change. For a target without one they give its value, and for one of few classes its log-odds, scaled so that the
    whole, the grey and the blurred input span about 0 to 1.
    """

    deletion: Array  # as those pixels are set to the input's mean colour
    insertion: Array  # as they are put back into a blurred copy of the input
    drop: float  # the share of the probability lost when the image is weighted by the map
    increase: float  # 1 if the probability rose instead, or else 0
    occlusion: float  # the map's rank correlation with what hiding each square costs

    @property
    def deletion_area(self) -> float:
        """The area under the deletion curve, from 0 to 1. Lower is better: the class is lost sooner."""
        return float(np.trapezoid(self.deletion, dx=1 / STEPS))

    @property
    def insertion_area(self) -> float:
        """The area under the insertion curve, from 0 to 1. Higher is better: the class comes back sooner."""
        return float(np.trapezoid(self.insertion, dx=1 / STEPS))

    @property
    def score(self) -> float:
        """The insertion area minus the deletion area, from -1 to 1.

        Higher is better: a few of a good map's hottest pixels are enough to bring the class back, or to lose it.
        """
        return self.insertion_area - self.deletion_area


class FaithfulnessTest:
    """Measures the faithfulness of any number of maps for one model, input and class.

    What they are all measured against is computed once. "Grey" here is the input's own mean colour. With
    `by_log_odds`, the target must be a class.
    """

    def __init__(self, explainer: Explainer, target: Target, by_log_odds: bool = False) -> None:
        self._explainer, self._target, self._by_log_odds = explainer, target, by_log_odds
        input_tensor = self._input_tensor = explainer.input.tensor.astype(np.float32)
        self._grey = np.broadcast_to(input_tensor.mean((1, 2), keepdims=True), input_tensor.shape)
        sigma = max(input_tensor.shape[1:]) / _BLUR_DIVISOR
        self._blurred = np.stack([cv2.GaussianBlur(channel, (0, 0), sigma) for channel in input_tensor])
        ends = self._measured("ends", [input_tensor, self._grey, self._blurred])
        has_probability = not by_log_odds and target.probability(explainer.prediction) is not None
        self._low: float = 0 if has_probability else ends.min()
        self._span: float = 1 if has_probability else np.ptp(ends) or 1
        if by_log_odds:  # An empty picture may get the class too, and a tiny span would blow up every difference.
            self._span = max(self._span, abs(ends[0]), 1)
        self._whole, self._all_grey, self._all_blurred = (ends - self._low) / self._span

    def measure(self, values: Array, window: Frame = WHOLE) -> Faithfulness:
        """Measures one raw map, of any height and width, that covers this window of the input.

        Its `occlusion` is left as NaN, since that takes more passes. The method of that name gives it.
        """
        input_tensor = self._input_tensor
        shown, rank = self._ranked(values, window)

        def inputs() -> Iterator[Array]:
            for step in range(1, STEPS):
                top = rank < rank.size * step / STEPS
                yield np.where(top, self._grey, input_tensor)
                yield np.where(top, input_tensor, self._blurred)
            yield self._grey + shown * (input_tensor - self._grey)

        chances = self._chances(digest("curves", values, window), inputs())
        deleted, inserted, weighted = chances[0:-1:2], chances[1:-1:2], chances[-1]
        return Faithfulness(
            deletion=np.array([self._whole, *deleted, self._all_grey]),
            insertion=np.array([self._all_blurred, *inserted, self._whole]),
            drop=float(max(0, self._whole - weighted) / (self._whole or 1)),
            increase=1.0 if weighted > self._whole else 0.0,
            occlusion=np.nan,
        )

    def best_part(self, measured: Faithfulness) -> float:
        """The highest probability on a map's insertion curve. It is 0 unless that is far above an empty picture's."""
        best, empty = (
            np.array([measured.insertion.max(), max(self._all_grey, self._all_blurred)]) * self._span + self._low
        )
        if self._by_log_odds:
            best, empty = probabilities(np.array([best, empty]), independent=True)
        return float(best) if best > 2 * empty else 0.0

    def occlusion(self, values: Array, window: Frame = WHOLE) -> float:
        """A raw map's rank correlation with what hiding each square of the input costs the target."""
        return rank_correlation(resized(self._shown(values, window), OCCLUSION_SIDE, OCCLUSION_SIDE), self._costs)

    def road(self, values: Array, window: Frame = WHOLE) -> float:
        """ROAD: by how much more the probability falls when the map's hottest pixels are imputed than its coldest.

        It is the mean over `ROAD_SHARES`, from -1 to 1. A map that knows nothing gets about 0.
        """
        _, rank = self._ranked(values, window)
        hottest = [rank < rank.size * share for share in ROAD_SHARES]
        coldest = [rank >= rank.size * (1 - share) for share in ROAD_SHARES]
        chances = self._chances(
            digest("road", values, window), (imputed(self._input_tensor, one) for one in (*hottest, *coldest))
        )
        return float(chances[len(hottest) :].mean() - chances[: len(hottest)].mean())

    def _shown(self, values: Array, window: Frame) -> Array:
        """A map as it is drawn on the input."""
        return np.nan_to_num(
            project(as_drawn(values), window, (self._input_tensor.shape[2], self._input_tensor.shape[1]))
        )

    def _ranked(self, values: Array, window: Frame) -> tuple[Array, Array]:
        """A map as it is drawn on the input, and each pixel's rank in it, where 0 is the hottest."""
        shown = self._shown(values, window)
        # Among equal pixels, reading order would favour the top of the image. Smooth noise favours no place.
        ties = resized(np.random.default_rng(0).random(_TIE_SHAPE), *shown.shape)
        return shown, np.lexsort((ties.ravel(), -shown.ravel())).argsort().reshape(shown.shape)

    @cached_property
    def _costs(self) -> Array:
        """How far the class's probability falls when each square is greyed out, (OCCLUSION_SIDE, OCCLUSION_SIDE)."""
        rows, columns = (np.arange(side) * OCCLUSION_SIDE // side for side in self._input_tensor.shape[1:])
        squares = rows[:, None] * OCCLUSION_SIDE + columns
        hidden = (np.where(squares == square, self._grey, self._input_tensor) for square in range(OCCLUSION_SIDE**2))
        return (self._whole - self._chances("squares", hidden)).reshape(OCCLUSION_SIDE, OCCLUSION_SIDE)

    def baselines(self) -> tuple[Faithfulness, Faithfulness, float]:
        """What a useful map must beat: the mean of several random maps, a centred blob, and the random ones' scatter.

        The random maps are coarse, as real maps are. Changing scattered single pixels acts as an attack on the model,
        so pixel noise would be no fair comparison. The blob knows only where subjects tend to be. The scatter is the
        standard deviation of their scores, and shows how large a lead can come by luck.
        """
        drawn = list(map(self.measure, _RANDOM))
        means = [np.mean([getattr(one, name) for one in drawn], 0) for name in vars(drawn[0])]
        random = Faithfulness(means[0], means[1], *map(float, means[2:]))
        return random, self.measure(_BLOB), statistics.stdev(one.score for one in drawn)

    def baseline_occlusions(self) -> tuple[float, float]:
        """The `occlusion` of the random maps, on average, and of the centred blob."""
        return float(np.mean(list(map(self.occlusion, _RANDOM)))), self.occlusion(_BLOB)

    def quick_baselines(self, seed: int) -> tuple[float, float]:
        """The scores of one random map and of the centred blob."""
        random = np.random.default_rng(seed).random(_RANDOM_SHAPE)
        return self.measure(random).score, self.measure(_BLOB).score

    def _chances(self, name: str, inputs: Iterable[Array]) -> Array:
        """The target's probability for each input, or else its scaled value, (inputs,)."""
        return np.asarray((self._measured(name, inputs) - self._low) / self._span)

    def _measured(self, name: str, inputs: Iterable[Array]) -> Array:
        """`name` identifies the inputs, which are made and run only if the answer is not known."""
        explainer, own = self._explainer, self._explainer.input.values

        def run() -> Entry:
            size = explainer.model.batch_size(own)
            predictions = explainer.model.predict_many(
                (own.with_tensor(one.astype(own.tensor.dtype)) for one in inputs), size
            )
            return {"values": np.array(list(map(self._reading, predictions)))}

        return explainer.known.result(("faithfulness", self._target.key, self._by_log_odds, name), run)["values"]

    def _reading(self, prediction: Prediction) -> float:
        if self._by_log_odds and self._target.class_index is not None:
            return prediction.log_odds(self._target.class_index)
        chance = self._target.probability(prediction)
        return self._target.value(prediction) if chance is None else chance
