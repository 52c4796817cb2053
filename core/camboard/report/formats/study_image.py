"""A study's image as files beside study.json: its 8-bit pixels, and a deep gray image's or a tensor's own values."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from camboard.data.image_formats.decoded import Decoded
from camboard.data.images import MAX_BYTES, Photo, decode_photo, decode_tensor, png_bytes
from camboard.data.windowing import RawPixels, Window
from camboard.errors import InputError
from camboard.explain.asked import Reference
from camboard.util.arrays import npy_bytes
from camboard.util.files import check_size
from camboard.util.versioned import StoredValue


class ValuesEntry(StoredValue):
    """How to read an image's .npy file. A recipe that takes a file's own values needs them to give its maps again."""

    window: Window
    inverted: bool = False
    no_data: tuple[float, float] | None = None


class ImageEntry(StoredValue):
    """One of a study's images: where its copy lies, and how to tell that it is the right one."""

    name: str  # of the original image
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*\.png$")] = "study-image.png"  # beside the study, never a path
    sha256: str  # of its pixels
    changes: tuple[str, ...] = ()  # what was done to the original when it was read
    values: ValuesEntry | None = None
    is_tensor: bool = False  # the .npy file is the models' input, and the PNG only pictures it
    four_channels: Reference | None = None  # only if one of the study's models takes four

    @property
    def files(self) -> list[str]:
        """The names of its files: the PNG, and then the .npy file if it has one."""
        number = "".join(re.findall(r"^study-image(-\d+)\.png$", self.file))
        return [self.file, f"study-values{number}.npy"] if self.values or self.is_tensor else [self.file]

    def numbered(self, number: int) -> "ImageEntry":
        """The entry with the file names of the first, the second or a later image in a folder."""
        return self.model_copy(update={"file": f"study-image-{number}.png" if number > 1 else "study-image.png"})


def stored_image(photo: Photo, with_fourth: bool = False) -> tuple[ImageEntry, list[bytes]]:
    """A photo's entry, and the content of each of its `files`. Raises InputError if they are too large to read."""
    raw, values, files = photo.raw, None, [png_bytes(photo.image)]
    if raw and photo.window and raw.values.ndim == 2:  # no recipe can be given deep colour
        no_data = raw.no_data if raw.no_data and np.isfinite(raw.no_data).all() else None
        values = ValuesEntry(window=photo.window, inverted=raw.inverted, no_data=no_data)
        files.append(npy_bytes(raw.values))
    elif photo.tensor:
        files.append(npy_bytes(photo.tensor.array))
    check_size(f"The study's copy of {photo.name}", sum(map(len, files)), MAX_BYTES)
    entry = ImageEntry(
        name=photo.name,
        sha256=photo.digest,
        changes=photo.changes,
        values=values,
        is_tensor=photo.tensor is not None,
        four_channels=Reference.of(photo) if with_fourth and photo.four_channels else None,
    )
    return entry, files


def read_image(entry: ImageEntry, read: Callable[[str], bytes]) -> Photo:
    """The photo as it was when the study was made. `read` gives the bytes of a file beside the study."""
    last_file = entry.files[-1]
    if entry.is_tensor:
        return replace(decode_tensor(read(last_file), last_file), name=entry.name)
    photo = replace(decode_photo(read(entry.file), entry.file), name=entry.name, changes=entry.changes)
    if entry.four_channels:
        photo = replace(photo, four_channels=entry.four_channels.photo.four_channels)
    if entry.values is None:
        return photo
    stored = decode_photo(read(last_file), last_file)
    values = stored.raw.values if stored.raw else np.asarray(stored.image.convert("L"))
    if values.shape != photo.image.size[::-1] or not entry.values.window.low < entry.values.window.high:
        raise InputError(f"{last_file} does not belong to this study.")
    raw = RawPixels(values, entry.values.inverted, entry.values.no_data, stated=entry.values.window)
    return replace(photo, source=Decoded(raw), window=entry.values.window)
