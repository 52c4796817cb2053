"""Reads whatever a user gives as images: one or many, as files, PIL images, tensors or arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camboard.data.images import Photo, photo_of_array
from camboard.data.tensors import as_array, is_tensor
from camboard.data.windowing import Window, shared_windows
from camboard.errors import InputError
from camboard.samples import PREFIX, photo_from
from camboard.util.text import distinguishing_folders, numbered_apart

MOST_IMAGES = 256
MOST_PIXELS = 600_000_000  # of all images together, which stay in memory with their result
TOO_MANY_IMAGES = (
    f"A comparison takes up to {MOST_IMAGES} images and {MOST_PIXELS // 10**6} megapixels. "
    "For more, use camboard batch, or run_batch in Python."
)


def photos_from(images: Any, window: Window | None = None) -> tuple[Photo, ...]:
    """The photos for one image, a batch, a list of either, or a dict of images by name.

    Images with more than 8 bits share one window. Files of one name are told apart by their folders.
    """
    sources: list[tuple[str | None, Any]] = []
    for named in _one_by_one(images):
        sources.append(named)
        if len(sources) > MOST_IMAGES:
            raise InputError(TOO_MANY_IMAGES)
    if not sources:
        raise InputError("Give at least one image.")
    folders = distinguishing_folders([_path_of(source) for _, source in sources])
    photos, pixels = [], 0
    for number, ((name, source), folder) in enumerate(zip(sources, folders, strict=True), 1):
        unnamed = f"image {number}" if len(sources) > 1 else "image"
        photo = one_photo(source, name or unnamed, window)
        name = name or (unnamed if photo.name == "image" else folder + photo.name)
        photos.append(photo if photo.name == name else replace(photo, name=name))
        if (pixels := pixels + photo.image.width * photo.image.height) > MOST_PIXELS:
            raise InputError(TOO_MANY_IMAGES)
    return tuple(photos) if window else under_one_window(photos)


def single_photo(image: Any, window: Window | None = None) -> Photo:
    """The photo for a task that takes only one. A batch of one will do."""
    photos = photos_from(image, window)
    if len(photos) > 1:
        raise InputError(f"This takes one image, not {len(photos)}.")
    return photos[0]


def one_photo(source: Any, name: str, window: Window | None = None) -> Photo:
    """The photo for one unbatched image. `name` is for a tensor or an array, which has none of its own."""
    return photo_of_array(as_array(source), name, window) if is_tensor(source) else photo_from(source, window)


def under_one_window(photos: Sequence[Photo]) -> tuple[Photo, ...]:
    """The photos, with those of more than 8 bits under one window, so that a value is the same gray in each."""
    _, windows = shared_windows({at: photo.raw.value_range for at, photo in enumerate(photos) if photo.raw})
    return tuple(
        photo if windows.get(at) == photo.window else photo.with_window(windows[at]) for at, photo in enumerate(photos)
    )


def with_unique_photo_names(photos: Sequence[Photo]) -> tuple[Photo, ...]:
    """The photos, with a number after any name that an earlier one has."""
    names = numbered_apart([photo.name for photo in photos])
    return tuple(
        photo if photo.name == name else replace(photo, name=name) for photo, name in zip(photos, names, strict=True)
    )


def _one_by_one(images: Any, name: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yields each single image, with the name that the user gave it if they did."""
    if is_tensor(images) and len(images.shape) == 4:
        for number, image in enumerate(as_array(images), 1):
            yield f"{name} {number}" if name and len(images) > 1 else name, image
    elif is_tensor(images) and len(images.shape) > 4:
        raise InputError(f"A batch of images has four axes, and this has the shape {tuple(images.shape)}.")
    elif _is_label(images):
        raise InputError(
            "Among the images is a number or a row of numbers, as in a DataLoader's (images, labels). "
            "Give the images alone, and the labels as `classes`."
        )
    elif is_tensor(images) or isinstance(images, str | bytes | os.PathLike | Image.Image | Photo):
        yield name, images
    elif isinstance(images, Mapping):
        for key, image in images.items():
            yield from _one_by_one(image, str(key))
    elif isinstance(images, Iterable):
        for image in images:
            yield from _one_by_one(image, name)
    elif hasattr(images, "__getitem__") and hasattr(images, "__len__"):
        raise InputError("For a whole Dataset, use run_batch. To compare a few of its images, give them as a list.")
    else:
        yield name, images


def _is_label(value: Any) -> bool:
    return isinstance(value, int | float | np.number) or (is_tensor(value) and len(value.shape) < 2)


def _path_of(source: Any) -> Path | None:
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", None)
    return Path(os.fsdecode(path)).absolute() if path and not str(path).startswith(PREFIX) else None
