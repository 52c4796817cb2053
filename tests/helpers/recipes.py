"""Recipes with a planted fault, and controls. EXPECTED names each one's findings and exactly where they are."""

import os
import random
import secrets
import time

import numpy as np
import torch
from PIL import ImageOps
from torch import nn
from torch.nn import functional

from tests.helpers.nets import Detector, Tiny, Wrapped, embedder, settled, tiny, to_tensor

EXPECTED = {
    "healthy": {},
    "unused_randomness": {},
    "rounding_noise": {},
    "random_scale": {},
    "trains_itself": {},
    "new_head": {"weights": ["head"]},
    "untidy_new_head": {"weights": ["net.head"]},
    "new_middle_beside_spare": {"weights": ["inner"]},
    "new_bias_only": {"weights": ["head"]},
    "weights_from_entropy": {"weights": ["head"]},
    "lazy_head": {"weights": ["head"]},
    "random_setting": {"weights": ["deep.1"]},
    "seeded_head": {"untrained": ["head"]},
    "privately_seeded_head": {"untrained": ["head"]},
    "numpy_seeded_head": {"untrained": ["head"]},
    "legacy_seeded_head": {"untrained": ["head"]},
    "bit_generator_seeded_head": {"untrained": ["head"]},
    "python_seeded_head": {"untrained": ["head"]},
    "rare_skip": {"forward": ["deep.2"]},
    "training_norm": {"batch-statistics": ["stem.1"]},
    "two_dropouts_and_an_idle_one": {"forward": ["stem.3", "head.0"]},
    "functional_dropout": {"forward": ["Wrapped.forward"]},
    "python_noise": {"forward": ["deep.2"]},
    "unseedable_noise": {"forward": ["deep.2"]},
    "private_generator": {"forward": ["deep.2"]},
    "unseedable_noise_and_new_head": {"weights": ["head"], "forward": ["deep.2"]},
    "unseedable_noise_and_spare": {"forward": ["deep.2"]},
    "rare_flip": {"input": ["sometimes_mirrored"]},
    "wrapped_transforms": {"input": ["RandomCrop", "ColorJitter"]},
    "unseedable_input": {"input": ["jittered"]},
    "three_causes": {"weights": ["head.1"], "input": ["jittered"], "forward": ["head.0"]},
}
EXPECTED_KERAS = {
    "keras_healthy": {},
    "keras_new": {"weights": ["conv2d", "dense"]},
    "keras_seeded": {"untrained": ["conv2d", "dense"]},
    "keras_augmented": {"forward": ["rotate"]},
    "keras_unseedable": {"forward": ["noise"]},
    "keras_training_norm": {"batch-statistics": ["norm"]},
}
EXPECTED_BETWEEN_LAUNCHES = {
    "classes_from_a_set": {"weights": ["head"]},
    "channels_from_a_set": {"input": ["reordered"]},
    "steps_from_a_set": {"forward": ["deep.2"]},
}
_LETTERS = "abcdefgh"


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def _with_step(function, new_head=False):
    model = settled(Tiny())
    model.deep.append(Step(function))
    if new_head:
        model.head = nn.Linear(10, 5)
    return model.eval(), to_tensor


def _entropy_mask(x):
    return x * torch.from_numpy(np.random.default_rng().uniform(0, 2, x.shape)).float()


def jittered(image):
    return to_tensor(image.rotate(secrets.randbelow(60)))


def healthy():
    return tiny()


def unused_randomness():
    model = Wrapped(lambda logits, features: [model.aux(features), logits][1])
    model.aux = nn.Sequential(nn.Dropout(0.5), nn.Linear(10, 3))
    return model, to_tensor


def rounding_noise():
    return _with_step(lambda x: x * (1 + 1e-7 * torch.randn_like(x)))


def random_scale():
    """Changes every logit, and leaves the drawn map as it is."""
    return Wrapped(lambda logits, _: logits * random.uniform(1, 2)), to_tensor


def trains_itself():
    torch.manual_seed(0)
    model = Tiny().eval()
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    functional.cross_entropy(model(torch.randn(4, 3, 32, 32)), torch.arange(4)).backward()
    optimiser.step()
    return model, to_tensor


def new_head():
    return _with_step(lambda x: x, new_head=True)


class Untidy(nn.Module):
    """Works on one image at a time, with gradients on."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        features = self.net.features(x)
        features.register_hook(lambda gradient: setattr(self, "gradient", gradient))
        return self.net.head(features.view(1, -1))


def untidy_new_head():
    return Untidy(new_head()[0]).eval(), to_tensor


def new_middle_beside_spare():
    model = settled(Tiny())
    model.inner, model.spare = nn.Conv2d(6, 6, 3, 1, 1), nn.Linear(3, 3)
    return model, to_tensor


def new_bias_only():
    """Moves no class's map, but changes which class is on top."""
    model = settled(Tiny())
    nn.init.normal_(model.head.bias, std=50)
    return model, to_tensor


def weights_from_entropy():
    model = settled(Tiny())
    model.head.weight.data = torch.from_numpy(np.random.default_rng().normal(size=(5, 10))).float()
    return model, to_tensor


