"""Running `file.py:function` as if it were launched from its own folder."""

import importlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from camboard.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]
_MODULE_PREFIX = "camboard_recipe_"
# What the last recipe added stays in place, because its `forward` may import later. The next recipe clears it.
_last_folder: list[str] = []


def call_recipe_file(path: Path, function: str) -> Any:
    """Runs the whole file and its neighbours afresh, as a new launch would, and calls the function."""
    if not path.is_file():
        raise InputError(f"There is no recipe file {str(path)!r}.")
    module = types.ModuleType(_MODULE_PREFIX + path.stem)
    module.__file__ = str(path)
    with _launched_from(path), users_traceback(f"The recipe {path.name}:{function}"):
        sys.modules[module.__name__] = module
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
        recipe: Callable[[], Any] | None = getattr(module, function, None)
        if not callable(recipe):
            functions = [name for name, value in vars(module).items() if isinstance(value, types.FunctionType)]
            raise InputError(f"{path.name} has no function {function!r}.{suggestion(function, functions)}")
        return recipe()


def source_files(path: Path) -> list[Path]:
    """The recipe's file and the neighbours that its latest run imported."""
    files = (vars(module).get("__file__") for module in _neighbours(path.parent).values())
    return [path, *(Path(file) for file in files if file)]


@contextmanager
def users_traceback(what: str) -> Iterator[None]:
    """Turns a failure in the user's code into an InputError that shows their frames and none of ours."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
        lines = traceback.format_list(frames) + traceback.format_exception_only(error)
        raise InputError(f"{what} failed:\n{''.join(lines).rstrip()[-3000:]}") from error


def is_users(file: str) -> bool:
    path = Path(file)
    if path.is_relative_to(_PACKAGE):
        return False
    installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(Path(types.__file__).parent)
    return not installed and not file.startswith("<frozen")


@contextmanager
def _launched_from(path: Path) -> Iterator[None]:
    folder = str(path.parent)
    for earlier in _last_folder:
        _forget(Path(earlier))
        if sys.path[-1] == earlier:
            sys.path.pop()
    _last_folder[:] = [folder]
    _forget(path.parent, shadowed=True)
    saved = sys.argv, sys.dont_write_bytecode
    # Bytecode is trusted by size and whole seconds, so a quick edit could go unseen.
    sys.argv, sys.dont_write_bytecode = [str(path)], True
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.argv, sys.dont_write_bytecode = saved
        if folder in sys.path:
            sys.path.remove(folder)
        sys.path.append(folder)


def _forget(folder: Path, shadowed: bool = False) -> None:
    """Drops the folder's modules and, with `shadowed`, other users' modules that go by the same names."""
    names = set(_neighbours(folder))
    if shadowed:
        offered = {entry.stem for entry in folder.iterdir() if entry.suffix == ".py" or entry.is_dir()} - {"camboard"}
        names |= {name for name in list(sys.modules) if name.split(".")[0] in offered and _place(sys.modules[name])}
    for name in names:
        sys.modules.pop(name, None)


def _neighbours(folder: Path) -> dict[str, types.ModuleType]:
    offered = {entry.stem for entry in folder.iterdir()} - {"camboard"} if folder.is_dir() else set()
    named = {name: module for name, module in list(sys.modules.items()) if name.split(".")[0] in offered}
    return {
        name: module for name, module in named.items() if (place := _place(module)) and place.is_relative_to(folder)
    }


def _place(module: types.ModuleType) -> Path | None:
    """Where a user's module lives. None for installed and built-in ones, which must never be imported twice."""
    attributes = getattr(module, "__dict__", {})
    place = attributes.get("__file__") or next(iter(getattr(attributes.get("__path__"), "_path", ())), None)
    return Path(place) if place and attributes.get("__name__") != "__main__" and is_users(place) else None
