"""Pretrained weights on their way: how far a download has come, and what to say when it fails."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from camboard.errors import InputError


@contextlib.contextmanager
def downloading(name: str, host: str, instead: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Keras raises a bare Exception
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(
            f"Could not download the weights of {name} from {host} ({reason}). "
            f"Check the connection or proxy and try again, or {instead}."
        ) from error


def bytes_arriving() -> int:
    """The size of the weight files being written just now. The three libraries share no progress hook."""
    from huggingface_hub.constants import HF_HUB_CACHE

    torch_home = Path(os.environ.get("TORCH_HOME") or Path.home() / ".cache/torch")
    keras_home = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras")
    places = ((Path(HF_HUB_CACHE), "*/blobs/*.incomplete"), (torch_home, "hub/checkpoints/*"), (keras_home, "models/*"))
    total = 0
    for path in (path for folder, pattern in places for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            stat = path.stat()
            total += stat.st_size * (time.time() - stat.st_mtime < 10)
    return total
