"""Finds the annotations in a folder or a file, and tells them from the photos that often lie among them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from camboard.batch.annotations.coco import read_coco
from camboard.batch.annotations.drawn_shapes import read_cvat, read_labelme, read_voc
from camboard.batch.annotations.mask_images import read_mask_image
from camboard.batch.annotations.shapes import MAX_LIST_BYTES, Annotation, reading
from camboard.batch.annotations.yolo import YoloFiles
from camboard.batch.image_set import ObjectMask
from camboard.batch.listing import list_folder
from camboard.batch.splits import ANNOTATION_FOLDER, MASK_ENDING, kind_of_split
from camboard.errors import InputError
from camboard.util.files import read_bytes
from camboard.util.text import listed

_FORMATS = "mask images, nor files of COCO, YOLO, Pascal VOC, LabelMe or CVAT"
TEXT_SUFFIXES = (".json", ".xml", ".txt", ".csv")
_HEAD_BYTES = 2000


class Annotations(NamedTuple):
    """The annotations of each kind, the most exact first, each by its own or its image's path."""

    pictures: dict[str, Annotation]
    shapes: dict[str, Annotation]
    yolo: dict[str, Annotation]


def read_annotations(path: Path) -> Annotations:
    """Finds the annotations without reading each. Raises InputError if there are none."""
    if path.is_file():
        is_cvat = path.suffix.lower() == ".xml"
        return Annotations({}, read_cvat(path) if is_cvat else _of_json(path, path.name, must_be_coco=True), {})
    if not path.is_dir():
        raise InputError(f"There are no masks at {str(path)!r}.")
    listing = list_folder(path)
    json_files, xml_files, text_files, tables = (
        [name for name in listing.others if name.lower().endswith(suffix)] for suffix in TEXT_SUFFIXES
    )
    shapes: dict[str, Annotation] = {}
    for name in json_files:
        shapes |= _of_json(path / name, name)
    for name in xml_files:
        shapes |= (
            _within(name, read_cvat(path / name))
            if _has(path / name, b"<annotations")
            else {name: partial(read_voc, path / name)}
        )
    yolo = YoloFiles([path / name for name in text_files])
    # CVAT and VOC have the same masks a second time, with a colour for each object.
    names = [name for name in listing.images if "SegmentationObject/" not in name] or list(listing.images)
    masks = [name for name in names if is_named_as_a_mask(f"{path.name}/{name}")]
    # Pictures that lie beside annotations are the photos, even if camboard cannot read those annotations.
    stems = {PurePosixPath(name).stem for name in names}
    others = (*json_files, *xml_files, *(one for one in (*text_files, *tables) if _is_about(one, stems)))
    kinds = Annotations(
        _pictures(listing.images, masks or ([] if others else names)),
        shapes,
        {name: partial(yolo.read, path / name) for name in text_files},
    )
    if not any(kinds):
        raise InputError(f"{path.name} holds no {_FORMATS}." + (f" It has {listed(others, 3)}." if others else ""))
    return kinds


def _pictures(paths: Mapping[str, Path], names: Sequence[str]) -> dict[str, Annotation]:
    """The masks that are pictures. Those of one photo, such as a_mask.png and a_mask_1.png, count together."""
    by_photo: dict[str, list[str]] = {}
    for name in names:
        by_photo.setdefault(MASK_ENDING.sub(r"_\1", name.rpartition(".")[0] or name), []).append(name)

    def together(own: Sequence[str]) -> ObjectMask:
        masks = [read_mask_image(paths[name]) for name in own]
        return replace(masks[0], values=np.any([one.values for one in masks], 0))

    return {own[0]: partial(together, own) for own in by_photo.values()}


def is_named_as_a_mask(name: str) -> bool:
    """Whether a picture's name or one of its folders says that it is a mask, and no nearer folder denies it."""
    path = PurePosixPath(name)
    telling = (part for part in path.parts[-2::-1] if ANNOTATION_FOLDER.fullmatch(part) or "image" in part.lower())
    return bool(MASK_ENDING.search(path.stem) or ANNOTATION_FOLDER.fullmatch(next(telling, "")))


def _is_about(name: str, stems: set[str]) -> bool:
    """Whether a text file or a table may hold annotations, unlike a readme or a list of classes."""
    return PurePosixPath(name).stem in stems or "annot" in name.lower()


def _has(path: Path, start: bytes) -> bool:
    with reading(path.name, "readable"), path.open("rb") as file:
        return start in file.read(_HEAD_BYTES)


def _of_json(path: Path, name: str, must_be_coco: bool = False) -> dict[str, Annotation]:
    """The annotations in a LabelMe or a COCO file. Any other JSON file has none."""
    data = read_bytes(path, MAX_LIST_BYTES)
    if b'"shapes"' in data and b'"imageWidth"' in data and not must_be_coco:
        return {name: partial(read_labelme, path)}
    has_objects = b'"bbox"' in data or b'"segmentation"' in data  # COCO's files of captions have neither
    if not must_be_coco and not (b'"annotations"' in data and b'"file_name"' in data and has_objects):
        return {}
    with reading(path.name, "a COCO file, with images and annotations"):
        found = read_coco(json.loads(data), path.name)
    return found if must_be_coco else _within(name, found)


def _within(file: str, found: dict[str, Annotation]) -> dict[str, Annotation]:
    """Puts each image under the split that its file is named for, or else its folder, to keep namesakes apart."""
    path = PurePosixPath(file)
    split = next((word for word in re.split(r"[_. -]", path.stem) if kind_of_split(word)), None)
    return {f"{split or path.parent}/{name}".removeprefix("./"): one for name, one in found.items()}
