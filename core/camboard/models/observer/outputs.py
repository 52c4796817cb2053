"""Notes the heatmaps that a script makes, however they leave it: shown, saved, printed, or left in a variable.

Anything that is laid out like a picture counts, once a model has been called, unless it is only the photo itself.
"""

import contextlib
import functools
import json
import os
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.tensors import as_array, channels_first, is_tensor, order_of
from camboard.models.loading.spec import KERAS_SUFFIXES, WEIGHT_SUFFIXES
from camboard.models.observer.log import Log, Output, users_line
from camboard.util.arrays import Array, fingerprint
from camboard.util.files import content_digest

_MOST_OUTPUTS, _MOST_FILES, _MOST_FILE_BYTES = 64, 16, 50_000_000
_SIDE, _COMPARED_SIDE = 192, 24  # pixels of a picture as it is kept, and as it is compared with a photo
_SAME_PHOTO = 0.995  # the correlation above which a picture is the photo, and has no map on it
_MAP_NAME = re.compile(r"cam(?!e)|heat|map|salien|attribution|overlay", re.IGNORECASE)
_WEIGHT_FILES = (*WEIGHT_SUFFIXES, *KERAS_SUFFIXES)
_DATED_FILES = (".pdf", ".svg", ".eps", ".log", ".npz", ".zip")  # they hold the time, and so always differ
_PICTURE_FILES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif")


