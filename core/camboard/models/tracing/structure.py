"""The result of tracing: the layers that a heatmap can be made of, and the names that users know them by.

These are plain values that contain no part of the model, so they can be stored in the cache.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from camboard.data.geometry import WHOLE, Frame, MapFrame
from camboard.data.input_values import Order
from camboard.data.prediction import Prediction
from camboard.errors import InputError
from camboard.models.backends.graph import CallSite
from camboard.models.backends.wiring import OutputForm
from camboard.models.tracing.layout import UPRIGHT, Layout

QUANTISED = "The model is quantised, and no gradient passes through integers. Explain the model from before that step."
ONLY_SCORES = "This model shows no layer, so it has only occlusion and RISE. For this, use the model before its export."
NO_FIXED_PLACE = "The model crops, warps or mixes the image before this layer, so the map cannot be laid over it."


@dataclass(frozen=True)
class Layer:
    """One call of a module or function whose output can be laid over the image, and so can give a heatmap."""

    name: str  # as users see and type it, such as "layer4" or "layer4.1.relu#2"
    site: CallSite
    kind: str  # the module's class name, or "function"
    layout: Layout
    window: MapFrame  # the part of the input that it covers: not all, if the model crops or pads inside
    aliases: tuple[str, ...] = ()  # other names that users may type for it
    # Set if the model warps the image before this layer. The window is then on this call's input, and not the model's.
    seen_at: tuple[CallSite, Order] | None = None

    @property
    def input_window(self) -> Frame:
        """The window on the model's input. Raises InputError if the layer has no fixed place there."""
        if self.seen_at:
            raise InputError(NO_FIXED_PLACE)
        return self.window

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of its upright feature maps for one image, (channels, height, width)."""
        rows, columns = self.layout.resolution
        if self.layout.orientation.transposed:
            rows, columns = columns, rows
        return self.layout.channels, rows, columns


@dataclass(frozen=True)
class ModelStructure:
    """What tracing found out about a model, for one input size. `structure[name]` gives the layer of that name."""

    layers: tuple[Layer, ...]  # in the order in which their calls finish
    stages: tuple[str, ...]  # the names of the default layers, from shallow to deep
    output: OutputForm
    parallel: bool = False  # the stages end separate branches, each of which makes only part of the score
    flat: tuple[str, ...] = ()  # modules whose output has no place in the image
    forces_gradients: bool = False  # its code turns gradients off, and camboard must keep them on
    runs_frozen: bool = False  # its weights can be frozen, and it then gives the same logits
    pools_by_attention: bool = False  # an attention makes one vector of the tokens of the deepest stage
    is_quantised: bool = False
    last_layers: tuple[str, ...] = ()  # the modules with weights that the output is made from directly
    before_last: tuple[str, ...] = ()  # the few modules with weights that run before those
    ends_in_place: bool = False  # its output is not cropped, padded or moved after the last layer with weights
    is_per_input: bool = False  # it decides by the image or another input, and so may move the next image otherwise
    may_move: bool = False  # the traced image met an operation that may move it
    moves_at_random: bool = False  # then no map has a known place
    output_part: Frame | None = None  # of the last layer, if a map of outputs was cropped, padded or flipped after it
    kept_in_training: tuple[str, ...] = ()  # see `Pass`
    only_scores: bool = False  # no layer can be seen, so the input stands in for one
    ends_early: bool = False  # a transformer's later blocks have no place over the image

    @property
    def lacks_gradients(self) -> bool:
        """Whether only the methods that hide parts can explain it, and its weights cannot all be read."""
        return self.only_scores or self.is_quantised

    def __getitem__(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def output_window(self, prediction: Prediction) -> Frame | None:
        """The part of the input that a map of outputs covers, which is all unless the last layer shows otherwise.

        It runs backwards if the output is flipped, and is None if the output is warped or transposed.
        """
        last, orientation = self.layers[-1], self.layers[-1].layout.orientation
        is_alike = last.shape[1:] == prediction.logits.shape[1:]
        is_known = self.output_part or self.ends_in_place or (is_alike and orientation == UPRIGHT)
        if self.output.kind != "map" or not is_known:
            return WHOLE
        if last.seen_at or (orientation.transposed and not self.output_part):
            return None if self.ends_in_place or self.output_part else WHOLE
        part = self.output_part or orientation.frame
        return (last.window.grid if is_alike or part.upright != WHOLE else last.window).upright.around(part)

    def stages_after(self, name: str) -> int:
        """How many stages begin after this layer. It is 0 for a layer in the last stage, whatever the model."""
        order = [layer.name for layer in self.layers]
        return max(0, sum(order.index(stage) >= order.index(name) for stage in self.stages) - 1)

    def matching(self, names: Iterable[str]) -> list[str]:
        """The layers that go by any of these names, shallow to deep. A module's bare name gives all its calls."""
        found: set[str] = set()
        for name in names:
            exact = {layer.name for layer in self.layers if layer.name == name}
            found |= exact or {layer.name for layer in self.layers if name in (layer.site[0], *layer.aliases)}
        return [layer.name for layer in self.layers if layer.name in found]


class StructureChanged(InputError):
    """A pass did not fit the structure that was traced before. The model will be traced again on its next use."""


def volume_model_refusal() -> InputError:
    """The error for a model whose input has three spatial axes."""
    return InputError("This is a 3-D model, for volumes or videos. camboard explains only models of 2-D images.")
