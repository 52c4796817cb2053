"""Finds the data files that a recipe reads, such as its weights, so that its model is built again when one changes.

Python reports each file that it opens and each folder that it lists. Native code, as in safetensors and HDF5, reports
nothing, but it has to be handed a path. So every path or text that the running code holds is noted, however it was put
together, and those that name a file count too. A file too many costs only a needless build.

A file that changes during the build is either the recipe's own output, or was saved by a training run meanwhile. In
that case the model may have its old content, and counts as outdated at once.
"""

import functools
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import FrameType
from typing import Any
from unittest import mock

import safetensors

from camboard.models.loading.recipe_file import latest_sources
from camboard.models.loading.sources import is_live
from camboard.models.loading.spec import KERAS_SUFFIXES, WEIGHT_SUFFIXES, ModelSpec
from camboard.models.locks import GENERATOR_LOCK
from camboard.util.files import file_stamp
from camboard.util.user_code import is_users_file

_MOST_FILES = 1000  # the largest are kept, since a recipe that trains may read a million images
_LONGEST_PATH = 4096
_EVENTS = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"}
_SYSTEM_STATE = ("/proc/", "/sys/")  # libraries read these, and they seem to change all the time
_ASKING = {"exists", "isdir", "isfile", "is_dir", "is_file"}
_OUTDATED = (-1,)  # a stamp that no file has
Stamps = dict[Path, tuple[int, ...]]
_is_users_code = functools.cache(is_users_file)


@dataclass
class _Watch:
    """What one thread's code has touched so far."""

    texts: set[str] = field(default_factory=set)  # any of them may be a file's path
    folders: set[str] = field(default_factory=set)  # those that were listed, as in a search for the latest checkpoint
    opened: set[str] = field(default_factory=set)
    asked: set[str] = field(default_factory=set)  # the user's code has asked whether they exist
    written: set[str] = field(default_factory=set)  # opened for writing, or handed to a function that saves

    def note_call(self, frame: FrameType, *_: object) -> Any:
        """Python calls this as each function starts. It follows the user's code and what that calls, but no import."""
        file = frame.f_code.co_filename
        if _is_users_code(file) or (self.follows(frame.f_back) and "frozen importlib" not in file):
            frame.f_trace_lines = False
            return self.note_end
        return None

    def note_end(self, frame: FrameType, _: str, result: object) -> Any:
        """Python calls this as a followed function ends. Its variables, its literals and its result are noted."""
        for value in (result, *frame.f_locals.values(), *frame.f_code.co_consts):
            if isinstance(value, PurePath) or (type(value) is str and len(value) < _LONGEST_PATH):
                self.texts.add(str(value))
                if frame.f_code.co_name.startswith("save"):
                    self.written.add(str(value))
                if frame.f_code.co_name in _ASKING and frame.f_back and _is_users_code(frame.f_back.f_code.co_filename):
                    self.asked.update([str(value)] if value not in frame.f_code.co_consts else [])
        return self.note_end

    def follows(self, frame: FrameType | None) -> bool:
        """Whether this running function works for the recipe."""
        return frame is not None and frame.f_trace == self.note_end


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)


class _SafeOpen:
    """Stands in for safetensors' reader, which recipes call directly, so that its path passes through Python."""

    real: Any = safetensors.safe_open

    def __new__(cls, filename: Any, *arguments: Any, **keywords: Any) -> Any:
        return cls.real(filename, *arguments, **keywords)


@contextmanager
def noting_files(source: object) -> Iterator[Stamps]:
    """To be entered around a build from this source. Afterwards it has the stamp of each file that went into it."""
    spec = source if isinstance(source, ModelSpec) else None
    stamps = {spec.path: file_stamp(spec.path)} if spec and spec.path else {}
    if not (spec.kind == "recipe" if spec else callable(source) and not is_live(source)):
        yield stamps
        return
    with GENERATOR_LOCK:  # no other recipe may run before this one's imports are read
        with _watching_reads() as data_files:
            yield stamps
        for file, stamp in (
            {file: file_stamp(file) for file in (latest_sources() if spec else ())} | data_files
        ).items():
            stamps.setdefault(file, stamp)


def changed_files(stamps: Stamps) -> list[Path]:
    """Those of the files that have been edited, replaced, made or deleted since."""
    return [path for path, stamp in list(stamps.items()) if file_stamp(path) != stamp]


@contextmanager
def _watching_reads() -> Iterator[Stamps]:
    """After the block, it has the stamps of the user's files and folders which this thread read and did not write."""
    _listen()
    found: Stamps = {}
    watch, start, tracer = _Watch(), time.time(), sys.gettrace()
    token = _WATCH.set(watch)
    with mock.patch.object(safetensors, "safe_open", _SafeOpen):
        sys.settrace(watch.note_call)
        try:
            yield found
        finally:
            sys.settrace(tracer)
            _WATCH.reset(token)
    sizes, overtaken = {}, set()
    written = {path for name in watch.written for path in (Path(name).absolute(), Path(name).absolute().parent)}
    for name in (one for one in watch.texts | watch.folders if not one.startswith(_SYSTEM_STATE)):
        with suppress(OSError, ValueError):
            is_weights = name.endswith((*WEIGHT_SUFFIXES, *KERAS_SUFFIXES))
            if (is_weights or name in watch.asked) and not os.path.lexists(name):
                sizes[Path(name).absolute()] = 0  # A recipe may load its checkpoint only if there is one.
            state = (path := Path(name).absolute()).stat()
            if path.is_symlink() and path.is_dir() and is_users_file(str(path)):
                sizes[path] = state.st_size  # A link such as runs/latest may be pointed elsewhere.
            if not ((name in watch.folders or stat.S_ISREG(state.st_mode)) and is_users_file(str(path))):
                continue
            if not start <= state.st_mtime <= time.time():
                sizes |= {path: state.st_size} if state.st_size or name in watch.folders else {}
            elif path not in written and (is_weights or name in watch.opened or name in watch.folders):
                sizes[path] = state.st_size
                overtaken.add(path)
    for path in sorted(sizes, key=sizes.__getitem__)[-_MOST_FILES:]:
        found[path] = _OUTDATED if path in overtaken else file_stamp(path)


@functools.cache
def _listen() -> None:
    """An audit hook cannot be taken out again, so there is one, which does nothing outside `watching_reads`."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not (watch := _WATCH.get()) or type(arguments[0]) is int:
            return
        name = os.fsdecode(arguments[0] or ".")
        if event == "open":
            watch.texts.add(name)
            (watch.written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else watch.opened).add(name)
        elif event in ("os.listdir", "os.scandir"):
            watch.folders.update([name] if watch.follows(sys._getframe(1)) else [])
        else:
            watch.written.add(os.fsdecode(arguments[1]) if event == "os.rename" else name)

    sys.addaudithook(note)
