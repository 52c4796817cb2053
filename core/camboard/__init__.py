"""camboard shows where vision models look, whether the picture can be trusted, and why it changed between runs.

Start with `compare`, which makes heatmaps. `assess` tests them, and `diagnose` finds out why one does not repeat. All
the functions are defined in `camboard.api`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from camboard.errors import InputError
from camboard.version import __version__

if TYPE_CHECKING:
    from camboard.api import (
        Recorder,
        assess,
        channel,
        compare,
        diagnose,
        diagnose_script,
        figure,
        model,
        picture,
        replay,
        run_batch,
        save,
    )

__all__ = [
    "InputError",
    "Recorder",
    "__version__",
    "assess",
    "channel",
    "compare",
    "diagnose",
    "diagnose_script",
    "figure",
    "model",
    "picture",
    "replay",
    "run_batch",
    "save",
]


def __getattr__(name: str) -> Any:
    """Imports the interface on first use, so that `camboard --help` and child processes start at once."""
    if name not in __all__:
        raise AttributeError(f"module 'camboard' has no attribute {name!r}")
    return getattr(importlib.import_module("camboard.api"), name)
