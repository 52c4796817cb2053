"""Loads Keras applications by name, with their own weights or with timm's VGG weights."""

import inspect
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from camboard.data.imagenet import imagenet_labels
from camboard.data.preprocessing import PRESETS, Preprocessing
from camboard.errors import InputError
from camboard.models.backends.keras3.ambient import architecture_key, settings_file
from camboard.models.backends.keras3.generators import fresh_layer_names
from camboard.models.backends.keras3.wrapping import resolve_device, wrap_network
from camboard.models.loading.downloads import downloading
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import ModelSpec
from camboard.models.locks import IMPORT_LOCK
from camboard.util.text import suggestion


def registered(library: str) -> list[str]:
    """The names of the models in `keras.applications`. `library` is unused, since this module serves only Keras."""
    return [name for name, value in vars(keras.applications).items() if inspect.isfunction(value)]


def fetch(spec: ModelSpec) -> None:
    """Checks the name, and downloads the weights that are to be ported. Keras downloads its own as it builds."""
    names = registered("keras")
    if spec.architecture not in names:
        raise InputError(f"Keras has no application {spec.architecture!r}.{suggestion(spec.architecture, names)}")
    if spec.kind == "ported":
        with IMPORT_LOCK:
            from camboard.models.backends.pytorch import library

        library.fetch(_timm_spec(spec))


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Builds the application with ImageNet's weights and labels, and the preprocessing that those weights expect."""
    resolve_device(device)  # to fail before Keras downloads anything
    fetch(spec)
    application = getattr(keras.applications, spec.architecture)
    with fresh_layer_names():
        if spec.kind == "ported":
            loaded = _ported(application(weights=None), spec, device)
        else:
            instead = "use a timm: model or a saved .keras file"
            with downloading(spec.name, "storage.googleapis.com", instead):
                network = application(weights="imagenet")
            loaded = wrap_network(network, None, device)
            own = loaded.description.preprocess
            assert isinstance(own, Preprocessing)
            loaded.describe(preprocess=replace(own, **scaling_of(application), source="from Keras' application"))
    return loaded.describe(labels=imagenet_labels(), architecture=architecture_key(f"keras:{spec.architecture}"))


def scaling_of(application: Any) -> dict[str, Any]:
    """The preset that does what the application's own `preprocess_input` does."""
    pixels = np.array([[[10.0, 100.0, 250.0], [200.0, 30.0, 0.0]]], np.float32)
    theirs = inspect.getmodule(application).preprocess_input(pixels.copy())  # type: ignore[union-attr]
    for preset in PRESETS.values():
        ours = (pixels / 255 - preset["mean"]) / preset["std"]
        if np.allclose(ours[..., ::-1] if preset["bgr"] else ours, theirs, atol=1e-3):
            return preset
    raise InputError(f"The preprocessing of {application.__name__} is not one that camboard knows. Use a recipe.")


def _timm_spec(spec: ModelSpec) -> ModelSpec:
    """The spec of the timm model whose weights are to be ported."""
    return ModelSpec("library", "timm", spec.member)


def _ported(model: keras.Model, spec: ModelSpec, device: str) -> LoadedModel:
    """Copies timm's VGG weights into the Keras model, which then takes timm's preprocessing too."""
    from camboard.models.backends.pytorch import library

    timm_model = library.load(_timm_spec(spec), "cpu")
    # Filters are (out, in, height, width) in torch and (height, width, in, out) in Keras. timm's first dense layers are
    # convolutions, so the same move also gives the channels-last order that Keras flattens in.
    arrays = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in timm_model.backend.weights().values()]
    if [array.size for array in arrays] != [np.prod(weight.shape) for weight in model.weights]:
        raise InputError(f"The weights of timm:{spec.member} do not fit keras:{spec.architecture}.")
    for weight, array in zip(model.weights, arrays, strict=True):
        weight.assign(array.reshape(weight.shape))
    theirs, loaded = timm_model.description, wrap_network(model, None, device)
    return loaded.describe(preprocess=theirs.preprocess, files=(*theirs.files, settings_file()))
