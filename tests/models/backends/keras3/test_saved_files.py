"""Saved Keras files: those of Keras 2 against what Keras 2 computed, and every recipe that a refusal prints."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import camboard
from camboard import InputError
from camboard.models.backends.keras3 import files, library
from camboard.models.backends.keras3.keras2.layers import _CLASSES
from camboard.models.backends.keras3.keras2.operations import _FUNCTIONS
from camboard.models.backends.keras3.saved.hdf5 import _MODULE_OF
from camboard.models.loading.spec import ModelSpec
from tests.helpers.nets import assert_close
from tests.helpers.paths import FIXTURES

pytestmark = pytest.mark.usefixtures("in_own_folder")
KERAS2 = FIXTURES / "keras2"
EXPECTED = dict(np.load(KERAS2 / "expected.npz"))
PIXELS = EXPECTED["pixels"].astype("float32")


def load(path):
    return files.load(ModelSpec("keras-file", path=Path(path)), "cpu")


def logits(model):
    return model(PIXELS, training=False).numpy()


def refusal(path, cause):
    with pytest.raises(InputError, match=cause) as raised:
        load(path)
    return str(raised.value)


def run_recipe(message, **users_own):
    """The model that the message's recipe returns, given the user's own classes and functions."""
    exec(message.split("recipe:", 1)[1], users_own)
    return users_own["load"]()


def edited(name, old, new):
    """A copy of a Keras 2 `.h5` file, with one piece of its configuration's text replaced."""
    with h5py.File(shutil.copy(KERAS2 / name, name), "a") as store:
        assert old in store.attrs["model_config"]
        store.attrs["model_config"] = store.attrs["model_config"].replace(old, new, 1)
    return name


class Double(layers.Layer):
    def call(self, x):
        return 2 * x


def triple(x):
    return 3 * x


def small(*start):
    """The model of this name in the fixtures' `make.py`."""
    rest = [layers.Conv2D(4, 3, name="conv"), layers.BatchNormalization(), layers.GlobalMaxPooling2D(), layers.Dense(3)]
    return keras.Sequential([keras.Input((16, 16, 3)), *start, *rest])


def after(start):
    """A functional model that begins with this function of its input."""
    image = keras.Input((16, 16, 3))
    return keras.Model(image, layers.Dense(3)(layers.GlobalMaxPooling2D()(layers.Conv2D(4, 3)(start(image)))))


# Files of Keras 2 that load.


@pytest.mark.parametrize(
    ("name", "named", "preprocess"),
    [
        ("vgg_style.h5", "model.h5", "raw"),
        ("vgg_style.h5", "really_hdf5.keras", "raw"),
        ("vgg_style.keras", "model.keras", "raw"),
        ("transfer.h5", "model.hdf5", None),
        ("transfer.keras", "really_zip.h5", None),
        ("caffe.h5", "model.h5", "raw"),
    ],
)
def test_keras2_files_give_the_logits_and_the_map_of_keras2(name, named, preprocess):
    shutil.copy(KERAS2 / name, named)
    assert_close(logits(load(named).backend.network), EXPECTED[f"{Path(name).stem}/logits"])
    model = camboard.model(named, preprocess=preprocess)
    cell = camboard.compare(Image.fromarray(EXPECTED["pixels"][0]), [model], "conv", classes=0).cell()
    assert_close(cell.map, EXPECTED[f"{Path(name).stem}/map"])


def test_every_listed_layer_and_operation_computes_what_it_did_in_keras2():
    text = zipfile.ZipFile(KERAS2 / "every_part.keras").read("config.json").decode()
    assert set(_FUNCTIONS) == set(re.findall(r'"function": "(.+?)"', text))
    assert all("Scale" in kind for kind in set(_CLASSES) - set(re.findall(r'"class_name": "(.+?)"', text)))
    model = load(KERAS2 / "every_part.keras").backend.network
    outputs = model(PIXELS[:1], training=False)
    for name, output, (size, *values) in zip(model.output_names, outputs, EXPECTED["every_part"], strict=True):
        flat = output.numpy().ravel()
        assert flat.size == size, name
        assert flat[np.linspace(0, flat.size - 1, 16, dtype=int)] == pytest.approx(values, rel=1e-4, abs=1e-5), name


