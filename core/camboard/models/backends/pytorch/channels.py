"""Finds how many channels a PyTorch network's input has."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from camboard.data.input_values import InputBatch
from camboard.models.backends.graph import CallSite
from camboard.models.backends.pytorch.backend import TorchBackend
from camboard.models.backends.wiring import Wiring

_MOST_INPUT_CHANNELS = 7  # a convolution that takes more is reading features, and not the image
_TRIAL_SIDE = 64
# A live model is wrapped anew for each call. Its answer holds as long as its convolutions take the same.
_FOUND: weakref.WeakKeyDictionary[nn.Module, tuple[list[int], int]] = weakref.WeakKeyDictionary()


class _Reached(BaseException):
    """Ends a trial at the first convolution. Its argument says whether that could take what it was given."""


def input_channels(network: nn.Module) -> int:
    """Goes by the first convolution that is declared, and gives 3 if that cannot tell.

    A gate may be declared before the stem, and a `forward` may add or mix channels. So the start of a pass decides,
    except in a library's own network for RGB.
    """
    taken = [module.in_channels for module in network.modules() if isinstance(module, nn.Conv2d)]
    declared = taken[0] if taken and 0 < taken[0] <= _MOST_INPUT_CHANNELS else 3
    is_from_a_library = type(network).__module__.startswith(("timm.", "torchvision.", "transformers.", "ultralytics."))
    if not taken or (is_from_a_library and declared == 3):
        return declared
    if _FOUND.get(network, (None,))[0] != taken:
        _FOUND[network] = (
            taken,
            next((one for one in dict.fromkeys((3, declared, 1)) if _takes(network, one)), declared),
        )
    return _FOUND[network][1]


def _takes(network: nn.Module, channels: int) -> bool | None:
    """Whether an image of so many channels fits the first convolution that it reaches. None if it reaches none."""
    backend = TorchBackend(network)
    convolutions = {name: module for name, module in backend.modules.items() if isinstance(module, nn.Conv2d)}

    def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise _Reached(backend.tensors((args, kwargs))[0].shape[:2] == (1, convolutions[site[0]].in_channels))

    if backend.lazy:  # A pass would make its weights.
        return None
    batch = InputBatch(np.zeros((1, channels, _TRIAL_SIDE, _TRIAL_SIDE), np.float32))
    try:
        with (
            torch.random.fork_rng([]),
            backend.wired(Wiring(readout=None)),
            backend.running(as_given=False),
            backend.intercept(handler, convolutions),
        ):
            backend.run(batch, gradients=False)
    except _Reached as reached:
        return bool(reached.args[0])
    except Exception:  # It may need another size, or a second input.
        return None
    return None
