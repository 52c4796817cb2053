"""A photo as one model receives it: the input tensor, and which part of the photo that shows."""

import contextlib
import copy
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame, recover_frame
from camboard.data.images import Photo
from camboard.data.preprocessing import Preprocessing
from camboard.data.tensors import GivenTensor, Order, as_array
from camboard.errors import InputError
from camboard.models.backends.wiring import OtherInputs
from camboard.models.given_preprocess import FileValuesPreprocess, GivenPreprocess, InputValues
from camboard.models.randomness import seeded_unless_busy
from camboard.util.arrays import Array, digest, frozen, relative_gap
from camboard.util.lazy import cached_property

_LEAST_LEVELS, _AMPLE_LEVELS = 24, 128  # between the darkest and the brightest pixel, of 255
_TRIAL_SIZE = (256, 256)
_LEAST_SPAN = 0.1  # of a network's input


def _digest_of(others: OtherInputs | None) -> str:
    values = others.values.items() if others else ()
    return digest(*(part for key, one in values for part in (key, as_array(one) if hasattr(one, "shape") else one)))


@dataclass(frozen=True)
class NoPreprocess:
    """Stands in for the preprocessing where the user gave a tensor."""

    usual_range: tuple[float, float] | None = None  # of the values that the model's own preprocessing gives

    @classmethod
    def instead_of(cls, preprocess: Preprocessing | GivenPreprocess | None, model_name: str) -> "NoPreprocess":
        """Measures what the model's own preprocessing makes of black and white, if it has one that is known."""
        if preprocess is None or (isinstance(preprocess, Preprocessing) and "scaling" in preprocess.assumed):
            return cls()
        mode = "RGBA" if isinstance(preprocess, Preprocessing) and preprocess.channels == 4 else "RGB"
        halves = Image.new(mode, _TRIAL_SIZE)
        halves.paste("white", (0, 0, _TRIAL_SIZE[0] // 2, _TRIAL_SIZE[1]))
        try:
            with seeded_unless_busy(0):
                values = preprocess(halves)
        except Exception as error:  # so it was meant for the tensor, as with a bare Normalize
            raise InputError(
                f"A tensor is given to {model_name} as it stands, so its preprocess would be left out. "
                "Apply that to the tensor yourself, and give the model without it."
            ) from error
        # The median leaves out the overshoot of resizing at the edge between the halves.
        middle = (float(values.min()) + float(values.max())) / 2
        ends = [[np.median(own) for own in (one[one <= middle], one[one >= middle]) if own.size] for one in values]
        return cls((float(min(map(min, ends))), float(max(map(max, ends)))))

    def __str__(self) -> str:
        return "a tensor, used as it stands"

    def caveats(self, tensor: Array, model_name: str) -> list[str]:
        """A sentence if the tensor is plainly not on the scale that the model's own preprocessing gives."""
        if self.usual_range is None:
            return []
        (low, high), least, most = self.usual_range, float(tensor.min()), float(tensor.max())
        far_outside = least < low - (high - low) / 2 or most > high + (high - low) / 2
        left_as_shares = least >= 0 and most <= 1 and high - low > 1.5
        if not far_outside and not left_as_shares:
            return []
        return [
            f"The preprocessing of {model_name} gives values from {low:z.3g} to {high:.3g}, and a tensor here is on "
            "another scale. A tensor is not preprocessed, so normalise it as in training, or its maps are wrong."
        ]


def wrong_shape(name: str, given: GivenTensor, model_name: str, channels: int, order: Order) -> InputError:
    """The error for a tensor that has other channels than the model takes, or has them at the other end."""
    takes = {"chw": f"({channels}, height, width)", "hwc": f"(height, width, {channels})", "hw": "(height, width)"}
    return InputError(
        f"{name} has the shape {given.array.shape}, and {model_name} takes {takes[order]}. Floats are given to the "
        "model as they stand, so give a photo as uint8. A batch has four axes, or is a list."
    )


def make_input(
    preprocess: Preprocessing | GivenPreprocess, photo: Photo, channels: int, caveats: tuple[str, ...]
) -> "ModelInput":
    """Preprocesses a photo for a model whose first layer takes this many channels."""
    if photo.refusal and channels != 4:
        raise InputError(photo.refusal)
    if isinstance(preprocess, Preprocessing):
        image = photo.four_channels if preprocess.channels == 4 else photo.image
        if image is None:
            raise InputError(f"This model takes 4 channels, and {photo.name} has no fourth.")
        return ModelInput(photo, frozen(preprocess(image)), preprocess, caveats)
    preprocess = preprocess.for_photo(photo)
    if channels == 4 and photo.four_channels:
        with_fourth = copy.copy(preprocess)
        with_fourth.four_channels = True
        with contextlib.suppress(Exception):  # a preprocess may make its own fourth channel of the three colours
            tensor, others = with_fourth.run(photo.four_channels)
            if len(tensor) == 4:
                return ModelInput(photo, tensor, with_fourth, caveats, others)
    tensor, others = preprocess.run(photo.image)
    return ModelInput(photo, tensor, preprocess, caveats, others)


@dataclass(frozen=True, eq=False)
class ModelInput:
    """A photo together with the tensor that one model's preprocessing made of it. `Model.prepare` makes one."""

    photo: Photo
    tensor: Array  # (channels, height, width)
    preprocess: Preprocessing | GivenPreprocess | NoPreprocess
    model_caveats: tuple[str, ...] = ()  # what the model's loader had to assume
    others: OtherInputs | None = None

    def __repr__(self) -> str:
        return f"<ModelInput of {self.photo.name}: tensor {self.tensor.shape}>"

    @property
    def values(self) -> InputValues:
        """All that the model is given."""
        return self.tensor, self.others

    def with_values(self, values: InputValues) -> "ModelInput":
        """The same photo, as another run of the preprocess gave it."""
        return replace(self, tensor=values[0], others=values[1])

    def differs_from(self, values: InputValues) -> bool:
        """Whether another run of the preprocess gave anything else."""
        return bool(relative_gap(self.tensor, values[0])) or _digest_of(self.others) != _digest_of(values[1])

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the tensor and any other inputs, which identifies this input in the cache."""
        return digest(self.tensor, _digest_of(self.others)) if self.others else digest(self.tensor)

    @cached_property
    def frame(self) -> Frame | None:
        """The part of the photo that the model saw; None when the preprocess hides it."""
        if isinstance(self.preprocess, NoPreprocess):
            return WHOLE
        if isinstance(self.preprocess, Preprocessing):
            return self.preprocess.frame(self.photo.image.size)
        try:
            # The seed matters only to a random preprocess, and the frame is checked against the real input anyway.
            with seeded_unless_busy(0):
                return recover_frame(self.preprocess, self.photo.image, self.tensor)
        except Exception:  # a preprocess that looks for a face, say, finds none in a test pattern
            return None

    def caveats(self, model_name: str) -> list[str]:
        """What a reader must know about this input and its model to trust the prediction, as sentences."""
        if isinstance(self.preprocess, NoPreprocess):
            return [*self.preprocess.caveats(self.tensor, model_name), *self.model_caveats]
        if isinstance(self.preprocess, FileValuesPreprocess):
            return [f"{model_name} is given the file's own values, so the window changes only the picture."]
        assumed = self.preprocess.caveats(model_name) if isinstance(self.preprocess, Preprocessing) else []
        return [*assumed, *self._flatness(model_name), *self.model_caveats]

    def _flatness(self, model_name: str) -> list[str]:
        """A sentence if the window or the preprocess has left the input next to no contrast."""

        def contrast() -> int:  # only on demand, since a large photo's preview takes long to make
            return int(np.ptp(np.asarray(self.photo.preview)))

        if isinstance(self.preprocess, Preprocessing) and not self.photo.raw:
            return []
        if self.photo.raw and contrast() < _LEAST_LEVELS:
            return [f"The window {self.photo.window} leaves an image nearly flat, so its result means little. Set one."]
        if float(self.tensor.max()) - float(self.tensor.min()) < _LEAST_SPAN and contrast() > _AMPLE_LEVELS:
            return [f"The preprocess of {model_name} leaves an image nearly flat. Was it written for more than 8 bits?"]
        return []

    @cached_property
    def picture(self) -> Image.Image:
        """The input tensor itself as an RGB picture, with each channel stretched to run from 0 to 255."""
        channels = np.nan_to_num(self.tensor[:3] if len(self.tensor) >= 3 else self.tensor[:1].repeat(3, 0))
        low, high = channels.min((1, 2), keepdims=True), channels.max((1, 2), keepdims=True)
        scaled = (channels.astype(np.float32) - low) / np.maximum(high - low, 1e-12)
        return Image.fromarray(np.rint(scaled.transpose(1, 2, 0) * 255).astype(np.uint8))
