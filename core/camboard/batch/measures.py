"""The measures in a batch's table, each model's mean of them, and the differences between models.

Each `view` comes from `Dataset.view`. It has a row per image and model, for one layer, method and class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from camboard.batch.dataset import without_class_names
from camboard.util.intervals import Estimate, difference_of_shares, mean_of, share_of


@dataclass(frozen=True)
class Measure:
    """One column of the table that can be averaged over images."""

    column: str
    title: str
    span: tuple[float, float] = (0, 1)
    is_share: bool = False  # each image counts as yes or no
    baselines: tuple[tuple[str, str], ...] = ()  # the column and the title of each figure that it must beat
    is_loss: bool = False  # less is better

    def estimate(self, rows: pd.DataFrame) -> Estimate | None:
        """Its mean over those of the rows that have it, or None if none has."""
        values = rows[self.column].to_numpy(float, na_value=np.nan)
        if not len(values := values[np.isfinite(values)]):
            return None
        return share_of(values) if self.is_share else mean_of(values, self.span)


CORRECT = Measure("correct", "Correct", is_share=True)
ON_OBJECT = Measure("on_object", "On the object", baselines=(("object_area", "by chance"),))
POINTING = Measure("pointing", "Peak on the object", is_share=True, baselines=ON_OBJECT.baselines)
_BASELINES = ("faithfulness_random", "random map"), ("faithfulness_centre", "centred blob")
FAITHFULNESS = Measure("faithfulness", "Faithfulness", (-1, 1), baselines=_BASELINES)
AGREEMENT = Measure("agreement", "Agreement", (-1, 1))
CONCENTRATION, PROBABILITY = Measure("concentration", "Concentration"), Measure("probability", "Probability")
VALUE = Measure("value", "Value", (-np.inf, np.inf))
ERROR = Measure("error", "Error", (0, np.inf), is_loss=True)
MEASURES = (CORRECT, ERROR, ON_OBJECT, POINTING, FAITHFULNESS, AGREEMENT, CONCENTRATION, PROBABILITY, VALUE)
# Those that say which is better, and can be compared between models. Faithfulness is on each model's own scale.
DECIDING = (CORRECT, ERROR, ON_OBJECT)


def measures_in(view: pd.DataFrame) -> list[Measure]:
    """The measures that at least one row has. A target's value counts only if there is no probability."""
    found = [measure for measure in MEASURES if measure.estimate(view)]
    if without_class_names(view):  # they could as well be a regression's values
        found = [measure for measure in found if measure is not PROBABILITY]
    return [measure for measure in found if measure is not VALUE or view["probability"].isna().any()]


@dataclass(frozen=True)
class Difference:
    """By how much one model's measure is better than another's, image by image."""

    measure: Measure
    better: str  # the model with the better mean
    other: str
    estimate: Estimate


def differences(view: pd.DataFrame, measure: Measure, models: Sequence[str]) -> list[Difference]:
    """The paired differences between the model with the best mean and each other one, the closest first."""
    sign = -1 if measure.is_loss else 1
    by_image = view[view["model"].isin(models)].pivot(index="image", columns="model", values=measure.column)
    by_image = by_image.dropna(axis=1, how="all").dropna().astype(float)  # the images that count for all
    if by_image.shape[1] < 2 or by_image.empty:
        return []
    best = max((model for model in models if model in by_image), key=lambda model: sign * by_image[model].mean())
    found, span = [], (-np.inf, np.inf) if measure.is_loss else (-1, 1)
    for other in (model for model in models if model in by_image and model != best):
        first, second = by_image[[best, other]].to_numpy().T
        estimate = difference_of_shares(first, second) if measure.is_share else mean_of(sign * (first - second), span)
        found.append(Difference(measure, best, other, estimate))
    return sorted(found, key=lambda one: one.estimate.low)


def right_for_the_wrong_reason(view: pd.DataFrame) -> pd.DataFrame:
    """The rows of a right answer whose map peaks off the object and has less on it than chance, the worst first."""
    is_right = view["correct"].eq(True) & view["class"].eq(view["prediction"])
    rows = view[is_right & view["pointing"].eq(False) & (view["on_object"] < view["object_area"])]
    return rows.iloc[np.argsort((rows["on_object"] / rows["object_area"]).to_numpy(), kind="stable")]
