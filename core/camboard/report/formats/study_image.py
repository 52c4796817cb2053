"""A study's image as files beside study.json: its 8-bit pixels, and a deep gray image's own values."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from camboard.data.image_formats.decoded import Decoded
from camboard.data.images import MAX_BYTES, Photo, decode_photo, png_bytes
from camboard.data.windowing import RawPixels, Window
from camboard.errors import InputError
from camboard.explain.asked import Reference
from camboard.util.files import check_size
from camboard.util.versioned import StoredValue

IMAGE_NAME = "study-image.png"
VALUES_NAME = "study-values.npy"


class ValuesEntry(StoredValue):
    """How to read study-values.npy. A recipe that takes a file's own values needs them to give its maps again."""

    window: Window
    inverted: bool = False
    no_data: tuple[float, float] | None = None


class ImageEntry(StoredValue):
    """The study's image: where its copy lies, and how to tell that it is the right one."""

    name: str  # of the original image
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*\.png$")] = IMAGE_NAME  # beside the study, never a path
    sha256: str  # of its pixels
    changes: tuple[str, ...] = ()  # what was done to the original when it was read
    values: ValuesEntry | None = None
    four_channels: Reference | None = None  # only if one of the study's models takes four

    @classmethod
    def of(cls, photo: Photo, with_fourth: bool = False) -> "ImageEntry":
        """The entry for this photo."""
        raw, values = photo.raw, None
        if raw and photo.window and raw.values.ndim == 2:  # no recipe can be given deep colour
            no_data = raw.no_data if raw.no_data and np.isfinite(raw.no_data).all() else None
            values = ValuesEntry(window=photo.window, inverted=raw.inverted, no_data=no_data)
        four = Reference.of(photo) if with_fourth and photo.four_channels else None
        return cls(name=photo.name, sha256=photo.digest, changes=photo.changes, values=values, four_channels=four)


def image_files(photo: Photo) -> dict[str, bytes]:
    """The files that `ImageEntry.of(photo)` speaks of. Raises InputError if one would be too large to read again."""
    files = {IMAGE_NAME: png_bytes(photo.image)}
    if photo.raw and ImageEntry.of(photo).values:
        np.save(buffer := io.BytesIO(), photo.raw.values)
        files[VALUES_NAME] = buffer.getvalue()
    check_size(f"The study's copy of {photo.name}", sum(map(len, files.values())), MAX_BYTES)
    return files


def read_image(entry: ImageEntry, read: Callable[[str], bytes]) -> Photo:
    """The photo as it was when the study was made. `read` gives the bytes of a file beside the study."""
    photo = replace(decode_photo(read(entry.file), entry.file), name=entry.name, changes=entry.changes)
    if entry.four_channels:
        photo = replace(photo, four_channels=entry.four_channels.photo.four_channels)
    if entry.values is None:
        return photo
    stored = decode_photo(read(VALUES_NAME), VALUES_NAME)
    values = stored.raw.values if stored.raw else np.asarray(stored.image.convert("L"))
    if values.shape != photo.image.size[::-1] or not entry.values.window.low < entry.values.window.high:
        raise InputError(f"{VALUES_NAME} does not belong to this study.")
    raw = RawPixels(values, entry.values.inverted, entry.values.no_data, stated=entry.values.window)
    return replace(photo, source=Decoded(raw), window=entry.values.window)
