"""Where the object is in each of a batch's images: finds each image's mask or boxes, and scores a map against them."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from camboard.batch.annotations import Annotation, read_annotations
from camboard.batch.image_set import ImageItem, ImageSet, ObjectMask, Scan
from camboard.data.geometry import resized
from camboard.data.image_formats import HEADER_BYTES, kind_of
from camboard.data.images import Photo, decode_photo
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.similarity import on_photo
from camboard.util.arrays import Array, digest
from camboard.util.progress import Progress
from camboard.util.text import listed, without_folders

_MASK_ENDING = re.compile(r"[-_. ](masks?|seg|segmentation|gt|labels?)$", re.IGNORECASE)
_SCORED_SIDE = 224


class MaskedImages(ImageSet):
    """Another set's images, each with its mask if it has one. An image whose mask changes is computed again."""

    def __init__(self, images: ImageSet, masks: Path) -> None:
        self.name, self.folder, self._images, self._masks = images.name, images.folder, images, masks
        self._matched: dict[str, Annotation] = {}

    def scan(self, window: Window | None, progress: Progress) -> Scan:
        """Also finds and reads every mask. Raises InputError if no image has one."""
        annotations, scan = read_annotations(self._masks), self._images.scan(window, progress)
        if self.folder and (masks := self._masks.resolve()).is_relative_to(self.folder.resolve()):
            scan = _without_masks(scan, masks.relative_to(self.folder.resolve()), annotations)
        stamps, problems, self._matched = dict(scan.stamps), {}, {}
        for name, key in matched_names(scan.stamps, annotations).items():
            progress("Reading the masks", 0)
            try:
                stamps[name] = digest(stamps[name], (mask := annotations[key]()).values, mask.proportions)[:32]
                self._matched[name] = annotations[key]
            except InputError as error:
                problems[name] = without_folders(str(error))
        if not self._matched:
            names = f"The images are called {listed(scan.stamps, 2)}, and the masks {listed(annotations, 2)}."
            raise InputError(f"No image has a mask in {self._masks.name}. {next(iter(problems.values()), names)}")
        notices = []
        if missing := [name for name in stamps if name not in self._matched and name not in problems]:
            notices.append(f"{len(missing)} of the {len(stamps)} images have no mask: {listed(missing, 3)}.")
        if problems:
            notices.append(f"The masks of {listed(problems, 3)} could not be used. {next(iter(problems.values()))}")
        return replace(scan, stamps=stamps, notices=notices)

    def read(self, names: Collection[str], skipped: dict[str, str]) -> Iterator[ImageItem]:
        """Reads each image with its mask."""
        for item in self._images.read(names, skipped):
            yield _with_mask(item, self._matched[item.name]()) if item.name in self._matched else item


def _with_mask(item: ImageItem, mask: ObjectMask) -> ImageItem:
    """Where an image is stretched because its pixels are not square, a mask drawn on the file's own grid is too."""
    photo = item.content
    if isinstance(photo, bytes) and mask.proportions and kind_of(photo[:HEADER_BYTES]) in ("dicom", "tiff"):
        with suppress(InputError):  # the image's own turn reports that
            photo = decode_photo(photo, item.name, item.window)
    if isinstance(photo, Photo) and photo.stored_size and mask.for_size(photo.stored_size) is not None:
        mask = replace(mask, proportions=photo.image.width / photo.image.height)
    return replace(item, mask=mask)


def matched_names(images: Collection[str], annotations: Collection[str]) -> dict[str, str]:
    """For each image that has one, the name of its annotation: the one whose path ends most like its own.

    Where the folders do not settle which of several namesakes is meant, there is none.

    >>> matched_names(["cat/1.jpg", "dog/1.jpg", "dog/2.jpg"], ["cat/1.png", "1.png", "2_mask.png"])
    {'cat/1.jpg': 'cat/1.png', 'dog/2.jpg': '2_mask.png'}
    """

    def backwards(name: str) -> tuple[str, ...]:
        path = PurePosixPath(name.replace("\\", "/").casefold())
        return path.stem, *reversed(path.parts[:-1])

    by_stem: dict[str, list[str]] = {}
    for name in annotations:
        stem = backwards(name)[0]
        for form in {stem, _MASK_ENDING.sub("", stem), PurePosixPath(stem).stem if "." in stem[-5:] else stem}:
            by_stem.setdefault(form, []).append(name)
    namesakes: dict[str, list[str]] = {}
    for name in images:
        namesakes.setdefault(backwards(name)[0], []).append(name)

    def shared_folders(image: str, annotation: str) -> int:
        pairs = zip(backwards(image)[1:], backwards(annotation)[1:], strict=False)
        # Trees often differ in one step only, as train/images/1.jpg and train/labels/1.txt do.
        return sum(ours == theirs for ours, theirs in pairs)

    def the_best(scores: dict[str, tuple[int, bool]]) -> str | None:
        best = [name for name, score in scores.items() if score == max(scores.values())]
        return best[0] if len(best) == 1 else None

    matched = {}
    for stem, own in namesakes.items():
        for image in own:
            candidates = by_stem.get(stem, [])
            found = the_best({one: (shared_folders(image, one), backwards(one)[0] == stem) for one in candidates})
            if found and the_best({other: (shared_folders(other, found), True) for other in own}) == image:
                matched[image] = found
    return matched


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


def _without_masks(scan: Scan, place: Path, annotations: Collection[str]) -> Scan:
    """Takes the masks out of the images, where they lie in the images' own folder."""
    own = {(place / name).as_posix() for name in annotations} | {place.as_posix()}
    if place == Path():  # beside the images, only a name can tell a mask from a photo
        own = {name for name in own if name not in scan.stamps or _MASK_ENDING.search(PurePosixPath(name).stem)}
    stamps = {name: stamp for name, stamp in scan.stamps.items() if name not in own}
    left_out = {name: why for name, why in scan.left_out.items() if name not in own}
    return replace(scan, stamps=stamps, left_out=left_out)
