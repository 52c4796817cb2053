"""The operations of a torch pass, which are watched as they run and read from autograd's graph afterwards.

Inside the block of a `TorchFunctionMode`, torch sends every call of one of its functions through the mode's
`__torch_function__`. That is how this package sees what a `forward` does between its modules.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import GradientEdge
from torch.overrides import TorchFunctionMode

from camboard.data.geometry import WHOLE, Frame
from camboard.models.backends.graph import Graph, Node, Resolution, frame_of_windows
from camboard.models.backends.outputs.choosing import ActivationCall
from camboard.models.backends.wiring import OutputActivation
from camboard.util.arrays import Array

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
# These compare values, or take them out of torch, where they may be compared unseen.
_COMPARISONS = {"gt", "ge", "lt", "le", "__gt__", "__ge__", "__lt__", "__le__", "argmax", "argmin", "nonzero"}
_COMPARISONS |= {"item", "__float__", "__bool__", "numpy", "__array__", "tolist"}


def operation_name(function: Callable[..., Any]) -> str:
    """A function's bare name: "softmax" for torch.softmax, F.softmax, Tensor.softmax and aten.softmax.int alike."""
    return str(getattr(function, "__name__", "")).split(".")[0]


class OperationLog(TorchFunctionMode):
    """Notes the resolutions that a pass produces, and each softmax or sigmoid that could be its last step.

    It also intercepts functions for `Backend.intercept`. Each of `routes` maps a name such as "relu()" to its wrapper.
    With `forced`, each function runs with gradients on, whatever `no_grad` or `inference_mode` it stands in.
    """

    def __init__(self, routes: Sequence[Mapping[str, Callable[..., Any]]], forced: bool) -> None:
        super().__init__()
        self.resolutions: set[Resolution] = set()
        self.decides = self._has_compared = False  # see `Pass.decides`
        self._of_vectors: list[ActivationCall] = []
        self._of_maps: list[ActivationCall] = []  # only the latest, since attention makes many large ones
        self._routes, self._forced = [route for route in routes if route], forced

    @property
    def activation_calls(self) -> list[ActivationCall]:
        """The softmaxes and sigmoids that were kept."""
        return [*self._of_vectors, *self._of_maps]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operation_name(function)
        if self._forced and not torch.is_grad_enabled() and name != "_set_grad_enabled":
            with torch.inference_mode(False), torch.enable_grad():
                return self._run(name, function, args, kwargs or {})
        return self._run(name, function, args, kwargs or {})

    def _run(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        if name in _OUTPUT_ACTIVATIONS:
            before = args[0] if args else kwargs.get("input")
            before = before.clone() if name.endswith("_") else before
            call = ActivationCall(_OUTPUT_ACTIVATIONS[name], before, function(*args, **kwargs))
            if sum(side > 1 for side in before.shape[1:]) <= 1:
                self._of_vectors.append(call)
            else:
                self._of_maps = [call]
            return call.after
        for route in self._routes:
            if (key := f"{name.strip('_')}()") in route:
                function = route[key](function)
        result = function(*args, **kwargs)
        self._has_compared |= name in _COMPARISONS and any(
            torch.is_tensor(one) and one.is_floating_point() for one in args
        )
        self.decides |= self._has_compared and name == "conv2d" and len(result) == 1  # not on a detector's many boxes
        if name.endswith(("conv2d", "pool2d", "convolution", "interpolate")) and getattr(result, "ndim", 0) == 4:
            self.resolutions.add((result.shape[2], result.shape[3]))
        elif name == "conv1d" and min(result.shape[-2:]) > 1 and len(args) > 1 and args[1].shape[2] > 1:
            self.resolutions.add((1, result.shape[-1]))  # with one channel or a kernel of 1, it does not run along time
        return result


@dataclass(frozen=True)
class Handle:
    """Marks a value of a pass, so that the gradient at it can be asked for later."""

    source: torch.Tensor | GradientEdge  # the leaf of zeros that `watch` added to it, or its own place in the graph
    # Set for an output made under no_grad, where a later in-place change would escape the graph.
    untracked: torch.Tensor | None = None


class AutogradGraph(Graph):
    """The graph that autograd keeps for the backward pass. A node is a tensor's `grad_fn`."""

    def parents(self, node: Any) -> list[Node]:
        """The nodes to which this one passes its gradient."""
        return [parent for parent, _ in node.next_functions if parent is not None]

    def operation(self, node: Any) -> str:
        """The node's name, such as `AddmmBackward0`."""
        return str(node.name())

    def pooled_frame(self, node: Any) -> Frame:
        """Reads the settings that autograd saved. A convolution counts if its padding just makes up for its overlap."""
        if node.name().startswith(("MaxPool2D", "AvgPool2D")):
            window, rounds_up = node._saved_kernel_size, node._saved_ceil_mode
        elif node.name() == "ConvolutionBackward0" and len(node._saved_stride) == 2 and min(node._saved_stride) > 1:
            window, rounds_up = tuple(node._saved_weight.shape[2:]), False
            if (
                node._saved_transposed
                or (np.subtract(window, node._saved_stride) != 2 * np.array(node._saved_padding)).any()
            ):
                return WHOLE
        else:
            return WHOLE
        # The saved input may have been changed in place since, which would make reading it an error.
        source, at = node.next_functions[0]
        if source is None:
            return WHOLE
        sides = source._input_metadata[at].shape[-2:]
        return frame_of_windows(sides, window, node._saved_stride or window, node._saved_padding, rounds_up)

    def softmax(self, node: Any) -> tuple[Array, Handle] | None:
        """Reads the value that autograd saved for the backward pass."""
        if node.name() not in ("SoftmaxBackward0", "SafeSoftmaxBackward0"):
            return None
        return node._saved_result.detach().float().cpu().numpy(), Handle(GradientEdge(node, 0))
