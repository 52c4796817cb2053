"""Makes a `LoadedModel` of a Keras network, with the preprocessing that the network itself shows."""

import contextlib
import sys
from dataclasses import replace

import keras
import tensorflow as tf

from camboard.data.input_values import Order
from camboard.data.preprocessing import PRESETS, Preprocessing
from camboard.errors import InputError
from camboard.models.backends.keras3.backend import KerasBackend
from camboard.models.backends.keras3.scaling import takes_raw_pixels
from camboard.models.loading.loaded import Description, LoadedModel, UserPreprocess
from camboard.models.tracing.structure import volume_model_refusal
from camboard.options import option

_USUAL_SIDE = 224  # taken where the network leaves a side open

# TensorFlow would otherwise take the whole GPU from torch. It refuses once a user's code has started it.
for _gpu in tf.config.list_physical_devices("GPU"):
    with contextlib.suppress(RuntimeError):
        tf.config.experimental.set_memory_growth(_gpu, True)


def wrap_network(network: keras.Model, preprocess: UserPreprocess | None, device: str | None) -> LoadedModel:
    """Puts a network behind a backend, on the device that `resolve_device` gives.

    Without a `preprocess`, the input's size is read from the network, and a network that scales its own input gets raw
    pixels.
    """
    if keras.backend.backend() != "tensorflow":
        raise InputError(f"Keras runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow.")
    order, (height, width), channels = _input_form(network, has_preprocess=preprocess is not None)
    backend = KerasBackend(network, resolve_device(device))
    if preprocess is not None:
        return LoadedModel(Description(preprocess, channels, order), backend)
    size = (height or _USUAL_SIDE, width or _USUAL_SIDE)
    found = Preprocessing(size, channels=channels, assumed=() if height and width else ("size",))
    if takes_raw_pixels(backend, (channels, *size), order):
        found = replace(found, **PRESETS["raw"], source="the model rescales its input itself")
    return LoadedModel(Description(found, channels, order), backend)


def resolve_device(choice: str | None) -> str:
    """Either "gpu" or "cpu". "auto" and None take a GPU if there is one; "cuda" or "mps" must exist."""
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    its_kind = "mps" if sys.platform == "darwin" else "cuda"  # TensorFlow calls both a GPU
    if choice not in (None, "auto", "cpu") and not (has_gpu and choice == its_kind):
        raise InputError(f"TensorFlow finds no {choice} device here. Use {option('device', 'cpu')}.")
    return "gpu" if has_gpu and choice != "cpu" else "cpu"


def _input_form(network: keras.Model, has_preprocess: bool) -> tuple[Order, tuple[int | None, int | None], int]:
    """The axis order, (height, width) and channel count of the network's input. An open side is None."""
    shape = getattr(network, "input_shape", None) or (None, None, None, 3)
    if isinstance(shape, dict):
        shapes = list(shape.values())
    elif isinstance(shape, list):
        shapes = shape
    else:
        shapes = [shape]
    sides = max(shapes, key=len)[1:]
    if len(sides) > 3:
        raise volume_model_refusal()
    if len(sides) < 2:
        raise InputError(f"This model takes {shape}, not a batch of images.")
    if len(shapes) > 1 and not has_preprocess:
        raise InputError(
            f"This model has {len(shapes)} inputs, {shape}. Load it in a recipe or in Python, with a preprocess that "
            "returns them all as a tuple or a dict."
        )
    if len(sides) == 2:
        return "no channels", (sides[0], sides[1]), 1
    if sides[0] in (1, 3) and sides[2] not in (1, 3):
        return "channels first", (sides[1], sides[2]), sides[0]
    return "channels last", (sides[0], sides[1]), sides[2] or 3
