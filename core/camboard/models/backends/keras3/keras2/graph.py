"""Connects the layers of a Keras 2 configuration into a Keras 3 model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from camboard.models.backends.keras3.keras2.layers import is_keras_own, layer_name, make_layer
from camboard.models.backends.keras3.keras2.operations import TFOpLambda
from camboard.models.backends.keras3.keras2.values import Untranslatable, plain

_CONSTANT = "_CONSTANT_VALUE"  # stands in the place of a layer's name where an argument is no tensor


@dataclass(frozen=True)
class Rebuilt:
    """A Keras 3 layer or model, with the Keras 2 class and name under which the file stores its weights."""

    layer: keras.Layer
    kind: str  # its class in Keras 2
    name: str  # its name in Keras 2
    trainable: bool
    inner: list["Rebuilt"] = field(default_factory=list)  # a model's layers, in the file's order


def build_model(entry: dict[str, Any], nested: bool = False) -> Rebuilt:
    """Builds the model, or the single layer, that an entry of a configuration describes. It has no weights yet."""
    kind, config = entry["class_name"], entry["config"]
    if isinstance(config, list):  # a Sequential from before Keras 2.2.3
        config = {"name": entry.get("name", "sequential"), "layers": config}
    if kind not in ("Sequential", "Functional", "Model") or not is_keras_own(entry):
        layer = make_layer(entry)
        return Rebuilt(layer, kind, config["name"], config.get("trainable", True))
    inner = [build_model(part, nested=True) for part in config["layers"] if part["class_name"] != "InputLayer"]
    if kind == "Sequential":
        # A nested one takes whatever it is given: its stored shape is only that of the first batch it ever saw.
        start = [] if nested else [_input(_first_shape(config), None)]
        model = keras.Sequential([*start, *(part.layer for part in inner)], name=layer_name(config))
    else:
        model = _connected(config, inner)
    return Rebuilt(model, kind, config["name"], config.get("trainable", True), inner)


def _input(shape: Any, name: str | None) -> keras.KerasTensor:
    """An input for batches of any size. It takes floats even where the file says uint8, so that none is rounded."""
    return keras.Input(plain(shape)[1:], dtype="float32", name=name)


def _first_shape(config: Any) -> Any:
    """The input shape of a Sequential, which its first layer holds, however deep that is nested."""
    if isinstance(config, list):
        return _first_shape(config[0]["config"])
    if shape := config.get("batch_input_shape") or config.get("build_input_shape"):
        return shape
    if not config.get("layers"):
        raise Untranslatable("a model with no input shape")
    return _first_shape(config["layers"])


def _connected(config: dict[str, Any], inner: list[Rebuilt]) -> keras.Model:
    """The functional model that calls these layers as the configuration says."""
    entries = {entry["name"]: entry for entry in config["layers"]}
    layers = {part.name: part.layer for part in inner}
    results: dict[str, list[Any]] = {name: [] for name in entries}  # what each call of each layer gave
    for name, entry in entries.items():
        if entry["class_name"] == "InputLayer":
            results[name].append(_input(entry["config"]["batch_input_shape"], layer_name(entry["config"])))
    waiting = {name: list(entries[name]["inbound_nodes"]) for name in layers}

    # A nested model's calls are counted from 0 or from 1, depending on how it was made. Every stored call is used.
    first_call: dict[str, int] = {}

    def note(reference: list[Any]) -> None:
        first_call[reference[0]] = min(reference[1], first_call.get(reference[0], reference[1]))
        _map_references(note, reference[3:], entries)

    _map_references(note, [list(waiting.values()), config["input_layers"], config["output_layers"]], entries)

    def tensor(reference: list[Any]) -> Any:
        name, call, position = reference[:3]
        if name == _CONSTANT:
            return plain(position)
        if call - first_call[name] >= len(results[name]):
            raise _NotYet
        return tf.nest.flatten(results[name][call - first_call[name]])[position]

    while any(waiting.values()):
        before = sum(map(len, waiting.values()))
        for name, calls in waiting.items():
            while calls:
                try:
                    first, options = _arguments(calls[0], tensor, entries)
                except _NotYet:
                    break
                results[name].append(_call(layers[name], first, options, len(results[name])))
                calls.pop(0)
        if sum(map(len, waiting.values())) == before:
            raise ValueError("its layers are connected in a loop")
    inputs, outputs = (_map_references(tensor, config[key], entries) for key in ("input_layers", "output_layers"))
    return keras.Model(_alone(inputs), _alone(outputs), name=layer_name(config))


class _NotYet(Exception):
    """A call needs the result of one that has yet to be made."""


def _arguments(call: Any, tensor: Callable[[list[Any]], Any], names: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A stored call's first argument and keyword arguments. The file repeats the keywords beside each tensor."""
    options: dict[str, Any] = {}

    def read(reference: list[Any]) -> Any:
        options.update(*reference[3:])
        return tensor(reference)

    first = _map_references(read, call, names)
    return first, plain(_map_references(tensor, options, names))


def _call(layer: keras.Layer, first: Any, options: dict[str, Any], earlier_calls: int) -> Any:
    if not isinstance(layer, TFOpLambda):
        return layer(_alone(first), **options)
    if earlier_calls:
        raise Untranslatable(f"the operation {layer.name} called twice, which camboard does not rebuild")
    return layer.connect(first, options)


def _map_references(change: Callable[[list[Any]], Any], value: Any, names: dict[str, Any]) -> Any:
    """The value with `change` applied to each reference to a tensor: [layer, call, position], perhaps with keywords."""
    if isinstance(value, dict):
        if value.get("class_name") == "__tuple__":
            return _map_references(change, list(value.get("items") or value["config"]["value"]), names)
        return {key: _map_references(change, item, names) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) in (3, 4) and isinstance(value[0], str) and (value[0] in names or value[0] == _CONSTANT):
        return change(value)
    return [_map_references(change, item, names) for item in value]


def _alone(value: Any) -> Any:
    """The only item of a list, since Keras 2 stores a lone tensor as a list of one. Anything else is unchanged."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value
