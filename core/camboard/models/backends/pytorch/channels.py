"""Finds how many channels a PyTorch network's input has."""

import threading
import weakref
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from camboard.models.backends.pytorch.buffers import buffers_kept
from camboard.models.randomness import seeded_unless_busy
from camboard.models.training import counters_kept

_MOST_INPUT_CHANNELS = 7  # a convolution that takes more is reading features, and not the image
_TRIAL_SIDE = 64
# A live model is wrapped anew for each call. Its answer holds as long as its convolutions take the same.
_FOUND: weakref.WeakKeyDictionary[nn.Module, tuple[list[int], int]] = weakref.WeakKeyDictionary()


class _Reached(BaseException):
    """Ends a trial at the first layer. Its argument says whether that could take what it was given."""


def input_channels(network: nn.Module) -> int:
    """Goes by the first convolution that is declared, and gives 3 if that cannot tell.

    A gate may be declared before the stem, and a `forward` may add or mix channels. So the start of a pass decides,
    except in a library's own network for RGB.
    """
    taken = [module.in_channels for module in network.modules() if isinstance(module, nn.Conv2d)]
    declared = taken[0] if taken and 0 < taken[0] <= _MOST_INPUT_CHANNELS else 3
    is_from_a_library = type(network).__module__.startswith(("timm.", "torchvision.", "transformers.", "ultralytics."))
    is_lazy = any(map(nn.parameter.is_lazy, network.parameters()))  # A pass could make its weights.
    if not taken or is_lazy or (is_from_a_library and declared == 3):
        return declared
    if _FOUND.get(network, (None,))[0] != taken:
        _FOUND[network] = (
            taken,
            next((one for one in dict.fromkeys((3, declared, 1)) if _takes(network, one)), declared),
        )
    return _FOUND[network][1]


def _takes(network: nn.Module, channels: int) -> bool:
    """Whether an image of so many channels reaches a convolution or a BatchNorm, and fits it.

    The pass ends before that layer runs, so it changes no statistics, and need not wait for other threads' passes.
    """
    thread, weight = threading.get_ident(), next(network.parameters())

    def end_at_the_first(module: nn.Module, given: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread and isinstance(module, nn.Conv2d | nn.BatchNorm2d):
            wanted = module.in_channels if isinstance(module, nn.Conv2d) else module.num_features
            raise _Reached(given[0].shape[:2] == (1, wanted))

    try:
        with (
            seeded_unless_busy(0),
            torch.no_grad(),
            counters_kept(network.modules()),
            buffers_kept(network.modules()),
            register_module_forward_pre_hook(end_at_the_first),
        ):
            network(weight.new_zeros((1, channels, _TRIAL_SIDE, _TRIAL_SIDE)))
    except _Reached as reached:
        return bool(reached.args[0])
    except Exception:  # It may need another size, or a second input.
        return False
    return False
