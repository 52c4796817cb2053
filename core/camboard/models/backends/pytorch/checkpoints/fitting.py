"""Puts a checkpoint's weights into an architecture: all of them, or an error that names what does not fit."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import nn

from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.architectures import Architecture, computed_buffers
from camboard.models.backends.pytorch.checkpoints.fastai import FASTAI_ASSUMED, fastai_model
from camboard.models.backends.pytorch.checkpoints.heads import (
    assumptions,
    build_head,
    head_layers,
    is_plain_head,
    set_activations,
)
from camboard.models.backends.pytorch.checkpoints.locating import BATCH_COUNTER, Located, locate
from camboard.models.backends.pytorch.checkpoints.reading import Checkpoint, SavedTensor
from camboard.models.loading.spec import ModelSpec, recipe_hint
from camboard.util.text import listed

_TRIAL_SIDE = 96


@dataclass(frozen=True)
class Fitted:
    """A network with a checkpoint's weights in it."""

    network: nn.Module
    classes: int
    caveats: tuple[str, ...] = ()  # what had to be assumed, as sentences


def load_weights(architecture: Architecture, checkpoint: Checkpoint, spec: ModelSpec) -> Fitted:
    """Builds the architecture with the checkpoint's classes, input channels and head, and loads its weights."""
    if learnt := fastai_model(architecture, checkpoint, spec.answers.head_activation):
        return Fitted(*learnt, _caveats(f"the head of {spec.name}", [FASTAI_ASSUMED]))
    marker = architecture.marker_classes
    marked = architecture.build(marker, 3)
    located = _without_unused(locate(marked, checkpoint), marked, architecture)
    shapes = _shapes(marked)
    del marked
    outputs = [key for key, shape in shapes.items() if shape[:1] == (marker,)]
    stem = next((key for key, shape in shapes.items() if len(shape) == 4 and shape[1] == 3), "")
    found = {key: saved.tensor for key, saved in located.inside.items()}
    # A one-stage detector has a row for each class and anchor.
    rows = {key: shape[0] for key, shape in shapes.items() if shape and not shape[0] % marker}
    counts = (len(found[key]) // (rows[key] // marker) for key in rows if key in found and found[key].ndim)
    classes = max(1, next(counts, 1000))
    channels = found[stem].shape[1] if stem in found and found[stem].ndim == 4 else 3
    network = architecture.build(classes, channels).eval()
    if not _fits(_shapes(network), located.inside):
        renamed = _under_new_names(located, architecture, network)
        if renamed.inside.keys() == shapes.keys() != located.inside.keys():
            classes = len(renamed.inside[outputs[0]].tensor) if outputs else classes
            located, network = renamed, architecture.build(classes, channels).eval()
    if _fits(_shapes(network), located.inside) and not _rival_layers(located, network, outputs):
        load_tensors(network, located.inside)
        for place in _head_places(network, outputs) if spec.answers.head_activation else ():
            set_activations(network.get_submodule(place), spec.answers.head_activation or "")
        return Fitted(network, classes, _caveats(spec.name, architecture.assumed))
    if fitted := _with_other_head(network, located, outputs, spec):
        return fitted
    raise _misfit(network, located, architecture, checkpoint, spec, {"num_classes": classes} if outputs else {})


def _caveats(subject: str, assumed: list[str]) -> tuple[str, ...]:
    sentence = f"For {subject}, camboard assumed that {listed(assumed)}. If not, load the model in a recipe."
    return (sentence,) if assumed else ()


def _shapes(network: nn.Module) -> dict[str, tuple[int, ...]]:
    return {key: tuple(one.shape) for key, one in network.state_dict().items() if not key.endswith(BATCH_COUNTER)}


def _fits(shapes: Mapping[str, tuple[int, ...]], tensors: Mapping[str, SavedTensor]) -> bool:
    return shapes == {key: tuple(saved.tensor.shape) for key, saved in tensors.items()}


def load_tensors(network: nn.Module, tensors: Mapping[str, SavedTensor]) -> None:
    """Loads tensors that have been found to fit."""
    state = OrderedDict((key, saved.tensor) for key, saved in tensors.items())
    # Some modules read their version from here, and the shapes have shown it to be the present one.
    state._metadata = network.state_dict()._metadata  # type: ignore[attr-defined]
    network.load_state_dict(state, strict=False)  # the keys have been compared already


def _without_unused(located: Located, network: nn.Module, architecture: Architecture) -> Located:
    """Leaves out auxiliary heads, and saved copies of what the network computes for itself."""
    own, computed = network.state_dict().keys(), computed_buffers(network)

    def is_used(key: str) -> bool:
        parts = key.split(".")
        return key in own or (parts[0] not in architecture.optional_parts and parts[-1] not in computed)

    return replace(located, inside={key: saved for key, saved in located.inside.items() if is_used(key)})


def _under_new_names(located: Located, architecture: Architecture, network: nn.Module) -> Located:
    by_memory = {saved.tensor.data_ptr(): saved for saved in located.inside.values()}
    state = architecture.updated({key: saved.tensor for key, saved in located.inside.items()}, network)
    if not all(tensor.data_ptr() in by_memory for tensor in state.values()):
        return located
    return replace(located, inside={key: replace(by_memory[one.data_ptr()], tensor=one) for key, one in state.items()})


def _rival_layers(located: Located, network: nn.Module, outputs: list[str]) -> dict[str, SavedTensor]:
    """The file's layers that the architecture has no place for, but that the model may have used, as a new head."""
    table = next((saved.table for saved in located.inside.values()), ())
    widths = set(network.state_dict()[outputs[0]].shape[:2]) if outputs else set()
    return {
        name: saved
        for name, saved in located.beside.items()
        # Another state dict in the file counts only if its layer could follow the features or the logits.
        if saved.table == table or (saved.tensor.ndim == 2 and saved.tensor.shape[1] in widths)
    }


def _with_other_head(network: nn.Module, located: Located, outputs: list[str], spec: ModelSpec) -> Fitted | None:
    """The network with its head replaced by the file's, if all else fits and the shapes leave one way to do that."""
    assert spec.path
    for place in _head_places(network, outputs):
        shapes = {key: shape for key, shape in _shapes(network).items() if not key.startswith(f"{place}.")}
        trunk = {key: saved for key, saved in located.inside.items() if key in shapes}
        rest = {key: saved for key, saved in located.inside.items() if key not in shapes}
        in_place = [key for key in rest if key.startswith(f"{place}.")]
        # With the old head still there, the file cannot show which of the two the model used.
        if not _fits(shapes, trunk) or (
            in_place and (in_place != list(rest) or _rival_layers(located, network, outputs))
        ):
            continue
        old_head = network.get_submodule(place)
        features = next(module.in_features for module in old_head.modules() if isinstance(module, nn.Linear))
        if not (layers := head_layers(rest if in_place else rest | located.beside, features)):
            continue
        load_tensors(network, trunk)
        if located.in_sequential and not _runs_as_a_sequence(network, place):
            return None
        network.set_submodule(place, build_head(layers, spec.answers.head_activation, spec.path.name).eval())
        pooling = [] if in_place else ["it gets the features pooled as the architecture's own head does"]
        caveats = _caveats(f"the head of {spec.name}", [*pooling, *assumptions(layers)])
        return Fitted(network, len(layers[-1].module.weight), caveats)
    return None


def _head_places(network: nn.Module, outputs: list[str]) -> Iterator[str]:
    """The modules that a new head may have replaced: the classifier, and then each plain head that contains it."""
    classifiers = {key.rpartition(".")[0] for key in outputs}
    place = classifiers.pop() if len(classifiers) == 1 else ""
    while place and is_plain_head(network.get_submodule(place)):
        yield place
        place = place.rpartition(".")[0]


def _runs_as_a_sequence(network: nn.Module, head: str) -> bool:
    """Whether the network's parts, run one after another and averaged, give its head the same features as it does.

    They do not if its own `forward` does more between them, as DenseNet's does with a last ReLU.
    """
    channels = next(module.in_channels for module in network.modules() if isinstance(module, nn.Conv2d))
    image, arrived = torch.rand(1, channels, _TRIAL_SIDE, _TRIAL_SIDE), []
    try:
        with torch.no_grad(), network.get_submodule(head).register_forward_pre_hook(lambda _, x: arrived.append(x[0])):
            network(image)
            features = nn.Sequential(*list(network.children())[:-1])(image)
    except Exception:  # parts that cannot run in a row were not in one
        return False
    pooled = features.flatten(1) if features.numel() == arrived[0].numel() else features.flatten(2).mean(2)
    return pooled.shape == arrived[0].shape and torch.allclose(pooled, arrived[0], rtol=1e-3, atol=1e-5)


def misfit_causes(shapes: Mapping[str, tuple[int, ...]], located: Located) -> str:
    """What does not fit a network of these shapes, by the file's own keys. It is empty if all does."""
    inside, (table, prefix) = located.inside, _place_in_file(shapes, located)
    spare = [*(saved for key, saved in inside.items() if key not in shapes), *located.beside.values()]
    misfits = {
        "it lacks": [prefix + key for key in shapes if key not in inside],
        "there is no place for": [
            saved.key if table in (None, saved.table) else ".".join((*saved.table, saved.key)) for saved in spare
        ],
        "the wrong shape in": [
            f"{saved.key} ({tuple(saved.tensor.shape)}, not {shapes[key]})"
            for key, saved in inside.items()
            if key in shapes and tuple(saved.tensor.shape) != shapes[key]
        ],
    }
    return "; ".join(f"{kind} {listed(keys)}" for kind, keys in misfits.items() if keys)


def _place_in_file(shapes: Mapping[str, tuple[int, ...]], located: Located) -> tuple[tuple[str, ...] | None, str]:
    """The state dict in which the network's keys stand, if any does, and what they start with there."""
    for key, saved in located.inside.items():
        if key in shapes:
            return saved.table, saved.key.removesuffix(key) if saved.key.endswith(key) else ""
    return None, ""


def _misfit(
    network: nn.Module,
    located: Located,
    architecture: Architecture,
    checkpoint: Checkpoint,
    spec: ModelSpec,
    classes: Mapping[str, int],
) -> InputError:
    """The error that names what does not fit, with a recipe to start from."""
    shapes = _shapes(network)
    causes, (table, prefix) = misfit_causes(shapes, located), _place_in_file(shapes, located)
    table = checkpoint.tensors[0].table if table is None else table
    state = checkpoint.loading_code(table)
    libraries = "safetensors.torch" if state.startswith("safetensors") else "torch"
    if located.beside or located.in_sequential:
        loading = f"model = MyNet()  # the class that you trained; state = {state}"
        prefix = "module." if prefix.startswith("module.") else ""
    else:
        options = "".join(f", {key}={value!r}" for key, value in {**classes, **architecture.options}.items())
        made = f"{architecture.builder}({architecture.name!r}{options})"
        loading, libraries = f"model = {made}; # your changes; state = {state}", f"{libraries}, {spec.library}"
    if prefix:
        renamed = f"{{key.removeprefix({prefix!r}): state[key] for key in state if key.startswith({prefix!r})}}"
        loading += f"; state = {renamed}"
    return InputError(
        f"{checkpoint.path.name} does not fit {spec.library}:{architecture.name}: {causes}. "
        "Check the architecture's name. If you changed the architecture, build it in a recipe:"
        + recipe_hint(f"{loading}; model.load_state_dict(state)", libraries)
    )
