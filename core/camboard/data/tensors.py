"""A float tensor that a user has prepared as a model's input, and a picture of it to draw maps on.

The model gets the tensor as it stands. The picture is only for people, so a wrong guess at how the tensor was
normalised can change its colours and nothing else.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.input_values import Order, channels_first
from camboard.data.preprocessing import MAX_SIDE, PRESET_MEANINGS, PRESETS
from camboard.errors import InputError
from camboard.util.arrays import Array, frozen

_MOST_SIDE = 4 * MAX_SIDE
_OVERSHOOT = 0.1  # resampling and noise take values this far past black and white
_LEAST_BRIGHTNESS = 0.1  # a scaling that leaves a picture darker than this is not the one that was used


def as_array(value: Any) -> Array:
    """A tensor of either framework, or a list with one, as a NumPy array."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def is_tensor(value: Any) -> bool:
    """Whether it is a NumPy array or a tensor of either framework."""
    return hasattr(value, "shape") and hasattr(value, "__array__")


def order_of(shape: Sequence[int]) -> Order:
    """The axis order of one image of this shape. Its channels are at the shorter end."""
    if len(shape) == 2:
        return "no channels"
    return "channels last" if shape[2] < shape[0] else "channels first"


@dataclass(frozen=True, eq=False)
class GivenTensor:
    """One image as the user's own pipeline made it. `GivenTensor.of` makes one."""

    array: Array  # float32, read-only, in the order in which it came and without a batch axis
    scaling: str | None  # the preset that is undone for the picture; None stretches the values from black to white

    @classmethod
    def of(cls, array: Array, name: str) -> "GivenTensor":
        """Takes a copy of a float array of one image. Raises InputError if it cannot be one."""
        if array.ndim not in (2, 3) or not array.size or min(sorted(array.shape)[-2:]) < 2:
            raise InputError(f"{name} has the shape {array.shape}, which is no image's.")
        if max(array.shape) > _MOST_SIDE:
            raise InputError(f"{name} has the shape {array.shape}. A tensor may be up to {_MOST_SIDE} pixels a side.")
        given = cls(frozen(array.astype(np.float32)), None)
        # A scaling keeps the order of each channel's values, so its lowest and highest stand for all of them.
        ends = np.stack([given.values.min((1, 2)), given.values.max((1, 2))], 1)[:, None]
        if not np.isfinite(ends).all():
            raise InputError(f"{name} holds NaN or infinite values.")
        # From the narrowest range of values to the widest.
        tried = (cls(given.array, preset) for preset in ("unit", "symmetric", "imagenet", "raw", "caffe"))
        fitting = [one for one in tried if one.looks_like_a_photo(ends)]
        return next(itertools.chain(filter(cls.has_whole_levels, fitting), fitting), given)

    @property
    def order(self) -> Order:
        """The order of `array`'s axes."""
        return order_of(self.array.shape)

    @property
    def values(self) -> Array:
        """The tensor as (channels, height, width)."""
        return channels_first(self.array, self.order)

    @property
    def description(self) -> str:
        """How the picture was made, in words for the user."""
        taken = f"as {PRESET_MEANINGS[self.scaling]}" if self.scaling else "from the lowest to the highest"
        return f"a tensor, whose picture takes its values {taken}"

    def picture(self) -> Image.Image:
        """The first three channels as an RGB picture, or the first alone if there are fewer."""
        levels = self._shares(self.values)
        levels *= 255
        bands = [Image.fromarray(band) for band in np.rint(levels.clip(0, 255, levels), levels).astype(np.uint8)]
        return Image.merge("RGB", bands if len(bands) == 3 else bands * 3)

    def with_pixels(self, image: Image.Image) -> "GivenTensor":
        """The tensor that an edited copy of `picture` stands for. Channels that the picture leaves out stay."""
        array = self.array.copy()
        shown = self._shown(channels_first(array, self.order))
        image = image.resize((shown.shape[2], shown.shape[1])).convert("RGB" if len(shown) == 3 else "L")
        mean, std = self._mean_and_std()
        shown[:] = (np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) / 255 - mean) / std
        return replace(self, array=frozen(array))

    def _shown(self, values: Array) -> Array:
        """A view of the channels that the picture shows, in the order red, green, blue."""
        if len(values) < 3:
            return values[:1]
        return values[2::-1] if self.scaling and PRESETS[self.scaling]["bgr"] else values[:3]

    def _mean_and_std(self) -> tuple[Array, Array]:
        if self.scaling is None:
            shown = self._shown(self.values)
            span = np.float32(np.ptp(shown) or 1)
            return np.asarray(-shown.min() / span), np.asarray(1 / span)
        mean, std = (np.array(PRESETS[self.scaling][part], np.float32).reshape(-1, 1, 1) for part in ("mean", "std"))
        return mean, std

    def _shares(self, values: Array) -> Array:
        """The shown channels of some of its values, with the scaling undone, so that 0 is black and 1 is white."""
        mean, std = self._mean_and_std()
        shares: Array = self._shown(values) * std
        shares += mean
        return shares

    def has_whole_levels(self) -> bool:
        """Whether undoing `scaling` gives 8-bit levels again, which all but proves that it was the one."""
        levels = self._shares(self.values[:, ::8, ::8]) * 255
        return bool(np.abs(levels - np.rint(levels)).max() < 0.01)

    def looks_like_a_photo(self, ends: Array) -> bool:
        """Whether undoing `scaling` leaves values from black to white, with some contrast, given the extremes."""
        if len(self.values) < len(self._mean_and_std()[0]):
            return False
        shares = self._shares(ends)
        in_range = shares.min() >= -_OVERSHOOT and shares.max() <= 1 + _OVERSHOOT
        return bool(in_range and np.ptp(shares) >= _LEAST_BRIGHTNESS)
