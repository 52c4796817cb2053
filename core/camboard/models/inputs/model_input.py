"""A photo as one model receives it: the input's values, and which part of the photo they show."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.data.input_values import InputValues
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property

_LEAST_LEVELS, _AMPLE_LEVELS = 24, 128  # between the darkest and the brightest pixel, of 255
_LEAST_SPAN = 0.1  # of a network's input


class Preprocess(ABC):
    """One way from a photo to a model's input. `str` describes it for a report."""

    key: Hashable = None  # identifies what it does to any photo; None where that is up to the user's code
    is_assumed = False  # whether its size or its scaling is only camboard's assumption

    @property
    def is_thread_safe(self) -> bool:
        """Whether it may prepare several photos at once."""
        return True

    @abstractmethod
    def prepare(self, photo: Photo) -> "ModelInput":
        """Preprocesses the photo. Raises InputError if the model cannot take it."""

    @abstractmethod
    def frame(self, made: "ModelInput") -> Frame | None:
        """The part of the photo that one of its inputs shows, or None if that cannot be told."""

    def scaled(self, image: Image.Image) -> Array | None:
        """An RGBA test pattern on the scale that the model takes, or None if nothing vouches for that scale."""
        return None

    def caveats(self, made: "ModelInput", model_name: str) -> list[str]:
        """What a reader must know about one of its inputs. By default, whether it has next to no contrast."""
        photo = made.photo

        def contrast() -> int:  # only on demand, since a large photo's preview takes long to make
            return int(np.ptp(np.asarray(photo.preview)))

        if photo.raw and contrast() < _LEAST_LEVELS:
            return [f"The window {photo.window} leaves an image nearly flat, so its result means little. Set one."]
        if float(made.tensor.max()) - float(made.tensor.min()) < _LEAST_SPAN and contrast() > _AMPLE_LEVELS:
            return [f"The preprocess of {model_name} leaves an image nearly flat. Was it written for more than 8 bits?"]
        return []


@dataclass(frozen=True, eq=False)
class ModelInput:
    """A photo together with what one model's preprocess made of it. `Model.prepare` makes one."""

    photo: Photo
    values: InputValues  # what a pass takes
    preprocess: Preprocess
    model_caveats: tuple[str, ...] = ()  # what the model's loader had to assume

    def __repr__(self) -> str:
        return f"<ModelInput of {self.photo.name}: tensor {self.tensor.shape}>"

    @property
    def tensor(self) -> Array:
        """The preprocessed image, (channels, height, width)."""
        return self.values.tensor

    def with_values(self, values: InputValues) -> "ModelInput":
        """The same photo, as another run of the preprocess gave it."""
        return replace(self, values=values)

    @cached_property
    def digest(self) -> str:
        """The digest of `values`, which is taken only once."""
        return self.values.digest

    @cached_property
    def frame(self) -> Frame | None:
        """The part of the photo that the model saw; None when the preprocess hides it."""
        return self.preprocess.frame(self)

    def caveats(self, model_name: str) -> list[str]:
        """What a reader must know about this input and its model to trust the prediction, as sentences."""
        return [*self.preprocess.caveats(self, model_name), *self.model_caveats]

    @cached_property
    def picture(self) -> Image.Image:
        """The input tensor itself as an RGB picture."""
        return picture_of(self.tensor[:3])


def picture_of(maps: Array) -> Image.Image:
    """(channels, height, width) values as a picture that runs from 0 to 255: three as colours, and else in gray."""
    channels = np.nan_to_num(maps if len(maps) == 3 else maps.mean(0, keepdims=True).repeat(3, 0))
    low, high = channels.min((1, 2), keepdims=True), channels.max((1, 2), keepdims=True)
    scaled = (channels.astype(np.float32) - low) / np.maximum(high - low, 1e-12)
    return Image.fromarray(np.rint(scaled.transpose(1, 2, 0) * 255).astype(np.uint8))
