"""What a recording's steps show: when the maps settle, and when they leave the object."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from camboard.batch.dataset import Dataset
from camboard.batch.schema import MAP_SIDE
from camboard.util.arrays import Array
from camboard.util.intervals import mean_of

SETTLED = 0.9  # a similarity
_LEAST_STEPS, _LEAST_SHARE = 3, 0.2  # of the recording, for which the maps must have stayed alike
_LEAST_FALL = 0.15  # of the heat's share on the object
NO_LABEL = ""


def history_of(dataset: Dataset, like: pd.DataFrame) -> pd.DataFrame:
    """The rows of all steps for the images, the layer, the method and the class of a view, with the map to follow."""
    assert dataset.history is not None
    keys = ["image", "depth", "method", "class_slot"]
    rows = dataset.history.merge(like[keys].drop_duplicates(), on=keys)
    group = rows["label"].fillna(NO_LABEL) if rows["prediction"].notna().any() else NO_LABEL
    return dataset.with_followed(rows).assign(group=group)


def likeness_to_last(history: pd.DataFrame) -> pd.DataFrame:
    """The mean correlation of each step's maps with the last step's, with a row per step and a column per class."""
    blank = np.zeros(MAP_SIDE**2, np.float32)
    maps = np.nan_to_num(np.stack([one if isinstance(one, np.ndarray) else blank for one in history["followed"]]))
    maps -= maps.mean(1, keepdims=True)
    maps /= np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1e-12)
    places = history.assign(place=np.arange(len(history))).sort_values("step", kind="stable")
    last = maps[history["image"].map(places.groupby("image")["place"].last()).to_numpy()]
    alike: Array = np.where(maps.any(1) | last.any(1), (maps * last).sum(1), 1)  # two blank maps are alike
    return history.assign(alike=alike).pivot_table("alike", "step", "group")


def settled_from(likeness: pd.DataFrame) -> int | None:
    """The step from which the maps of every class stay like the last ones, if that is not only the very end."""
    steps, is_unlike = likeness.index, likeness.min(axis=1) < SETTLED
    calm = steps[steps > steps[is_unlike].max()] if is_unlike.any() else steps
    is_long = len(calm) >= _LEAST_STEPS and calm[-1] - calm[0] >= _LEAST_SHARE * (steps[-1] - steps[0])
    return int(calm[0]) if is_long else None


@dataclass(frozen=True)
class Drift:
    """How the maps of one class have moved off the object."""

    label: str
    best_step: int
    from_step: int  # from here on, half of the lead over chance is lost
    best: float  # the heat's share on the object, as are the next two
    last: float
    chance: float


def drifts(history: pd.DataFrame) -> Iterator[Drift]:
    """For each class whose maps once lay on the object, and clearly do so less at the last step."""
    rows = history[history["on_object"].notna() & history["class_label"].eq(history["followed_label"])]
    for label, own in rows.groupby("group"):
        shares = own.pivot_table("on_object", "step", "image")
        # A step at which the model gets few of the images right has too few maps to stand for the class.
        shares = shares[shares.count(axis=1) > history.loc[history["group"] == label, "image"].nunique() / 2]
        if len(shares) < 2 or shares.index[-1] != history["step"].max():
            continue
        # A faint glow over the background takes much of the heat, and yet the map has not moved.
        if own.loc[own["step"] == shares.index[-1], "pointing"].astype(float).mean() > 0.5:
            continue
        means, chance = shares.mean(axis=1), float(own["object_area"].mean())
        best_step = int(means.idxmax())
        fall, halfway = (shares.loc[best_step] - shares.iloc[-1]).dropna(), (means.max() + chance) / 2
        if means.iloc[-1] < halfway < means.max() and fall.mean() >= _LEAST_FALL and mean_of(fall.to_numpy()).low > 0:
            from_step = means.index[means.index > means.index[means >= halfway].max()][0]
            yield Drift(str(label), best_step, int(from_step), float(means.max()), float(means.iloc[-1]), chance)
