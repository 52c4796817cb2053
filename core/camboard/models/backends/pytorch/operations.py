"""The operations of a torch pass: watched as they run, and read from autograd's graph afterwards."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

from camboard.models.backends import outputs
from camboard.models.backends.base import OutputActivation
from camboard.models.backends.graph import Graph, Node, Resolution

_OUTPUT_ACTIVATIONS: dict[str, OutputActivation] = {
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
    """`routes` wrap the functions that are being intercepted."""

    def __init__(self, routes: Sequence[Mapping[str, Callable[..., Any]]]) -> None:
        super().__init__()
        self.resolutions: set[Resolution] = set()
        self.activation_calls: list[outputs.ActivationCall] = []
        self._routes = [route for route in routes if route]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation_name(function), kwargs or {}
        if name in _OUTPUT_ACTIVATIONS:
            before = args[0] if args else kwargs.get("input")
            if sum(side > 1 for side in before.shape[1:]) <= 1:
                before = before.clone() if name.endswith("_") else before
                result = function(*args, **kwargs)
                self.activation_calls.append(outputs.ActivationCall(_OUTPUT_ACTIVATIONS[name], before, result))
                return result
        for route in self._routes:
            if (key := f"{name.strip('_')}()") in route:
                function = route[key](function)
        result = function(*args, **kwargs)
        if name.endswith(("conv2d", "pool2d", "convolution", "interpolate")) and getattr(result, "ndim", 0) == 4:
            self.resolutions.add((result.shape[2], result.shape[3]))
        return result


class AutogradGraph(Graph):
    def parents(self, node: Any) -> list[Node]:
        return [parent for parent, _ in node.next_functions if parent is not None]

    def multiplies(self, node: Any) -> bool:
        return bool(re.match("(Add|B|Badd)?[Mm]m|Convolution|Linear", node.name()))
