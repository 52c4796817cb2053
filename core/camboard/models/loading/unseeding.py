"""Builds a model with its author's seeds ignored, to see which weights only a seed keeps the same.

A layer that was never trained gets the same random weights on every run if the code sets a seed. Its heatmap is then
stable, and still meaningless. Without the seed those weights change, while trained ones stay as they are.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

from camboard.models.observer.log import SkippedKeys


@contextmanager
def ignore_plain_seeds(seed: int) -> Iterator[None]:
    """Makes the seeds that are given to Python's `random` and to NumPy have no effect inside the block.

    Seeding a global generator does nothing, and a generator of the user's own gets a seed that is drawn from `seed`.
    """
    seeds, reseed = random.Random(seed), random.Random.seed

    def with_our_seed(make: Callable[[int], Any]) -> Callable[..., Any]:
        return lambda *_, **__: make(seeds.getrandbits(31))

    def stand_in(kind: type, make: Callable[[int], Any]) -> type:
        """A replacement for a generator class, which ignores its arguments and is still good for `isinstance`."""
        behaviour = {"__call__": with_our_seed(make), "__instancecheck__": lambda _, value: isinstance(value, kind)}
        return type("Unseeded", (type,), behaviour)(kind.__name__, (), {})

    def seed_own(generator: random.Random, a: Any = None, version: int = 2) -> None:
        reseed(generator, None if a is None else seeds.getrandbits(31))

    with (
        mock.patch("numpy.random.RandomState", stand_in(np.random.RandomState, np.random.RandomState)),
        mock.patch("numpy.random.Generator", stand_in(np.random.Generator, np.random.default_rng)),
        mock.patch("numpy.random.default_rng", with_our_seed(np.random.default_rng)),
        mock.patch("numpy.random.seed"),
        mock.patch("random.Random.seed", seed_own),
        mock.patch("random.seed"),
    ):
        yield


@contextmanager
def ignore_seeds(seed: int, skipped: list[SkippedKeys]) -> Iterator[Callable[[Any], bool]]:
    """As `ignore_plain_seeds`, and for the loaded frameworks too.

    It yields a function that tells whether a network was trained inside the block. `skipped` gets each lenient
    loading of weights.
    """
    with ignore_plain_seeds(seed), ExitStack() as stack:
        watcher = None
        if "torch" in sys.modules:
            from camboard.models.backends.pytorch.generators import Unseeded
            from camboard.models.backends.pytorch.lenient_loading import noting_skipped_keys

            stack.enter_context(noting_skipped_keys(skipped))
            watcher = stack.enter_context(Unseeded(seed))
        if "tensorflow" in sys.modules:
            from camboard.models.backends.keras3.generators import unseeded

            stack.enter_context(unseeded(seed))

        def trained(model: Any) -> bool:
            fitted = getattr(getattr(model, "history", None), "epoch", None)  # Keras' `fit` leaves a History
            return bool(fitted or (watcher and watcher.trained))

        yield trained
