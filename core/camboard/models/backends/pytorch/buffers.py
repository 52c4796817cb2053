"""Undoes what a pass writes to a PyTorch network's buffers, and a change of mode to its weights."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def buffers_kept(modules: Iterable[nn.Module]) -> Iterator[list[nn.Module]]:
    """Gives a list, which after the block has those of the modules that wrote to a buffer."""
    saved = [
        (module, key, buffer, buffer._version, buffer.clone())
        for module in modules
        for key, buffer in module._buffers.items()
        if buffer is not None and not nn.parameter.is_lazy(buffer) and not buffer.is_inference()
    ]
    writers: list[nn.Module] = []
    try:
        yield writers
    finally:
        for module, key, buffer, version, value in saved:
            # BatchNorm and the observers of quantisation write without raising the version.
            if buffer._version != version or module._buffers[key] is not buffer or _differ(buffer, value):
                module._buffers[key] = buffer
                (buffer if buffer.shape == value.shape else buffer.resize_as_(value)).detach().copy_(value)
                writers.append(module)


@contextmanager
def weights_kept(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Puts back these modules' own weights exactly. A LoRA layer adds to them in `eval`, and subtracts in `train`."""
    weights = (one for module in modules for one in module.parameters(recurse=False) if not nn.parameter.is_lazy(one))
    saved = [(one, one.detach().clone()) for one in weights]
    try:
        yield
    finally:
        for weight, value in saved:
            weight.data.copy_(value)


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.layout != torch.strided or first.is_meta or torch.equal(first, second):
        return False
    return not (first.is_floating_point() and torch.equal(first.nan_to_num(), second.nan_to_num()))
