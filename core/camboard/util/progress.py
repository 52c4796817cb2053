"""How long work reports to its caller."""

from collections.abc import Callable

# Called with what is being done and the share of it finished. Raising from it stops the work.
Progress = Callable[[str, float], None]


def silent(task: str, done: float) -> None:
    pass


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Progress through one step, reported as progress through the whole."""
    return lambda task, done: progress(task, start + (end - start) * done)
