"""A Lightning callback that reports each epoch."""

import sys
from typing import Any

from camboard.errors import InputError


def epoch_callback(hooks: Any) -> Any:
    """Calls the `EpochHooks` before the first epoch of each `fit`, after every epoch, and at the end."""
    # Lightning goes by two names, and a Trainer takes only the callbacks of its own.
    imported = [sys.modules[name] for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
    if not imported:
        raise InputError("This callback needs Lightning. Import lightning before you ask for it.")
    bases = tuple(lightning.Callback for lightning in imported)

    class EpochCallback(*bases):  # type: ignore[misc]
        def on_train_start(self, trainer: Any, module: Any) -> None:
            hooks.first_epoch_begins(module, trainer.current_epoch)

        def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
            hooks.epoch_ends(module, trainer.current_epoch + 1)

        def on_train_end(self, trainer: Any, module: Any) -> None:
            hooks.training_ends()

        def __reduce__(self) -> tuple[Any, ...]:  # "ddp_spawn" pickles the callbacks
            return epoch_callback, (hooks,)

    return EpochCallback()
