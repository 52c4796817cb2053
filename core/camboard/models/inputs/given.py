"""Runs a user's own preprocess, and reads what it returns as an image and perhaps other inputs."""

import contextlib
import copy
import re
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageChops

from camboard.data.frame_recovery import FrameRule, recover_frame
from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.data.input_values import InputValues, Order, OtherInputs, channels_first
from camboard.data.tensors import as_array, is_tensor, order_of
from camboard.errors import InputError
from camboard.models.inputs.file_values import image_of_values, wants_file_values
from camboard.models.inputs.model_input import ModelInput, Preprocess
from camboard.models.loading.loaded import UserPreprocess
from camboard.models.randomness import seeded_unless_busy
from camboard.models.tracing.structure import volume_model_refusal
from camboard.options import option
from camboard.util.arrays import Array, frozen, relative_gap
from camboard.util.text import without_folders

T = TypeVar("T")


class GivenPreprocess(Preprocess):
    """A user's preprocess, run as given. The network gets each output in the axis order in which it comes.

    `channels` are those of the model's first layer, and `usual_order` is its framework's.
    """

    def __init__(self, function: UserPreprocess, channels: int, usual_order: Order, file_values: bool | None) -> None:
        self.function, self._channels, self._usual_order = function, channels, usual_order
        self._file_values = file_values  # whether it takes a deep file's own values, if the user has said
        self._takes_rgba = False
        # What trials have shown about the function, so that each is made only once.
        self._measured: dict[object, bool] = {}
        self._rules: dict[bool, FrameRule | None] = {}  # by whether it takes RGBA
        self._image_at: dict[tuple[Hashable, ...], Hashable] = {}  # which of these several inputs is the image

    def prepare(self, photo: Photo) -> ModelInput:
        """Gives the function the photo's 8-bit image, its four channels or its file's own values, whichever suits."""
        own = self._for_photo(photo)
        if self._channels == 4 and photo.four_channels:
            with_fourth = copy.copy(own)
            with_fourth._takes_rgba = True
            with contextlib.suppress(Exception):  # a preprocess may make its own fourth channel of the three colours
                if len((values := with_fourth.run(photo.four_channels)).tensor) == 4:
                    return ModelInput(photo, values, with_fourth)
        return ModelInput(photo, own.run(photo.image), own)

    def frame(self, made: ModelInput) -> Frame | None:
        """Goes by the function's rule where the tensor bears that out, and else finds out with test patterns."""
        image, rule = made.photo.image, self._rule()
        by_rule = rule.frame(image, made.tensor) if rule else None
        return by_rule or _on_test_patterns(lambda: recover_frame(self, image, made.tensor))

    def _rule(self) -> FrameRule | None:
        if self._takes_rgba not in self._rules:
            self._rules[self._takes_rgba] = _on_test_patterns(lambda: FrameRule.of(self))
        return self._rules[self._takes_rgba]

    @property
    def is_thread_safe(self) -> bool:
        """Only torchvision's own steps are known to keep nothing from one call to the next."""
        return _is_torchvisions(self.function)

    def scaled(self, image: Image.Image) -> Array:
        """What the function makes of the pattern's colours."""
        return self(image.convert("RGB"))

    def _for_photo(self, photo: Photo) -> "GivenPreprocess":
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
                f"{photo.name}. Write it for 8-bit RGB, "
                f"and choose with {option('window')} which values become 0 and 255."
            )
        return FileValuesPreprocess(self.function, self._channels, self._usual_order, photo)

    def argument(self, image: Image.Image) -> Image.Image:
        """What the user's function is given for this 8-bit image. It is a copy, since `thumbnail` works in place."""
        return image.copy()

    def __call__(self, image: Image.Image) -> Array:
        """The image's tensor alone."""
        return self.run(image).tensor

    def run(self, image: Image.Image) -> InputValues:
        """Preprocesses an image. The function may return a tensor or an array, or a tuple or a dict with one in it."""
        if self._takes_rgba and image.mode != "RGBA":  # a test pattern
            image = Image.merge("RGBA", (*image.split(), image.convert("L")))
        output = self._returned(image)
        if isinstance(output, Image.Image) and self._usual_order == "channels first":
            raise InputError("The preprocess gives a PIL image, and the model takes a tensor. End it with ToTensor().")
        if (parts := _parts(output)) is None:
            array, others = as_array(output), None
        else:
            if (keys := tuple(parts)) not in self._image_at:
                self._image_at[keys] = self._find_image(parts, image)
            array = as_array(parts.get(at := self._image_at[keys]))
            if type(output).__module__.startswith("transformers.") and array.ndim != 4:
                raise InputError(
                    f"This model's processor cuts a photo into a list of patches, tiles or frames, {array.shape}. "
                    "camboard explains only models that take the photo as one picture."
                )
            rest = {key: None if key == at else _copied(value) for key, value in parts.items()}
            others = OtherInputs(rest, at, batched=array.ndim == 4) if len(parts) > 1 else None
        array = array[0] if array.ndim == 4 and len(array) == 1 else array
        if array.ndim > 3:
            raise InputError(f"The preprocess gives the shape {array.shape}. {volume_model_refusal()}")
        if array.ndim < 2 or array.dtype.kind not in "fiu":
            raise InputError(f"The preprocess must return one image as a tensor or array; it gave shape {array.shape}.")
        order = order_of(array.shape)
        # Without ToTensorV2, albumentations leaves the channels last, whichever framework the model is in.
        wanted = self._usual_order if self._is_albumentations and order == "channels last" else order
        return InputValues(np.array(channels_first(array, order), order="C"), wanted, others)

    @property
    def _is_albumentations(self) -> bool:
        return type(self.function).__module__.startswith("albumentations")

    def _returned(self, image: Image.Image) -> Any:
        function: Any = self.function
        if self._is_albumentations:
            return function(image=np.array(self.argument(image)))["image"]
        if hasattr(function, "image_processor") or type(function).__module__.startswith("transformers."):
            return function(images=self.argument(image), return_tensors="pt")
        try:
            return function(self.argument(image))
        except (AttributeError, TypeError) as error:
            if not re.search(r"'Image'|PIL\.Image", str(error)):
                raise
            raise InputError(
                f"A preprocess is given one PIL image, and {callable_name(function)} cannot take that ({error}). "
                "Put the resizing and the conversion to an array or a tensor in front of it."
            ) from error

    def _find_image(self, parts: dict[Hashable, Any], image: Image.Image) -> Hashable:
        """Which of several inputs is the image: the one under a usual key, or the largest that changes with it."""
        if named := [key for key in ("pixel_values", "image") if key in parts]:
            return named[0]
        arrays = {key: as_array(value) for key, value in parts.items() if len(getattr(value, "shape", ())) > 1}
        if len(arrays) > 1:
            other = _parts(self._returned(ImageChops.invert(image))) or {}
            arrays = {key: one for key, one in arrays.items() if relative_gap(one, as_array(other.get(key)))} or arrays
        return max(arrays, key=lambda key: arrays[key].size, default=0)

    def __str__(self) -> str:
        steps = getattr(self.function, "transforms", None)
        if not isinstance(steps, list | tuple):
            return f"its own preprocess, {callable_name(self.function)}"
        texts = [re.sub(r"\s+", " ", repr(step)) for step in steps]
        named = [callable_name(step) if " at 0x" in text else text for step, text in zip(steps, texts, strict=True)]
        return without_folders(f"its own preprocess: {' → '.join(named)}")


