"""The runs of a diagnosis, summarised: what varies, by how much, and why some maps look alike."""

from dataclasses import dataclass

import numpy as np

from camboard.similarity import displayed
from camboard.stability.recipe.reruns import Run
from camboard.stability.spread import Spread, aligned, pairwise, spread_of
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Variance:
    runs: list[Run]
    effective_rank: float  # of the first run's feature maps
    channels: int

    @cached_property
    def fixed_class(self) -> Spread:
        return spread_of([run.natural.map for run in self.runs])

    @cached_property
    def own_class(self) -> Spread:
        return spread_of([run.natural.own_map for run in self.runs])

    @cached_property
    def by_layer(self) -> dict[str, Spread]:
        maps = [run.natural.by_layer for run in self.runs]
        return {layer: spread_of([found[layer] for found in maps if layer in found]) for layer in maps[0]}

    @cached_property
    def drawn(self) -> Array:
        """(runs, height, width): the fixed class's maps, each over its peak."""
        return np.stack([displayed(values) for values in aligned([run.natural.map for run in self.runs])])

    def similarities(self, own_class: bool = False, signed: bool = False) -> Array:
        """r for every pair of runs."""
        maps = [run.natural.own_map if own_class else run.natural.map for run in self.runs]
        return pairwise(maps, signed)[np.triu_indices(len(maps), 1)]

    @property
    def top_classes(self) -> list[int]:
        return [run.natural.top_class for run in self.runs]

    @cached_property
    def channel_weights(self) -> Array:
        """(runs, channels)"""
        weights = [run.natural.channel_weights for run in self.runs]
        return np.stack([row for row in weights if len(row) == self.channels])

    @property
    def sign_flips(self) -> int:
        """How many channels count for the class in one run and against it in another."""
        return int(((self.channel_weights > 0).any(0) & (self.channel_weights < 0).any(0)).sum())

    @property
    def changed_modules(self) -> dict[str, int]:
        """The modules whose weights differed from the first run's, and in how many runs."""
        names = [name for run in self.runs for name in run.changed_modules]
        return {name: names.count(name) for name in names}

    @property
    def same_features(self) -> bool:
        """Whether the layer's activation is the same, bit for bit, in every run."""
        return len({run.natural.activation_digest for run in self.runs}) == 1

    @property
    def mean_map(self) -> Array:
        """The mean of `drawn` over the runs, (height, width)."""
        return self.drawn.mean(0)

    @property
    def deviation_map(self) -> Array:
        """The standard deviation of `drawn` over the runs, (height, width). It is exactly 0 where they all agree."""
        return np.where(np.ptp(self.drawn, axis=0) > 0, self.drawn.std(0, ddof=1), 0)


def effective_rank(activation: Array) -> float:
    """The participation ratio of the centred feature maps: how many directions they really span."""
    cells = np.nan_to_num(activation.reshape(len(activation), -1).astype(np.float64))
    cells -= cells.mean(1, keepdims=True)
    gram = cells @ cells.T if len(cells) < cells.shape[1] else cells.T @ cells
    return float(np.trace(gram) ** 2 / np.square(gram).sum()) if gram.any() else 1.0
