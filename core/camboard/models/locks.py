"""The locks that let several threads, such as the dashboard's visitors, share one process.

Each guards one kind of global state, and is held no longer than that state is in use. A thread that needs several
takes them in the order in which they stand here.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# The global random generators, and the `sys.path` that a recipe file runs with. A recipe holds it while it builds, so
# that its own seed gives the same weights as it would alone. Passes that are known to draw random numbers hold it too.
GENERATOR_LOCK = threading.RLock()

# One pass at a time. A lock per model is not enough: models may share modules, and the precision switches are
# global. A pass uses every core anyway.
PASS_LOCK = threading.RLock()

# The import of a framework. Without it, another thread could find one half imported in `sys.modules`, and use it.
IMPORT_LOCK = threading.RLock()

_recipe_ended = float("-inf")


@contextmanager
def recipe_running() -> Iterator[None]:
    """To be entered, under GENERATOR_LOCK, while a user's recipe runs. Other threads' passes go on meanwhile."""
    global _recipe_ended
    _recipe_ended = float("inf")
    try:
        yield
    finally:
        _recipe_ended = time.monotonic()


def recipe_ran_since(start: float) -> bool:
    """Whether a recipe, which may have changed any global setting, has been running since this `time.monotonic()`."""
    return _recipe_ended >= start
