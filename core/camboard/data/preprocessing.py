"""Turns a photo into a model's input, where the user has not given a preprocess function of their own."""

import math
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from PIL import Image

from camboard.data.geometry import WHOLE, Frame
from camboard.errors import InputError
from camboard.options import option
from camboard.util.arrays import Array

MAX_SIDE = 2048
_MOST_STRETCH = 1333 / 800  # of the longer side over the size, where proportions are kept; it is detectors' usual limit
PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "bgr": False},
    "unit": {"mean": (0.0,), "std": (1.0,), "bgr": False},
    "symmetric": {"mean": (0.5,), "std": (0.5,), "bgr": False},
    "raw": {"mean": (0.0,), "std": (1 / 255,), "bgr": False},
    "caffe": {"mean": (123.68 / 255, 116.779 / 255, 103.939 / 255), "std": (1 / 255,), "bgr": True},
}
PRESET_MEANINGS = {
    "imagenet": "ImageNet mean and deviation",
    "unit": "0 to 1",
    "symmetric": "-1 to 1",
    "raw": "0 to 255",
    "caffe": "BGR, 0 to 255 less the ImageNet mean",
}
FILTERS = ("bilinear", "bicubic", "nearest", "lanczos")
_OPENCV_FILTERS = dict(
    zip(FILTERS, (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST, cv2.INTER_LANCZOS4), strict=True)
)
_LETTERBOX_GRAY = 114
_SYNTAX = (
    f"{', '.join(PRESETS)}, size=224, size=HEIGHTxWIDTH, mean=R/G/B, std=R/G/B, bgr, gray, crop or a resize filter"
)


