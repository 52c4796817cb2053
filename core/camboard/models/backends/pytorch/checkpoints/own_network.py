"""Loads a checkpoint into the network that a recipe has built, as in `net.py:build@best.pt`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from camboard.data.imagenet import labels_from
from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.fitting import load_tensors, misfit_causes
from camboard.models.backends.pytorch.checkpoints.locating import BATCH_COUNTER, locate
from camboard.models.backends.pytorch.checkpoints.reading import read_checkpoint
from camboard.models.backends.pytorch.checkpoints.stated import stated_in
from camboard.models.backends.pytorch.wrapping import unwrapped


def load_into(network: nn.Module, path: Path) -> dict[str, Any]:
    """Loads all of the weights, or raises InputError. Gives what the file adds to the model's description."""
    state = (network := unwrapped(network)).state_dict()
    if not all(torch.is_tensor(one) and not one.is_quantized for one in state.values()):
        raise InputError(f"This model's state is more than plain tensors, so load {path.name} within its recipe.")
    located = locate(network, checkpoint := read_checkpoint(path))
    table = next((one.table for one in located.inside.values()), ())
    # Other state dicts in the file, such as a discriminator's, are not this model's.
    located = replace(located, beside={name: one for name, one in located.beside.items() if one.table == table})
    found = {key: one.tensor for key, one in located.inside.items()}
    shapes = {
        key: tuple((found.get(key, torch.empty(0)) if nn.parameter.is_lazy(one) else one).shape)
        for key, one in state.items()
        if not key.endswith(BATCH_COUNTER)
    }
    if causes := misfit_causes(shapes, located):
        raise InputError(f"{path.name} does not fit the recipe's {type(network).__name__}: {causes}.")
    load_tensors(network, located.inside)
    said: dict[str, Any] = {"file_wraps_weights": checkpoint.wraps_weights}
    classes = max([2, *[len(found[key]) for key, shape in shapes.items() if len(shape) > 1][-1:]])
    names = next((names for names in stated_in(checkpoint).label_lists if len(names) == classes), None)
    return said | ({"labels": labels_from(names, "from the checkpoint")} if names else {})