@pytest.mark.parametrize("lost", ["names", "flags"])
def test_a_partly_frozen_base_gets_its_weights_by_name_or_else_by_order(lost):
    with h5py.File(shutil.copy(KERAS2 / "transfer.h5", "model.h5"), "a") as store:
        config = store.attrs["model_config"]
        changes = {"names": ("block", "renamed"), "flags": ('"trainable": false', '"trainable": true')}
        store.attrs["model_config"] = config.replace(*changes[lost])
    assert_close(logits(load("model.h5").backend.network), EXPECTED["transfer/logits"])


def as_keras_2_13_on_windows(name):
    """A copy of a `.keras` file with its weights laid out in that way."""
    with zipfile.ZipFile(KERAS2 / name) as good, zipfile.ZipFile("model.keras", "w") as old:
        with h5py.File(good.extract("model.weights.h5"), "a") as store:
            for layer in list(store["layers"]):
                store.move(f"layers/{layer}", "_layer_checkpoint_dependencies\\" + layer.replace("_1", "_2"))
        old.write("model.weights.h5")
        for member in ("config.json", "metadata.json"):
            old.writestr(member, good.read(member))
    return "model.keras"


def test_an_older_zip_layout_loads_and_gets_no_recipe_that_would_fail():
    loaded = load(as_keras_2_13_on_windows("vgg_style.keras"))
    assert_close(logits(loaded.backend.network), EXPECTED["vgg_style/logits"])
    assert "recipe" not in refusal(as_keras_2_13_on_windows("custom.keras"), "Double.*save it again")


def test_a_sequential_stored_as_a_bare_list_of_layers():
    with h5py.File(shutil.copy(KERAS2 / "vgg_style.h5", "model.h5"), "a") as store:
        config = json.loads(store.attrs["model_config"])
        store.attrs["model_config"] = np.bytes_(json.dumps(config | {"config": config["config"]["layers"][1:]}))
        store.attrs["keras_version"] = np.bytes_("2.1.6")
    assert_close(logits(load("model.h5").backend.network), EXPECTED["vgg_style/logits"])


# Files of Keras 2 that are refused.


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"function": "nn.relu"', '"function": "io.read_file"', "Keras 2, and holds the operation tf.io.read_file"),
        ('"class_name": "Dense"', '"class_name": "TFSMLayer"', "Keras 2, and holds a TFSMLayer"),
        ('"activation": "linear"', '"activation": "mine"', "the activation mine"),
        ('"filters": 4', '"filters": {"class_name": "function", "config": "f"}', "a function object"),
        ('"filters": 4', '"filters": 5', "weights for 'conv' that do not match"),
        ('"use_bias": true', '"use_bias": false', "weights for 'conv' that do not match"),
        ('"use_bias": true', '"use_bias": true, "unheard_of": 1', "Keras 2, and could not be loaded.*unheard_of"),
        ('[["conv", 0, 0', '[["dense", 0, 0', "loop"),
    ],
)
def test_what_is_not_on_the_lists_is_named(old, new, cause):
    refusal(edited("caffe.h5", old, new), cause)


@pytest.mark.parametrize(("key", "value", "cause"), [("backend", "theano", "Theano"), ("keras_version", "1.2", "as 1")])
def test_weights_that_mean_something_else_are_refused(key, value, cause):
    with h5py.File(shutil.copy(KERAS2 / "vgg_style.h5", "model.h5"), "a") as store:
        store.attrs[key] = value
    refusal("model.h5", cause)


