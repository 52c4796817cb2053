"""Loads saved Keras models. A file may come from a browser, so it is vetted before Keras sees it."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import keras

from camboard.errors import InputError
from camboard.models.backends.keras3.generators import fresh_layer_names
from camboard.models.backends.keras3.wrapping import wrap_network
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import MAX_MODEL_BYTES, ModelSpec, recipe_hint
from camboard.util.arrays import digest
from camboard.util.files import check_archive, check_size
from camboard.util.text import listed

# These run code or open a path that the file chooses.
_UNSAFE = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TextVectorization", "FeatureSpace"}
_UNSAFE |= {"StringLookup", "IntegerLookup"}
# These are harmless parts of a configuration, or of Keras' own applications, that `keras.layers` does not list.
_STRUCTURE = {"Sequential", "Functional", "Model", "__keras_tensor__", "__tuple__", "__numpy__", "__tensor__"}
_STRUCTURE |= {"__slice__", "__ellipsis__", "DTypePolicy", "FloatDTypePolicy", "Policy", "TensorShape", "LayerScale"}
_STRUCTURE |= {"CustomScaleLayer", "StochasticDepth"}


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Loads the spec's `.keras` or `.h5` file. One that needs more than Keras' own harmless layers is refused."""
    path = spec.path
    assert path
    check_size(path.name, path.stat().st_size, MAX_MODEL_BYTES)
    try:
        config = _keras_config(path) if path.suffix.lower() == ".keras" else _h5_config(path)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RecursionError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} is damaged, truncated or not a saved Keras model.") from error
    if refused := sorted(set(_refused(config))):
        raise _needs_recipe(path, f"holds {listed(refused)}, which camboard will not build from a file alone")
    try:
        with fresh_layer_names():
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise _needs_recipe(path, f"could not be loaded by Keras ({reason})") from error
    return replace(wrap_network(model, None, device), architecture=digest(json.dumps(config)))


def _needs_recipe(path: Path, problem: str) -> InputError:
    loading = f"model = keras.saving.load_model({path.name!r}, custom_objects={{}}, safe_mode=False)"
    return InputError(f"{path.name} {problem}. If you trust it, load it in a recipe:{recipe_hint(loading, 'keras')}")


def _keras_config(path: Path) -> Any:
    names = check_archive(path, MAX_MODEL_BYTES)
    if "model.weights.h5" not in names:
        raise KeyError("model.weights.h5")
    with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as weights, h5py.File(weights) as store:
        _check_self_contained(store, path)
        return json.loads(archive.read("config.json"))


def _h5_config(path: Path) -> Any:
    with h5py.File(path) as store:
        _check_self_contained(store, path)
        if "model_config" not in store.attrs:
            raise InputError(
                f"{path.name} holds weights but no model. Build the model in a recipe:"
                + recipe_hint(f"model = build_my_model(); model.load_weights({path.name!r})", "keras")
            )
        return json.loads(store.attrs["model_config"])


def _check_self_contained(store: h5py.File, path: Path) -> None:
    """Refuses an HDF5 file that points at other files, or that would unpack to more than the size limit.

    A small file can declare far more data than it contains.
    """
    links: dict[str, Any] = {}
    store.visititems_links(links.__setitem__)
    outside = InputError(f"{path.name} refers to data in other files, which camboard will not read.")
    if not all(isinstance(link, h5py.HardLink) for link in links.values()):
        raise outside
    datasets = [store[name] for name in links if isinstance(store[name], h5py.Dataset)]
    if any(dataset.external or dataset.is_virtual for dataset in datasets):
        raise outside
    check_size(f"{path.name}, unpacked,", sum(dataset.nbytes for dataset in datasets), MAX_MODEL_BYTES)


def _refused(config: Any) -> Iterator[str]:
    """Everything that the configuration names beyond Keras' own layers, initialisers and tensor operations."""
    if isinstance(config, list):
        for item in config:
            yield from _refused(item)
    elif isinstance(config, dict):
        if "class_name" in config:
            name, module = str(config["class_name"]), str(config.get("module") or "keras")
            if name == "function":
                if not hasattr(keras.activations, str(config.get("config"))) or "activations" not in module:
                    yield f"the function {config.get('config')}"
            elif not _is_plain(name, module):
                yield f"a {name} layer"
        for key, value in config.items():
            if key != "compile_config":  # never read, since the model is not compiled
                yield from _refused(value)


def _is_plain(name: str, module: str) -> bool:
    """Whether this class is one of Keras' own, and safe to build from a file."""
    if name in _UNSAFE or module.split(".")[0] != "keras":
        return False
    families = (keras.layers, keras.initializers, keras.regularizers, keras.constraints)
    operation = module.startswith(("keras.src.ops.", "keras.src.activations."))
    return operation or name in _STRUCTURE or any(isinstance(getattr(family, name, None), type) for family in families)
