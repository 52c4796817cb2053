"""Rebuilds a model that Keras 2 saved, out of Keras 3's layers.

Keras 3 cannot load most such files, and loads a few as a different model. Here the file is only read as data: each
layer and operation comes from a fixed list, and nothing in the file reaches Keras' own deserialisation.
"""

import keras

from camboard.models.backends.keras3.keras2.graph import build_model
from camboard.models.backends.keras3.keras2.values import Untranslatable
from camboard.models.backends.keras3.keras2.weights import load_weights
from camboard.models.backends.keras3.saved.reading import SavedFile

__all__ = ["Untranslatable", "rebuild"]


def rebuild(saved: SavedFile) -> keras.Model:
    """The file's model with its weights. Raises Untranslatable for a part that is not on the lists."""
    built = build_model(saved.config)
    load_weights(built, saved)
    return built.layer
