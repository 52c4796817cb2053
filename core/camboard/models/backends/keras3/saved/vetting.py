"""Finds what a Keras 3 file names beyond Keras' own harmless parts, before Keras is allowed to build it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

# These run code or open a path that the file chooses.
_UNSAFE = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TextVectorization", "FeatureSpace"}
_UNSAFE |= {"StringLookup", "IntegerLookup"}
# These are harmless parts of a configuration, or of Keras' own applications, that `keras.layers` does not list.
_STRUCTURE = {"Sequential", "Functional", "Model", "__keras_tensor__", "__tuple__", "__numpy__", "__tensor__"}
_STRUCTURE |= {"__slice__", "__ellipsis__", "DTypePolicy", "FloatDTypePolicy", "Policy", "TensorShape", "LayerScale"}
_STRUCTURE |= {"CustomScaleLayer", "StochasticDepth"}


@dataclass(frozen=True, order=True)
class Refused:
    """One thing in a file that camboard will not build."""

    description: str  # as in "a Lambda layer"
    custom_name: str = ""  # its key in `custom_objects`, if it is the user's own class or function


def refused_parts(config: Any) -> list[Refused]:
    """Everything that the configuration names beyond Keras' own layers, initialisers and tensor operations."""
    return sorted({refused for part in parts_of(config) if (refused := _refused(part))})


def parts_of(config: Any) -> Iterator[dict[str, Any]]:
    """Every entry of a configuration that names a class, however deep it lies."""
    if isinstance(config, list):
        for item in config:
            yield from parts_of(item)
    elif isinstance(config, dict):
        if "class_name" in config:
            yield config
        for key, value in config.items():
            if key != "compile_config":  # never read, since the model is not compiled
                yield from parts_of(value)


def _refused(part: dict[str, Any]) -> Refused | None:
    name, module = str(part["class_name"]), str(part.get("module") or "keras")
    if name == "function":
        function = str(part.get("config"))
        if hasattr(keras.activations, function) and "activations" in module:
            return None
        return Refused(f"the function {function}", function)
    if name in ("Lambda", "__lambda__"):
        return Refused("a Lambda layer" if name == "Lambda" else "Python code")
    if _is_plain(name, module):
        return None
    if name in _UNSAFE or (part.get("module") and module.split(".")[0] == "keras"):
        return Refused(f"a {name} layer")
    return Refused(f"the custom class {name}", str(part.get("registered_name") or name))


def _is_plain(name: str, module: str) -> bool:
    """Whether this class is one of Keras' own, and safe to build from a file."""
    if name in _UNSAFE or module.split(".")[0] != "keras":
        return False
    families = (keras.layers, keras.initializers, keras.regularizers, keras.constraints)
    operation = module.startswith(("keras.src.ops.", "keras.src.activations."))
    return operation or name in _STRUCTURE or any(isinstance(getattr(family, name, None), type) for family in families)
