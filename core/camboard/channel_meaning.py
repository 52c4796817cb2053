"""What one channel stands for: the classes that it raises, and the patches of other images that excite it most."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from camboard.channels import channels_of
from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.data.targets import ValueTarget
from camboard.errors import InputError
from camboard.explain.asked import OutputFunction
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.explain.photos import with_unique_photo_names
from camboard.models.model import Model
from camboard.patches import cut_patch, strongest_patch
from camboard.util.arrays import Array
from camboard.util.display import ShowsItself
from camboard.util.progress import Progress

Photos = Mapping[str, Callable[[], Photo]]  # by name; each is read only when it is needed
PATCHES, _CLASSES = 6, 5
_ROUNDING = 1e-5  # of the largest logit


@dataclass(frozen=True, eq=False)
class ChannelPatch:
    """The place in one image at which a channel fires most."""

    image: str
    strength: float  # the channel's value there
    picture: Image.Image


@dataclass(frozen=True, eq=False, repr=False)
class ChannelMeaning(ShowsItself):
    """What one channel of a cell's layer stands for."""

    cell: Cell
    index: int
    sign: int  # see `Channels.sign`; with -1, all else here is about the channel's negative values
    classes: dict[str, float]  # those that it raises most on this image, each with the rise of its score
    patches: list[ChannelPatch]  # each from another image, the strongest first
    searched: int  # how many images those were chosen from
    target: OutputFunction  # the channel's mean, to be explained as any other target

    def __repr__(self) -> str:
        return f"<Channel {self.index} of {self.cell.model} at {self.cell.layer}>"

    @property
    def map(self) -> Array:
        """Where it fires in the cell's image, (height, width)."""
        return np.asarray(np.nan_to_num(self.cell.activation[self.index]) * self.sign)


def at_hand(photos: Iterable[Photo]) -> Photos:
    """Photos that are in memory already."""
    named = {photo.name: photo for photo in with_unique_photo_names(list(photos))}
    return {name: partial(named.__getitem__, name) for name in named}


def channel_peaks(model: Model, layer: str, photos: Photos, progress: Progress) -> dict[str, Array]:
    """For each image that the model can take, every channel's highest and lowest value, as (2, channels)."""
    peaks = {}
    for at, (name, read) in enumerate(photos.items()):
        progress("Looking for the patches that excite each channel", at / len(photos))
        with contextlib.suppress(InputError):
            values, _, _ = _activation(model, layer, read())
            peaks[name] = np.stack([values.max((1, 2)), values.min((1, 2))])
    return peaks


def channel_meaning(model: Model, cell: Cell, index: int, photos: Photos, peaks: Mapping[str, Array]) -> ChannelMeaning:
    """Runs the model on the cell's image, and on the few of the photos whose `channel_peaks` are strongest."""
    if not 0 <= index < len(cell.activation):
        raise InputError(f"The channels of {cell.layer} have the numbers 0 to {len(cell.activation) - 1}.")
    sign, explainer, patches = channels_of(cell).sign(index), Explainer(model, cell.input), []
    strengths = {name: float(own[int(sign < 0), index]) * sign for name, own in peaks.items()}
    for name in sorted((name for name in peaks if strengths[name] > 0), key=lambda name: -strengths[name])[:PATCHES]:
        values, picture, frame = _activation(model, cell.layer, photos[name]())
        _, place = strongest_patch(values[index] * sign, frame, picture.size)
        patches.append(ChannelPatch(name, strengths[name], cut_patch(picture, place)))
    title = f"channel {index} of {cell.layer}" + (", negated" if sign < 0 else "")
    target = OutputFunction(title, model.channel_mean(explainer.structure[cell.layer], index, sign))
    return ChannelMeaning(cell, index, sign, _raised_classes(explainer, cell, index, sign), patches, len(peaks), target)


def _activation(model: Model, name: str, photo: Photo) -> tuple[Array, Image.Image, Frame]:
    """A layer's output for a photo, the picture that it lies over, and where."""
    given = model.prepare(photo)
    if name not in (structure := model.structure(given.values)).matching([name]):
        raise InputError(f"{photo.name} does not pass through {name}.")
    layer = structure[name]
    [capture] = model.capture_activations(given.values, [layer], [ValueTarget(0)])
    values = np.nan_to_num(capture.activations[name])
    if given.frame and not layer.seen_at:
        return values, photo.preview, given.frame.around(layer.window)
    return values, model.seen_by(given.values, layer) or given.picture, layer.window


def _raised_classes(explainer: Explainer, cell: Cell, index: int, sign: int) -> dict[str, float]:
    """Runs the rest of a classifier with the channel on and off. A silent channel is turned on all over the image."""
    if explainer.task != "classification":
        return {}
    values = np.nan_to_num(cell.activation)
    own = np.maximum(values[index] * sign, 0) * sign

    def edit(activation: Array, is_on: int) -> None:
        activation[index] += is_on * (own if own.any() else np.abs(values).mean()) - own

    off, on = explainer.model.partial_pass(cell.input.values, explainer.structure[cell.layer]).predict_edited(2, edit)
    rises, least = on.leads - off.leads, _ROUNDING * np.abs(on.logits).max()
    return {explainer.labels.title(at): float(rises[at]) for at in np.argsort(-rises)[:_CLASSES] if rises[at] > least}
