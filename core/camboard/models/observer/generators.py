"""Finds which random generators a script draws from once its model has run, and seeds them all for an experiment."""

import random
import sys
from typing import Any

import numpy as np

from camboard.util.arrays import digest
from camboard.util.user_code import is_users_file

_SEED = 20_250_101


class GeneratorWatcher:
    """Watches the generators of Python, NumPy, PyTorch and TensorFlow. They go by the names in `advice.SEEDING`."""

    def __init__(self, seeded: bool) -> None:
        self._seeded = seeded
        self._marked: dict[str, str] = {}
        self._at_start: dict[str, str] = {}
        self._called: dict[str, None] = {}

    def install(self) -> None:
        """Starts watching, and seeds Python and NumPy if this launch is to be seeded."""
        make = np.random.default_rng

        def default_rng(seed: Any = None) -> np.random.Generator:
            if seed is None and _is_users_frame(2):
                self._called["NumPy's default_rng"] = None
            return make(_SEED if seed is None and self._seeded else seed)

        np.random.default_rng = default_rng
        if self._seeded:
            random.seed(_SEED)
            np.random.seed(_SEED)
        self._at_start = _states()

    def imported_torch(self) -> None:
        """Starts watching PyTorch's generator, and seeds it if asked. Call it once the script has imported PyTorch."""
        if self._seeded:
            sys.modules["torch"].manual_seed(_SEED)
        self._at_start = _states() | self._at_start

    def imported_keras(self) -> None:
        """To be called once Keras is imported. TensorFlow's state cannot be read, so its draws are noted."""
        tf = sys.modules["tensorflow"]

        def noting(draw: Any) -> Any:
            def drawn(*args: Any, **kwargs: Any) -> Any:
                if _is_users_frame(2):
                    self._called["TensorFlow"] = None
                return draw(*args, **kwargs)

            return drawn

        for module in (tf.random, sys.modules["keras"].random):
            for name in ("normal", "uniform", "shuffle", "categorical", "randint"):
                if hasattr(module, name):
                    setattr(module, name, noting(getattr(module, name)))
        if self._seeded:
            sys.modules["keras"].utils.set_random_seed(_SEED)

    def mark(self) -> None:
        """Notes the generators' states. Whatever was drawn before, such as a new layer's weights, does not count."""
        self._marked = _states()

    def used(self, ever: bool = False) -> list[str]:
        """The generators that were drawn from since the latest `mark`, or `ever`."""
        before = self._at_start if ever else self._marked
        return [*(name for name, state in _states().items() if before.get(name, state) != state), *self._called]


def _is_users_frame(depth: int) -> bool:
    """Whether the caller so many frames up is the user's own code."""
    return is_users_file(sys._getframe(depth).f_code.co_filename)


def _states() -> dict[str, str]:
    states = {"Python's random": digest(hash(random.getstate())), "NumPy's np.random": digest(*np.random.get_state())}
    if "torch" in sys.modules:
        states["PyTorch"] = digest(sys.modules["torch"].get_rng_state().numpy())
    return states
