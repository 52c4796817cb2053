"""What a recorder needs of the frameworks' training loops. A framework is imported only when its part is asked for."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


@contextmanager
def counters_kept(modules: Iterable[Any]) -> Iterator[None]:
    """Puts back the modules' plain numbers afterwards, such as a count of passes that a schedule depends on."""
    stores: list[dict[str, Any]] = [module.__dict__ for module in modules]
    saved = [{key: value for key, value in store.items() if type(value) in (int, float)} for store in stores]
    try:
        yield
    finally:
        for store, numbers in zip(stores, saved, strict=True):
            store.update(numbers)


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
