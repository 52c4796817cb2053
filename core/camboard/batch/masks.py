"""Where the object is in each of a batch's images: finds each image's mask or boxes, and scores a map against them."""

import functools
import io
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image

from camboard.batch.annotations.folder import TEXT_SUFFIXES, Annotations, is_named_as_a_mask, read_annotations
from camboard.batch.annotations.mask_images import miniature_of
from camboard.batch.annotations.shapes import Annotation
from camboard.batch.image_set import ImageItem, ImageSet, ObjectMask, Scan
from camboard.batch.listing import AN_ANNOTATION
from camboard.batch.schema import MASK_SIDE
from camboard.batch.splits import MASK_ENDING, are_of_other_splits, split_of_folder
from camboard.data.geometry import resized
from camboard.data.image_formats import HEADER_BYTES, kind_of
from camboard.data.images import Photo
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.similarity import on_photo
from camboard.util.arrays import Array, digest, relative_gap
from camboard.util.files import content_digest
from camboard.util.progress import Progress
from camboard.util.text import listed, without_folders

_MOST_SHOWN = 12
_MOST_NAMESAKES = 30  # a folder's name that more of them share does not tell them apart
_TURNED = (
    "Some photos are stored turned or mirrored, and their masks do not say whether they were drawn on the stored "
    "pixels or on the upright photo. Those are not used. Save the photos upright, without an orientation tag."
)
_A_COPY = "Some of the masks are only copies of their photos, and are not used."
_SAME_PICTURE = 0.1  # saving a photo again changes its miniature by a smaller share
_MOST_OF_THE_EDGE = 0.75  # with more of it, what was read as the object is the background
_SCORED_SIDE = 224


