"""Building a model with its author's seeds ignored, to see which weights they had pinned."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np


@contextmanager
def ignore_plain_seeds(seed: int) -> Iterator[None]:
    """Python's and NumPy's."""
    seeds, generator, legacy = random.Random(seed), np.random.default_rng, np.random.RandomState

    def state(*_: Any, **__: Any) -> Any:
        return legacy(seeds.getrandbits(31))

    # Callable like the class, and still good for `isinstance`.
    behaviour = {"__call__": state, "__instancecheck__": lambda _, value: isinstance(value, legacy)}
    with (
        mock.patch("numpy.random.RandomState", type("Unseeded", (type,), behaviour)("RandomState", (), {})),
        mock.patch("random.seed"),
        mock.patch("numpy.random.seed"),
        mock.patch("numpy.random.default_rng", lambda *_, **__: generator(seeds.getrandbits(31))),
    ):
        yield


@contextmanager
def ignore_seeds(seed: int) -> Iterator[Callable[[Any], bool]]:
    """Those of the loaded frameworks too. Yields a test of whether a model was trained meanwhile."""
    with ignore_plain_seeds(seed), ExitStack() as stack:
        watcher = None
        if "torch" in sys.modules:
            from camboard.models.pytorch.generators import Unseeded

            watcher = stack.enter_context(Unseeded(seed))
        if "tensorflow" in sys.modules:
            from camboard.models.keras3.generators import unseeded

            stack.enter_context(unseeded(seed))

        def trained(model: Any) -> bool:
            fitted = getattr(getattr(model, "history", None), "epoch", None)  # Keras' `fit` leaves a History
            return bool(fitted or (watcher and watcher.trained))

        yield trained
