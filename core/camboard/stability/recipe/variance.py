"""The runs of a diagnosis, summarised: what varies, by how much, and why some maps look alike."""

from dataclasses import dataclass

import numpy as np

from camboard.similarity import displayed
from camboard.stability.recipe.reruns import Run
from camboard.stability.spread import Spread, aligned, pairwise, spread_of
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property

ALIKE = 0.5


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

    def sentences(self) -> list[str]:
        if not (self.fixed_class.visible or self.own_class.visible):
            return []
        said = [f"At one fixed class: {self.fixed_class}."]
        if (classes := len(set(self.top_classes))) > 1:
            low, high = (f(run.natural.top_probability for run in self.runs) for f in (min, max))
            said.append(
                f"The top class flips too: {classes} different ones in {len(self.runs)} runs, at {low:.1%} to "
                f"{high:.1%}. At each run's own top class: {self.own_class}."
            )
        same_features = len({run.natural.activation_digest for run in self.runs}) == 1
        if same_features and self.sign_flips > self.channels / 2 and self.fixed_class.mean_r < ALIKE:
            signed = self.similarities(signed=True)
            said.append(
                f"Why some look alike: every run mixes the same feature maps with new weights ({self.sign_flips} of "
                f"{self.channels} channels change sign), and those maps span only about {self.effective_rank:.0f} "
                f"directions. Random mixes of so few should spread in r by {self.effective_rank**-0.5:.2f}; these "
                f"spread by {signed.std():.2f}. Taking the top class also favours the features that are present, so "
                f"{(self.similarities(own_class=True) > ALIKE).mean():.0%} of pairs then pass r = {ALIKE} by chance."
            )
        elif same_features:
            said.append("The feature maps are the same in every run. Only the weights that mix them change.")
        return said


def effective_rank(activation: Array) -> float:
    """The participation ratio of the centred feature maps: how many directions they really span."""
    cells = np.nan_to_num(activation.reshape(len(activation), -1).astype(np.float64))
    cells -= cells.mean(1, keepdims=True)
    gram = cells @ cells.T if len(cells) < cells.shape[1] else cells.T @ cells
    return float(np.trace(gram) ** 2 / np.square(gram).sum()) if gram.any() else 1.0
