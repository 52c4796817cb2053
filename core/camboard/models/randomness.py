"""Seeds and restores the global random generators of Python, NumPy and whichever frameworks are loaded."""

import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from camboard.models.locks import GENERATOR_LOCK, IMPORT_LOCK
from camboard.util.arrays import digest


def loaded_frameworks() -> set[str]:
    """Which of "torch" and "tensorflow" have been imported."""
    with IMPORT_LOCK:
        return {name for name in ("torch", "tensorflow") if name in sys.modules}


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seeds every global generator for the length of a block. A seed of None stands for an unpredictable one.

    Afterwards the generators are put back as they were, whatever ran or seeded in between. Other threads that need them
    wait until then.
    """
    with GENERATOR_LOCK, ExitStack() as restore:
        before = loaded_frameworks()
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        # A framework first imported in between has no earlier state to return to.
        restore.callback(lambda: _seed_frameworks(loaded_frameworks() - before, secrets.randbits(31)))
        if "torch" in before:
            from camboard.models.backends.pytorch.generators import saved_generators

            restore.enter_context(saved_generators())
        if "tensorflow" in before:
            from camboard.models.backends.keras3.generators import saved_generators as saved_keras_generators

            restore.enter_context(saved_keras_generators())
        seed = secrets.randbits(31) if seed is None else seed
        random.seed(seed)
        np.random.seed(seed)
        _seed_frameworks(before, seed)
        yield


@contextmanager
def seeded_unless_busy(seed: int) -> Iterator[None]:
    """As `seeded`, but does without if another thread has the generators. It is for work that must never wait."""
    with ExitStack() as stack:
        if GENERATOR_LOCK.acquire(blocking=False):
            stack.callback(GENERATOR_LOCK.release)
            stack.enter_context(seeded(seed))
        yield


def _seed_frameworks(frameworks: set[str], seed: int) -> None:
    if "torch" in frameworks:
        sys.modules["torch"].manual_seed(seed)  # on every device
    if "tensorflow" in frameworks:
        from camboard.models.backends.keras3.generators import seed_generators

        seed_generators(seed)


def generator_states() -> str:
    """A digest that changes whenever Python's, NumPy's or torch's CPU generator is drawn from."""
    torch_state = sys.modules["torch"].get_rng_state().numpy() if "torch" in sys.modules else None
    return digest(random.getstate(), *np.random.get_state(), torch_state)
