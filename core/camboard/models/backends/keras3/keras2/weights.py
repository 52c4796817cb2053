"""Gives each rebuilt layer its own weights from a Keras 2 file. Every stored array must find its place."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import h5py

from camboard.models.backends.keras3.keras2.graph import Rebuilt
from camboard.models.backends.keras3.keras2.values import Untranslatable
from camboard.models.backends.keras3.saved.hdf5 import apply_statistics
from camboard.models.backends.keras3.saved.reading import SavedFile, text

# Where a layer's arrays lie in a `.keras` file, in the order of its weights: its own, an RNN's, then an attention's.
_PARTS = ("vars", "cell/vars", "_query_dense/vars", "_key_dense/vars", "_value_dense/vars", "_output_dense/vars")

Found = Iterator[tuple[Rebuilt, list[h5py.Dataset]]]  # layers, each with its arrays in the order of its weights


def load_weights(model: Rebuilt, saved: SavedFile) -> None:
    """Assigns the file's weights. Raises Untranslatable if one is missing, spare or of another shape."""
    found = _from_zip(model, _tree(saved.datasets)) if saved.zipped else _from_hdf5(model, saved.store["model_weights"])
    for part, arrays in found:
        if [array.shape for array in arrays] != [tuple(weight.shape) for weight in part.layer.weights]:
            raise _misfit(part.name)
        for weight, array in zip(part.layer.weights, arrays, strict=True):
            weight.assign(array[()])
    apply_statistics(model.layer)


def _misfit(name: str) -> Untranslatable:
    return Untranslatable(f"weights for {name!r} that do not match its stored description")


def _from_hdf5(model: Rebuilt, store: h5py.Group) -> Found:
    """An `.h5` file has one list of arrays for each outermost layer, even if that is a whole model."""
    if len(store.get("top_level_model_weights", ())):
        raise _misfit(model.name)
    for part in model.inner:
        group = store.get(part.name)
        names = [] if group is None else _weight_names(group)
        leaves = [leaf for leaf in _leaves(part) if leaf.layer.weights]
        if len(names) != sum(len(leaf.layer.weights) for leaf in leaves):
            raise _misfit(part.name)
        owners = _owners_by_name(leaves, names) or _owners_by_order(part)
        for leaf in leaves:
            yield leaf, [group[name] for name, owner in zip(names, owners, strict=True) if owner is leaf]


def _weight_names(group: h5py.Group) -> list[str]:
    """The names of a layer's arrays, in order. A long list is stored in numbered pieces."""
    pieces = sorted((key for key in group.attrs if key.startswith("weight_names")), key=lambda key: (len(key), key))
    return [text(name) for piece in pieces for name in group.attrs[piece]]


def _leaves(part: Rebuilt) -> list[Rebuilt]:
    return [leaf for inner in part.inner for leaf in _leaves(inner)] if part.inner else [part]


def _owners_by_name(leaves: list[Rebuilt], names: list[str]) -> list[Rebuilt] | None:
    """The layer of each array, by its name; None if the names do not fit. Unlike the order, it survives freezing."""
    by_name = {leaf.name: leaf for leaf in leaves}
    owners = [by_name.get(name.rpartition("/")[0]) for name in names]
    if any(sum(owner is leaf for owner in owners) != len(leaf.layer.weights) for leaf in leaves):
        return None
    return [owner for owner in owners if owner]


def _owners_by_order(part: Rebuilt) -> list[Rebuilt]:
    """The layer of each array by Keras 2's own rule: first all that could be trained, and then the rest."""
    trainable, rest = _split(part)
    return trainable + rest


def _split(part: Rebuilt) -> tuple[list[Rebuilt], list[Rebuilt]]:
    """Lists the layer of each weight in this part: the trainable weights in one list, and the rest in another."""
    if part.inner:
        halves = [_split(inner) for inner in part.inner]
        trainable, rest = ([owner for half in halves for owner in half[side]] for side in (0, 1))
    else:
        trainable, rest = [part] * len(part.layer.trainable_weights), [part] * len(part.layer.non_trainable_weights)
    return (trainable, rest) if part.trainable else ([], trainable + rest)


def _tree(datasets: dict[str, h5py.Dataset]) -> dict[str, Any]:
    """A `.keras` file's arrays as nested dicts. Windows writes backslashes, and Keras 2.13 another name for layers."""
    root: dict[str, Any] = {}
    for path, dataset in datasets.items():
        *groups, name = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers").split("/")
        node = root
        for group in groups:
            node = node.setdefault(group, {})
        node[name] = dataset
    return root


def _from_zip(part: Rebuilt, node: dict[str, Any]) -> Found:
    """A `.keras` file names each layer after its class, and numbers those of one class in their order."""
    if not part.inner:
        yield part, [array for path in _PARTS for array in _numbered(node, path)]
        return
    stored: dict[str, list[Any]] = defaultdict(list)
    for name in sorted(node.get("layers", ()), key=lambda name: (len(name), name)):
        stored[re.sub(r"_\d+$|_", "", name)].append(node["layers"][name])
    for inner in part.inner:
        if inner.layer.weights:
            if not stored[inner.kind.lower()]:
                raise _misfit(inner.name)
            yield from _from_zip(inner, stored[inner.kind.lower()].pop(0))
    if "vars" in node or any(stored.values()):
        raise _misfit(part.name)


def _numbered(node: dict[str, Any], path: str) -> list[h5py.Dataset]:
    """The arrays `0`, `1` and so on under this path."""
    for group in path.split("/"):
        node = node.get(group, {})
    return [node[name] for name in sorted(node, key=int)]
