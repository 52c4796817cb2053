"""Keras' global settings that change what a model computes, though neither its file nor its name shows them."""

import json
from pathlib import Path

import keras
from keras.src.backend.common import global_state
from keras.src.backend.config import keras_home

from camboard.util.arrays import digest


def architecture_key(description: str) -> str | None:
    """The `architecture` of a model that this thread has just built from an application's name or a file's JSON.

    It is None if the user has registered a custom object under a name in the JSON. Keras may have built that in the
    place of its own, and the user's code can be edited.
    """
    scoped = global_state.get_global_attribute("custom_objects_scope_dict") or {}
    if any(json.dumps(name) in description for name in (*keras.saving.get_custom_objects(), *scoped)):
        return None
    config = keras.config
    settings = config.dtype_policy().name, config.floatx(), config.epsilon(), config.image_data_format()
    return digest(description, *settings)


def settings_file() -> Path:
    """The file from which Keras takes those settings as it is imported."""
    return Path(keras_home()).expanduser() / "keras.json"
