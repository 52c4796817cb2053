"""Runs a function in a fresh Python process, which reports progress, can be stopped, and dies with its parent.

The two processes talk through files in a temporary folder: `work`, `progress`, `result` and the child's `log`.
"""

import contextlib
import importlib
import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle
import psutil

from camboard.errors import InputError, describe
from camboard.util.files import write_atomically
from camboard.util.progress import Progress

T = TypeVar("T")

_LOG_ENCODING = "utf-8"  # a Windows code page would make a script fail that prints an arrow
_LOG_TAIL = 600  # characters of a dead child's output that go into the error


class Job(Generic[T]):
    """A function running in a process of its own, which starts as soon as the job is made.

    `work` is pickled, and is called there with a `Progress`. `environment` adds to the child's environment variables.
    `stop()` kills the process and its children, deletes its files, and runs too when the job is dropped.
    """

    def __init__(self, work: Callable[[Progress], T], environment: Mapping[str, str] | None = None) -> None:
        payload = pickle.dumps((sys.path, _pickled(work)))
        self._folder = Path(tempfile.mkdtemp(prefix="camboard-"))
        (self._folder / "work").write_bytes(payload)
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "camboard.util.jobs", str(self._folder)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # The child's temporary files go into the job's folder, so they are deleted even if it is killed.
                env={
                    "OMP_WAIT_POLICY": "PASSIVE",  # idle threads that spin would starve the jobs beside this one
                    **os.environ,
                    **(environment or {}),
                    "TMPDIR": str(self._folder),
                    "PYTHONIOENCODING": _LOG_ENCODING,
                },
                start_new_session=True,  # so that it can be ended together with all that it starts
            )
        self.stop = weakref.finalize(self, _end, self._process, self._folder)

    def wait(self, seconds: float) -> bool:
        """Waits up to `seconds` for the process to end, and says whether it has."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def progress(self) -> tuple[str, float]:
        """What the work last reported: its task, and the share that is finished, from 0 to 1."""
        try:
            task, done = json.loads((self._folder / "progress").read_text())
        except OSError:
            return "Starting", 0.0
        return task, done

    def result(self) -> T:
        """Waits for the work to end, cleans up, and gives what it returned. Raises InputError if it failed."""
        try:
            status = self._process.wait()
            if not (self._folder / "result").exists():
                log_tail = (self._folder / "log").read_text(_LOG_ENCODING, errors="replace").strip()[-_LOG_TAIL:]
                raise InputError(f"The process ended early, with status {status}. {log_tail}".strip())
            value: T | InputError = pickle.loads((self._folder / "result").read_bytes())
        finally:
            self.stop()
        if isinstance(value, InputError):
            raise value
        return value


def _pickled(work: object) -> bytes:
    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            # torch.backends.cudnn and its kin are modules of a class of their own, which cloudpickle refuses.
            if isinstance(value, ModuleType) and type(value) is not ModuleType:
                return importlib.import_module, (value.__name__,)
            return super().reducer_override(value)

    buffer = io.BytesIO()
    Pickler(buffer).dump(work)
    return buffer.getvalue()


def _end(process: subprocess.Popen[bytes], folder: Path) -> None:
    if process.returncode is None:
        _kill_descendants(process.pid)
    _kill_group(process.pid)
    process.kill()
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)


def _kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def _kill_group(pid: int) -> None:
    """Ends the processes that a job started, also those whose own parent has ended. Windows has no such groups."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _serve(folder: Path) -> None:
    """The child's side of a job: runs the work in `folder`, and leaves its result or its error there."""

    def report(task: str, done: float) -> None:
        with contextlib.suppress(PermissionError):  # Windows refuses while the parent is reading the file
            write_atomically(folder / "progress", json.dumps([task, done]).encode(), durable=False)

    def exit_with_parent() -> None:
        os.read(parent_pipe, 1)  # returns only when the parent's end closes
        _kill_descendants(os.getpid())
        shutil.rmtree(folder, ignore_errors=True)
        _kill_group(os.getpid())
        os._exit(1)

    # Standard input is the pipe from the parent. The work gets an empty one, so that it cannot wait on that pipe.
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        sys.path[:], work = pickle.loads((folder / "work").read_bytes())
        value = pickle.loads(work)(report)
    except Exception as error:
        value = InputError(describe(error))
    write_atomically(folder / "result", pickle.dumps(value), durable=False)
    sys.stdout.flush()
    os._exit(0)  # unloading a framework takes a second and does nothing for us


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
