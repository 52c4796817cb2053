"""The TensorFlow functions that a Keras 2 model may call between its layers, as `preprocess_input` does."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from camboard.models.backends.keras3.keras2.values import Untranslatable

# Both lists go by the name that Keras 2 stores. These are all the functions that a file can have called.
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "math.sigmoid": tf.math.sigmoid,
    "math.softplus": tf.math.softplus,
    "math.tanh": tf.math.tanh,
    "nn.elu": tf.nn.elu,
    "nn.gelu": tf.nn.gelu,
    "nn.leaky_relu": tf.nn.leaky_relu,
    "nn.log_softmax": tf.nn.log_softmax,
    "nn.relu": tf.nn.relu,
    "nn.relu6": tf.nn.relu6,
    "nn.silu": tf.nn.silu,
    "nn.softmax": tf.nn.softmax,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = _ACTIVATIONS | {
    # Python's operators, unlike TensorFlow's functions, give a plain number the type of the tensor beside it.
    "__operators__.add": lambda x, y: x + y,
    "__operators__.getitem": lambda x, slice_spec: x[tuple(slice_spec) if isinstance(slice_spec, list) else slice_spec],
    "math.add": lambda x, y: x + y,
    "math.multiply": lambda x, y: x * y,
    "math.pow": lambda x, y: x**y,
    "math.subtract": lambda x, y: x - y,
    "math.truediv": lambda x, y: x / y,
    "cast": tf.cast,
    "clip_by_value": tf.clip_by_value,
    "compat.v1.pad": tf.compat.v1.pad,
    "compat.v1.squeeze": tf.compat.v1.squeeze,
    "compat.v1.transpose": tf.compat.v1.transpose,
    "concat": tf.concat,
    "expand_dims": tf.expand_dims,
    "identity": tf.identity,
    "image.grayscale_to_rgb": tf.image.grayscale_to_rgb,
    "image.per_image_standardization": tf.image.per_image_standardization,
    "image.resize": tf.image.resize,
    "image.rgb_to_grayscale": tf.image.rgb_to_grayscale,
    "linalg.matmul": tf.linalg.matmul,
    "math.abs": tf.math.abs,
    "math.exp": tf.math.exp,
    "math.l2_normalize": tf.math.l2_normalize,
    "math.log": tf.math.log,
    "math.maximum": tf.math.maximum,
    "math.minimum": tf.math.minimum,
    "math.negative": tf.math.negative,
    "math.reduce_max": tf.math.reduce_max,
    "math.reduce_mean": tf.math.reduce_mean,
    "math.reduce_min": tf.math.reduce_min,
    "math.reduce_sum": tf.math.reduce_sum,
    "math.sqrt": tf.math.sqrt,
    "math.square": tf.math.square,
    "nn.bias_add": tf.nn.bias_add,
    "reshape": tf.reshape,
    "reverse": tf.reverse,
    "split": tf.split,
    "stack": tf.stack,
}


class TFOpLambda(keras.Layer):
    """One call of a listed TensorFlow function, as a layer. It has the name that Keras 2 gives such a layer."""

    def __init__(self, function: str, name: str) -> None:
        if function not in _FUNCTIONS:
            raise Untranslatable(f"the operation tf.{function}, which is not among those that camboard rebuilds")
        super().__init__(name=name, autocast=False, dtype="float32")
        self._function = _FUNCTIONS[function]
        self.activation = _ACTIVATIONS.get(function)  # guided backpropagation looks here

    def connect(self, first: Any, options: dict[str, Any]) -> Any:
        """Calls the layer while the model is built. Any argument may be a constant, which Keras would not pass on."""
        options = {key: value for key, value in options.items() if key != "name"}
        leaves = tf.nest.flatten((first, options))
        self._apply = functools.partial(_with_tensors, self._function, (first, options))
        return self([leaf for leaf in leaves if isinstance(leaf, keras.KerasTensor)])

    def call(self, tensors: list[Any]) -> Any:
        """Applies the function to these tensors and to the constants that `connect` was given."""
        return self._apply(tensors)


def _with_tensors(function: Callable[..., Any], arguments: tuple[Any, dict[str, Any]], tensors: list[Any]) -> Any:
    """Calls the function with real tensors in the places of the symbolic ones among its arguments."""
    remaining = iter(tensors)
    first, options = tf.nest.map_structure(
        lambda leaf: next(remaining) if isinstance(leaf, keras.KerasTensor) else leaf, arguments
    )
    return function(first, **options)
