"""Tells how far a download of pretrained weights has come, and what to do when it fails."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path

from camboard.errors import InputError

_FRESH_SECONDS = 10  # a file that was written to this recently is taken to be downloading


@contextlib.contextmanager
def downloading(name: str, host: str, instead: str) -> Iterator[None]:
    """Turns any failure in the block into an InputError about the download. `instead` suggests another way."""
    try:
        yield
    except Exception as error:  # Keras raises a bare Exception
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise InputError(
            f"Could not download the weights of {name} from {host} ({reason}). {_advice(error)}, or {instead}."
        ) from error


def _advice(error: BaseException | None) -> str:
    """What to do, by the real cause, which the libraries often wrap in errors of their own."""
    while error is not None:
        status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "code", None)
        kind = type(error).__name__
        if status == 404 or kind == "RepositoryNotFoundError":  # the hub answers 401 for a model that does not exist
            return "The host has no such model, or it is private. Check its name"
        if status in (401, 403) or kind == "GatedRepoError":
            return "The host refuses access. If the model is gated, accept its terms there and run `hf auth login`"
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
            return "The download cannot be stored. Check that the disk has room and can be written to"
        error = error.__cause__ or error.__context__
    return "Check the connection or proxy and try again"


def bytes_arriving() -> int:
    """The size in bytes of the weight files that are being downloaded.

    Hugging Face, torchvision and Keras share no progress hook, so this looks for freshly written files in their caches.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    torch_home = Path(os.environ.get("TORCH_HOME") or Path.home() / ".cache/torch")
    keras_home = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras")
    places = ((Path(HF_HUB_CACHE), "*/blobs/*.incomplete"), (torch_home, "hub/checkpoints/*"), (keras_home, "models/*"))
    total = 0
    for path in (path for folder, pattern in places for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            stat = path.stat()
            if time.time() - stat.st_mtime < _FRESH_SECONDS:
                total += stat.st_size
    return total
