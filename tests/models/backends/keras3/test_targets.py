"""Each kind of target in a Keras model, against TensorFlow's own tape."""

import numpy as np
import pytest

import camboard
from tests.helpers.nets import assert_close, to_tensor


@pytest.mark.parametrize("kind", ["value", "likeness", "segment", "function", "two inputs and outputs"])
def test_keras_targets_equal_its_own_tape(photo, kind):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    image, age = keras.Input((32, 32, 3)), keras.Input((1,))
    maps = keras.layers.Conv2D(40, 3, 2, "same", activation="relu", name="conv")(image)
    pooled, reference = keras.layers.GlobalAveragePooling2D()(maps), photo.crop((0, 0, 300, 300))

    def pixels(image):
        return to_tensor(image).permute(1, 2, 0).numpy()

    def cosine(out):
        return -keras.losses.cosine_similarity(out[0], tf.stop_gradient(model(pixels(reference)[None])[0]))

    inputs, preprocess, options, settings = image, pixels, {}, {}
    if kind == "value":
        outputs, score = keras.layers.Dense(1)(pooled), lambda out: out[0, 0]
    elif kind == "likeness":
        outputs, score, options = pooled, cosine, {"like": reference}
    elif kind == "segment":
        outputs, options = keras.layers.Conv2D(2, 1)(maps), {"classes": 1}
        score = lambda out: tf.reduce_mean(out[..., 1][out[..., 1] > out[..., 0]])  # noqa: E731
    elif kind == "function":
        outputs, options = keras.layers.Dense(3)(pooled), {"target": lambda out: out[2] * out[0]}
        score = lambda out: out[0, 2] * out[0, 0]  # noqa: E731
    else:
        outputs = [keras.layers.Dense(1, name=name)(pooled * age) for name in ("height", "weight")]
        inputs, settings, score = [image, age], {"output": "weight"}, lambda out: out[1][0, 0]
        preprocess = lambda image: (pixels(image), np.array([3.0]))  # noqa: E731
    model = keras.Model(inputs, outputs)
    cell = camboard.compare(photo, [camboard.model((model, preprocess), **settings)], **options).cell()
    with tf.GradientTape() as tape:
        given = [pixels(photo)[None], np.array([[3.0]])] if settings else pixels(photo)[None]
        activation, out = keras.Model(inputs, [maps, outputs])(given)
        value = score(out)
    assert (cell.layer, cell.value) == ("conv", pytest.approx(float(value), rel=1e-4))
    assert_close(cell.gradient, tape.gradient(value, activation)[0].numpy().transpose(2, 0, 1), 1e-3)