class MaskedImages(ImageSet):
    """Another set's images, each with its mask if it has one. An image whose mask changes is computed again."""

    def __init__(self, images: ImageSet, masks: Path) -> None:
        self.name, self.folder, self._images, self._masks = images.name, images.folder, images, masks
        self._matched: dict[str, Annotation] = {}

    def scan(self, window: Window | None, progress: Progress) -> Scan:
        """Also finds and reads every mask. Raises InputError if no image has one."""
        kinds, scan = read_annotations(self._masks), self._images.scan(window, progress)
        if self.folder:
            scan, kinds = _kept_apart(scan, kinds, self.folder.resolve(), self._masks.resolve())
        found: dict[str, Annotation] = {}
        own = [] if len(set(scan.splits.values())) > 1 else [split_of_folder(self.folder) or ""]
        for kind in kinds:
            kind = {key: one for key, one in kind.items() if not are_of_other_splits(own, key.split("/")[:-1])}
            found = {name: kind[key] for name, key in matched_names(scan.stamps, kind).items()} | found
        sampled, shown = list(found)[:: max(1, len(found) // _MOST_SHOWN)][:_MOST_SHOWN], {}
        stamps, problems, self._matched = dict(scan.stamps), {}, {}
        edges, has_object = [], False
        for name, annotation in found.items():
            progress("Reading the masks", 0)
            try:
                stamps[name] = digest(stamps[name], (mask := annotation()).values, mask.proportions)[:32]
                self._matched[name] = annotation
                edges.append(np.mean([mask.values[[0, -1]].mean(), mask.values[:, [0, -1]].mean()]))
                has_object |= bool(mask.values.any())
                if name in sampled:
                    shown[name] = resized(mask.values, MASK_SIDE, MASK_SIDE) > 0.5
            except InputError as error:
                problems[name] = without_folders(str(error))
        if not self._matched:
            masks = listed((name for kind in kinds for name in kind), 2) or "are only the photos themselves"
            names = f"The images are called {listed(scan.stamps, 2)}, and the masks {masks}."
            raise InputError(f"No image has a mask in {self._masks.name}. {next(iter(problems.values()), names)}")
        if np.mean(edges) > _MOST_OF_THE_EDGE or not has_object:
            what = "the object takes nearly all of the images' edges" if has_object else "there is no object"
            raise InputError(f"By the masks in {self._masks.name}, {what}. Save them as PNG, white on black.")
        notices = []
        if missing := [name for name in stamps if name not in self._matched and name not in problems]:
            notices.append(f"{len(missing)} of the {len(stamps)} images have no mask: {listed(missing, 3)}.")
        if problems:
            notices.append(f"The masks of {listed(problems, 3)} could not be used. {next(iter(problems.values()))}")
        return replace(scan, stamps=stamps, notices=[*scan.notices, *notices], masks=shown)

    def read(self, names: Collection[str], skipped: dict[str, str]) -> Iterator[ImageItem]:
        """Reads each image with its mask."""
        for item in self._images.read(names, skipped):
            yield _with_mask(item, self._matched[item.name]()) if item.name in self._matched else item


def _with_mask(item: ImageItem, mask: ObjectMask) -> ImageItem:
    """Where an image is stretched because its pixels are not square, a mask drawn on the file's own grid is too."""
    photo = item.content
    if isinstance(photo, bytes) and mask.is_bare and _is_turned_in_place(photo):
        return replace(item, mask_doubt=_TURNED)
    may_be_stretched = isinstance(photo, bytes) and kind_of(photo[:HEADER_BYTES]) in ("dicom", "tiff")
    if mask.miniature is not None or (mask.proportions and may_be_stretched):
        with suppress(InputError):  # the image's own turn reports that
            photo = item.photo()
    if (
        isinstance(photo, Photo)
        and mask.miniature is not None
        and relative_gap(mask.miniature, miniature_of(photo.image)) < _SAME_PICTURE
    ):
        return replace(item, mask_doubt=_A_COPY)
    if isinstance(photo, Photo) and photo.stored_size and mask.for_size(photo.stored_size) is not None:
        mask = replace(mask, proportions=photo.image.width / photo.image.height)
    return replace(item, mask=mask)


def _is_turned_in_place(data: bytes) -> bool:
    """Whether a photo's orientation tag moves its pixels and leaves its proportions, which then show no misfit."""
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        photo = Image.open(io.BytesIO(data))
        orientation = photo.getexif().get(ExifTags.Base.Orientation, 1)
        return orientation in (2, 3, 4) or (orientation in (5, 6, 7, 8) and abs(photo.width / photo.height - 1) < 0.03)
    return False


def matched_names(images: Collection[str], annotations: Collection[str]) -> dict[str, str]:
    """For each image that has one, the name of its annotation: the one whose path ends most like its own.

    Where the folders do not settle which of several namesakes is meant, there is none.

    >>> matched_names(["cat/1.jpg", "dog/1.jpg", "dog/2.jpg"], ["cat/1.png", "1.png", "2_mask.png"])
    {'cat/1.jpg': 'cat/1.png', 'dog/2.jpg': '2_mask.png'}
    """

    theirs = _Paths(annotations, lambda stem: {stem, MASK_ENDING.sub("", stem), _without_suffix(stem)})
    ours = _Paths(images, lambda stem: {stem})
    matched, folders = {}, {folder for image in images for folder in _backwards(image)[1:]}
    for image in images:
        stem, *own = _backwards(image)
        found = theirs.nearest(stem, image)
        # One that lies under the name of another image's folder belongs to an image that is gone.
        if found and ours.nearest(stem, found) == image and folders.intersection(_backwards(found)[1:]) <= set(own):
            matched[image] = found
    return matched


class _Paths:
    """Paths by each of the `forms` of their stems, and within those by their folders, so that a search is short."""

    def __init__(self, names: Collection[str], forms: Callable[[str], set[str]]) -> None:
        self._parts = {name: _backwards(name) for name in names}
        self._index: dict[tuple[str, int, str], list[str]] = {}
        for name, (stem, *folders) in self._parts.items():
            for form, (level, folder) in itertools.product(forms(stem), enumerate(["", *folders])):
                self._index.setdefault((form, level, folder), []).append(name)

    def nearest(self, stem: str, other: str) -> str | None:
        """The one path with this stem that shares the most folders with another. It is None if there is a tie."""
        folders = _backwards(other)[1:]
        lists = (self._index.get((stem, level, folder), []) for level, folder in enumerate(["", *folders]))
        scores = {
            # Trees often differ in one step only, as train/images/1.jpg and train/labels/1.txt do.
            name: (sum(map(str.__eq__, folders, self._parts[name][1:])), self._parts[name][0] == stem)
            for names in lists
            if len(names) <= _MOST_NAMESAKES
            for name in names
            if not are_of_other_splits(folders, self._parts[name][1:])
        }
        top = max(scores.values(), default=None)
        best = [name for name, score in scores.items() if score == top]
        return best[0] if len(best) == 1 else None


def _backwards(name: str) -> tuple[str, ...]:
    """A path's stem, and then its folders from the nearest on."""
    path = PurePosixPath(name.replace("\\", "/").casefold())
    return path.stem, *reversed(path.parts[:-1])


def _without_suffix(stem: str) -> str:
    """The stem of a name such as cat.jpg.json, without its image's suffix."""
    return PurePosixPath(stem).stem if "." in stem[-5:] else stem


def scores_against(cell: Cell, mask: Array) -> dict[str, float | bool]:
    """The map's share on the object, whether its peak is on it, and the object's share of what the model saw.

    The object's share is what the other two would be by chance. A blank map, or an object out of view, gives no scores.
    """
    values = on_photo(cell, (_SCORED_SIDE, _SCORED_SIDE))
    if values is None or not np.nansum(values):
        return {}
    inside, seen = resized(mask, _SCORED_SIDE, _SCORED_SIDE), np.isfinite(values)
    if not inside[seen].any():
        return {}
    at_peak = inside[values >= np.nanmax(values) * (1 - 1e-6)]  # an enlarged map is flat beside the image's edge
    share = float((values[seen] * inside[seen]).sum() / values[seen].sum())
    return {"on_object": share, "pointing": bool(at_peak.mean() >= 0.5), "object_area": float(inside[seen].mean())}


def _is_readable(annotation: Annotation) -> bool:
    with suppress(InputError):
        return annotation() is not None
    return False


def _kept_apart(scan: Scan, kinds: Annotations, folder: Path, masks: Path) -> tuple[Scan, Annotations]:
    """Makes each file either a photo or an annotation, so that no photo can be its own mask."""
    prefix = masks.relative_to(folder) if masks.is_relative_to(folder) else None

    def is_a_photo(name: str) -> bool:
        if (path := masks / name).is_relative_to(folder) and path.relative_to(folder).as_posix() in scan.stamps:
            # A folder of its own among the photos has masks. Elsewhere a mask must be named as one, and look it.
            return prefix in (None, Path()) and not (is_named_as_a_mask(name) and _is_readable(kinds.pictures[name]))
        return path.is_file() and path.stat().st_size in sizes and content_digest(path) in digests()

    sizes = {(folder / name).stat().st_size for name in scan.stamps if (folder / name).is_file()}
    digests = functools.cache(lambda: {content_digest(folder / name) for name in scan.stamps})
    kinds = kinds._replace(pictures={name: one for name, one in kinds.pictures.items() if not is_a_photo(name)})

    def within(names: Iterable[str]) -> set[str]:
        return {path.relative_to(folder).as_posix() for name in names if (path := masks / name).is_relative_to(folder)}

    own = within(kinds.pictures)
    stamps = {name: stamp for name, stamp in scan.stamps.items() if name not in own}
    left_out = {
        name: why
        for name, why in scan.left_out.items()
        if not (
            (folder / name).is_relative_to(masks) and (why == AN_ANNOTATION or name.lower().endswith(TEXT_SUFFIXES))
        )
    }
    return replace(scan, stamps=stamps, left_out=left_out), kinds
