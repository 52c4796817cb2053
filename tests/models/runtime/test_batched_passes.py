"""Batches that take a framework's quickest way must give what single plain passes give, or not take it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from torch import nn

import camboard
from camboard.data.images import load_photo
from camboard.data.input_values import batches_of
from camboard.data.targets import TopClass
from camboard.methods import at_the_input
from camboard.models.backends.keras3.compiled import CompiledPass
from tests.helpers.nets import MixesTheBatch, assert_close, settled, to_tensor
from tests.helpers.recipes import Untidy


@pytest.fixture
def photos(photo):
    return [photo.rotate(90 * at) for at in range(4)]


@pytest.fixture
def compiled(monkeypatch):
    """The size of each batch that a compiled graph has run."""
    sizes, call = [], CompiledPass.__call__

    def counted(self, batch, weigh):
        found = call(self, batch, weigh)
        sizes.append(len(batch))
        return found

    monkeypatch.setattr(CompiledPass, "__call__", counted)
    return sizes


def network(*head, middle=None):
    keras.utils.set_random_seed(0)
    base = keras.Sequential(
        [layers.Conv2D(4, 3, 2, activation="relu"), layers.Conv2D(6, 3, 2, name="deep")], name="base"
    )
    image = keras.Input((32, 32, 3))
    x = base(layers.RandomFlip()(image, training=True))
    for layer in (middle or layers.Dropout(0.5), layers.ReLU(), layers.GlobalAveragePooling2D(), *head):
        x = layer(x)
    return camboard.model(keras.Model(image, x), preprocess="symmetric")


def assert_together_as_apart(photos, model, **options):
    together = camboard.compare(photos, model, **options).cells
    apart = [cell for photo in photos for cell in camboard.compare(photo, model, **options).cells]
    for ours, plain in zip(together, apart, strict=True):
        assert ours.label == plain.label
        assert_close(ours.map, plain.map, 1e-3)


@pytest.mark.parametrize(
    "head",
    [
        lambda: [layers.Dense(5, "softmax")],
        lambda: [layers.Dense(5), layers.Softmax()],
        lambda: [layers.Dense(1, "sigmoid")],
    ],
    ids=["softmax", "layer", "binary"],
)
def test_a_compiled_batch_explains_each_images_own_top_class(photos, compiled, head):
    assert_together_as_apart(photos, network(*head()))
    assert compiled == [3, 4]  # the check, and the batch


class Branching(layers.Layer):
    def call(self, x):
        return x * 2 if float(tf.reduce_mean(x)) > -1e9 else x

    def compute_output_shape(self, shape):
        return shape


class OtherWhenCompiled(Branching):
    def call(self, x):
        return x if tf.executing_eagerly() else x * 2


@pytest.mark.parametrize("kind", [Branching, OtherWhenCompiled])
def test_a_model_that_does_not_compile_rightly_runs_eagerly(photos, compiled, kind):
    assert_together_as_apart(photos, network(layers.Dense(5), middle=kind()))
    assert 4 not in compiled


def test_compiled_predictions_and_input_gradients_equal_eager_ones(photo, compiled, monkeypatch):
    monkeypatch.setattr(at_the_input, "SMOOTHGRAD_SAMPLES", 5)
    model, methods = network(layers.Dense(5, "softmax")), ["scorecam", "smoothgrad"]
    ours = camboard.compare(photo, model, "last", methods).cells
    assert compiled == [3, 6, 3, 5]
    monkeypatch.setattr(CompiledPass, "__init__", None)
    for cell, plain in zip(ours, camboard.compare(photo, model, "last", methods).cells, strict=True):
        assert_close(cell.map, plain.map, 1e-3)


def test_a_torch_model_that_views_its_features_still_gets_batches(photos, passes):
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.features, self.head = nn.Conv2d(3, 4, 8, 8), nn.Linear(64, 3)

        def forward(self, x):
            return self.head(self.features(x).relu().view(len(x), -1))

    assert_together_as_apart(photos, (settled(Viewing()), to_tensor))
    assert 4 in passes


@pytest.mark.parametrize("build", [MixesTheBatch, lambda: Untidy(MixesTheBatch())])
def test_models_that_cannot_take_a_batch_go_one_at_a_time(photo, build):
    model = camboard.model((settled(build()), to_tensor)).build()
    [batch] = batches_of((model.prepare(load_photo(photo.rotate(angle))).values for angle in (0, 40, 80, 120)), 4)
    layer = model.structure(batch.rows[0]).layers[-1]
    for values, capture in zip(batch.rows, model.capture_batch(batch, [layer], [TopClass()] * 4), strict=True):
        assert np.array_equal(
            capture.gradients[layer.name], model.capture(values, [layer], [TopClass()])[0].gradients[layer.name]
        )
