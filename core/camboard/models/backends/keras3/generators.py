"""The global state of Keras and TensorFlow that a recipe changes: generators and layer name counters."""

import collections
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager import context


@contextmanager
def _keras_attribute(name: str, value: Any) -> Iterator[None]:
    """Sets one of Keras' global attributes for the length of a block."""
    before = global_state.get_global_attribute(name)
    global_state.set_global_attribute(name, value)
    try:
        yield
    finally:
        global_state.set_global_attribute(name, before)


@contextmanager
def fresh_layer_names() -> Iterator[None]:
    """Names layers as a new process would: `conv2d`, not `conv2d_7`."""
    with _keras_attribute("object_name_uids", collections.defaultdict(int)):
        yield


@contextmanager
def saved_generators() -> Iterator[None]:
    """Sets aside the global seeds of Keras and TensorFlow, and puts them back when the block ends."""
    eager = context.context()
    seed, stream = eager._seed, getattr(eager, "_rng", None)
    with _keras_attribute("global_seed_generator", None), _keras_attribute("global_random_seed", None):
        try:
            yield
        finally:
            tf.random.set_seed(seed)
            eager._rng = stream


def seed_generators(seed: int) -> None:
    """Seeds the global generators of TensorFlow and Keras."""
    tf.random.set_seed(seed)
    global_state.set_global_attribute("global_seed_generator", keras.random.SeedGenerator(seed))


@contextmanager
def unseeded(seed: int) -> Iterator[None]:
    """Makes the user's seeds have no effect inside the block, by giving each draw a seed that follows from `seed`.

    It patches TensorFlow's normal and uniform draws. Keras' initialisers all end in those, however they were seeded.
    """
    seeds = random.Random(seed)

    def overruled(draw: Callable[..., Any], stateless: bool) -> Callable[..., Any]:
        def drawn(*args: Any, **kwargs: Any) -> Any:
            new = seeds.getrandbits(31)
            if stateless and len(args) > 1:
                return draw(args[0], [new, 0], *args[2:], **kwargs)
            return draw(*args, **{**kwargs, "seed": [new, 0] if stateless else new})

        return drawn

    with ExitStack() as stack:
        for name in ("normal", "uniform", "truncated_normal"):
            for function, stateless in ((name, False), (f"stateless_{name}", True)):
                replacement = overruled(getattr(tf.random, function), stateless)
                stack.enter_context(mock.patch.object(tf.random, function, replacement))
        yield
