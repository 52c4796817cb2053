"""The operations of a torch pass, which are watched as they run and read from autograd's graph afterwards.

Inside the block of a `TorchFunctionMode`, torch sends every call of one of its functions through the mode's
`__torch_function__`. That is how this package sees what a `forward` does between its modules.
"""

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
    """A function's bare name: "softmax" for torch.softmax, F.softmax, Tensor.softmax and aten.softmax.int alike."""
    return str(getattr(function, "__name__", "")).split(".")[0]


class OperationLog(TorchFunctionMode):
    """Notes the resolutions that a pass produces, and each softmax or sigmoid that could be its last step.

    It also intercepts functions for `Backend.intercept`. Each of `routes` maps a name such as "relu()" to its wrapper.
    """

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
    """The graph that autograd keeps for the backward pass. A node is a tensor's `grad_fn`."""

    def parents(self, node: Any) -> list[Node]:
        """The nodes to which this one passes its gradient."""
        return [parent for parent, _ in node.next_functions if parent is not None]

    def multiplies(self, node: Any) -> bool:
        """Goes by the node's name, such as `AddmmBackward0` or `ConvolutionBackward0`."""
        return bool(re.match("(Add|B|Badd)?[Mm]m|Convolution|Linear", node.name()))
