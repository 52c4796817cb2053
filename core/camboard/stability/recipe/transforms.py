"""Finds which step of a preprocess is random, by calling each step again and again on the input that it was given."""

import copy
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
from PIL import Image

from camboard.models.inputs.given import callable_name
from camboard.models.randomness import seeded
from camboard.util.arrays import digest

TRIES = 32  # seeds to try before a step is taken not to be random, since some change an image only now and then
_MOST_DEPTH = 6  # of steps within steps
Step = tuple[Callable[[Any], Any], Any]  # a callable, and the image that it was given


def random_steps(step: Callable[[Any], Any], value: Any, depth: int = 0) -> list[str]:
    """The names of the innermost steps within `step` whose output for `value` varies. Empty if its own does not.

    If no step inside it can be blamed, `step` itself is named.
    """
    if not _varies(step, value):
        return []
    inner = _inner_steps(step, value) if depth < _MOST_DEPTH else []
    found = [name for function, taken in inner for name in random_steps(function, taken, depth + 1)]
    return list(dict.fromkeys(found)) or [callable_name(step)]


def _varies(step: Callable[[Any], Any], value: Any) -> bool:
    """Whether the step gives different outputs for one input under different seeds."""
    seen = set()
    for seed in range(TRIES):
        try:
            with seeded(seed):
                seen.add(digest(np.asarray(step(copy.deepcopy(value)))))
        except Exception:  # not a step that stands alone
            return False
        if len(seen) > 1:
            return True
    return False


def _inner_steps(step: Callable[[Any], Any], value: Any) -> list[Step]:
    """The calls on one image that a step makes, whether it is a Compose or a plain function.

    The step is run once under Python's profiler hook, which sees every call. Calls within a call that was found are
    passed over, since `random_steps` comes to them in its turn.
    """
    found: list[Step] = []
    inside: list[FrameType] = []  # the frame of the inner step that is running, if one is
    members = [member for member in getattr(step, "transforms", ()) if inspect.isfunction(member)]

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "return" and inside and frame is inside[0]:
            inside.clear()
        elif event == "call" and not inside and (call := _as_step(frame, members)) and call[0] is not step:
            found.append((call[0], copy.deepcopy(call[1])))
            inside.append(frame)

    before, taken = sys.getprofile(), copy.deepcopy(value)
    with seeded(0):
        sys.setprofile(watch)
        try:
            step(taken)
        finally:
            sys.setprofile(before)
    return found


def _as_step(frame: FrameType, members: list[Any]) -> Step | None:
    """The callable and the image of the call that this frame runs, or None unless it is a call on one image.

    `members` are the plain functions in a Compose, which need not have a global name, as a lambda has not.
    """
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [*(values.get(name) for name in names), *values.get(rest or "", ())]
    if frame.f_code.co_name in ("__call__", "forward") and len(arguments) == 2 and callable(arguments[0]):
        function = arguments.pop(0)  # the method's `self`, which is the transform
    else:
        named = [*members, frame.f_globals.get(frame.f_code.co_name)]
        function = next((f for f in named if getattr(f, "__code__", None) is frame.f_code), None)
    is_image = len(arguments) == 1 and (isinstance(arguments[0], Image.Image) or hasattr(arguments[0], "shape"))
    return (function, arguments[0]) if function is not None and is_image else None
