"""Keras models of every layout, and their scaling, against bare TensorFlow."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import camboard
from camboard import InputError
from camboard.data.geometry import Frame
from camboard.data.preprocessing import PRESETS
from camboard.models.backends.keras3.library import scaling_of
from camboard.models.backends.keras3.wrapping import wrap_network
from tests.helpers.nets import assert_close


def parts(classes=4, activation="softmax"):
    keras.utils.set_random_seed(0)
    first, second = (layers.Conv2D(n, 3, 2, "same", activation="relu", name=name) for n, name in ((5, "a"), (7, "b")))
    return first, second, layers.Dense(classes, activation, name="scores")


def by_hand(first, second, dense, pixels, class_index):
    """Grad-CAM of the logit at the first convolution, in bare TensorFlow."""
    with tf.GradientTape() as tape:
        a = tf.nn.relu(tf.nn.conv2d(pixels[None] / np.float32(255), first.kernel, 2, "SAME") + first.bias)
        tape.watch(a)
        b = tf.nn.relu(tf.nn.conv2d(a, second.kernel, 2, "SAME") + second.bias)
        score = (tf.reduce_mean(b, (1, 2)) @ dense.kernel + dense.bias)[0, class_index]
    return (a[0].numpy() * tape.gradient(score, a)[0].numpy().mean((0, 1))).sum(-1)


def pixels_of(photo, size=(32, 32)):
    return np.asarray(photo.resize(size, 2), np.float32)


def sequential(first, second, dense, *, start=(), end=()):
    middle = [layers.Rescaling(1 / 255), first, second, layers.GlobalAveragePooling2D(), dense]
    return keras.Sequential([keras.Input((32, 32, 3)), *start, *middle, *end])


def nested(first, second, dense):
    base = keras.Sequential([keras.Input((32, 32, 3)), first, second], name="base")
    augment = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.4)])
    image = keras.Input((32, 32, 3))
    x = base(layers.Rescaling(1 / 255)(augment(image, training=True)))
    return keras.Model(image, dense(layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x), training=True)))


@pytest.mark.parametrize("saved_as", [None, "model.keras", "model.h5"])
@pytest.mark.parametrize(("build", "layer"), [(sequential, "a"), (nested, "base/a")])
def test_flat_and_nested_models_give_the_right_map_live_or_from_a_file(photo, tmp_path, build, layer, saved_as):
    made = parts()
    model = build(*made)
    if saved_as:
        model.save(model := tmp_path / saved_as)
    result = camboard.compare(photo, [model], classes=2)
    assert [cell.layer for cell in result.cells] == [layer, layer.replace("/a", "/b") if "/" in layer else "b"]
    assert_close(result.cells[0].map, by_hand(*made, pixels_of(photo), 2))
    assert camboard.compare(photo, [model], "a").cell().layer == layer


@pytest.mark.parametrize(
    ("activation", "end"), [("softmax", None), (None, layers.Softmax), (None, lambda: layers.Activation("sigmoid"))]
)
def test_a_saturated_head_is_bypassed(photo, activation, end):
    made = parts(2, activation)
    model = sequential(*made, end=[end()] if end else [])
    made[2].bias.assign([200.0, 0.0])
    assert_close(camboard.compare(photo, [model], "a", classes=0).cell().map, by_hand(*made, pixels_of(photo), 0))


def test_a_single_sigmoid_gives_two_opposite_classes(photo):
    made = parts(1, "sigmoid")
    model = sequential(*made)
    negative, positive = camboard.compare(photo, [model], "a", classes=[0, 1]).cells
    assert_close(positive.map, by_hand(*made, pixels_of(photo), 0))
    assert_close(negative.map, -positive.map)
    assert positive.probability == pytest.approx(float(model(pixels_of(photo)[None])[0, 0]))


def test_a_subclassed_model_gives_the_right_map(photo):
    first, second, dense = made = parts(activation=None)

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.dense = made

        def call(self, x):
            return {"probabilities": tf.nn.softmax(dense(tf.reduce_mean(second(first(x)), (1, 2))))}

    cell = camboard.compare(photo, [(Net(), lambda image: pixels_of(image) / 255)], "a", classes=1).cell()
    assert_close(cell.map, by_hand(*made, pixels_of(photo), 1))


def test_a_stage_ends_after_a_bare_residual_sum(photo):
    image = keras.Input((32, 32, 3))
    x = layers.Conv2D(4, 3, 2, name="stem")(layers.Rescaling(1 / 255)(image))
    total = x + layers.Conv2D(4, 1, name="branch")(x)
    model = keras.Model(image, layers.Dense(3)(layers.GlobalAveragePooling2D()(total)))
    expected = keras.Model(image, total)(pixels_of(photo)[None])[0].numpy().transpose(2, 0, 1)
    assert_close(camboard.compare(photo, [model]).cell().activation, expected)


def test_a_crop_inside_the_model_shrinks_the_frame(photo):
    frame = camboard.compare(photo, [sequential(*parts(), start=[layers.CenterCrop(24, 16)])]).cell().frame
    assert list(vars(frame).values()) == pytest.approx(list(vars(Frame(0.25, 0.125, 0.75, 0.875)).values()), abs=0.01)


def test_two_heads_are_not_guessed_between_but_features_are_passed_over(photo):
    made = parts()
    image = keras.Input((32, 32, 3))
    features = layers.GlobalAveragePooling2D()(made[1](made[0](layers.Rescaling(1 / 255)(image))))
    cell = camboard.compare(photo, [keras.Model(image, [features, made[2](features)])], "a", classes=0).cell()
    assert_close(cell.map, by_hand(*made, pixels_of(photo), 0))
    with pytest.raises(InputError, match="2 outputs"):
        camboard.compare(photo, [keras.Model(image, [layers.Dense(3)(features), layers.Dense(4, "sigmoid")(features)])])


def test_unknown_scaling_is_asked_for(photo):
    made = parts()
    model = keras.Sequential([keras.Input((32, 32, 3)), *made[:2], layers.GlobalAveragePooling2D(), made[2]])
    with pytest.raises(InputError, match="--preprocess"):
        camboard.compare(photo, [model])
    cell = camboard.compare(photo, [camboard.model(model, preprocess="unit")], "a", classes=0).cell()
    assert_close(cell.map, by_hand(*made, pixels_of(photo), 0))


def scaled_by(start, shape=(32, 32, 3)):
    image = keras.Input(shape)
    return keras.Model(image, layers.Dense(3)(layers.GlobalAveragePooling2D()(layers.Conv2D(4, 3)(start(image)))))


def batch_norm(mean, deviation):
    constant = keras.initializers.Constant
    return layers.BatchNormalization(
        moving_mean_initializer=constant(mean), moving_variance_initializer=constant(deviation**2)
    )


SCALINGS = {
    "a bare division": (lambda x: x / 255, True),
    "preprocess_input": (keras.applications.densenet.preprocess_input, True),
    "to -1 to 1, from 255 again": (lambda x: layers.Rescaling(1 / 127.5, -1)(layers.Rescaling(1 / 255)(x) * 255), True),
    "twice": (lambda x: layers.Rescaling(1 / 255)(layers.Rescaling(1 / 255)(x)), True),
    "and then standardised": (lambda x: layers.LayerNormalization()(layers.Rescaling(1 / 255)(x)), True),
    "statistics of dull pixels": (lambda x: layers.Normalization(mean=100, variance=64)(x), True),
    "a BatchNorm that saw pixels": (lambda x: batch_norm(110, 60)(x), True),
    "a BatchNorm that saw 0 to 1": (lambda x: batch_norm(0.4, 0.25)(x), False),
    "up, and then down": (lambda x: layers.Rescaling(1 / 255)(x * 255), False),
    "from 0 to 1": (lambda x: layers.Rescaling(2, -1)(x), False),
    "from 16 bits": (lambda x: layers.Rescaling(1 / 65535)(x), False),
    "clipped": (lambda x: keras.ops.clip(x, 0, 1), False),
    "only standardised": (lambda x: layers.LayerNormalization()(x * np.float32([1, 2, 3])), False),
}


@pytest.mark.parametrize(("start", "takes_raw"), SCALINGS.values(), ids=SCALINGS)
def test_raw_pixels_go_only_to_a_model_that_is_seen_to_scale_them(photo, start, takes_raw):
    if takes_raw:
        given = camboard.compare(photo, [scaled_by(start)]).cell().input.tensor
        assert_close(given, pixels_of(photo).transpose(2, 0, 1))
    else:
        with pytest.raises(InputError, match="--preprocess"):
            camboard.compare(photo, [scaled_by(start)])


def test_an_unbuilt_model_is_not_built_to_learn_its_scaling():
    model = keras.Sequential([layers.Rescaling(1 / 255), layers.Conv2D(4, 3), layers.GlobalAveragePooling2D()])
    assert wrap_network(model, None, "cpu").description.preprocess.std == (1 / 255,)
    assert not model.built
    assert not model.weights


@pytest.mark.parametrize(
    ("shape", "size", "assumed"),
    [((32, 48, 3), (32, 48), ()), ((None, None, 3), (224, 224), ("size",)), ((32, None, 3), (32, 224), ("size",))],
)
def test_a_size_that_the_model_leaves_open_is_marked_as_assumed(shape, size, assumed):
    preprocess = wrap_network(scaled_by(lambda x: x / 255, shape), None, "cpu").description.preprocess
    assert (preprocess.size, preprocess.assumed) == (size, assumed)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_missing_gpu_is_an_error(photo, tmp_path, monkeypatch, device):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    sequential(*parts()).save(tmp_path / "model.keras")
    for source in (tmp_path / "model.keras", "keras:MobileNet"):
        with pytest.raises(InputError, match=f"finds no {device} device here. Use --device cpu"):
            camboard.compare(photo, [camboard.model(source, device=device)])


@pytest.mark.parametrize(
    ("name", "preset"),
    [("VGG16", "caffe"), ("MobileNetV2", "symmetric"), ("DenseNet121", "imagenet"), ("EfficientNetB0", "raw")],
)
def test_applications_bring_their_scaling(name, preset):
    assert scaling_of(getattr(keras.applications, name)) == PRESETS[preset]


def test_an_application_by_name_gets_its_own_input_and_last_layer(photo, tmp_path, monkeypatch):
    original = keras.applications.MobileNet(weights=None)
    original.save_weights(tmp_path / "net.weights.h5")
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", lambda *_, **__: str(tmp_path / "net.weights.h5"))
    cell = camboard.compare(photo, ["keras:MobileNet"]).cell()
    expected = keras.applications.mobilenet.preprocess_input(pixels_of(photo, (224, 224)))
    assert cell.layer == "conv_pw_13_relu"
    assert_close(cell.input.tensor, expected.transpose(2, 0, 1))
    assert_close(
        cell.activation,
        keras.Model(original.input, original.get_layer(cell.layer).output)(expected[None])[0]
        .numpy()
        .transpose(2, 0, 1),
    )


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_lambda_layer_is_refused_with_a_recipe_that_loads_it(photo, tmp_path, monkeypatch, name):
    sequential(*parts(), start=[layers.Lambda(lambda x: x * 1, output_shape=(32, 32, 3))]).save(tmp_path / name)
    with pytest.raises(InputError, match="Lambda") as refusal:
        camboard.compare(photo, [tmp_path / name])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.py").write_text(str(refusal.value).split("recipe:", 1)[1])
    assert camboard.compare(photo, ["recipe.py:load"]).cell().layer == "b"


def test_a_file_cannot_name_a_function_or_another_file(photo, tmp_path):
    model = sequential(*parts())
    model.save(tmp_path / "good.keras")
    with zipfile.ZipFile(tmp_path / "good.keras") as good, zipfile.ZipFile(tmp_path / "bad.keras", "w") as bad:
        config = json.loads(good.read("config.json"))
        config["config"]["layers"][1] = {"module": "keras.utils", "class_name": "get_file", "config": {}}
        for name in good.namelist():
            bad.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    with pytest.raises(InputError, match="get_file"):
        camboard.compare(photo, [tmp_path / "bad.keras"])
    model.save(tmp_path / "linked.h5")
    with h5py.File(tmp_path / "linked.h5", "a") as store:
        store["model_weights/other"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with pytest.raises(InputError, match="other files"):
        camboard.compare(photo, [tmp_path / "linked.h5"])


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_truncated_file_is_said_to_be_damaged(photo, tmp_path, name):
    sequential(*parts()).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged, truncated"):
        camboard.compare(photo, [path])


def test_every_method_agrees_between_keras_and_pytorch(photo):
    import torch
    from torch import nn

    keras.utils.set_random_seed(1)
    image = keras.Input((32, 32, 3))
    convs = [layers.Conv2D(6, 3, 2, activation="relu", name="0"), layers.Conv2D(6, 1, name="inner")]
    x = convs[0](image)
    dense = layers.Dense(5, "softmax")
    model = keras.Model(image, dense(layers.GlobalAveragePooling2D()(layers.ReLU()(layers.Add()([x, convs[1](x)])))))

    class Twin(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.inner, self.head = nn.Conv2d(3, 6, 3, 2), nn.Conv2d(6, 6, 1), nn.Linear(6, 5)

        def forward(self, x):
            x = self.first(x).relu()
            return self.head((x + self.inner(x)).relu().mean((2, 3)))

    twin = Twin()
    for ours, theirs in zip(twin.parameters(), model.get_weights(), strict=True):
        ours.data = torch.tensor(theirs.transpose(3, 2, 0, 1) if theirs.ndim == 4 else theirs.T).contiguous()
    both = [camboard.model(net, preprocess="symmetric,size=32") for net in (model, twin)]
    cells = camboard.compare(photo, both, "inner", list(camboard.methods.METHODS)).cells
    assert len(cells) == 2 * len(camboard.methods.METHODS)
    for ours, theirs in zip(cells[: len(cells) // 2], cells[len(cells) // 2 :], strict=True):
        assert bool(ours.note) == bool(theirs.note)
        if ours.layer != "attention":
            assert_close(ours.map, theirs.map, 1e-3)
