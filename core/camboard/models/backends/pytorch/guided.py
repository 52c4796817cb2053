"""Guided backpropagation: every ReLU, module or function, passes on only positive gradients."""

from typing import Any

from torch.overrides import TorchFunctionMode

from camboard.errors import InputError
from camboard.models.backends.pytorch.operations import operation_name
from camboard.util.text import listed

_RELUS = ("relu", "relu6", "hardtanh")  # `nn.ReLU6` runs as a hardtanh
_OTHERS = ("gelu", "silu", "hardswish", "mish", "elu", "selu", "celu", "leaky_relu", "prelu", "softplus", "tanh")


class GuidedReLUs(TorchFunctionMode):
    """Guides the ReLUs that run inside its block, and notes which other functions ran."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = operation_name(function).removesuffix("_")
        self._seen.add(name)
        if name in _RELUS and result.requires_grad:
            result.register_hook(lambda gradient: gradient.clamp_min(0))
        return result

    def check(self) -> None:
        """Raises InputError unless the pass used ReLUs and no other activation that guiding is undefined for."""
        others = sorted(self._seen.intersection(_OTHERS))
        if others or not self._seen.intersection(_RELUS):
            used = listed(others) or "none"
            raise InputError(f"Guided backpropagation is defined for ReLU networks, and this model uses {used}.")
