"""The calls of one pass, the spatial layers among them, and how users name those."""

from collections.abc import Iterable
from dataclasses import dataclass

from camboard.data.geometry import Frame
from camboard.models.backends.graph import CallSite
from camboard.models.tracing.layout import Layout


@dataclass(frozen=True)
class Layer:
    name: str
    site: CallSite
    kind: str
    layout: Layout
    window: Frame  # the part of the input that it covers: not all, if the model crops or pads inside
    aliases: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        """(channels, height, width)"""
        rows, columns = self.layout.resolution[:: -1 if self.layout.orientation.transposed else 1]
        return self.layout.channels, rows, columns


@dataclass(frozen=True)
class ModelStructure:
    """What a model offers for one input size."""

    layers: tuple[Layer, ...]
    stages: tuple[str, ...]
    parallel: bool  # the stages end separate branches, each of which makes only part of the score
    flat: tuple[str, ...]  # modules whose output has no place in the image
    classes: int
    from_probabilities: bool  # it returns probabilities, and no logits could be found behind them
    runs_frozen: bool  # its weights can be frozen, and it then gives the same logits

    def __getitem__(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def matching(self, names: Iterable[str]) -> list[str]:
        """The layers that go by any of these names, shallow to deep. A module's bare name gives all its calls."""
        found: set[str] = set()
        for name in names:
            exact = {layer.name for layer in self.layers if layer.name == name}
            found |= exact or {layer.name for layer in self.layers if name in (layer.site[0], *layer.aliases)}
        return [layer.name for layer in self.layers if layer.name in found]