def lazy_head():
    model = settled(Tiny())
    model.head = nn.LazyLinear(5)
    return model, to_tensor


def random_setting():
    model = settled(Tiny())
    model.deep[1] = nn.LeakyReLU(random.uniform(-1, 1))
    return model, to_tensor


def seeded_head():
    torch.manual_seed(3)
    return new_head()


def privately_seeded_head():
    model = settled(Tiny())
    model.head.weight.data = torch.randn(5, 10, generator=torch.Generator().manual_seed(1))
    return model, to_tensor


def _with_head(values):
    model = settled(Tiny())
    model.head.weight.data = torch.tensor(values, dtype=torch.float32).view(5, 10)
    return model, to_tensor


def numpy_seeded_head():
    return _with_head(np.random.default_rng(7).normal(size=50))


def legacy_seeded_head():
    return _with_head(np.random.RandomState(7).randn(50))


def bit_generator_seeded_head():
    return _with_head(np.random.Generator(np.random.PCG64(7)).normal(size=50))


def python_seeded_head():
    generator = random.Random(7)
    return _with_head([generator.gauss(0, 1) for _ in range(50)])


def rare_skip():
    return _with_step(lambda x: x.flip(1) if torch.rand(()) < 0.02 else x)


def training_norm():
    return settled(Tiny()).train(), to_tensor


def two_dropouts_and_an_idle_one():
    model = settled(Tiny())
    model.stem.append(nn.Dropout(0.3))
    model.deep.append(nn.Dropout(0.0))
    model.head = nn.Sequential(nn.Dropout(0.5), model.head)
    return model, to_tensor


def functional_dropout():
    model = Wrapped(lambda _, features: model.net.head(functional.dropout(features, 0.5)))
    return model.eval(), to_tensor


def python_noise():
    return _with_step(lambda x: x.roll(random.randrange(8), 1))


def unseedable_noise():
    return _with_step(_entropy_mask)


def private_generator():
    generator = torch.Generator().manual_seed(time.time_ns() ^ os.getpid())
    return _with_step(lambda x: x * torch.rand(x.shape, generator=generator))


def unseedable_noise_and_new_head():
    return _with_step(_entropy_mask, new_head=True)


def unseedable_noise_and_spare():
    model, preprocess = unseedable_noise()
    model.spare = nn.Linear(3, 3)
    return model, preprocess


def sometimes_mirrored(image):
    return ImageOps.mirror(image) if random.random() < 0.12 else image


def rare_flip():
    return settled(Tiny()), lambda image: to_tensor(sometimes_mirrored(image))


def wrapped_transforms():
    from torchvision import transforms

    steps = [transforms.RandomCrop(250), transforms.RandomHorizontalFlip(0), transforms.ColorJitter(0.8)]
    chain = transforms.Compose(steps)
    return settled(Tiny()), lambda image: to_tensor(chain(image))


def unseedable_input():
    return settled(Tiny()), jittered


def three_causes():
    model = settled(Tiny())
    model.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(10, 5))
    return model, jittered


def classes_from_a_set():
    model = settled(Tiny(classes=len(_LETTERS)))
    model.head.weight.data = model.head.weight.data[[_LETTERS.index(letter) for letter in set(_LETTERS)]]
    return model, to_tensor


def reordered(image):
    return to_tensor(image).roll(sum(at * ord(letter) for at, letter in enumerate(set(_LETTERS))), 2)


def channels_from_a_set():
    return settled(Tiny()), reordered


def steps_from_a_set():
    return _with_step(lambda x: x[:, [*(_LETTERS.index(letter) for letter in set(_LETTERS)), 8, 9]])


def _keras(middle=lambda x: x, start=lambda x: x, settle=True):
    import keras

    image = keras.Input((32, 32, 3))
    x = keras.layers.Conv2D(6, 3, 2, activation="relu")(start(keras.layers.Rescaling(1 / 255)(image)))
    x = keras.layers.GlobalAveragePooling2D()(middle(x))
    model = keras.Model(image, keras.layers.Dense(4, activation="softmax")(x))
    for weight in model.trainable_weights if settle else ():
        weight.assign(np.sin(np.arange(np.prod(weight.shape)) ** 2 * 0.37 + 1).reshape(weight.shape))
    return model


def keras_healthy():
    import keras

    return _keras(keras.layers.Dropout(0.5), keras.layers.RandomFlip())


def keras_new():
    return _keras(settle=False)


def keras_seeded():
    import keras

    keras.utils.set_random_seed(1)
    return _keras(settle=False)


def keras_augmented():
    import keras

    return _keras(start=lambda x: keras.layers.RandomRotation(0.3, name="rotate")(x, training=True))


def keras_unseedable():
    import keras

    class Noise(keras.Layer):
        def call(self, x):
            return x * np.random.default_rng().uniform(0, 2, x.shape[1:]).astype("float32")

    return _keras(Noise(name="noise"))


def keras_training_norm():
    import keras

    return _keras(lambda x: keras.layers.ReLU()(keras.layers.BatchNormalization(name="norm")(x, training=True)))


def headless():
    return embedder(), to_tensor


def detector():
    return settled(Detector()), to_tensor
