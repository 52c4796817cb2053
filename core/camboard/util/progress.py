"""The callback through which slow work tells its caller how far it has got."""

from collections.abc import Callable

# Called with what is being done and the share that is finished, from 0 to 1. Raising from it stops the work.
Progress = Callable[[str, float], None]


def silent(task: str, done: float) -> None:
    """The `Progress` for a caller who does not want to be told."""
    pass


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """A `Progress` for one step of a longer task. The step's 0 to 1 is reported as `start` to `end` of the whole."""
    return lambda task, done: progress(task, start + (end - start) * done)
