"""The operations of a TensorFlow pass, noted as they run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from camboard.data.geometry import WHOLE, Frame
from camboard.models.backends.graph import Graph, Node, Resolution, frame_of_windows
from camboard.models.backends.outputs.choosing import ActivationCall
from camboard.models.backends.wiring import OutputActivation
from camboard.util.arrays import Array

_OUTPUT_ACTIVATIONS: dict[str, OutputActivation] = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
_SPATIAL = re.compile("Conv2D|DepthwiseConv|(Max|Avg)Pool|Resize")


class OperationLog(Graph):
    """Notes the resolutions, softmaxes and sigmoids of a pass, and with `linked` also its graph of operations.

    A node is a tensor's id. The graph keeps its tensors alive, so that no id is given to another.
    """

    def __init__(self, channels_first: bool, linked: bool) -> None:
        self.resolutions: set[Resolution] = set()
        self.activation_calls: list[ActivationCall] = []
        self.decides = self.draws = self._has_compared = False  # see `Pass`
        self._channels_first, self._linked, self._eager = channels_first, linked, tf.executing_eagerly()
        # For each tensor: the name of the operation that made it, that operation's inputs, and the tensor itself.
        self._made: dict[Node, tuple[str, list[Any], Any]] = {}
        self._poolings: dict[Node, tuple[Any, ...]] = {}  # the names and values of each one's settings, in turn

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Notes every TensorFlow operation that this thread runs inside the block."""
        note = self._note
        op_callbacks.add_op_callback(note)
        try:
            yield
        finally:
            op_callbacks.remove_op_callback(note)

    def _note(self, operation: Any, inputs: Any, attributes: Any, results: Any, *_: Any, **__: Any) -> None:
        if tf.executing_eagerly() != self._eager:  # a function that the model compiles for itself
            return
        operation = tf.compat.as_str(operation)
        self._has_compared |= operation.startswith(("Greater", "Less", "ArgM"))
        self.draws |= "Random" in operation
        self.decides |= self._has_compared and "Conv2D" in operation
        if operation in _OUTPUT_ACTIVATIONS and (results[0].shape.rank or 0) <= 4:
            self.activation_calls.append(ActivationCall(_OUTPUT_ACTIVATIONS[operation], inputs[0], results[0]))
        elif _SPATIAL.match(operation) and results[0].shape.rank == 4:
            self.resolutions.add(tuple(results[0].shape[2:] if self._channels_first else results[0].shape[1:3]))
        if self._linked:
            if operation in ("MaxPool", "AvgPool"):
                self._poolings[id(results[0])] = attributes
            for result in filter(is_float, results or ()):
                self._made[id(result)] = operation, list(filter(is_float, inputs)), result

    def parents(self, node: Node) -> list[Node]:
        """The floating-point inputs of the operation that made this tensor."""
        return [id(tensor) for tensor in self._made[node][1]] if node in self._made else []

    def operation(self, node: Node) -> str:
        """The name of the operation that made this tensor, such as `MatMul`. It is empty for one from outside."""
        return self._made[node][0] if node in self._made else ""

    def pooled_frame(self, node: Node) -> Frame:
        """Reads the settings that the pooling was called with."""
        if not (noted := self._poolings.get(node)):
            return WHOLE
        settings = dict(zip(noted[::2], noted[1::2], strict=True))
        axes = slice(2, 4) if tf.compat.as_str(settings["data_format"]) == "NCHW" else slice(1, 3)
        sides, window, stride = (
            list(one)[axes] for one in (self._made[node][1][0].shape, settings["ksize"], settings["strides"])
        )
        # "same" adds what is lacking on both sides, and the odd row at the end.
        is_same = tf.compat.as_str(settings["padding"]) == "SAME"
        padding = [-side % step // 2 * is_same for side, step in zip(sides, stride, strict=True)]
        return frame_of_windows(sides, window, stride, padding, is_same)

    def softmax(self, node: Node) -> tuple[Array, Any] | None:
        """A softmax's values, and the tensor itself as the handle for its gradient. None for any other operation."""
        if self.operation(node) != "Softmax":
            return None
        tensor = self._made[node][2]
        return np.asarray(tensor, np.float32), tensor


def is_float(value: Any) -> bool:
    """Whether the value is a TensorFlow tensor of floating-point numbers."""
    return isinstance(value, tf.Tensor) and value.dtype.is_floating
