"""Watches a pass's operations, to find the logits in whatever the model returns."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from camboard.models import outputs
from camboard.models.layout import Grid
from camboard.models.runner import Runner, Squash

_SQUASHES: dict[str, Squash] = {
    "softmax": "softmax",
    "log_softmax": "softmax",
    "special_softmax": "softmax",
    "special_log_softmax": "softmax",
    "sigmoid": "sigmoid",
    "sigmoid_": "sigmoid",
    "log_sigmoid": "sigmoid",
    "special_expit": "sigmoid",
}


def operation_name(function: Callable[..., Any]) -> str:
    """`softmax` for torch.softmax, F.softmax, Tensor.softmax and an exported aten.softmax.int alike."""
    return str(getattr(function, "__name__", "")).split(".")[0]


class OperationLog(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.grids: set[Grid] = set()
        self._squashings: list[outputs.Squashing] = []
        self._linear: list[torch.Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation_name(function), kwargs or {}
        if name in _SQUASHES:
            before = args[0] if args else kwargs.get("input")
            if sum(side > 1 for side in before.shape[1:]) <= 1:
                before = before.clone() if name.endswith("_") else before
                result = function(*args, **kwargs)
                self._squashings.append(outputs.Squashing(_SQUASHES[name], before, result))
                return result
        result = function(*args, **kwargs)
        if name.endswith(("conv2d", "pool2d", "convolution", "interpolate")) and getattr(result, "ndim", 0) == 4:
            self.grids.add((result.shape[2], result.shape[3]))
        elif name == "linear" and result.ndim <= 2:
            self._linear.append(result)
        return result

    def logits(self, output: Any, runner: Runner, batch: int, position: int | None) -> tuple[Any, Squash, int]:
        """Also gives their position among the outputs, for later passes that have no graph to tell it by."""
        found = outputs.candidates(output, runner.tensors, batch)
        behind = [outputs.unsquashed(tensor, self._squashings, runner.to_numpy) for tensor in found]
        if position is None or position >= len(behind):
            position = self._choose([tensor for tensor, _ in behind])
        return *behind[position], position

    def _choose(self, tensors: list[torch.Tensor]) -> int:
        """Of (features, logits) in either order: the linear layer's output that nothing else is computed from."""
        places = list({id(tensor): at for at, tensor in enumerate(tensors)}.values())
        if len(places) > 1:
            places = [at for at in places if any(tensors[at] is made for made in self._linear)] or places
            upstream = set().union(*(_ancestors(tensors[at]) for at in places))
            places = [at for at in places if tensors[at].grad_fn not in upstream]
        if len(places) != 1:
            raise outputs.ambiguous(len(tensors))
        return places[0]


def _ancestors(tensor: torch.Tensor) -> set[Any]:
    seen: set[Any] = set()
    pending = [tensor.grad_fn] if tensor.grad_fn else []
    while pending:
        parents = {node for node, _ in pending.pop().next_functions if node is not None} - seen
        seen |= parents
        pending += parents
    return seen
