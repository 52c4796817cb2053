"""Whether another version of a model explains the images as the first does, class by class.

A mean over all images would hide a model that has begun to cheat on one class.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from camboard.batch.agreement import ROUNDING
from camboard.batch.dataset import Dataset
from camboard.util.intervals import mean_of

_MOST_ODD = 0.05  # of a class's images; a nearly blank map is changed by any rounding
_SAME_PLACES = 0.99  # an agreement; bfloat16 moves more maps a little, and stays above it
_LEAST_COMPARED = 0.8  # of a class's images
_OTHER_SCORE = 0.25  # as a share of the score
_COUNTS_STEPS = re.compile(r"(?i)(epoch|(?<![a-z])ep|step|iter(ation)?|checkpoint|ckpt)s?[-_=.# ]*\d*(\.\w+)?$")
_PAST_SEEDS = 0.1  # in agreement; one more seed may well lie this much further off than those that were given
ALL_IMAGES = "all images"  # the class of images that have neither a label nor an answer

Extent = Literal["rounding", "as seeds", "unclear", "beyond seeds", "changed", "not compared"]


@dataclass(frozen=True)
class ClassChange:
    """How one model's maps compare with the first model's, on the images of one class."""

    label: str
    images: int
    agreement: float | None  # the mean; None if too few of the maps could be compared
    among_seeds: float | None  # the lowest that another member of the first model's series has
    extent: Extent


@dataclass(frozen=True)
class Change:
    """How one model's maps compare with the first model's."""

    model: str
    classes: list[ClassChange]  # the least agreement first
    agreement: float  # over all images
    gap: float  # the largest in any image, as a share of the peak
    odd_images: int  # those whose gap is more than rounding
    other_answers: int  # images on which it gives another class
    other_scores: int  # images on which it gives the same class, with a clearly different score

    @property
    def extent(self) -> Extent:
        """That of the class which has changed most."""
        order: list[Extent] = ["beyond seeds", "changed", "not compared", "unclear", "as seeds", "rounding"]
        return min((one.extent for one in self.classes), key=order.index)

    def below(self, least: float) -> list[ClassChange]:
        """The classes that are not shown to reach this agreement."""
        return [one for one in self.classes if one.agreement is None or one.agreement < least]


def are_epochs(members: Sequence[str]) -> bool:
    """Whether the names show the steps of one training, which are no sample of how trainings vary."""
    return bool(_COUNTS_STEPS.search(os.path.commonprefix(list(members))))  # noqa: RUF071


def seeds_of_first(dataset: Dataset) -> tuple[str, list[str]]:
    """The name of the first model's series, and its other members. There may be none."""
    first = dataset.models[0]
    found = ((name, members) for name, members in dataset.settings.series.items() if first in members)
    name, members = next(found, ("", []))
    return name, [one for one in members if one != first]


def changes(dataset: Dataset) -> dict[str, Change]:
    """For each model but the first, at its deepest layer and on the verdict's split."""
    if len(dataset.models) < 2:
        return {}
    slots, (_, seeds) = dataset.table["class_slot"].unique(), seeds_of_first(dataset)
    view, keys = pd.concat(dataset.view(class_slot=slot) for slot in slots), ["image", "class_slot"]
    by_model = {str(model): rows.drop_duplicates(keys).set_index(keys) for model, rows in view.groupby("model")}
    if (first := by_model.get(dataset.models[0])) is None:
        return {}
    labels = first["label"] if first["label"].nunique() > 1 and first["error"].isna().all() else None
    classes = (first["prediction_label"] if labels is None else labels.fillna(first["prediction_label"])).fillna(
        ALL_IMAGES
    )
    if len(slots) > 1:
        classes = classes + ", explained as " + first["class_label"]
    agreements = pd.DataFrame({model: rows["agreement_with_first"] for model, rows in by_model.items()}, first.index)
    found = {}
    for model in (model for model in dataset.models[1:] if model in by_model):
        rows, others = (
            by_model[model].reindex(first.index),
            [] if model in seeds or are_epochs(seeds) else [s for s in seeds if s in by_model],
        )
        gaps, by_class = rows["gap_to_first"], agreements.groupby(classes)
        own = [_of_class(str(label), part[model], gaps[part.index], part[others]) for label, part in by_class]
        differs = (rows["prediction"] != first["prediction"]) & (rows["prediction_label"] != first["prediction_label"])
        is_rescored = (rows["value"] - first["value"]).abs() > _OTHER_SCORE * first["value"].abs().clip(lower=1)
        found[model] = Change(
            model,
            sorted(own, key=lambda one: -2 if one.agreement is None else one.agreement),
            float(agreements[model].mean()),
            float(gaps.max()),
            int((gaps > ROUNDING).groupby("image").any().sum()),
            int((differs & first["prediction"].notna()).groupby("image").any().sum()),
            int((is_rescored & ~differs).groupby("image").any().sum()),
        )
    return found


def _of_class(label: str, own: "pd.Series[float]", gaps: "pd.Series[float]", seeds: pd.DataFrame) -> ClassChange:
    """`own` has the model's agreement in each image, and `seeds` that of each other member of the first's series."""
    if own.count() < _LEAST_COMPARED * len(own):
        return ClassChange(label, len(own), None, None, "not compared")
    means = seeds.mean().dropna()
    extent: Extent
    if (gaps > ROUNDING).mean() <= _MOST_ODD or (gaps.median() <= ROUNDING and own.mean() >= _SAME_PLACES):
        extent = "rounding"
    elif means.empty:
        extent = "changed"
    elif (further := mean_of((seeds[means.idxmin()] - own).dropna().to_numpy())).mean <= _PAST_SEEDS / 2:
        extent = "as seeds"
    else:
        extent = "beyond seeds" if further.low > _PAST_SEEDS else "unclear"
    return ClassChange(label, len(own), float(own.mean()), None if means.empty else float(means.min()), extent)


def told_changes(dataset: Dataset) -> list[Change]:
    """Those that a reader is told of: the failures of a gate, and the models that are versions of the first.

    A version has the same layers. Of the first model's series the last is told, if there is no other version.
    """
    found, (_, seeds), least = changes(dataset), seeds_of_first(dataset), dataset.settings.min_agreement
    if least is not None and (failing := [one for one in found.values() if one.below(least)]):
        return _least_first(failing)
    layers = dataset.table.groupby("model")["layer"].agg(frozenset) if found else {}
    versions = [
        one
        for model, one in found.items()
        if least is not None or (layers[model] == layers[dataset.models[0]] and one.extent != "not compared")
    ]
    # Two series are compared as groups, so of another one only a member that has really changed is told.
    grouped = {one for members in dataset.settings.series.values() if seeds and members[1:] for one in members}
    others = _least_first(one for one in versions if one.model not in seeds)
    real = [one for one in others if one.model in grouped and one.extent in ("beyond seeds", "changed")]
    return [one for one in others if one.model not in grouped or one in real[:1]] if others else versions[-1:]


def _least_first(found: Iterable[Change]) -> list[Change]:
    return sorted(found, key=lambda one: one.classes[0].agreement or 0)


def fails_gate(dataset: Dataset) -> bool:
    """Whether a least agreement was asked for, and not every model is shown to reach it in every class."""
    if (least := dataset.settings.min_agreement) is None:
        return False
    found = changes(dataset)
    is_whole = found and len(found) == len(dataset.models) - 1 and not dataset.log.failures and not dataset.lost
    return not is_whole or any(one.below(least) for one in found.values())
