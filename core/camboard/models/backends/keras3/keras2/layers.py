"""Makes the Keras 3 layer that computes what a Keras 2 layer did."""

import inspect
from typing import Any

import keras
import tensorflow as tf
from keras.src.applications.convnext import LayerScale
from keras.src.applications.inception_resnet_v2 import CustomScaleLayer

from camboard.models.backends.keras3.keras2.operations import TFOpLambda
from camboard.models.backends.keras3.keras2.values import Untranslatable, plain

# These compute the same in both versions, once their options are translated.
_SAME = """
    Activation ActivityRegularization Add AlphaDropout Attention Average AveragePooling1D AveragePooling2D
    BatchNormalization CenterCrop Concatenate Conv1D Conv2D Conv2DTranspose Cropping2D Dense DepthwiseConv2D Dot Dropout
    ELU Flatten GRU GaussianDropout GaussianNoise GlobalAveragePooling1D GlobalAveragePooling2D GlobalMaxPooling1D
    GlobalMaxPooling2D GroupNormalization Identity LSTM LayerNormalization LeakyReLU MaxPooling1D MaxPooling2D Maximum
    Minimum MultiHeadAttention Multiply Normalization PReLU Permute RandomBrightness RandomContrast RandomFlip
    RandomRotation RandomTranslation RandomZoom ReLU RepeatVector Rescaling Reshape Resizing SeparableConv2D Softmax
    SpatialDropout2D Subtract UnitNormalization UpSampling2D ZeroPadding2D
"""
_CLASSES: dict[str, Any] = {name: getattr(keras.layers, name) for name in _SAME.split()}
_CLASSES["LayerScale"] = LayerScale  # ConvNeXt's
_CLASSES |= dict.fromkeys(("CustomScaleLayer", "Custom>CustomScaleLayer"), CustomScaleLayer)  # InceptionResNetV2's
_CLASSES |= dict.fromkeys(("RandomHeight", "RandomWidth"), keras.layers.Identity)  # gone, and idle outside training
_CLASSES["RandomCrop"] = keras.layers.Resizing  # outside training, Keras 2's crops to the right shape and resizes

# Options that Keras 3 does not take, and that do not change a layer's output.
_IDLE = {"batch_input_shape", "query_shape", "key_shape", "value_shape", "renorm_clipping", "renorm_momentum"}
_IDLE |= {"synchronized", "renorm", "implementation", "rng_type"}
# Options that Keras 3 does not take, with the value at which they do nothing.
_IDLE_AT = {"time_major": False, "robust_masking": False, "softmax_robust_masking": False}
_DTYPES = ("float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16")


def hard_sigmoid(x: Any) -> Any:
    """Keras 2's function of this name. Keras 3's has a slope of 1/6."""
    return tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)


_SAME_ACTIVATIONS = "elu exponential gelu linear mish relu selu sigmoid silu softmax softplus softsign swish tanh"
_ACTIVATIONS = {name: getattr(keras.activations, name) for name in _SAME_ACTIVATIONS.split()}
_ACTIVATIONS |= {"hard_sigmoid": hard_sigmoid, "leaky_relu": tf.nn.leaky_relu, "relu6": tf.nn.relu6}
_ACTIVATIONS |= {"log_softmax": tf.nn.log_softmax, "softmax_v2": tf.nn.softmax, "log_softmax_v2": tf.nn.log_softmax}


