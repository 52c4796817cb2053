"""Calls a PyTorch network with the image and whatever else its preprocess returned."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from camboard.data.input_values import OtherInputs


def call_network(network: nn.Module, images: torch.Tensor, others: OtherInputs | None) -> Any:
    """Runs the network on a batch. Every image in it gets the same other inputs.

    A tuple or a dict is spread over the arguments of `forward`, unless that takes only one, which then gets all of it.
    """
    if others is None:
        return network(images)
    inputs = others.around(images, lambda value: _for_batch(value, images, others.batched))
    parameters = inspect.signature(network.forward).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    if isinstance(inputs, tuple):
        spread = len(parameters) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds
        return network(*inputs) if spread else network(inputs)
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    named = {key: value for key, value in inputs.items() if key != others.image_at and (takes_any or key in parameters)}
    if others.image_at in parameters:
        return network(**{str(others.image_at): images}, **named)
    if named:
        return network(images, **named)
    try:
        return network(images)  # the rest may be a dataset's label, or an augmentation's record
    except (TypeError, IndexError, AttributeError):  # what indexing a tensor by a key raises
        return network(inputs)


def _for_batch(value: Any, images: torch.Tensor, batched: bool) -> Any:
    """An array as a tensor on the images' device, with a row for each. Anything else is left as it is."""
    if not isinstance(value, np.ndarray):
        return value
    tensor = torch.tensor(value)
    as_images = tensor.is_floating_point() and images.is_floating_point()
    tensor = (tensor if batched else tensor[None]).to(images.device, images.dtype if as_images else None)
    return (tensor.expand(len(images), *tensor.shape[1:]) if tensor.shape[:1] == (1,) else tensor).clone()