def test_a_keras2_file_cannot_point_at_another():
    with h5py.File(shutil.copy(KERAS2 / "vgg_style.h5", "model.keras"), "a") as store:
        store["model_weights/other"] = h5py.ExternalLink("other.h5", "/")
    refusal("model.keras", "other files")


def test_other_data_in_hdf5_is_not_called_weights():
    with h5py.File("images.h5", "w") as store:
        store["images"] = PIXELS
    refusal("images.h5", "not a saved Keras model")


@pytest.mark.parametrize(
    ("name", "named", "cause", "start"),
    [
        ("lambda.h5", "model.h5", "Keras 2, and holds a Lambda", [lambda: layers.Lambda(lambda x: 2 * x)]),
        ("lambda.h5", "really_hdf5.keras", "Lambda", [Double]),
        ("custom.keras", "model.keras", "Keras 2, and holds the class Double", [Double]),
        ("small.h5", "it's; odd.h5", "weights but no model", []),
        ("small.h5", "old.weights.h5", "weights but no model", []),
        ("small.weights.h5", "new.weights.h5", "weights but no model", []),
        ("small.weights.h5", "new.h5", "weights but no model", []),
    ],
)
def test_the_recipe_for_a_keras2_file_gives_the_logits_of_keras2(name, named, cause, start):
    shutil.copy(KERAS2 / name, named)
    model = run_recipe(refusal(named, cause), build_my_model=lambda: small(*(make() for make in start)))
    assert_close(logits(model), EXPECTED[f"{name.split('.')[0]}/logits"])


@pytest.mark.parametrize("named", ["small", "small/saved_model.pb"])
def test_the_recipe_for_a_saved_model_folder(named):
    shutil.unpack_archive(KERAS2 / "saved_model.zip")
    model = run_recipe(refusal(named, "small is a TensorFlow SavedModel"), build_my_model=small)
    assert_close(logits(model), EXPECTED["small/logits"])


def test_a_folder_that_keras3_exported_gets_no_recipe():
    small().export("exported", verbose=False)
    assert "recipe" not in refusal("exported", "exported is a TensorFlow SavedModel")


# Files of Keras 3.


@pytest.mark.parametrize("application", ["vgg16", "mobilenet_v2", "densenet"])
def test_an_h5_file_that_holds_preprocess_input(application):
    model = after(getattr(keras.applications, application).preprocess_input)
    model.save("model.h5")
    assert_close(logits(load("model.h5").backend.network), logits(model))


def test_every_listed_operation_of_an_h5_file():
    ops, image = keras.ops, keras.Input((16, 16, 3))
    x = layers.Conv2D(3, 1)(image / 64)
    names = "absolute elu exp gelu hard_sigmoid hard_silu leaky_relu log_softmax negative relu relu6 sigmoid silu"
    outputs = [getattr(ops, name)(x) for name in [*names.split(), "softmax", "square", "tanh"]]
    outputs += [getattr(ops, name)(x, 1) for name in ("expand_dims", "flip", "max", "mean", "min", "sum")]
    outputs += [getattr(ops, name)(x, image) for name in ("add", "maximum", "minimum", "multiply", "subtract")]
    outputs += [ops.log(image + 1), ops.sqrt(image), x**2, ops.divide(x, 2), ops.clip(x, 0, 1), x[:, 1:-1, ::2]]
    outputs += [ops.concatenate([x, image], 1), ops.stack([x, image], 1), ops.cast(x, "float64")]
    outputs += [ops.matmul(x, ops.transpose(x, (0, 1, 3, 2))), ops.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)])]
    outputs += [ops.reshape(x, (-1, 48, 16)), ops.squeeze(x[..., :1], 3), ops.image.resize(x, (5, 9))]
    model = keras.Model(image, [*outputs, layers.Add()([x, image]), layers.Softmax(1)(x)])
    assert set(_MODULE_OF) <= {type(operation).__name__ for operation in model.operations}
    model.save("model.h5")
    for ours, theirs in zip(load("model.h5").backend.network(PIXELS), model(PIXELS), strict=True):
        assert_close(ours.numpy(), theirs.numpy())


