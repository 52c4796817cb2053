"""Comparing the weights of two builds, and naming the places where they differ."""

from collections.abc import Iterable

from camboard.models.interventions import Weights
from camboard.models.model import Model
from camboard.util.arrays import digest

# (module name, tensor name) -> the SHA-256 of that tensor
WeightDigests = dict[tuple[str, str], str]


def weight_digests(model: Model) -> WeightDigests:
    """A digest of each tensor, by which other builds are compared without sending the weights to them."""
    return {key: digest(array) for key, array in model.inspector.weights().items()}


def changed_weights(model: Model, first: WeightDigests) -> Weights:
    """Copies of the model's tensors that differ from the first build's."""
    weights = model.inspector.weights()
    return {key: array.copy() for key, array in weights.items() if key in first and digest(array) != first[key]}


def place_of(key: tuple[str, str]) -> str:
    """The name of a tensor's module; for a tensor of the model itself, the tensor's own name."""
    return key[0] or key[1]


def lies_in(key: tuple[str, str], modules: Iterable[str]) -> bool:
    """Whether a tensor belongs to one of these modules, or to a module inside one."""
    return f"{place_of(key)}.".startswith(tuple(name + separator for name in modules for separator in "./"))


def places(weights: Weights) -> list[str]:
    """The places that these tensors belong to, each once."""
    return list(dict.fromkeys(map(place_of, weights)))
