"""What a recorder needs of the frameworks' training loops. A framework is imported only when its part is asked for."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from camboard.util.arrays import Array


class EpochHooks(NamedTuple):
    """What a callback calls. The first two get the model, and the number of epochs that it has finished."""

    first_epoch_begins: Callable[[Any, int], None]
    epoch_ends: Callable[[Any, int], None]
    training_ends: Callable[[], object]


def is_first_rank() -> bool:
    """Whether this process is the first of a distributed training, or the only one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    if task := config.get("task"):
        first = "chief" if "chief" in config.get("cluster", {}) else "worker"
        return (task.get("type"), task.get("index", 0)) == (first, 0)
    return os.environ.get("RANK", "0") == "0"


def keras_callback(hooks: EpochHooks) -> Any:
    """A callback for `model.fit`."""
    from camboard.models.backends.keras3.training import EpochCallback

    return EpochCallback(hooks)


def lightning_callback(hooks: EpochHooks) -> Any:
    """A callback for Lightning's `Trainer`."""
    from camboard.models.backends.pytorch.training import epoch_callback

    return epoch_callback(hooks)


def write_picture(writer: Any, tag: str, pixels: Array, step: int) -> None:
    """Gives (height, width, 3) bytes to a TensorBoard writer of PyTorch's or of TensorFlow's."""
    if hasattr(writer, "add_image"):
        writer.add_image(tag, pixels, step, dataformats="HWC")
    else:
        with writer.as_default():
            sys.modules["tensorflow"].summary.image(tag, pixels[None], step)