@dataclass(frozen=True)
class Preprocessing:
    """How to make a model's input of an image: resize it, and then compute (pixel / 255 - mean) / std.

    Call it on a PIL image to do so. `str` describes it for a report.
    """

    size: tuple[int, int] = (224, 224)  # height, width
    mean: tuple[float, ...] = (0.0,)  # one value, or one each for red, green and blue, on the scale of 0 to 1
    std: tuple[float, ...] = ()  # likewise; empty while the scaling is not known
    bgr: bool = False  # whether the channels are reversed after scaling
    channels: int = 3
    resample: str = "bilinear"  # the resize filter
    crop: bool = False  # whether to take the centre crop, and not the whole image
    crop_share: float = 0.875  # the crop's side, as a share of the largest that would fit
    source: str = "given"  # where these settings came from, in words for the user
    assumed: tuple[str, ...] = ()  # which of "size" and "scaling" nothing vouches for
    keeps_proportions: bool = False  # the size is that of the shorter side, as detectors and segmenters take it
    letterbox: int = 0  # if set, the image is fitted into the size and padded to a multiple of this, as YOLO takes it
    as_torchvision: bool = False  # it resizes as torchvision's detectors do, which round down and do not smooth

    def __call__(self, image: Image.Image) -> Array:
        """The model's input for an RGB image, as float32 of shape (channels, height, width)."""
        image = self._letterboxed(image) if self._pads else self._resized(image)
        mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (self.mean, self.std))
        if self.channels == 1:
            return (np.asarray(image.convert("L"), np.float32)[None] / 255 - mean.mean()) / std.mean()
        input_tensor = (np.asarray(image, np.float32).transpose(2, 0, 1) / 255 - mean) / std
        return np.ascontiguousarray(input_tensor[::-1] if self.bgr else input_tensor)

    def _resized(self, image: Image.Image) -> Image.Image:
        box, (height, width) = self.frame(image.size).box(image.size), self._size_for(image.size)
        if self.as_torchvision and not self.crop:
            pixels = cv2.resize(np.asarray(image), (width, height), interpolation=_OPENCV_FILTERS[self.resample])
            return Image.fromarray(pixels)
        resample = Image.Resampling[self.resample.upper()]
        if image.mode == "RGBA":  # Pillow would weigh the colours by the fourth channel
            return Image.merge("RGBA", [band.resize((width, height), resample, box) for band in image.split()])
        return image.resize((width, height), resample, box)

    @property
    def _pads(self) -> bool:
        return bool(self.letterbox) and not self.crop

    def _letterboxed(self, image: Image.Image) -> Image.Image:
        """Resizes with OpenCV, as YOLO's training does. Pillow would smooth a photo that shrinks."""
        (left, width, right), (top, height, bottom) = self._letterbox_parts(image.size)
        pixels = cv2.resize(np.asarray(image), (width, height), interpolation=_OPENCV_FILTERS[self.resample])
        margins = [(top, bottom), (left, right), (0, 0)][: pixels.ndim]
        return Image.fromarray(np.pad(pixels, margins, constant_values=_LETTERBOX_GRAY))

    def _letterbox_parts(self, photo_size: tuple[int, int]) -> list[tuple[int, int, int]]:
        """Across and then down, the pixels of the padding before the photo, of the photo, and of the padding after."""
        room = self._on_stride[::-1]
        scale = min(most / side for most, side in zip(room, photo_size, strict=True))
        sides = [max(1, round(side * scale)) for side in photo_size]
        return [((spare := -side % self.letterbox) // 2, side, spare - spare // 2) for side in sides]

    @property
    def _on_stride(self) -> tuple[int, int]:
        """The size, rounded up to a multiple of `letterbox` if that is set."""
        height, width = (side + -side % (self.letterbox or 1) for side in self.size)
        return height, width

    def _size_for(self, photo_size: tuple[int, int]) -> tuple[int, int]:
        if not self.keeps_proportions or self.crop:
            return self._on_stride
        scale = min(self.size[0] / min(photo_size), _MOST_STRETCH * self.size[0] / max(photo_size))
        width, height = (max(1, int(side * scale + (1e-6 if self.as_torchvision else 0.5))) for side in photo_size)
        return height, width

    def frame(self, photo_size: tuple[int, int]) -> Frame:
        """The part of a photo of this (width, height) that the model sees: all of it, the centre crop, or more."""
        if self._pads:
            (before, width, after), (above, height, below) = self._letterbox_parts(photo_size)
            return Frame(-before / width, -above / height, 1 + after / width, 1 + below / height)
        if not self.crop:
            return WHOLE
        scale = self.crop_share * min(photo_size[0] / self.size[1], photo_size[1] / self.size[0])
        left = max(0.0, (1 - scale * self.size[1] / photo_size[0]) / 2)
        top = max(0.0, (1 - scale * self.size[0] / photo_size[1]) / 2)
        return Frame(left, top, 1 - left, 1 - top)

    def _scaling(self) -> str:
        scaling = f"mean {_slashed(self.mean)}, deviation {_slashed(self.std)}"
        for name, preset in PRESETS.items():
            same = all(np.allclose(getattr(self, field), preset[field], atol=1e-6) for field in ("mean", "std", "bgr"))
            scaling = PRESET_MEANINGS[name] if same else scaling
        return scaling

    def __str__(self) -> str:
        region = f"centre crop ({self.crop_share:.1%})" if self.crop else "whole image"
        scaling = self._scaling()
        if self.channels == 1:
            colours = "gray, "
        elif self.bgr and "BGR" not in scaling:
            colours = "BGR, "
        else:
            colours = ""
        proportional = self.keeps_proportions and not self.crop
        size = f"a shorter side of {self.size[0]}" if proportional else "{} × {}".format(*self._on_stride)
        size = f"a letterbox within {size}" if self._pads else size
        return f"{region} to {size} ({self.resample}), {colours}{scaling}; {self.source}"

    def caveats(self, model_name: str) -> list[str]:
        """A sentence on what is assumed and how to correct it, if anything is. It belongs beside the prediction."""
        if not self.assumed:
            return []
        parts = {"size": f"a size of {self.size[0]} × {self.size[1]}", "scaling": f"the scaling “{self._scaling()}”"}
        preset = next((name for name, meaning in PRESET_MEANINGS.items() if meaning == self._scaling()), "imagenet")
        size = self.size[0] if self.size[0] == self.size[1] else f"{self.size[0]}x{self.size[1]}"
        example = ",".join({"size": f"size={size}", "scaling": preset}[one] for one in self.assumed)
        return [
            f"For {model_name}, camboard assumed {' and '.join(parts[one] for one in self.assumed)}. If it was trained "
            f"otherwise, its prediction and maps may be wrong. "
            f"Confirm or correct it, as in {option('preprocess', example)}."
        ]

    def overridden(self, text: str | None) -> "Preprocessing":
        """This preprocessing with the settings of a --preprocess value applied.

        Raises InputError if the scaling is still unknown, or if the model takes a number of channels that no image has.
        """
        changes = parse_preprocess(text or "")
        if "std" in changes:
            source = "given"
        elif changes:
            source = f"{self.source}, with {text}"
        else:
            source = self.source
        if "file_values" in changes:
            raise InputError("file-values and 8-bit are for a recipe that brings its own preprocess.")
        given = {"size": "size" in changes, "scaling": "std" in changes}
        result = replace(self, **changes, source=source, assumed=tuple(one for one in self.assumed if not given[one]))
        if not result.std:
            choices = "; ".join(f"{name} ({meaning})" for name, meaning in PRESET_MEANINGS.items())
            raise InputError(
                "This model does not say how its input is scaled, and a guess would give a wrong map. "
                f"Give {option('preprocess')} with one of: {choices}. A model that scales 0 to 255 inside takes raw. "
                "In Python or a recipe, pass (model, preprocess), which a model for more than 8 bits needs."
            )
        if result.channels in (3, 4) and not {len(result.mean), len(result.std)} <= {1, result.channels}:
            raise InputError(
                f"This model takes {result.channels} channels. Give a mean and a deviation for each, or one for all."
            )
        if result.channels not in (1, 3, 4):
            raise InputError(f"This model takes {result.channels} channels. Give it a recipe with its own preprocess.")
        return result


def parse_preprocess(text: str) -> dict[str, Any]:
    """Reads a --preprocess value as the fields of `Preprocessing` that it sets. Raises InputError for a mistake.

    >>> parse_preprocess("size=96x128, crop")
    {'size': (96, 128), 'crop': True}
    """
    changes: dict[str, Any] = {}
    items = dict.fromkeys(filter(None, (item.strip().lower() for item in text.split(","))))
    if len(presets := [item for item in items if item in PRESETS]) > 1:
        raise InputError(f"Give one scaling for the preprocessing, not {' and '.join(presets)}.")
    # The order in which they were typed must not matter, so a preset goes first and the other items refine it.
    for item in sorted(items, key=lambda item: item not in PRESETS):
        try:
            changes |= _setting(item)
        except ValueError as error:
            raise InputError(f"Cannot read the preprocessing {item[:40]!r}: {error}.") from error
    if ("mean" in changes) != ("std" in changes):
        raise InputError("Give the preprocessing's mean and std together, on the scale of 0 to 1.")
    return changes


def takes_file_values(text: str | None) -> bool | None:
    """What a --preprocess value says a recipe's own preprocess takes of a deep file; None if it does not say."""
    answer: bool | None = parse_preprocess(text or "").get("file_values")
    return answer


def _setting(item: str) -> dict[str, Any]:
    """The fields that one item of a --preprocess value sets, such as `imagenet` or `size=224`."""
    key, _, value = item.partition("=")
    flags: dict[str, dict[str, Any]] = {
        "bgr": {"bgr": True},
        "gray": {"channels": 1},
        "crop": {"crop": True},
        "auto": {},
    }
    flags |= {"file-values": {"file_values": True}, "8-bit": {"file_values": False}}
    words: dict[str, Any] = PRESETS | flags | {name: {"resample": name} for name in FILTERS}
    if item in words:
        return dict(words[item])
    if key == "size":
        sides = [int(side) for side in value.split("x")]
        if len(sides) > 2 or not all(2 <= side <= MAX_SIDE for side in sides):
            raise ValueError(f"a size is one or two sides of 2 to {MAX_SIDE} pixels")
        return {"size": (sides[0], sides[-1])}
    if key in ("mean", "std"):
        numbers = tuple(float(number) for number in value.split("/"))
        if (
            len(numbers) not in (1, 3, 4)
            or not all(map(math.isfinite, numbers))
            or (key == "std" and min(numbers) <= 0)
        ):
            raise ValueError("give one number, or one per channel, with std above zero")
        if key == "mean" and max(numbers) > 1:
            raise ValueError("mean and std are on the scale of 0 to 1, so divide both by the value of white, as in 255")
        return {key: numbers}
    raise ValueError(f"use {_SYNTAX}")


def _slashed(values: tuple[float, ...]) -> str:
    return "/".join(f"{value:.4g}" for value in values)
