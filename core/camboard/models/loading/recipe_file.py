"""Runs a recipe, `file.py:function`, as if it were launched from its own folder.

The user's other modules in that folder are called its neighbours. They are imported afresh for every build, so that an
edit to one takes effect, and so that two recipes can each have a `model.py` of their own.
"""

import ast
import builtins
import importlib
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from camboard.errors import InputError
from camboard.models.locks import IMPORT_LOCK
from camboard.util.arrays import digest
from camboard.util.text import suggestion
from camboard.util.user_code import is_users_file, users_traceback

_MODULE_PREFIX = "camboard_recipe_"


@dataclass
class _Launch:
    """What the latest recipe changed in `sys.modules` and `sys.path`.

    The changes stay in place, because the model's `forward` may import later. The next recipe undoes them.
    """

    folder: Path | None = None
    modules_before: set[str] = field(default_factory=set)
    sources: list[Path] = field(default_factory=list)

    def undo(self) -> None:
        """Forgets the neighbours that the recipe imported, and takes its folder off `sys.path`."""
        if self.folder is not None:
            for name in _named_like_neighbours(self.folder).keys() - self.modules_before:
                del sys.modules[name]
            for at in [at for at, entry in enumerate(sys.path) if entry == str(self.folder)][-1:]:
                del sys.path[at]


_last = _Launch()


def call_recipe_file(path: Path, function: str) -> Any:
    """Runs the whole file and its neighbours afresh, as a new launch would, and calls the function."""
    if not path.is_file():
        raise InputError(f"There is no recipe file {str(path)!r}.")
    module = types.ModuleType(_MODULE_PREFIX + path.stem)
    module.__file__ = str(path)
    with _launched_from(path), _libraries_imported_under_lock(), users_traceback(f"The recipe {path.name}:{function}"):
        sys.modules[module.__name__] = module
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        recipe: Callable[[], Any] | None = getattr(module, function, None)
        if not callable(recipe):
            functions = [name for name, value in vars(module).items() if isinstance(value, types.FunctionType)]
            raise InputError(f"{path.name} has no function {function!r}.{suggestion(function, functions)}")
        return recipe()


@contextmanager
def _libraries_imported_under_lock() -> Iterator[None]:
    """Makes the user's code take IMPORT_LOCK to import a library, which two threads at once can leave half made.

    The user's own modules run without the lock, since they may take long to build a model.
    """
    usual, thread = builtins.__import__, threading.current_thread()

    def guarded(name: str, *arguments: Any, **keywords: Any) -> types.ModuleType:
        importer = sys._getframe(1).f_code.co_filename
        needs_lock = threading.current_thread() is thread and is_users_file(importer) and _is_library(name)
        with IMPORT_LOCK if needs_lock else nullcontext():
            return usual(name, *arguments, **keywords)

    builtins.__import__ = guarded
    try:
        yield
    finally:
        builtins.__import__ = usual


def _is_library(name: str) -> bool:
    found = PathFinder.find_spec(name.partition(".")[0]) if name else None
    return bool(found and found.origin and not is_users_file(found.origin))


def latest_sources() -> list[Path]:
    """The files of the neighbours that the latest recipe imported."""
    return _last.sources


def latest_code_digest(path: Path) -> str:
    """A digest of the latest recipe's file and of the neighbours that it imported. Comments and layout do not count."""
    files = [path, *sorted(source for source in latest_sources() if source.suffix == ".py")]
    return digest(*(ast.dump(ast.parse(file.read_bytes())) for file in files))


@contextmanager
def _launched_from(path: Path) -> Iterator[None]:
    """Sets up `sys.argv`, `sys.path` and `sys.modules` as `python path` would, for the length of a block."""
    _last.undo()
    _last.folder, _last.modules_before = path.parent, set(sys.modules)
    # The caller's own modules step aside for those of the same name here, and come back afterwards.
    hidden = {name: sys.modules.pop(name) for name in _named_like_neighbours(path.parent)}
    saved = sys.argv, sys.dont_write_bytecode
    # Bytecode is trusted by size and whole seconds, so a quick edit could go unseen.
    sys.argv, sys.dont_write_bytecode = [str(path)], True
    sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.argv, sys.dont_write_bytecode = saved
        _last.sources = [place for place in _named_like_neighbours(path.parent).values() if place.is_file()]
        sys.modules.update(hidden)
        if str(path.parent) in sys.path:
            sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))


def _named_like_neighbours(folder: Path) -> dict[str, Path]:
    """The file or folder of each imported module of the user's whose top-level name also occurs in this folder."""
    offered = {entry.stem for entry in folder.glob("*")} - {"camboard"}
    named = {name: _location(module) for name, module in list(sys.modules.items()) if name.split(".")[0] in offered}
    return {name: place for name, place in named.items() if place}


def _location(module: types.ModuleType) -> Path | None:
    """Where a user's module lives. It is None for installed and built-in ones, which must never be imported twice."""
    attributes = getattr(module, "__dict__", {})
    place = attributes.get("__file__") or next(iter(getattr(attributes.get("__path__"), "_path", ())), None)
    return Path(place) if place and attributes.get("__name__") != "__main__" and is_users_file(place) else None
