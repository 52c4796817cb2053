"""A photo as one model receives it: the input tensor, and which part of the photo that shows."""

import contextlib
import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.geometry import Frame, recover_frame
from camboard.data.images import Photo
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.backends.base import Order, channels_first
from camboard.models.backends.wiring import OtherInputs
from camboard.models.file_values import image_of_values, wants_file_values
from camboard.models.loading.loaded import UserPreprocess
from camboard.models.randomness import seeded_unless_busy
from camboard.models.tracing.structure import volume_model_refusal
from camboard.util.arrays import Array, digest, frozen, relative_gap
from camboard.util.lazy import cached_property
from camboard.util.text import without_folders

# All that a model is given for one image: its tensor, (channels, height, width), and any other inputs.
InputValues = tuple[Array, OtherInputs | None]
_LEAST_LEVELS, _AMPLE_LEVELS = 24, 128  # between the darkest and the brightest pixel, of 255
_LEAST_SPAN = 0.1  # of a network's input


class GivenPreprocess:
    """A user's preprocess, run as given, with its output read as (channels, height, width).

    `order` is the axis order of its latest output, and so the order in which the model expects its input.
    """

    def __init__(self, function: UserPreprocess, file_values: bool | None = None, usual_order: Order = "chw") -> None:
        self.function = function
        self.order = self._usual_order = usual_order
        self.four_channels = False  # whether it is given RGBA images
        self._file_values = file_values  # whether it takes a deep file's own values, if the user has said
        self._measured: dict[object, bool] = {}

    def for_photo(self, photo: Photo) -> "GivenPreprocess":
        """The preprocess as it must be called for this photo: with its 8-bit image, or with the file's own values."""
        if not photo.raw or not photo.window or self._file_values is False:
            return self
        kind = photo.raw.values.dtype, photo.window, photo.raw.exceeds(photo.window)
        if self._file_values is None and kind not in self._measured:
            self._measured[kind] = wants_file_values(self, photo)
        if not (self._file_values or self._measured[kind]):
            return self
        if photo.raw.values.ndim == 3:
            raise InputError(
                f"This preprocess is written for more than 8 bits, but a PIL image cannot carry the deep colour of "
                f"{photo.name}. Write it for 8-bit RGB, and choose with --window which values become 0 and 255."
            )
        return FileValuesPreprocess(self.function, photo, self._usual_order)

    def argument(self, image: Image.Image) -> Image.Image:
        """What the user's function is given for this 8-bit image. It is a copy, since `thumbnail` works in place."""
        return image.copy()

    def __call__(self, image: Image.Image) -> Array:
        """The image's tensor alone."""
        return self.run(image)[0]

    def run(self, image: Image.Image) -> InputValues:
        """Preprocesses an image. The function may return a tensor or an array, or a tuple or a dict with one in it."""
        if self.four_channels and image.mode != "RGBA":  # a test pattern
            image = Image.merge("RGBA", (*image.split(), image.convert("L")))
        is_albumentations = type(self.function).__module__.startswith("albumentations")
        function: Any = self.function
        if is_albumentations:
            output = function(image=np.array(self.argument(image)))["image"]
        elif hasattr(function, "image_processor") or hasattr(function, "resample"):  # one of Hugging Face's processors
            output = function(images=self.argument(image), return_tensors="pt")
        else:
            output = function(self.argument(image))
        array, others = _image_and_others(output)
        array = array[0] if array.ndim == 4 and len(array) == 1 else array
        if array.ndim > 3:
            raise InputError(f"The preprocess gives the shape {array.shape}. {volume_model_refusal()}")
        if array.ndim < 2 or array.dtype.kind not in "fiu":
            raise InputError(f"The preprocess must return one image as a tensor or array; it gave shape {array.shape}.")
        # The channels are at the shorter end.
        order: Order = "hw" if array.ndim == 2 else "hwc" if array.shape[2] < array.shape[0] else "chw"
        # Without ToTensorV2, albumentations leaves the channels last, whichever framework the model is in.
        self.order = self._usual_order if is_albumentations and order == "hwc" else order
        return frozen(np.array(channels_first(array, order), order="C")), others

    def __str__(self) -> str:
        steps = getattr(self.function, "transforms", None)
        if not isinstance(steps, list | tuple):
            return f"its own preprocess, {callable_name(self.function)}"
        texts = [re.sub(r"\s+", " ", repr(step)) for step in steps]
        named = [callable_name(step) if " at 0x" in text else text for step, text in zip(steps, texts, strict=True)]
        return without_folders(f"its own preprocess: {' → '.join(named)}")