class OutputWatcher:
    """Collects a script's outputs for its log. Each library's patches are applied once the script has imported it."""

    def __init__(self, log: Log) -> None:
        self._log, self._busy, self._start = log, False, time.time()
        self._read: dict[Path, None] = {}
        self._loaded: dict[Path, str | None] = {}  # each file of weights, with its digest when it was first read
        self._written: dict[Path, str] = {}  # with the line that opened each

    def install(self) -> None:
        """Starts watching what needs no import: NumPy, `print`, and the files that are opened."""
        for name in ("save", "savetxt", "savez", "savez_compressed"):
            setattr(np, name, self.noting(getattr(np, name), f"np.{name}"))
        sys.modules["builtins"].print = self.noting(print, "print")  # type: ignore[attr-defined]
        sys.addaudithook(self._opened)

    def noting(self, function: Callable[..., Any], how: str) -> Callable[..., Any]:
        """Wraps a function so that the last picture among its arguments is noted. What it calls in turn is not."""

        @functools.wraps(function)
        def noted(*args: Any, **kwargs: Any) -> Any:
            # contourf and the like take the coordinates first, and np.savez takes many arrays.
            found = [picture for value in (*args, *kwargs.values()) for picture in self._pictures(value)]
            for picture in found if "save" in how else found[-1:]:
                self._add(picture, how, users_line())
            with self._ignoring():
                return function(*args, **kwargs)

        return noted

    def ignored(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function so that nothing is noted of it. A saved figure's pictures were noted as they were drawn."""
        return functools.wraps(function)(lambda *args, **kwargs: self._ignoring()(function)(*args, **kwargs))

    def reading(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function that reads the image file named first, and that Python cannot see opening it."""

        @functools.wraps(function)
        def read(*args: Any, **kwargs: Any) -> Any:
            self._opened("open", (args[0] if args else None, "r", os.O_RDONLY))
            return function(*args, **kwargs)

        return read

    def finish(self, variables: Mapping[str, Any]) -> None:
        """Reads the files that the script wrote in other ways, and then drops each output that is only a photo."""
        for path, line in list(self._written.items())[-_MOST_FILES:]:
            content = None  # A file of another kind counts as not seen.
            with contextlib.suppress(Exception):
                with self._ignoring():
                    content = _content(path)
                for picture in self._pictures(content):
                    self._add(picture, path.name, line)
            if content is None and path.suffix.lower() not in (*_DATED_FILES, *_WEIGHT_FILES):
                self._log.unread_files[path.name] = self._digest(path) or ""
        self._log.rewritten = [path.name for path, then in self._loaded.items() if then and then != self._digest(path)]
        self._log.loaded = {path: then for path, then in self._loaded.items() if _is_older(path, self._start)}
        read = list(self._read)[-_MOST_FILES:]
        self._log.loaded |= {path: self._digest(path) for path in read if _is_older(path, self._start)}
        photos = list(map(_small_copy, self._log.photos))
        for path in read:
            with contextlib.suppress(Exception), self._ignoring():
                photos.append(_small_copy(np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1)))
        self._drop_photos(photos)
        if not self._log.outputs:
            for name, value in list(variables.items()):
                for picture in self._pictures(value) if _MAP_NAME.search(name) else ():
                    self._add(picture, f"the variable {name}", "")
            self._drop_photos(photos)
        self._log.photos.clear()

    def _drop_photos(self, photos: list[Array]) -> None:
        self._log.outputs[:] = [one for one in self._log.outputs if not _is_one_of(_small_copy(one.picture), photos)]

    @contextlib.contextmanager
    def _ignoring(self) -> Iterator[None]:
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def _digest(self, path: Path) -> str | None:
        with self._ignoring():
            return content_digest(path) if path.is_file() else None

    def _opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self._busy or not isinstance(arguments[0], str | os.PathLike):
            return
        path = Path(arguments[0]).absolute()
        if not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            if path.suffix.lower() in _PICTURE_FILES and path not in self._written:
                self._read[path] = None
            elif path.suffix.lower() in _WEIGHT_FILES and path not in self._loaded:
                self._loaded[path] = self._digest(path)
        elif self._log.events:
            self._written[path] = users_line()

    def _pictures(self, value: Any, depth: int = 0) -> Iterator[Array]:
        """The pictures in a value, each as (channels, height, width). A large dict, such as a checkpoint, has none."""
        if self._busy or not self._log.events:
            return
        if isinstance(value, Image.Image) or (is_tensor(value) and len(value.shape) >= 2):
            with contextlib.suppress(Exception):  # as for a tensor without values
                if isinstance(value, Image.Image):
                    array = np.asarray(value.convert("RGB") if value.mode == "P" else value)
                else:
                    array = as_array(value)
                yield from _as_pictures(array.squeeze())
        elif isinstance(value, Mapping | list | tuple) and len(value) <= _MOST_FILES and not depth:
            for key, one in value.items() if isinstance(value, Mapping) else enumerate(value):
                if not str(key).endswith("weight"):
                    yield from self._pictures(one, 1)

    def _add(self, picture: Array, how: str, line: str) -> None:
        if len(self._log.outputs) >= _MOST_OUTPUTS:
            self._log.outputs.pop()  # so that the first ones and the very last are kept
        scale = min(1, _SIDE / max(picture.shape[1:]))
        size = max(1, round(picture.shape[2] * scale)), max(1, round(picture.shape[1] * scale))
        kept = _resized(picture[2::-1] if how.startswith("cv2") and len(picture) > 2 else picture[:3], size)
        self._log.outputs.append(Output(how, line, fingerprint(np.nan_to_num(picture)), kept))


def _as_pictures(array: Array) -> Iterator[Array]:
    """The array if it is one picture, or the first few if it is a batch of them."""
    if array.dtype.kind not in "fiub" or array.ndim not in (2, 3, 4) or min(sorted(array.shape)[-2:]) < 3:
        return
    is_colour = array.ndim == 3 and min(array.shape[0], array.shape[2]) in (3, 4)
    if array.ndim == 2 or is_colour:
        picture = channels_first(array, order_of(array.shape))
        if max(picture.shape[1:]) <= 8 * min(picture.shape[1:]):  # or it is a table, such as a batch's scores
            yield picture.astype(np.float32)
    elif len(array) <= _MOST_FILES:  # more would be a layer's channels
        for one in array:
            yield from _as_pictures(one)


def _content(path: Path) -> Any:
    """What a file that the script wrote holds, if it is of a kind that can hold a map."""
    suffix = path.suffix.lower()
    if path.stat().st_size > _MOST_FILE_BYTES:
        return None
    if suffix in _PICTURE_FILES:
        return Image.open(path)
    if suffix in (".pkl", ".pickle"):
        return pickle.loads(path.read_bytes())  # The script made it a moment ago, in this very process.
    if suffix == ".json":
        content = json.loads(path.read_bytes())
        parts = content.values() if isinstance(content, dict) else [content]
        return [np.array(part) for part in parts if isinstance(part, list)]
    if suffix in (".csv", ".tsv", ".txt", ".dat"):
        text = path.read_text()
        values = np.genfromtxt(text.splitlines(), delimiter=next((mark for mark in ",\t" if mark in text), None))
        # A table with words in it is a log, whose times would differ. pandas leaves only the corner empty.
        return values[1:, 1:] if np.isnan(values).sum() == 1 else None if np.isnan(values).any() else values
    return None


def _resized(picture: Array, size: tuple[int, int]) -> Array:
    channels = (Image.fromarray(np.nan_to_num(channel).astype(np.float32)) for channel in picture)
    return np.stack([np.asarray(channel.resize(size, Image.Resampling.BOX)) for channel in channels])


def _small_copy(picture: Array) -> Array:
    return _resized(picture[:3], (_COMPARED_SIDE, _COMPARED_SIDE)).reshape(-1, _COMPARED_SIDE**2)


def _is_one_of(picture: Array, photos: list[Array]) -> bool:
    """Whether each of a picture's channels is one of a photo's, or its gray, on whatever scale."""
    with np.errstate(all="ignore"):
        for photo in photos:
            gray = np.average(photo, 0, (0.3, 0.59, 0.11)[: len(photo)])
            alike = np.corrcoef(picture, np.vstack([photo, gray]))[: len(picture), len(picture) :]
            if (np.nan_to_num(alike).max(1) > _SAME_PHOTO).all():
                return True
    return False


def _is_older(path: Path, start: float) -> bool:
    return path.is_file() and path.stat().st_mtime < start
