"""Compares the maps within and between groups of models, such as several seeds of two ways of training."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from camboard.batch.schema import MAP_SIDE
from camboard.util.arrays import Array

_MOST_SPLITS = 2000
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


def member_maps(view: pd.DataFrame, models: Sequence[str]) -> tuple[list[str], Array]:
    """The images for which all these models have a map of one class, and those maps as (images, models, positions)."""
    rows = view[view["model"].isin(models) & view["map"].notna()]
    counts = rows.groupby("image", sort=False).agg(maps=("model", "size"), classes=("class_label", "nunique"))
    images = list(counts.index[(counts["maps"] == len(models)) & (counts["classes"] == 1)])
    images = images[:: max(1, math.ceil(len(images) / _MOST_IMAGES))]
    by_image = rows.set_index(["image", "model"])["map"].to_dict()
    maps = np.array([[by_image[image, model] for model in models] for image in images])
    return images, np.nan_to_num(maps).reshape(len(images), len(models), MAP_SIDE**2)


def similarities(maps: Array) -> Array:
    """The mean over the images of each two models' correlation, as (models, models), from `member_maps`."""
    centred = maps - maps.mean(2, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=2, keepdims=True), 1e-12)
    return np.asarray(np.einsum("iap,ibp->ab", centred, centred) / len(maps))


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
