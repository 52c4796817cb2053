"""Launching a script in a process of its own, and getting back the log of its module calls."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from camboard.errors import InputError
from camboard.models.observer.launch import observe
from camboard.models.observer.log import SCORE, Log, ReplayPlan
from camboard.options import option
from camboard.stability.fixes.reading import sources_of
from camboard.stability.observations import changed_meanwhile
from camboard.util.files import content_digest
from camboard.util.jobs import Job
from camboard.util.progress import Progress
from camboard.util.text import listed


class Launcher:
    """Launches one script as often as it is called, by default each time with another hash seed.

    The first `runs` launches are the plain ones, and later ones are reported as experiments.
    """

    def __init__(self, script: Path, arguments: Sequence[str], timeout: float, runs: int, progress: Progress) -> None:
        self._script, self._arguments = script.absolute(), list(arguments)
        self._timeout, self._runs, self._progress = timeout, runs, progress
        self._count = 0
        self._contents: dict[Path, object] = {self._script: sources_of(self._script)}

    def __call__(self, plan: ReplayPlan, hash_seed: int | None = None) -> Log:
        """Runs the script to its end under this plan. Raises InputError if it fails or leaves nothing to compare."""
        log, name = self._launch(plan, hash_seed), self._script.name
        self._contents = {path: sources_of(path) for path in log.sources} | log.loaded | self._contents
        if log.rewritten and log.trained:  # Each further launch would train the user's checkpoint on.
            raise InputError(
                f"{name} trains the weights in {listed(log.rewritten)} and saves them over that file. So each run "
                "starts from other weights, which alone changes the heatmap. camboard has stopped, so as not to change "
                "the file again. Save under another name, and diagnose it again."
            )
        if not any(event.image for event in log.events):
            after = " after its training" if log.trained else ""
            raise InputError(f"{name} ran to its end but called no PyTorch or Keras model on an image{after}.")
        last_call = next(event for event in reversed(log.events) if event.module != SCORE)
        if any(np.isnan(part).any() for part in last_call.outputs):
            raise InputError(f"The model in {name} gives NaN, so there is no heatmap to compare.")
        return log

    def check_unchanged(self) -> None:
        """Raises InputError if the script, its modules or its weights have changed since a launch first used them."""
        now = {
            path: sources_of(path) if isinstance(then, dict) else content_digest(path)
            for path, then in self._contents.items()
        }
        if changed := [path for path, then in self._contents.items() if now[path] != then]:
            raise changed_meanwhile(changed)

    def _launch(self, plan: ReplayPlan, hash_seed: int | None) -> Log:
        script, arguments = self._script, self._arguments
        self._count += 1
        job = Job(lambda _: observe(script, arguments, plan), {"PYTHONHASHSEED": str(hash_seed or self._count)})
        task = f"Launch {self._count}" + (f" of {self._runs}" if self._count <= self._runs else ", an experiment")
        deadline = time.monotonic() + self._timeout
        try:
            while not job.wait(0.2):
                self._progress(task, min(0.95, (self._count - 1) / (self._runs + 2)))
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{script.name} was still running after {self._timeout:g} seconds, and was stopped. "
                        f"If it is only slow, raise {option('timeout')}."
                    )
            return job.result()
        finally:
            job.stop()
