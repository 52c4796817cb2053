"""What a checkpoint says about its own model: the architecture, the input and the class names.

A file may come from a browser, so every value is checked, and only known options reach a library.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from camboard.data.label_files import LABEL_KEYS, names_in
from camboard.data.preprocessing import FILTERS, MAX_SIDE
from camboard.models.backends.pytorch.checkpoints.reading import Checkpoint

_SETTINGS_KEYS = ("args", "hyper_parameters", "hparams", "config", "cfg", "pretrained_cfg", "meta")
_LEAST_SIDE = 5  # a smaller number counts channels
_MODEL_OPTIONS = ("img_size", "act_layer", "norm_layer", "output_stride", "global_pool", "window_size", "patch_size")


@dataclass(frozen=True)
class Stated:
    """What a file says. Whatever it does not say is None or empty."""

    architecture: str | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)  # fields of `Preprocessing`
    from_timm: bool = False  # timm's training script wrote it, so what it leaves unsaid was the architecture's default
    options: dict[str, Any] = field(default_factory=dict)  # for `timm.create_model`
    unknown_options: list[str] = field(default_factory=list)  # those that camboard does not pass on
    transform_input: bool | None = None
    label_lists: list[tuple[str, ...]] = field(default_factory=list)  # each could be the classes' names


def stated_in(checkpoint: Checkpoint) -> Stated:
    """Reads the settings at the file's top level, and those under the keys that trainers use for theirs."""
    places = [checkpoint.content, *(_as_dict(checkpoint.content.get(key)) for key in _SETTINGS_KEYS)]
    said = {key: value for place in reversed(places) for key, value in place.items() if value is not None}
    arguments = _as_dict(checkpoint.content.get("args"))
    from_timm = {"model", "gp", "img_size", "input_size", "mean", "std"} <= arguments.keys()
    names = [arguments.get("model"), *map(said.get, ("arch", "architecture", "model_name"))]
    options, unknown = _timm_options(arguments) if from_timm else ({}, [])
    transform = said.get("transform_input")
    return Stated(
        architecture=next((name for name in names if isinstance(name, str)), None),
        preprocessing=_preprocessing(said, from_timm),
        from_timm=from_timm,
        options=options,
        unknown_options=unknown,
        transform_input=transform if isinstance(transform, bool) else None,
        label_lists=[labels for key in LABEL_KEYS if (labels := _labels(said.get(key)))],
    )


def _as_dict(settings: Any) -> dict[Any, Any]:
    """The items of a mapping, or the attributes of a namespace."""
    return {**getattr(settings, "__dict__", {}), **(settings if isinstance(settings, Mapping) else {})}


def _preprocessing(said: Mapping[Any, Any], from_timm: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    # A lone number under "input_size" is often the width of the head's input, so it does not count.
    shape = _numbers(said.get("input_size"))
    sides = _sides(shape if len(shape) > 1 else _numbers(said.get("img_size", said.get("image_size"))))
    if len(sides) in (1, 2) and all(side.is_integer() and _LEAST_SIDE <= side <= MAX_SIDE for side in sides):
        found["size"] = int(sides[0]), int(sides[-1])
    mean, std = _numbers(said.get("mean")), _numbers(said.get("std"))
    lone_numbers = isinstance(said.get("mean"), float)  # as likely a score and its deviation
    if len(mean) in (1, 3) and len(std) in (1, 3) and min(std) > 0 and not lone_numbers:
        scale = 255 if max(mean) > 1 else 1
        found |= {"mean": tuple(one / scale for one in mean), "std": tuple(one / scale for one in std)}
    elif from_timm:  # its script lets either be set alone
        found |= {name: one for name, one in (("mean", mean), ("std", std)) if len(one) in (1, 3) and min(one) > 0}
    if isinstance(said.get("interpolation"), str) and said["interpolation"] in FILTERS:
        found["resample"] = said["interpolation"]
    if len(share := _numbers(said.get("crop_pct"))) == 1 and share[0] > 0:
        found["crop_share"] = min(1.0, share[0])
    return found


def _sides(shape: tuple[float, ...]) -> tuple[float, ...]:
    """A shape without its batch and its channels, which are its smallest number and stand first or last.

    >>> _sides((3, 64, 96)), _sides((64, 96, 3)), _sides((1, 3, 64, 96)), _sides((64, 96)), _sides((64, 64, 64))
    ((64, 96), (64, 96), (64, 96), (64, 96), ())
    """
    shape = shape[1:] if len(shape) == 4 and shape[0] == 1 else shape
    if len(shape) != 3:
        return shape
    if shape[0] < min(shape[1:]):
        return shape[1:]
    return shape[:2] if shape[2] < min(shape[:2]) else ()


def _numbers(value: Any) -> tuple[float, ...]:
    """A number or a few of them, from a list, an array or a tensor. It is empty for anything else."""
    value = value.reshape(-1)[:4].tolist() if hasattr(value, "reshape") else value
    values = value if isinstance(value, list | tuple) else [value]
    usable = all(type(one) in (int, float) and abs(one) < 1e9 and math.isfinite(one) for one in values)
    return tuple(map(float, values)) if usable else ()


def _timm_options(arguments: Mapping[Any, Any]) -> tuple[dict[str, Any], list[str]]:
    """The options that shaped the model, and the names of any that camboard does not know. Dropout does not count."""
    given = {key: value for key, value in _as_dict(arguments.get("model_kwargs")).items() if "drop" not in str(key)}
    options = {key: value for key, value in given.items() if key in _MODEL_OPTIONS and _is_plain(value)}
    unknown = [str(key) for key in given if key not in options]
    if isinstance(arguments.get("gp"), str):
        options["global_pool"] = arguments["gp"]
    if eps := _numbers(arguments.get("bn_eps")):
        options["bn_eps"] = eps[0]
    return options, unknown


def _is_plain(value: Any) -> bool:
    """Whether it is a name, or one or two sizes."""
    if isinstance(value, str):
        return value.replace("_", "").isalnum()
    sizes = _numbers(value)
    return len(sizes) in (1, 2) and all(0 < size <= MAX_SIDE for size in sizes)


def _labels(value: Any) -> tuple[str, ...]:
    """The class names in a value. A list of numbers, or one with repeats, is the labels of some images instead."""
    value = value.tolist() if hasattr(value, "tolist") and value.ndim == 1 else value
    if isinstance(value, list | tuple) and not all(isinstance(name, str) for name in value):
        return ()
    try:
        names = tuple(names_in(value))
    except (ValueError, TypeError, RecursionError):
        return ()
    return names if len(set(names)) == len(names) else ()
