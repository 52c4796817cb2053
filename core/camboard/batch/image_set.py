"""What a batch needs of its images, whether they are a folder's files or a Dataset's examples."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from camboard.data.images import Photo, decode_photo
from camboard.data.labels import Labels
from camboard.data.windowing import ValueRange, Window, shared_windows
from camboard.errors import InputError
from camboard.util.arrays import Array, digest
from camboard.util.progress import Progress

_SAME_PROPORTIONS = 0.03


@dataclass(frozen=True)
class ImageLabel:
    """What an image is known to show."""

    name: str | None = None  # its subfolder, or the name that a Dataset gives its class
    index: int | None = None  # as a Dataset gave it
    class_count: int | None = None  # how many classes that Dataset names, if it names them

    def index_in(self, labels: Labels) -> int | None:
        """Which of a model's classes it is, or None if the model does not know it.

        The innermost of the image's folders that is named after a class decides. Failing that, the Dataset's index
        counts if the Dataset names no classes, or if the model names none and has as many classes as the Dataset.
        """
        if (name := self.name_in(labels)) is not None:
            return labels.index(f"label:{name}")
        unnamed = self.class_count is None or (self.class_count == len(labels) and not labels.source)
        return self.index if unnamed and self.index is not None and 0 <= self.index < len(labels) else None

    @property
    def number(self) -> float | None:
        """What a regression should give for the image, if the label is a number."""
        with contextlib.suppress(ValueError):
            number = float(self.name or "") if self.index is None else self.index
            return number if math.isfinite(number) else None
        return None

    def name_in(self, labels: Labels) -> str | None:
        """The name itself, or else the innermost of its folders, that is one of a model's classes."""
        for name in (self.name, *reversed(self.name.split("/"))) if self.name else ():
            with contextlib.suppress(InputError):
                labels.index(f"label:{name}")
                return name
        return None


@dataclass(frozen=True, eq=False)
class ObjectMask:
    """Where the object is in one image."""

    values: Array  # booleans over the whole image, at any size
    proportions: float | None  # the width over the height of the image that it was drawn on, if that is known
    is_bare: bool = False  # its file does not say which way up it is
    miniature: Array | None = None  # of a picture that has many shades, and so may be the photo itself

    def for_size(self, size: tuple[int, int]) -> Array | None:
        """The values, unless the mask was drawn on an image of another shape than this (width, height)."""
        fits = self.proportions is None or abs(self.proportions * size[1] / size[0] - 1) < _SAME_PROPORTIONS
        return self.values if fits else None


@dataclass(frozen=True)
class ImageItem:
    """One image with its label, in a form that can be sent to a worker."""

    name: str
    content: bytes | Photo  # a file that is not yet decoded, or an image from memory
    window: Window | None = None  # for an image with more than 8 bits
    label: ImageLabel = ImageLabel()
    mask: ObjectMask | None = None
    mask_doubt: str | None = None  # why it has none, although one was found

    def photo(self) -> Photo:
        """The image under its window. Raises InputError if it cannot be read."""
        if isinstance(self.content, Photo):
            return self.content.with_window(self.window) if self.window else self.content
        return decode_photo(self.content, self.name.rsplit("/", 1)[-1], self.window)

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes: the file's length, or four for each decoded pixel."""
        if isinstance(self.content, Photo):
            return 4 * self.content.image.width * self.content.image.height
        return len(self.content)


@dataclass(frozen=True)
class Scan:
    """What reading every image once has shown."""

    window: Window | None  # shared by the images with more than 8 bits; None if there are none
    windows: dict[str, Window]  # by image, for those that need one
    stamps: dict[str, str]  # by image, in order: changes whenever its pixels could, so that its rows are made again
    left_out: dict[str, str]  # what is not an image, each with the reason
    notices: Sequence[str] = ()
    splits: dict[str, str] = field(default_factory=dict)  # by image, for those that are in one
    groups: dict[str, dict[str, str]] = field(default_factory=dict)  # by image, its values in the metadata's columns
    masks: dict[str, Array] = field(default_factory=dict)  # those of a few images, to show how they were read

    @property
    def columns(self) -> list[str]:
        """The names of the metadata's columns."""
        return list(next(iter(self.groups.values()), ()))

    @classmethod
    def of(
        cls,
        hashes: Mapping[str, str | None],
        ranges: Mapping[str, ValueRange],
        given: Window | None,
        left_out: dict[str, str],
    ) -> "Scan":
        """Chooses the windows from the deep images' `ranges`, unless the user has `given` one."""
        window, windows = shared_windows(ranges, given)
        stamps = {name: digest(found, str(windows.get(name)))[:32] for name, found in hashes.items()}
        return cls(window, windows, stamps, left_out)


class ImageSet(ABC):
    """The images of a batch. They are read twice, so that they need never all be in memory."""

    name: str  # for the report
    folder: Path | None = None  # where they lie, if they are files

    @abstractmethod
    def scan(self, window: Window | None, progress: Progress) -> Scan:
        """Reads every image once. `window` is the user's own, if they gave one. Raises InputError if there is none."""

    @abstractmethod
    def read(self, names: Collection[str], skipped: dict[str, str]) -> Iterator[ImageItem]:
        """Yields these of the scanned images. One that cannot be read is added to `skipped`, with the reason."""
