"""A spec such as `timm:resnet18@best.pt` as a loaded model, with all that the file says about it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from camboard.data.imagenet import labels_from
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.architectures import Architecture, architecture_for
from camboard.models.backends.pytorch.checkpoints.fitting import load_weights
from camboard.models.backends.pytorch.checkpoints.reading import Checkpoint, read_checkpoint
from camboard.models.backends.pytorch.checkpoints.stated import Stated, stated_in
from camboard.models.backends.pytorch.declared import timm_preprocessing, torchvision_preprocessing
from camboard.models.backends.pytorch.wrapping import wrap_network
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import AUTO, ModelSpec
from camboard.util.arrays import digest
from camboard.util.text import listed


def load_checkpoint(spec: ModelSpec, device: str, registered: Collection[str]) -> LoadedModel:
    """Loads the spec's file into its architecture. `registered` are the names that the spec's library offers."""
    assert spec.path
    checkpoint = read_checkpoint(spec.path)
    stated = stated_in(checkpoint)
    named = stated.architecture if stated.architecture in registered else None
    if stated.unknown_options:
        raise InputError(
            f"{spec.path.name} was trained with model options that camboard does not apply "
            f"({listed(stated.unknown_options)}). Build the model in a recipe."
        )
    architecture = architecture_for(_architecture_name(spec, named), spec, checkpoint, stated)
    is_other = named is not None and _family(named) != _family(architecture.name)
    try:
        fitted = load_weights(architecture, checkpoint, spec)
    except InputError as error:
        if not is_other:
            raise
        raise InputError(f"{spec.path.name} says that its architecture is {named}. {error}") from error
    if named and is_other and _also_fits(named, spec, checkpoint, stated):
        raise InputError(
            f"{spec.path.name} says that its architecture is {named}. Its weights fit {architecture.name} too, but the "
            f"two may compute different things. Use {spec.library}:{named}@{spec.path.name}."
        )
    network, is_timm = fitted.network, spec.library == "timm"
    usual = timm_preprocessing(network) if is_timm else torchvision_preprocessing(network, architecture.name)
    names = next((names for names in stated.label_lists if len(names) == max(2, fitted.classes)), None)
    loaded = wrap_network(network, _preprocessing(usual, stated, architecture), device)
    return loaded.describe(
        labels=labels_from(names, "from the checkpoint") if names else loaded.description.labels,
        has_head=True,
        # The printed network shows the head, the pooling and the activations, none of which the weights do.
        architecture=digest(spec.library, architecture.name, architecture.options, repr(network)),
        caveats=fitted.caveats,
        file_wraps_weights=checkpoint.wraps_weights,
    )


def _architecture_name(spec: ModelSpec, named: str | None) -> str:
    """The name to build. The file's own is taken where it says more, since a timm tag decides the preprocessing."""
    assert spec.path
    if spec.architecture != AUTO:
        return named if named and _family(named) == spec.architecture else spec.architecture
    if named is None:
        raise InputError(
            f"Weights need their architecture, and {spec.path.name} does not name one of {spec.library}'s. "
            f"Give it, as in {spec.library}:resnet18."
        )
    return named


def _family(name: str) -> str:
    """An architecture's name without the tag of its pretrained weights."""
    return name.partition(".")[0]


def _also_fits(name: str, spec: ModelSpec, checkpoint: Checkpoint, stated: Stated) -> bool:
    """Whether the architecture that the file names takes its weights. If not, the name was a stale default."""
    try:
        load_weights(architecture_for(name, spec, checkpoint, stated), checkpoint, spec)
    except InputError:
        return False
    return True


def _preprocessing(usual: Preprocessing, stated: Stated, architecture: Architecture) -> Preprocessing:
    """The architecture's usual preprocessing, corrected by what the file says, and marked with what is left assumed."""
    said: dict[str, Any] = stated.preprocessing | ({"size": usual.size} if architecture.size_is_known else {})
    known = {"size": "size" in said or stated.from_timm, "scaling": "std" in said or stated.from_timm}
    if usual.keeps_proportions and usual.std == (1.0,):  # a detector resizes and normalises inside
        return usual
    assumed = tuple(part for part, is_known in known.items() if not is_known)
    if not assumed:
        source = "from the checkpoint"
    elif stated.preprocessing:
        source = f"from the checkpoint, with the {' and '.join(assumed)} assumed"
    else:
        source = "assumed, as the architecture's"
    return replace(usual, **said, source=source, assumed=assumed)
