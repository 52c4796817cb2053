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
    seeds, reseed = random.Random(seed), random.Random.seed

    def ours(make: Callable[[int], Any]) -> Callable[..., Any]:
        return lambda *_, **__: make(seeds.getrandbits(31))

    def stand_in(kind: type, make: Callable[[int], Any]) -> type:
        """Callable like the class, and still good for `isinstance`."""
        behaviour = {"__call__": ours(make), "__instancecheck__": lambda _, value: isinstance(value, kind)}
        return type("Unseeded", (type,), behaviour)(kind.__name__, (), {})

    def seed_own(generator: random.Random, a: Any = None, version: int = 2) -> None:
        reseed(generator, None if a is None else seeds.getrandbits(31))

    with (
        mock.patch("numpy.random.RandomState", stand_in(np.random.RandomState, np.random.RandomState)),
        mock.patch("numpy.random.Generator", stand_in(np.random.Generator, np.random.default_rng)),
        mock.patch("numpy.random.default_rng", ours(np.random.default_rng)),
        mock.patch("numpy.random.seed"),
        mock.patch("random.Random.seed", seed_own),
        mock.patch("random.seed"),
    ):
        yield


@contextmanager
def ignore_seeds(seed: int) -> Iterator[Callable[[Any], bool]]:
    """Those of the loaded frameworks too. Yields a test of whether a model was trained meanwhile."""
    with ignore_plain_seeds(seed), ExitStack() as stack:
        watcher = None
        if "torch" in sys.modules:
            from camboard.models.backends.pytorch.generators import Unseeded

            watcher = stack.enter_context(Unseeded(seed))
        if "tensorflow" in sys.modules:
            from camboard.models.backends.keras3.generators import unseeded

            stack.enter_context(unseeded(seed))

        def trained(model: Any) -> bool:
            fitted = getattr(getattr(model, "history", None), "epoch", None)  # Keras' `fit` leaves a History
            return bool(fitted or (watcher and watcher.trained))

        yield trained
