"""The calls of one pass, the spatial layers among them, and how users name those."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from camboard.geometry import Frame
from camboard.models.layout import Layout

# A module's name, and which of its calls in a pass is meant, counting from 1.
Site = tuple[str, int]


@dataclass
class Call:
    """One call of a module. Values are told apart by number, so that a pass-through is recognised."""

    site: Site
    kind: str
    learns: bool  # holds a kernel or a matrix of its own
    reads: set[int]
    full_size: bool = False  # takes something as high and wide as the model's input
    value: int = -1
    shape: tuple[int, ...] | None = None  # of one image's output
    children: list["Call"] = field(default_factory=list)

    def descendants(self) -> list["Call"]:
        """The calls made inside this one, in the order in which they finished."""
        return [call for child in self.children for call in (*child.descendants(), child)]


@dataclass(frozen=True)
class Layer:
    name: str
    site: Site
    kind: str
    layout: Layout
    aliases: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        """(channels, height, width)"""
        return (self.layout.channels, *self.layout.grid)


@dataclass(frozen=True)
class Survey:
    """What a model offers for one input size."""

    layers: tuple[Layer, ...]
    stages: tuple[str, ...]
    flat: tuple[str, ...]  # modules whose output has no place in the image
    classes: int
    from_probabilities: bool  # it returns probabilities, and no logits could be found behind them
    window: Frame  # the part of its input that it looks at: less than all if it crops inside

    def __getitem__(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def matching(self, names: Iterable[str]) -> list[str]:
        """The layers that go by any of these names, shallow to deep. A module's bare name gives all its calls."""
        found: set[str] = set()
        for name in names:
            exact = {layer.name for layer in self.layers if layer.name == name}
            found |= exact or {layer.name for layer in self.layers if name in (layer.site[0], *layer.aliases)}
        return [layer.name for layer in self.layers if layer.name in found]


def site_names(sites: Iterable[Site]) -> dict[Site, str]:
    sites = list(sites)
    calls = Counter(module for module, _ in sites)
    return {(module, call): f"{module}#{call}" if calls[module] > 1 else module for module, call in sites}


def make_layers(calls: list[Call], layouts: Mapping[str, Layout], aliases: Mapping[str, list[str]]) -> list[Layer]:
    names = site_names(call.site for call in calls)
    layers = []
    for call in calls:
        name, module = names[call.site], call.site[0]
        if name in layouts:
            spellings = {alias + end for alias in aliases.get(module, []) for end in ("", name.removeprefix(module))}
            layers.append(Layer(name, call.site, call.kind, layouts[name], tuple(sorted(spellings))))
    return layers


class CallTree:
    """Builds the tree of calls as a framework reports them."""

    def __init__(self) -> None:
        self.root = Call(("", 1), "", False, set())
        self._open = [self.root]

    def enter(self, call: Call) -> None:
        self._open[-1].children.append(call)
        self._open.append(call)

    def leave(self, value: int, shape: tuple[int, ...] | None) -> None:
        call = self._open.pop()
        call.value = value
        call.shape = shape[1:] if shape and shape[0] == 1 else None
