"""Rebuilds a head that was changed for fine-tuning, such as `Sequential(Linear, ReLU, Dropout, Linear)`.

A checkpoint shows the head's Linear and normalisation layers. Dropout does nothing in eval mode, so it can be left out.
An activation has no weights, so where there is room for one, the user is asked.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.reading import SavedTensor
from camboard.options import option
from camboard.util.text import listed

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "leaky-relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "mish": nn.Mish,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}
_NORM_TENSORS = {"weight", "bias", "running_mean", "running_var"}


@dataclass(frozen=True)
class HeadLayer:
    """One layer with weights, as it was found in the file."""

    name: str  # the file's own
    module: nn.Linear | nn.BatchNorm1d | nn.LayerNorm


def is_plain_head(module: nn.Module) -> bool:
    """Whether it takes a vector of features and has only a head's usual layers, so that another can take its place."""
    usual = nn.Sequential, nn.Linear, nn.Dropout, *_ACTIVATIONS.values()
    return all(isinstance(part, usual) for part in module.modules())


def head_layers(tensors: Mapping[str, SavedTensor], features: int) -> list[HeadLayer] | None:
    """The layers that these tensors make, in order. None unless they lead from `features` values to a last Linear."""
    grouped: dict[str, dict[str, SavedTensor]] = {}
    for name, saved in tensors.items():
        module, _, kind = name.rpartition(".")
        grouped.setdefault(module, {})[kind] = saved
    names = list(grouped)
    if all(_position(name) for name in names) and len({name.rpartition(".")[0] for name in names}) == 1:
        names.sort(key=lambda name: _position(name) or ("", 0))  # safetensors sorts "10" before "2"
    layers = []
    for name in names:
        state = {kind: saved.tensor for kind, saved in grouped[name].items()}
        if (layer := _layer(state, features)) is None:
            return None
        weight = grouped[name]["weight"]
        layers.append(HeadLayer(weight.key.rpartition(".")[0] or ".".join(weight.table), layer))
        features = len(state["weight"])
    return layers if layers and isinstance(layers[-1].module, nn.Linear) else None


def build_head(layers: list[HeadLayer], answer: str | None, file_name: str) -> nn.Sequential:
    """The head with its activations. `answer` is the user's --head-activation; without one that is needed, it asks."""
    linears = [at for at, layer in enumerate(layers) if isinstance(layer.module, nn.Linear)]
    before_norm = bool(answer and answer.endswith("-before-norm"))
    activation = (answer or "none").removesuffix("-before-norm").removesuffix("-after-norm")
    after: set[int] = set()  # the layers that an activation follows
    # In a head with one Linear, an activation could also follow the norm before it.
    for start, end in itertools.pairwise(linears if len(linears) > 1 else sorted({0, *linears})):
        places = [at for at in range(start, end) if _has_room(layers[at].name, layers[at + 1].name)]
        found = f"{file_name} has a head with several layers ({listed(layer.name for layer in layers)})."
        if places and not answer:
            raise InputError(
                f"{found} Weights cannot show which activation lies between {layers[start].name} and "
                f"{layers[end].name}. Give {option('head-activation')} with one of {', '.join(_ACTIVATIONS)}."
            )
        if len(places) > 1 and answer in _ACTIVATIONS and answer != "none":
            raise InputError(
                f"{found} Weights cannot show on which side of {layers[start + 1].name} the activation lies. "
                f"Give {option('head-activation', f'{answer}-before-norm')} or {answer}-after-norm."
            )
        after.update(places[:1] if before_norm else places[-1:])
    head = nn.Sequential()
    for at, layer in enumerate(layers):
        head.append(layer.module)
        if at in after:
            head.append(_ACTIVATIONS[activation]())
    return head


def assumptions(layers: list[HeadLayer]) -> list[str]:
    """What `build_head` takes for granted about a head with normalisation layers, as parts of a sentence."""
    linears = [at for at, layer in enumerate(layers) if isinstance(layer.module, nn.Linear)]
    assumed = [f"{layer.name} is a LayerNorm" for layer in layers if isinstance(layer.module, nn.LayerNorm)]
    if len(linears) < len(layers) and not all(_position(layer.name) for layer in layers):
        assumed.append(f"its layers run in the order {', '.join(layer.name for layer in layers)}")
    if len(linears) > 1 and linears[0] and _has_room(layers[linears[0] - 1].name, layers[linears[0]].name):
        assumed.append(f"no activation comes before {layers[linears[0]].name}")
    return assumed


def set_activations(head: nn.Module, answer: str) -> None:
    """Puts the user's activation into the architecture's own head. A new head may differ from it in that alone."""
    activation = _ACTIVATIONS[answer.removesuffix("-before-norm").removesuffix("-after-norm")]
    for name, module in list(head.named_modules()):
        if isinstance(module, tuple(_ACTIVATIONS.values())) and not isinstance(module, nn.Identity):
            head.set_submodule(name, activation())


def _layer(state: dict[str, torch.Tensor], features: int) -> nn.Linear | nn.BatchNorm1d | nn.LayerNorm | None:
    """The layer that has these tensors and takes `features` values, loaded; None if there is no such layer."""
    shape = tuple(state["weight"].shape) if "weight" in state else ()
    layer: nn.Linear | nn.BatchNorm1d | nn.LayerNorm
    if len(shape) == 2 and shape[1] == features:
        layer = nn.Linear(features, shape[0], bias="bias" in state)
    elif shape == (features,):
        layer = nn.BatchNorm1d(features) if state.keys() == _NORM_TENSORS else nn.LayerNorm(features)
    else:
        return None
    own = {key: tensor for key, tensor in layer.state_dict().items() if key in _NORM_TENSORS}
    if {key: tensor.shape for key, tensor in own.items()} != {key: tensor.shape for key, tensor in state.items()}:
        return None
    layer.load_state_dict(state, strict=False)
    return layer


def _position(name: str) -> tuple[str, int] | None:
    """The Sequential that a module stands in and its index there; None if it has a name of its own."""
    parent, _, last = name.rpartition(".")
    return (parent, int(last)) if last.isdecimal() else None


def _has_room(first: str, second: str) -> bool:
    """Whether something without weights can stand between two layers. Only neighbours in a Sequential rule that out."""
    position = _position(first)
    return position is None or _position(second) != (position[0], position[1] + 1)
