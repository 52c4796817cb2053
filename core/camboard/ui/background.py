"""Long work that belongs to a workspace and not to a tab, so that it goes on through a reload or on another page."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from camboard.options import name_options_by
from camboard.ui.server import CONTROLS
from camboard.util.jobs import Job
from camboard.util.progress import Progress
from camboard.workspace.store import Workspace

T = TypeVar("T")
_POLL_SECONDS = 0.2
_STOP_SECONDS = 5  # how long a click on Stop waits for the work to end
_PROCESSES = threading.Semaphore(2)  # each is up to four with a framework loaded


class Stopped(BaseException):
    """Ends a task's work. It is no Exception, which would pass for a model's failure."""


class Task(Generic[T]):
    """A function running in a thread of its own. It is given a `Progress`, through which it is also stopped."""

    def __init__(self, work: Callable[[Progress], T]) -> None:
        self._outcome: Future[T] = Future()
        self.so_far: list[Any] = []  # the work may put finished parts here, for a page to show meanwhile
        self._progress, self._stopping = ("Starting", 0.0), False
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def result(self, progress: Progress) -> T:
        """Waits for the work while passing on its progress. Gives what it returned, or raises what it raised."""
        while not wait([self._outcome], _POLL_SECONDS).done:
            progress(*self._progress)
        return self._outcome.result()

    @property
    def is_running(self) -> bool:
        """Whether the work has not ended yet."""
        return not self._outcome.done()

    def stop(self) -> None:
        """Ends the work at its next report of progress. Whoever waits for it gets `Stopped`."""
        self._stopping = True
        wait([self._outcome], _STOP_SECONDS)

    def _run(self, work: Callable[[Progress], T]) -> None:
        def report(task: str, done: float) -> None:
            if self._stopping:
                raise Stopped
            self._progress = task, done

        try:
            self._outcome.set_result(work(report))
        except BaseException as error:
            self._outcome.set_exception(error)


_TASKS: dict[tuple[Path, str], Task[Any]] = {}
_STOPPING = weakref.WeakValueDictionary[tuple[Path, str], Task[Any]]()  # A task lives as long as its thread runs.
_LOCK = threading.Lock()


def started(workspace: Workspace, name: str, work: Callable[[Progress], T]) -> Task[T]:
    """The workspace's task of this name. `work` is started only if there is none."""
    with _LOCK:
        if (workspace.folder, name) not in _TASKS:
            _TASKS[workspace.folder, name] = Task(partial(_after, _STOPPING.pop((workspace.folder, name), None), work))
        return _TASKS[workspace.folder, name]


def _after(earlier: Task[Any] | None, work: Callable[[Progress], T], progress: Progress) -> T:
    """Does the work once an earlier task of its name has ended, which may still hold its files."""
    while earlier and earlier.is_running:
        progress("Waiting for the stopped run to end", 0)
        time.sleep(_POLL_SECONDS)
    return work(progress)


def existing(workspace: Workspace, name: str) -> Task[Any] | None:
    """The workspace's task of this name, running or finished, if it has one."""
    return _TASKS.get((workspace.folder, name))


def forget(workspace: Workspace, name: str) -> Task[Any] | None:
    """Drops the task of this name from the list without stopping it, and gives it if there was one."""
    return _TASKS.pop((workspace.folder, name), None)


def stop(workspace: Workspace, name: str) -> None:
    """Stops and forgets the task of this name, if there is one."""
    if task := forget(workspace, name):
        _STOPPING[workspace.folder, name] = task
        task.stop()


def stop_all(workspace: Workspace, start: str = "") -> None:
    """Stops each of the workspace's tasks whose name starts like this."""
    for folder, name in list(_TASKS):
        if folder == workspace.folder and name.startswith(start):
            stop(workspace, name)


def in_a_process(work: Callable[[Progress], T], progress: Progress) -> T:
    """Does the work in a process of its own, away from the server's random generators. Only two run at a time."""
    while not _PROCESSES.acquire(timeout=_POLL_SECONDS):
        progress("Waiting for other visitors' diagnoses", 0)
    try:
        job = Job(partial(_in_the_dashboards_words, work))
        try:
            while not job.wait(_POLL_SECONDS):
                progress(*job.progress())
            return job.result()
        finally:
            job.stop()
    finally:
        _PROCESSES.release()


def _in_the_dashboards_words(work: Callable[[Progress], T], progress: Progress) -> T:
    name_options_by(CONTROLS)
    return work(progress)
