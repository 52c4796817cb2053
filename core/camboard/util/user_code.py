"""Telling the user's own code from camboard's and the libraries', so that an error shows only their lines."""

import inspect
import itertools
import re
import traceback
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from camboard.errors import InputError
from camboard.util.arrays import digest

_PACKAGE = Path(__file__).parents[1]
CELL_MARK = ", code cell "  # between a notebook's path and a cell's number, which together are that cell's file name
_TRACEBACK_TAIL = 3000  # characters that are kept from the end of a long traceback


@contextmanager
def users_traceback(what: str) -> Iterator[None]:
    """Turns a failure inside the block into an InputError whose traceback shows only the user's own lines.

    `what` begins the message, as in "Running resnet18". An InputError passes through unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
        lines = traceback.format_list(frames) + traceback.format_exception_only(error)
        text = re.sub(r"\x1b\[\d+m", "", "".join(lines))  # Keras colours its messages
        raise InputError(f"{what} failed:\n{text.rstrip()[-_TRACEBACK_TAIL:]}") from error


def users_code_digest(functions: Iterable[object]) -> str:
    """A digest of the instructions of those functions that are the user's own. What they call is not followed."""

    def parts(code: types.CodeType) -> list[object]:
        # A set's order differs between processes.
        constants = [sorted(map(repr, one)) if isinstance(one, frozenset) else one for one in code.co_consts]
        return [code.co_code, code.co_names, *(parts(c) if isinstance(c, types.CodeType) else c for c in constants)]

    codes = [function.__code__ for function in functions if isinstance(function, types.FunctionType)]
    return digest([parts(code) for code in codes if is_users_file(code.co_filename)])


def place_in_code(file: str, line: int) -> str:
    """A line as a user would look for it.

    >>> place_in_code("/runs/cam.py", 7), place_in_code(f"/runs/cam.ipynb{CELL_MARK}2", 7)
    ('cam.py:7', 'cam.ipynb, code cell 2, line 7')
    """
    return f"{Path(file).name}, line {line}" if CELL_MARK in file else f"{Path(file).name}:{line}"


def users_frames() -> Iterator[types.FrameType]:
    """The running functions that are the user's own, the innermost first."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        # Code that a magic such as %time runs has no file, and counts as that magic's line.
        if not frame.f_code.co_filename.startswith("<") and is_users_file(frame.f_code.co_filename):
            yield frame


class ModelVariable(NamedTuple):
    """What the user's code calls its model, at the line that uses it."""

    name: str
    place: str  # as from `place_in_code`


def variable_of(candidates: Sequence[object]) -> ModelVariable | None:
    """The variable by which the user's outermost code knows the first of these objects that it has one for."""
    for wanted, frame in itertools.product(candidates, reversed(list(users_frames()))):
        for name, value in (frame.f_globals | frame.f_locals).items():
            if value is wanted and name != "self" and not name.startswith("_"):
                return ModelVariable(name, place_in_code(frame.f_code.co_filename, frame.f_lineno))
    return None


def is_users_file(file: str) -> bool:
    """Whether a source file is the user's own: not camboard's, an installed package's or the standard library's."""
    path = Path(file)
    if path.is_relative_to(_PACKAGE):
        return False
    installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(Path(types.__file__).parent)
    return not installed and not file.startswith("<frozen")