def make_layer(entry: dict[str, Any]) -> keras.Layer:
    """The unbuilt layer for one entry of a configuration. Raises Untranslatable if it is not on the list."""
    kind, config = entry["class_name"], entry["config"]
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        return TFOpLambda(config["function"], layer_name(config))
    if kind not in _CLASSES or not is_keras_own(entry):
        raise Untranslatable(_why_not(entry))
    options = {"name": layer_name(config), "dtype": _dtype(config.get("dtype"))}
    for key, value in config.items():
        if key.endswith("_initializer"):
            options[key] = "zeros"  # the file's weights follow
        elif key in ("activation", "recurrent_activation"):
            options[key] = _activation(value)
        elif key not in options and not _is_idle(key, value):
            options[key] = plain(value)
    if "data_format" in inspect.signature(_CLASSES[kind].__init__).parameters or kind.startswith("Random"):
        options.setdefault("data_format", "channels_last")  # where Keras 2 has no such option
    trainable = options.pop("trainable", True)  # which not every constructor takes
    layer = _CLASSES[kind](**_adapted(kind, options))
    layer.trainable = trainable
    return layer


def layer_name(config: dict[str, Any]) -> str:
    """The name in Keras 3, which allows no slash. DenseNet's `conv1/conv` is `conv1_conv`, as in Keras 3's own."""
    return str(config["name"]).replace("/", "_")


def is_keras_own(entry: dict[str, Any]) -> bool:
    """Whether the class is Keras' own, and not a user's of the same name, as far as the file tells."""
    return str(entry.get("module", "keras")).split(".")[0] in ("keras", "tf_keras")


def _why_not(entry: dict[str, Any]) -> str:
    kind = str(entry["class_name"])
    if kind == "Lambda":
        return "a Lambda layer, whose Python code camboard will not run"
    if kind == "TensorFlowOpLayer":
        return "a TensorFlowOpLayer (a bare operation from TensorFlow 2.3 or older), which camboard does not rebuild"
    if is_keras_own(entry) and ("module" in entry or hasattr(keras.layers, kind)):
        return f"a {kind} layer, which is not among those that camboard rebuilds"
    return f"the class {kind}, whose code is neither in the file nor in Keras 3"


def _is_idle(key: str, value: Any) -> bool:
    """Whether an option can be left out. Regularisers and constraints matter only in training."""
    return key.endswith(("_regularizer", "_constraint")) or key in _IDLE or (key in _IDLE_AT and value == _IDLE_AT[key])


def _adapted(kind: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options as this kind of layer takes them in Keras 3."""
    match kind:
        case "BatchNormalization" if isinstance(options["axis"], list) and len(options["axis"]) == 1:
            options["axis"] = options["axis"][0]
        case "DepthwiseConv2D" | "SeparableConv2D" | "Conv2DTranspose":
            if options.pop("groups", 1) != 1:
                raise Untranslatable(f"a {kind} layer with groups, which Keras 3 does not have")
            if kind != "Conv2DTranspose":
                options.pop("kernel_initializer", None)
        case "SpatialDropout2D":
            options.pop("noise_shape", None)
        case "LeakyReLU":
            options["negative_slope"] = options.pop("alpha")
        case "RandomCrop":
            options.pop("seed", None)
            options["crop_to_aspect_ratio"] = True
        case "RandomHeight" | "RandomWidth":
            return {key: options[key] for key in ("name", "dtype")}
    return options


def _dtype(value: Any) -> str:
    """The name of a layer's dtype policy. It is always given, so that the global policy has no say."""
    name = value["config"]["name"] if isinstance(value, dict) else value
    return name if name in _DTYPES else "float32"


def _activation(value: Any) -> Any:
    """The function, or the layer without weights, that a layer applies to its result."""
    if isinstance(value, dict) and value["class_name"] in ("ELU", "LeakyReLU", "ReLU", "Softmax"):
        return make_layer(value)
    name = value
    if isinstance(value, dict):
        name = value["config"] if value["class_name"] == "function" else value["class_name"]
    # Only a function that Keras 2 does not know is stored as an object. TensorFlow's end in "_v2".
    is_users = isinstance(value, dict) and not str(name).endswith("_v2")
    if is_users or name not in _ACTIVATIONS:
        raise Untranslatable(f"the activation {name}, which is not among those that camboard rebuilds")
    return _ACTIVATIONS[name]
