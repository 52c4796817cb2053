"""Compares the answers and the maps of groups of models, such as several seeds of two ways of training."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from camboard.batch.measures import CORRECT, ERROR, Measure
from camboard.batch.schema import MAP_SIDE
from camboard.explain.cell import NO_EVIDENCE
from camboard.util.arrays import Array
from camboard.util.intervals import mean_of, student_t

_MOST_SPLITS = 2000
_LEAST_SHARED = 0.95  # of the images; those on which models answer differently are where their maps differ most
_MOST_IMAGES = 2000  # spread evenly over the folder; more would not move a mean


@dataclass(frozen=True)
class GroupDifference:
    """Whether two groups' maps differ by more than those of each group's members do."""

    groups: tuple[str, str]
    within: float  # the mean similarity of two members of one group
    between: float
    chance: float  # the share of all ways to split the models in two that separate them at least as well
    splits: int

    @property
    def is_the_best_split(self) -> bool:
        """Whether no other split separates the models as well."""
        return round(self.chance * self.splits) == 1


@dataclass(frozen=True)
class GroupLead:
    """How the best group's answers compare with those of the next."""

    measure: Measure
    groups: tuple[str, str]
    means: tuple[float, float]
    is_clear: bool  # neither other images nor other members would be likely to reverse it


def group_lead(view: pd.DataFrame, groups: Mapping[str, Sequence[str]]) -> GroupLead | None:
    """Compares the groups' accuracy or error. It is None if the images have no labels."""
    measure = ERROR if view["error"].notna().any() else CORRECT
    scores = view.pivot_table(measure.column, "image", "model", aggfunc="first").dropna().astype(float)
    if scores.empty or any(one not in scores for members in groups.values() for one in members):
        return None
    own, sign = {name: scores[list(members)].to_numpy() for name, members in groups.items()}, 1 - 2 * measure.is_loss
    best, other = sorted(groups, key=lambda name: -sign * own[name].mean())[:2]
    over_images = mean_of(sign * (own[best].mean(1) - own[other].mean(1)))
    # Student's test over the members, whose spread is pooled from all groups.
    freedom = sum(len(members) - 1 for members in groups.values())
    variance = sum(one.mean(0).var() * one.shape[1] for one in own.values()) / freedom
    margin = student_t(freedom) * (variance * (1 / len(groups[best]) + 1 / len(groups[other]))) ** 0.5
    is_clear = over_images.low > 0 and over_images.mean > margin
    return GroupLead(measure, (best, other), (float(own[best].mean()), float(own[other].mean())), bool(is_clear))


def member_maps(view: pd.DataFrame, models: Sequence[str]) -> tuple[list[str], Array]:
    """The images for which all these models have a map of one class, and those maps as (images, models, positions).

    The view has the columns of `Dataset.with_followed`. There are no images if they would not stand for the folder.
    """
    rows = view[view["model"].isin(models) & (view["followed"].notna() | view["note"].eq(NO_EVIDENCE))]
    counts = rows.groupby("image", sort=False).agg(maps=("model", "size"), classes=("followed_label", "nunique"))
    images = list(counts.index[(counts["maps"] == len(models)) & (counts["classes"] == 1)])
    images = images if len(images) >= _LEAST_SHARED * view["image"].nunique() else []
    images = images[:: max(1, math.ceil(len(images) / _MOST_IMAGES))]
    by_image = rows.dropna(subset="followed").set_index(["image", "model"])["followed"].to_dict()
    blank = np.zeros(MAP_SIDE**2, np.float32)
    maps = np.array([[by_image.get((image, model), blank) for model in models] for image in images])
    return images, np.nan_to_num(maps).reshape(len(images), len(models), MAP_SIDE**2)


def similarities(maps: Array) -> Array:
    """The mean over the images of each two models' correlation, as (models, models), from `member_maps`."""
    centred = maps - maps.mean(2, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=2, keepdims=True), 1e-12)
    is_blank = (~centred.any(2)).astype(float)  # two blank maps are alike
    return np.asarray((np.einsum("iap,ibp->ab", centred, centred) + is_blank.T @ is_blank) / len(maps))


def group_difference(view: pd.DataFrame, groups: dict[str, Sequence[str]]) -> GroupDifference | None:
    """Compares two groups by a permutation test over their members, since a seed, and not an image, is what varies."""
    (first, ours), (second, theirs) = groups.items()
    images, maps = member_maps(view, [*ours, *theirs])
    if not images or min(len(ours), len(theirs)) < 2:
        return None
    alike, count = similarities(maps), len(ours) + len(theirs)

    def within_and_between(members: Sequence[int]) -> tuple[float, float]:
        is_member = np.isin(np.arange(count), members)
        same_side = is_member[:, None] == is_member
        return float(alike[same_side & ~np.eye(count, dtype=bool)].mean()), float(alike[~same_side].mean())

    if math.comb(count, len(ours)) <= _MOST_SPLITS:
        splits: list[Sequence[int]] = list(itertools.combinations(range(count), len(ours)))
        # With equal groups, each split would come a second time with its sides swapped.
        splits = [split for split in splits if len(ours) != len(theirs) or split[0] == 0]
    else:
        generator = np.random.default_rng(0)
        splits = [
            range(len(ours)),
            *(generator.permutation(count)[: len(ours)].tolist() for _ in range(_MOST_SPLITS - 1)),
        ]
    gaps = np.array([np.subtract(*within_and_between(split)) for split in splits])
    chance = float((gaps >= gaps[0] - 1e-6).mean())
    return GroupDifference((first, second), *within_and_between(splits[0]), chance, len(splits))