class FileValuesPreprocess(GivenPreprocess):
    """A user's preprocess that is given one photo's own values in place of its 8-bit image."""

    def __init__(self, function: UserPreprocess, photo: Photo, usual_order: Order) -> None:
        super().__init__(function, usual_order=usual_order)
        self._photo = photo

    def argument(self, image: Image.Image) -> Image.Image:
        """The photo's values; or for another image, such as a test pattern, that image on the same scale."""
        photo = self._photo if image is self._photo.image else self._photo.with_pixels(image)
        assert photo.raw
        return image_of_values(photo.raw.values).copy()

    def __str__(self) -> str:
        return f"{super().__str__()}, given the file's own values"


def callable_name(function: Any) -> str:
    """What to call a user's function in a message: its name, its class, or for a lambda its file and line."""
    function = getattr(function, "func", function)
    if getattr(function, "__name__", "") == "<lambda>":
        return f"the lambda at {Path(function.__code__.co_filename).name}:{function.__code__.co_firstlineno}"
    return str(getattr(function, "__name__", type(function).__name__))


def _image_and_others(output: Any) -> InputValues:
    """Tells the image from the other inputs: it goes by one of the usual keys, or else is the largest array."""
    if isinstance(output, Mapping):
        values = dict(output)
    elif isinstance(output, tuple | list) and any(hasattr(value, "shape") for value in output):
        values = dict(enumerate(output))
    else:
        return _as_array(output), None
    sizes = {key: np.prod(tuple(getattr(value, "shape", (0,)))) for key, value in values.items()}
    at = next((key for key in ("pixel_values", "image") if key in values), max(sizes, key=sizes.__getitem__, default=0))
    image = _as_array(values.get(at))
    return image, OtherInputs(values | {at: None}, at, batched=image.ndim == 4) if len(values) > 1 else None


def _as_array(value: Any) -> Array:
    """A tensor of either framework, or a list with one, as a NumPy array."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    return np.asarray(value)


def _digest_of(others: OtherInputs | None) -> str:
    values = others.values.items() if others else ()
    return digest(*(part for key, one in values for part in (key, _as_array(one) if hasattr(one, "shape") else one)))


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
    preprocess: Preprocessing | GivenPreprocess
    model_caveats: tuple[str, ...] = ()  # what the model's loader had to assume
    others: OtherInputs | None = None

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
        if isinstance(self.preprocess, FileValuesPreprocess):
            return [f"{model_name} is given the file's own values, so the window changes only the picture."]
        assumed = self.preprocess.caveats(model_name) if isinstance(self.preprocess, Preprocessing) else []
        return [*assumed, *self._flatness(model_name), *self.model_caveats]

    def _flatness(self, model_name: str) -> list[str]:
        """A sentence if the window or the preprocess has left the input next to no contrast."""
        if isinstance(self.preprocess, Preprocessing) and not self.photo.raw:
            return []
        contrast = int(np.ptp(np.asarray(self.photo.preview)))
        if self.photo.raw and contrast < _LEAST_LEVELS:
            return [f"The window {self.photo.window} leaves an image nearly flat, so its result means little. Set one."]
        if contrast > _AMPLE_LEVELS and float(self.tensor.max()) - float(self.tensor.min()) < _LEAST_SPAN:
            return [f"The preprocess of {model_name} leaves an image nearly flat. Was it written for more than 8 bits?"]
        return []

    @cached_property
    def picture(self) -> Image.Image:
        """The input tensor itself as an RGB picture, with each channel stretched to run from 0 to 255."""
        channels = np.nan_to_num(self.tensor[:3] if len(self.tensor) >= 3 else self.tensor[:1].repeat(3, 0))
        low, high = channels.min((1, 2), keepdims=True), channels.max((1, 2), keepdims=True)
        scaled = (channels.astype(np.float32) - low) / np.maximum(high - low, 1e-12)
        return Image.fromarray(np.rint(scaled.transpose(1, 2, 0) * 255).astype(np.uint8))
