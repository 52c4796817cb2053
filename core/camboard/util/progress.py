"""The callback through which slow work tells its caller how far it has got."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_QUIET_SECONDS = 1.5  # quicker work shows no bar

# Called with what is being done and the share that is finished, from 0 to 1. Raising from it stops the work.
Progress = Callable[[str, float], None]


def silent(task: str, done: float) -> None:
    """The `Progress` for a caller who does not want to be told."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """A `Progress` for one step of a longer task. The step's 0 to 1 is reported as `start` to `end` of the whole."""
    return lambda task, done: progress(task, start + (end - start) * done)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Gives a `Progress` that draws a bar in a terminal or a notebook, and nowhere else, once the work proves slow."""
    in_notebook = any(kind.__module__.startswith("ipykernel") for kind in type(sys.stdout).__mro__)
    if not in_notebook and not (sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    # A notebook would set standard error on red.
    looks = "{percentage:3.0f}% |{bar:24}| {desc}"
    file = sys.stdout if in_notebook else sys.stderr
    with tqdm(total=1, file=file, bar_format=looks, leave=False, miniters=0, delay=_QUIET_SECONDS) as bar:

        def show(task: str, done: float) -> None:
            bar.set_description_str(task, refresh=False)
            bar.update(max(0, min(1, done) - bar.n))

        yield show
