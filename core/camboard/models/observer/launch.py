"""Runs a script or a notebook in this process, as `python script.py` would, and watches its libraries."""

import gc
import importlib.abc
import importlib.machinery
import io
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from camboard.errors import InputError
from camboard.models.loading.unseeding import ignore_plain_seeds
from camboard.models.observer import windows
from camboard.models.observer.generators import GeneratorWatcher
from camboard.models.observer.log import Log, ReplayPlan
from camboard.models.observer.notebook import run_notebook
from camboard.models.observer.outputs import OutputWatcher
from camboard.util.user_code import is_users_file, users_traceback

Patch = Callable[[ModuleType, OutputWatcher], None]


def observe(script: Path, arguments: Sequence[str], plan: ReplayPlan) -> Log:
    """Runs the script to its end under this plan, and gives the log of its module calls.

    The libraries stay patched afterwards, so call this only in a process of its own.
    """
    log = Log(plan, hash_seed=int(os.environ.get("PYTHONHASHSEED", 0)))
    outputs, generators = OutputWatcher(log), GeneratorWatcher(plan.seeded)
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    with ExitStack() as stack:

        def watch_torch(torch: ModuleType, outputs: OutputWatcher) -> None:
            from camboard.models.backends.pytorch.generators import Unseeded
            from camboard.models.backends.pytorch.watcher import TorchWatcher

            TorchWatcher(log, generators.mark).install()
            vars(torch).update(save=outputs.noting(torch.save, "torch.save"))
            generators.imported_torch()
            if plan.ignore_seeds:
                stack.enter_context(Unseeded(1))
                stack.enter_context(mock.patch("torch.manual_seed", lambda _: sys.modules["torch"].default_generator))

        def watch_keras(_: ModuleType, outputs: OutputWatcher) -> None:
            from camboard.models.backends.keras3.generators import unseeded
            from camboard.models.backends.keras3.watcher import KerasWatcher

            KerasWatcher(log, generators.mark).install()
            generators.imported_keras()
            if plan.ignore_seeds:
                stack.enter_context(unseeded(1))

        outputs.install()
        generators.install()
        if plan.ignore_seeds:
            stack.enter_context(ignore_plain_seeds(1))
        patches: dict[str, Patch] = {
            "torch": watch_torch,
            "keras": watch_keras,
            "cv2": windows.quiet_opencv,
            "matplotlib": windows.quiet_matplotlib,
            "matplotlib.pyplot": windows.quiet_pyplot,
            "PIL.Image": windows.quiet_pillow,
        }
        _AfterImport(patches, outputs).install()
        variables: dict[str, Any] = {}
        with users_traceback(script.name):
            try:
                if script.suffix == ".ipynb":
                    variables = run_notebook(script, outputs)
                else:
                    variables = runpy.run_path(str(script), run_name="__main__")
            except SystemExit as exit_:
                if exit_.code:
                    raise InputError(f"{script.name} stopped with the exit status {exit_.code!r}.") from exit_
    log.events = [event for event in log.events if not event.step]  # Those that are left fed no model.
    log.generators, log.generators_ever = generators.used(), generators.used(ever=True)
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    own = (Path(file) for file in files if isinstance(file, str) and file.endswith(".py") and is_users_file(file))
    log.sources = [path for path in own if path.is_relative_to(script.parent) and path != script]
    # The script may have left files open, with some of their content still unwritten.
    for file in (value for value in variables.values() if isinstance(value, io.IOBase) and not value.closed):
        file.flush()
    gc.collect()
    outputs.finish(variables)
    return log


class _AfterImport(importlib.abc.MetaPathFinder):
    """An import hook that patches each library as soon as the script has imported it.

    Patches wait for the outermost watched import to end, because TensorFlow imports Keras while it is itself half made.
    """

    def __init__(self, patches: dict[str, Patch], outputs: OutputWatcher) -> None:
        self._patches, self._outputs, self._depth = patches, outputs, 0

    def install(self) -> None:
        """Starts watching imports, and patches the libraries that are imported already."""
        sys.meta_path.insert(0, self)
        self._apply()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        """Finds a watched library as Python would, and arranges for the patches to follow its import."""
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in (*self._patches, "tensorflow") else None
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                self._depth += 1
                try:
                    execute(module)
                finally:
                    self._depth -= 1
                if not self._depth:
                    self._apply()

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def _apply(self) -> None:
        for name in [name for name in self._patches if name in sys.modules]:
            if patch := self._patches.pop(name, None):
                patch(sys.modules[name], self._outputs)
