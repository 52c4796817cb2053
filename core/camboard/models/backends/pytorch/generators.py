"""Saves torch's random generators, keeps a build away from them, and overrules a recipe's own seeds."""

import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from camboard.models.backends.pytorch.operations import operation_name

# Matches the names of the torch functions that draw random numbers.
_DRAWS = re.compile(r"rand|uniform|normal_?$|bernoulli|orthogonal|multinomial")


@contextmanager
def saved_generators() -> Iterator[None]:
    """Puts torch's generators back as they were when the block ends. A CUDA GPU's is included only if it is in use."""
    with ExitStack() as restore:
        if torch.backends.mps.is_available():
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        # Asking a CUDA GPU for its state would start it.
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        restore.enter_context(torch.random.fork_rng(devices, device_type="cuda"))
        yield


class PrivateGenerator(TorchFunctionMode):
    """Makes this thread draw from a generator of its own, so that building a model leaves the global one alone."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _DRAWS.search(operation_name(function)) and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self._generator}
        return function(*args, **kwargs)


class Unseeded(TorchFunctionMode):
    """Reseeds torch before every draw, so that no way of seeding has any effect.

    `trained` tells whether `backward` was called inside the block, which is taken as a sign of training.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seeds = random.Random(seed)
        self.trained = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation_name(function), kwargs or {}
        if name == "backward":
            self.trained = True
        if _DRAWS.search(name):
            seed = self._seeds.getrandbits(31)
            (kwargs.get("generator") or torch.default_generator).manual_seed(seed)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed_all(seed)
            if torch.backends.mps.is_available():
                torch.mps.manual_seed(seed)
        return function(*args, **kwargs)