class FileValuesPreprocess(GivenPreprocess):
    """A user's preprocess that is given one photo's own values in place of its 8-bit image."""

    def __init__(self, function: UserPreprocess, channels: int, usual_order: Order, photo: Photo) -> None:
        super().__init__(function, channels, usual_order, file_values=True)
        self._photo = photo

    def argument(self, image: Image.Image) -> Image.Image:
        """The photo's values; or for another image, such as a test pattern, that image on the same scale."""
        photo = self._photo if image is self._photo.image else self._photo.with_pixels(image)
        assert photo.raw
        return image_of_values(photo.raw.values).copy()

    def _rule(self) -> None:
        """It serves only one photo, so a rule would save nothing."""

    def caveats(self, made: ModelInput, model_name: str) -> list[str]:
        """A reminder that the window does not reach the model."""
        return [f"{model_name} is given the file's own values, so the window changes only the picture."]

    def __str__(self) -> str:
        return f"{super().__str__()}, given the file's own values"


def callable_name(function: Any) -> str:
    """What to call a user's function in a message: its name, its class, or for a lambda its file and line."""
    function = getattr(function, "func", function)
    if getattr(function, "__name__", "") == "<lambda>":
        return f"the lambda at {Path(function.__code__.co_filename).name}:{function.__code__.co_firstlineno}"
    return str(getattr(function, "__name__", type(function).__name__))


def _on_test_patterns(measure: Callable[[], T]) -> T | None:
    """What `measure` finds, or None if it fails: a preprocess that looks for a face, say, finds none in a pattern."""
    try:
        # The seed matters only to a random preprocess, and each frame is checked against the real input anyway.
        with seeded_unless_busy(0):
            return measure()
    except Exception:
        return None


def _is_torchvisions(step: Any) -> bool:
    """Whether it is one of torchvision's transforms, with none of the user's functions inside."""
    is_own = type(step).__module__.startswith("torchvision.transforms.") and not hasattr(step, "lambd")
    return is_own and all(map(_is_torchvisions, getattr(step, "transforms", ())))


def _copied(value: Any) -> Any:
    """A tensor as a read-only array of its own, since a preprocess may write into it again. Anything else stays."""
    return frozen(np.array(as_array(value))) if is_tensor(value) else value


def _parts(output: Any) -> dict[Hashable, Any] | None:
    """The inputs in a dict or a tuple, by key or position. None if the output is one input."""
    if isinstance(output, Mapping):
        return dict(output)
    is_several = isinstance(output, tuple | list) and any(hasattr(value, "shape") for value in output)
    return dict(enumerate(output)) if is_several else None