def with_nested_statistics(start=lambda x: x):
    return after(lambda x: keras.Sequential([keras.Input((16, 16, 3)), layers.Normalization()])(start(x)))


@pytest.mark.parametrize("refused", [False, True])
def test_a_nested_normalization_uses_its_saved_statistics(refused):
    def build():
        return with_nested_statistics(Double() if refused else layers.Identity())

    model = build()
    model.layers[2].layers[0].adapt(PIXELS)
    model.save("model.h5")
    loaded = run_recipe(refusal("model.h5", "Double"), Double=Double) if refused else load("model.h5").backend.network
    assert_close(logits(loaded), logits(model))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_the_recipe_for_a_custom_layer(name):
    model = small(Double())
    model.compile(loss=lambda truth, guess: guess - truth)
    model.save(name)
    assert_close(logits(run_recipe(refusal(name, "custom class Double"), Double=Double)), logits(model))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
@pytest.mark.parametrize("make", [layers.Activation, layers.Lambda])
def test_the_recipe_for_a_function_of_the_user(name, make):
    model = small(make(triple))
    model.save(name)
    assert_close(logits(run_recipe(refusal(name, "triple"), triple=triple)), logits(model))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_the_recipe_has_a_way_for_a_lambda_that_uses_an_outside_name(name):
    def build():
        return small(layers.Lambda(lambda x: tf.sqrt(x)))

    (model := build()).save(name)
    instead = re.sub(r".*load_model.*\n", "", refusal(name, "Lambda")).replace("# model", "model")
    assert_close(logits(run_recipe(instead, build_my_model=build)), logits(model))


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("model.h5", lambda x: keras.ops.cumsum(x, 1), "holds Cumsum, which Keras cannot read back"),
        ("model.h5", lambda x: Double()(x / 255), "custom class Double"),
        ("model.weights.h5", lambda x: x / 255, "weights but no model"),
    ],
)
def test_the_recipe_that_rebuilds_a_keras3_model(name, start, cause):
    model = after(start)
    (model.save_weights if "weights" in name else model.save)(name)
    assert_close(logits(run_recipe(refusal(name, cause), build_my_model=lambda: after(start))), logits(model))


def test_a_file_cannot_write_code_into_its_recipe():
    small(Double()).save("model.h5")
    with h5py.File("model.h5", "a") as store:
        store.attrs["model_config"] = store.attrs["model_config"].replace('"Double"', '"print(1)"')
    assert "{'print(1)': MyClass}" in refusal("model.h5", "custom class")


# What keys the disk cache.


@pytest.fixture
def global_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


def test_a_global_dtype_policy_changes_the_key_of_an_application(global_policy, monkeypatch):
    def MobileNet(weights):
        return small()

    MobileNet.__module__ = keras.applications.MobileNet.__module__
    monkeypatch.setattr(keras.applications, "MobileNet", MobileNet)

    def key():
        return library.load(ModelSpec("library", "keras", "MobileNet"), "cpu").description.architecture

    before = key()
    assert key() == before
    global_policy("mixed_bfloat16")
    assert key() not in (before, None)


def test_a_global_dtype_policy_changes_the_key_of_a_file(global_policy):
    before = load(KERAS2 / "vgg_style.h5").description.architecture
    assert load(KERAS2 / "vgg_style.h5").description.architecture == before
    global_policy("mixed_bfloat16")
    loaded = load(KERAS2 / "vgg_style.h5")
    assert loaded.description.architecture not in (before, None)
    assert_close(logits(loaded.backend.network), EXPECTED["vgg_style/logits"])


def test_a_class_of_the_user_in_the_place_of_one_of_keras_turns_the_disk_cache_off():
    small().save("model.h5")
    assert load("model.h5").description.architecture
    with keras.saving.custom_object_scope({"Dense": type("Dense", (layers.Dense,), {})}):
        assert load("model.h5").description.architecture is None
