"""Summarises the runs of a diagnosis: what varies, by how much, and why some maps look alike."""

from dataclasses import dataclass

import numpy as np

from camboard.similarity import as_drawn
from camboard.stability.recipe.reruns import Run
from camboard.stability.spread import Spread, aligned, pairwise, spread_of
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Variance:
    """Statistics over a diagnosis's runs as they came, with nothing held."""

    runs: list[Run]
    effective_rank: float  # of the first run's feature maps
    channels: int  # how many the layer has in the first run
    mixes_channels: bool  # whether the method's map is a mix of that layer's channels, as Grad-CAM's is

    def __repr__(self) -> str:
        return f"<Variance: {self.fixed_class}>"

    @cached_property
    def fixed_class(self) -> Spread:
        """The spread of the maps when every run explains the same class."""
        return spread_of([run.natural.map for run in self.runs])

    @cached_property
    def own_class(self) -> Spread:
        """The spread of the maps when each run explains the class that it ranks first."""
        return spread_of([run.natural.own_map for run in self.runs])

    @cached_property
    def by_layer(self) -> dict[str, Spread]:
        """The spread of the fixed class's maps at the diagnosed layer and at each stage, by layer name."""
        maps = [run.natural.by_layer for run in self.runs]
        return {layer: spread_of([found[layer] for found in maps if layer in found]) for layer in maps[0]}

    @cached_property
    def drawn(self) -> Array:
        """The fixed class's maps as they are drawn, each from 0 to 1, as (runs, height, width)."""
        return np.stack([as_drawn(values) for values in aligned([run.natural.map for run in self.runs])])

    def similarities(self, own_class: bool = False, signed: bool = False) -> Array:
        """The r of every pair of runs, as (pairs,). It is for the fixed class's maps, unless `own_class`.

        Only the positive parts of the maps are compared, unless `signed`.
        """
        maps = [run.natural.own_map if own_class else run.natural.map for run in self.runs]
        return pairwise(maps, signed)[np.triu_indices(len(maps), 1)]

    def extreme_pairs(self, own_class: bool, among: int) -> list[tuple[int, int, float]]:
        """The most and the least alike pair of the first `among` runs, each as two places and a similarity."""
        maps = [run.natural.own_map if own_class else run.natural.map for run in self.runs[:among]]
        pairs = [(a, b, float(r)) for (a, b), r in np.ndenumerate(pairwise(maps)) if a < b]
        return [pick(pairs, key=lambda pair: pair[2]) for pick in (max, min)]

    @property
    def top_classes(self) -> list[int]:
        """The index of the class that each run ranks first. It is empty unless the model is a classifier."""
        return [run.natural.top_class for run in self.runs if run.natural.top_class is not None]

    @cached_property
    def channel_weights(self) -> Array:
        """Each channel's weight in each run, as (runs, channels). A run with another channel count is left out."""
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
    """How many directions the feature maps of a (channels, height, width) activation really span.

    It is 1 if they are all multiples of one pattern, and n if n unrelated patterns are equally strong. The measure is
    the participation ratio of the centred feature maps.
    """
    features = np.nan_to_num(activation.reshape(len(activation), -1).astype(np.float64))  # (channels, positions)
    features -= features.mean(1, keepdims=True)
    # Both products have the same non-zero eigenvalues, so the smaller one will do.
    gram = features @ features.T if len(features) < features.shape[1] else features.T @ features
    return float(np.trace(gram) ** 2 / np.square(gram).sum()) if gram.any() else 1.0
