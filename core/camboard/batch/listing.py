"""Finding a folder's images, and what must be known of all of them before the first is explained."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from camboard.data import image_formats
from camboard.data.images import MAX_BYTES, VOLUME_SUFFIXES, value_range
from camboard.data.windowing import ValueRange, Window, common_window
from camboard.errors import InputError
from camboard.util.arrays import digest
from camboard.util.files import read_bytes
from camboard.util.output_folder import own_files
from camboard.util.progress import Progress

NOT_AN_IMAGE = "It is not an image that camboard can read."
# A file with one of these names was meant as an image, so it gets the reader's own reason if it cannot be read.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif", ".dcm"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".jxl", ".tga", ".exr", ".dng", ".cr2", ".nef", ".psd", ".svg", *VOLUME_SUFFIXES),
)


@dataclass(frozen=True)
class Listing:
    """The files in a folder and its subfolders, each by its path within that folder."""

    images: dict[str, Path] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)  # each with the reason why it is left out


@dataclass(frozen=True)
class Scan:
    """What reading every image once has shown."""

    window: Window | None  # shared by the images with more than 8 bits; None if there are none
    windows: dict[str, Window]  # by image, for those that need one
    stamps: dict[str, str]  # by image: changes whenever its pixels could, so that its rows are made again


def list_folder(folder: Path) -> Listing:
    """Sorts a folder's files into images, told by their content, and the rest. Linked folders are followed.

    Hidden files, and those that camboard wrote, are passed over.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    listing = Listing()
    for path, problem in _walk(folder, ()):
        name = path.relative_to(folder).as_posix().encode(errors="backslashreplace").decode()
        if problem is None and _is_image(path):
            listing.images[name] = path
        else:
            listing.others[name] = problem or NOT_AN_IMAGE
    return listing


def scan_images(images: Mapping[str, Path], window: Window | None, progress: Progress) -> Scan:
    """Reads each file, to stamp it and to choose one window for all. `window` is the user's own, if they gave one.

    An image that is plainly on another scale than the rest keeps its own window, or it would be nearly black.
    """
    hashes: dict[str, str] = {}
    ranges: dict[str, ValueRange] = {}
    for at, (name, path) in enumerate(images.items()):
        progress(f"Reading {at} of {len(images)} images", 0)
        try:
            data = read_bytes(path, MAX_BYTES)
            hashes[name] = hashlib.sha256(data).hexdigest()
            if found := value_range(data, name):
                ranges[name] = found
        except InputError:  # the batch lists it as skipped when its turn comes
            continue
    shared = [found for found in ranges.values() if not found.is_unit] or list(ranges.values())
    given, window = window, (window or common_window(shared)) if shared else None
    windows = {name: given or found.window_beside(window) for name, found in ranges.items() if window}
    stamps = {name: digest(hashes.get(name), str(windows.get(name)))[:32] for name in images}
    return Scan(window, windows, stamps)


def _walk(folder: Path, parents: tuple[Path, ...]) -> Iterator[tuple[Path, str | None]]:
    """Yields each file in sorted order, and with a reason each thing that cannot be read as a file or a folder."""
    if (real := folder.resolve()) in parents or any(parent.is_relative_to(real) for parent in parents[:1]):
        yield folder, "It is a link to a folder that contains it."
        return
    try:
        names = sorted(set(os.listdir(folder)) - own_files(folder))  # noqa: PTH208
    except OSError as error:
        yield folder, f"This folder cannot be read: {error.strerror}."
        return
    for path in (folder / name for name in names if not name.startswith(".") and name != "__MACOSX"):
        if path.is_dir():
            yield from _walk(path, (*parents, real))
        else:
            yield path, None if path.is_file() else "It is a broken link, or not an ordinary file."


def _is_image(path: Path) -> bool:
    if path.name.lower().endswith(_IMAGE_SUFFIXES):
        return True
    try:
        with path.open("rb") as file:
            return image_formats.kind_of(file.read(image_formats.HEADER_BYTES)) is not None
    except OSError:
        return True  # so that the reason is given when it is read
