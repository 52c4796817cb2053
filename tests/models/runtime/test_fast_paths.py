"""A broken fast path only makes camboard slow. So the usual models must take them all, and others say why not."""

import logging

import pytest
from torch import nn

import camboard
from camboard.data.images import load_photo
from camboard.data.input_values import batches_of
from camboard.data.targets import ClassTarget
from tests.helpers.nets import MOBILENET, RESNET, SWIN, VIT, Tiny, settled, to_tensor

TARGET = ClassTarget(1)


def keras_model():
    import keras

    layers = keras.layers
    parts = layers.Rescaling(1 / 255), layers.Conv2D(4, 3, 2, activation="relu"), layers.GlobalAveragePooling2D()
    return keras.Sequential([keras.Input((32, 32, 3)), *parts, layers.Dense(3, activation="softmax")])


def use_every_fast_path(source, photo, caplog):
    """Gives the names of the fast paths that the model took."""
    caplog.set_level(logging.INFO, "camboard")
    model = camboard.model(source).build()
    values = model.prepare(load_photo(photo)).values
    structure = model.structure(values)
    last = structure[structure.stages[-1]]
    model.capture_batch(next(batches_of([values] * 2, 2)), [last], [TARGET] * 2)
    list(model.predict_many([values] * 2, 2))
    list(model.input_gradients(values, [values.tensor] * 2, TARGET))
    list(model.partial_pass(values, last).predict_edited(2, lambda maps, number: None))
    taken = {name for (name, *_), works in model._passes.facts.fast_paths.items() if works}
    return taken | ({"frozen weights"} if structure.runs_frozen else set())


def said(caplog):
    return [record for record in caplog.records if record.name == "camboard"]


@pytest.mark.parametrize("spec", [RESNET, MOBILENET, VIT, SWIN])
def test_the_usual_pytorch_models_take_every_fast_path(spec, photo, caplog):
    taken = use_every_fast_path(spec, photo, caplog)
    assert taken >= {"frozen weights", "tuned captures", "predictions", "tuned input gradients"}
    # The block before a transformer's layer may add to its input in place, or not, so either way of resuming will do.
    assert taken & {"resuming", "resuming on copies"}
    assert [record.getMessage() for record in said(caplog) if "resuming" not in record.getMessage()] == []


def test_a_keras_model_is_compiled(photo, caplog):
    taken = use_every_fast_path(keras_model(), photo, caplog)
    assert taken == {"tuned captures", "tuned predictions", "tuned input gradients", "resuming"}
    assert said(caplog) == []


def test_a_fast_path_that_fails_is_logged_with_its_error(photo, caplog):
    class OneAtATime(Tiny):
        def forward(self, x):
            return self.head(self.features(x).view(1, 10))

    assert "predictions" not in use_every_fast_path((settled(OneAtATime()), to_tensor), photo, caplog)
    [record] = [one for one in said(caplog) if "'predictions'" in one.getMessage()]
    assert record.getMessage() == "OneAtATime does not take the fast path 'predictions', which fails."
    assert "shape '[1, 10]' is invalid" in str(record.exc_info[1])


def test_a_fast_path_that_gives_another_answer_is_logged_with_its_gap(photo, caplog):
    class Mixing(Tiny):
        def forward(self, x):
            return super().forward(x + x.mean(0))

    assert "predictions" not in use_every_fast_path((settled(Mixing()), to_tensor), photo, caplog)
    assert "Mixing does not take the fast path 'predictions', which is off by" in caplog.text


def test_a_pass_that_fails_only_with_frozen_weights_is_logged(photo, caplog):
    class NeedsItsWeights(nn.Sequential):
        def forward(self, x):
            if len(x) > 1 and not self[0].weight.requires_grad:
                raise RuntimeError("frozen")
            return super().forward(x)

    model = settled(
        NeedsItsWeights(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    )
    assert "tuned captures" in use_every_fast_path((model, to_tensor), photo, caplog)
    assert "NeedsItsWeights failed with frozen weights, so it runs without." in caplog.text
