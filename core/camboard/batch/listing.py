"""Finds and reads a folder's images for a batch."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from camboard.batch.image_set import ImageItem, ImageLabel, ImageSet, Scan
from camboard.batch.splits import Place, kind_of_split, places_of, split_of_folder
from camboard.data import image_formats
from camboard.data.images import MAX_BYTES, VOLUME_SUFFIXES, value_range
from camboard.data.windowing import ValueRange, Window
from camboard.errors import InputError
from camboard.util.arrays import digest
from camboard.util.files import file_stamp, read_bytes
from camboard.util.output_folder import own_files
from camboard.util.progress import Progress

NOT_AN_IMAGE = "It is not an image that camboard can read."
AN_ANNOTATION = "It is a mask or a label, by its name or its folder."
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


def unreadable(skipped: Mapping[str, str]) -> dict[str, str]:
    """Those of a batch's skipped files that were meant as images, each with its reason."""
    return {name: why for name, why in skipped.items() if why not in (NOT_AN_IMAGE, AN_ANNOTATION)}


class FolderImages(ImageSet):
    """The image files in a folder. Each is named by its path within the folder, and labelled by its subfolders."""

    folder: Path

    def __init__(self, folder: Path) -> None:
        self.name, self.folder = folder.resolve().name, folder
        self._paths: dict[str, Path] = {}
        self._places: dict[str, Place] = {}
        self._labels: dict[str | None, ImageLabel] = {}
        self._windows: dict[str, Window] = {}

    def scan(self, window: Window | None, progress: Progress) -> Scan:
        """Lists the folder, and stamps each image by its bytes. Only files of more than 8 bits are decoded."""
        listing = list_folder(self.folder)
        if not listing.images:
            raise InputError(f"{self.folder} holds no images.")
        own = split_of_folder(self.folder) or ""
        self._places = places = places_of(listing.images, by_file_names=kind_of_split(own) in (None, "train"))
        for name in [name for name, place in places.items() if place.is_annotation]:
            listing.others[name] = AN_ANNOTATION
            del listing.images[name]
        self._labels = _labels_of({place.label for place in places.values() if not place.is_annotation})
        hashes: dict[str, str | None] = dict.fromkeys(listing.images)
        ranges: dict[str, ValueRange] = {}
        for at, (name, path) in enumerate(listing.images.items()):
            progress(f"Reading {at} of {len(hashes)} images", 0)
            try:
                data = read_bytes(path, MAX_BYTES)
                # Another folder can change what this image's folders mean.
                hashes[name] = f"{hashlib.sha256(data).hexdigest()} {places[name].label}"
                if found := value_range(data, name):
                    ranges[name] = found
            except InputError:  # the batch lists it as skipped when its turn comes
                continue
        scan = Scan.of(hashes, ranges, window, listing.others)
        self._paths, self._windows = listing.images, scan.windows
        splits = {name: split for name in hashes if (split := places[name].split)}
        if not splits and kind_of_split(own) == "train":
            splits = dict.fromkeys(hashes, own)
        return replace(scan, splits=splits)

    def read(self, names: Collection[str], skipped: dict[str, str]) -> Iterator[ImageItem]:
        """Reads each file's bytes. Decoding them is left to whoever computes their rows."""
        for name in names:
            try:
                data = read_bytes(self._paths[name], MAX_BYTES)
            except InputError as error:
                skipped[name] = str(error)
            else:
                yield ImageItem(name, data, self._windows.get(name), self._labels[self._places[name].label])


def _labels_of(folders: set[str | None]) -> dict[str | None, ImageLabel]:
    """Folders from 0 up to 9 are indices too. Past that, training sorts them as texts, with 10 before 2."""
    are_indices = 1 < len(folders) <= 10 and folders - {None} == set(map(str, range(len(folders - {None}))))
    return {one: ImageLabel(one, int(one) if one and are_indices else None) for one in folders}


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


def tree_stamp(*paths: Path | None) -> str:
    """A text that changes when one of these files does, or any file in these folders. It reads none of them."""
    files = [
        file for path in paths if path for file in ([one for one, _ in _walk(path, ())] if path.is_dir() else [path])
    ]
    return digest([(str(file), file_stamp(file)[:2]) for file in files])
