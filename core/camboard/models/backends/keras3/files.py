"""Loads saved Keras models. A file may come from a browser, so it is vetted before Keras sees it."""

import json
import re
from pathlib import Path
from typing import Any

import keras
from keras.src.saving import saving_lib

from camboard.errors import InputError
from camboard.models.backends.keras3 import keras2
from camboard.models.backends.keras3.ambient import architecture_key, settings_file
from camboard.models.backends.keras3.generators import fresh_layer_names
from camboard.models.backends.keras3.saved import hdf5, refusals
from camboard.models.backends.keras3.saved.reading import SavedFile, damaged, opened, text
from camboard.models.backends.keras3.saved.vetting import refused_parts
from camboard.models.backends.keras3.wrapping import wrap_network
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import ModelSpec


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Loads the spec's `.keras` or `.h5` file, from Keras 2 or 3. One that would have to run code is refused."""
    path = spec.path
    assert path
    if path.name == "saved_model.pb" or (path / "saved_model.pb").is_file():
        raise refusals.saved_model_folder(path if path.is_dir() else path.parent)
    with opened(path) as saved, fresh_layer_names():
        _check_holds_model(saved)
        try:
            model = _from_keras2(saved) if saved.before_keras3 else _from_keras3(saved)
        except InputError:
            raise
        except Exception as error:
            written = "was saved by Keras 2, and " if saved.before_keras3 else ""
            problem = f"{written}could not be loaded by Keras 3 ({_reason(error)})"
            raise refusals.needs_rebuilding(saved, problem) from error
    architecture = architecture_key(json.dumps(saved.config))
    return wrap_network(model, None, device).describe(architecture=architecture, files=(settings_file(),))


def load_into(network: keras.Model, path: Path) -> dict[str, Any]:
    """Loads a file's weights into the network that a recipe has built. The file adds nothing to its description."""
    if not network.built:
        raise InputError(
            f"The recipe's model has no weights to load {path.name} into yet. Call its build(input_shape)."
        )
    try:
        network.load_weights(path)
    except Exception as error:
        raise InputError(f"{path.name} does not fit the recipe's model ({_reason(error)}).") from error
    return {}


def _check_holds_model(saved: SavedFile) -> None:
    """Raises InputError unless the file describes a model, and stores weights that mean the same on TensorFlow."""
    name = saved.path.name
    if text(saved.store.attrs.get("backend")) == "theano":
        raise InputError(f"{name} was saved on Theano, whose filters are flipped. camboard cannot read such weights.")
    if saved.version.startswith(("0.", "1.")):
        raise InputError(f"{name} was saved by Keras 1. Load it in Keras 2, and save it again.")
    if saved.config is None:
        if saved.lists_layers or any("vars/" in path for path in saved.datasets):
            raise refusals.needs_rebuilding(saved, "holds weights but no model")
        raise damaged(saved.path)


def _from_keras2(saved: SavedFile) -> keras.Model:
    try:
        return keras2.rebuild(saved)
    except keras2.Untranslatable as cause:
        raise refusals.needs_rebuilding(saved, f"was saved by Keras 2, and holds {cause}") from cause


def _from_keras3(saved: SavedFile) -> keras.Model:
    config = saved.config if saved.zipped else hdf5.with_operations_placed(saved.config)
    if not saved.zipped and (unknown := [part for part in hdf5.bare_operations(config) if "module" not in part]):
        name = unknown[0]["class_name"]
        raise refusals.needs_rebuilding(saved, f"holds {name}, which Keras cannot read back from an .h5 file")
    if refused := refused_parts(config):
        raise refusals.needs_trust(saved, refused)
    if not saved.zipped:
        return hdf5.build(config, saved.store)
    with saved.path.open("rb") as file:  # given a path, Keras would go by its suffix
        return saving_lib.load_model(file, compile=False, safe_mode=True)


def _reason(error: Exception) -> str:
    """The start of an error's message, on one line and without Keras' colours."""
    return " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:200] or type(error).__name__
