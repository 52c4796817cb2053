"""Builds a model from an `.h5` file that Keras 3 wrote, including those that Keras itself reads wrongly or not at all.

Such a file names a bare operation, like the division in `preprocess_input`, without its module. Keras then fails to
find it, or takes the operation `Add` for the layer `Add`.
"""

import copy
import json
from collections.abc import Iterator
from typing import Any

import h5py
import keras
from keras.src.applications.convnext import LayerScale
from keras.src.applications.inception_resnet_v2 import CustomScaleLayer
from keras.src.legacy.saving import json_utils, legacy_h5_format, saving_options, saving_utils
from keras.src.ops import core, image, linalg, math, nn, numpy
from keras.src.saving.serialization_lib import SafeModeScope

from camboard.models.backends.keras3.saved.vetting import parts_of

_HOMES = (core, image, linalg, math, nn, numpy)
# The operations that are given their module again.
_OPERATIONS = {
    numpy: "Absolute Add Clip Concatenate Divide Exp ExpandDims Flip GetItem Log Matmul Max Maximum Mean Min Minimum "
    "Multiply Negative Pad Power Reshape Sqrt Square Squeeze Stack Subtract Sum Tanh Transpose TrueDivide",
    nn: "Elu Gelu HardSigmoid HardSilu LeakyRelu LogSoftmax Relu Relu6 Sigmoid Silu Softmax",
    core: "Cast",
    image: "Resize",
}
_MODULE_OF = {name: module.__name__ for module, names in _OPERATIONS.items() for name in names.split()}
_OF_APPLICATIONS = {"LayerScale": LayerScale, "CustomScaleLayer": CustomScaleLayer}  # which Keras does not find either


def bare_operations(config: Any) -> Iterator[dict[str, Any]]:
    """The entries that are operations, not layers. Both have an `Add`, but only a layer's config has "trainable"."""
    for part in parts_of(config):
        named_like_one = any(isinstance(getattr(home, str(part["class_name"]), None), type) for home in _HOMES)
        if named_like_one and "inbound_nodes" in part and "trainable" not in part["config"]:
            yield part


def with_operations_placed(config: Any) -> Any:
    """A copy of the configuration in which each bare operation on the allow-list has its module."""
    config = copy.deepcopy(config)
    for part in list(bare_operations(config)):
        if module := _MODULE_OF.get(str(part["class_name"])):
            part.update(module=module, registered_name=part["class_name"])
    return config


def build(config: Any, store: h5py.File) -> keras.Model:
    """The model of a vetted configuration, with the store's weights."""
    decoded = json.loads(json.dumps(config), object_hook=_decoded)
    with saving_options.keras_option_scope(use_legacy_config=True), SafeModeScope(True):
        model = saving_utils.model_from_config(decoded, dict(_OF_APPLICATIONS))
        legacy_h5_format.load_weights_from_hdf5_group(store["model_weights"], model)
    apply_statistics(model)
    return model


def _decoded(entry: dict[str, Any]) -> Any:
    """Decodes a tuple or a shape. An ellipsis is left, because Keras decodes it later and fails if that is done."""
    return entry if entry.get("class_name") == "__ellipsis__" else json_utils._decode_helper(entry)


def apply_statistics(model: keras.Model) -> None:
    """Makes each Normalization layer use its loaded mean and variance. Keras leaves out those in nested models."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
