"""Reads an image's split and class from the folders that it lies in."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

_KINDS = {
    "train": "train(ing|val)?",
    "test": "test(ing)?|eval(uation)?|h[eo]ld.?out",
    "val": "val(id|idate|idation)?|dev",
}
_SPLITS = {kind: re.compile(rf"(?<![a-z])({words})(set|data|imgs?|images)?(?![a-z])") for kind, words in _KINDS.items()}
ALL = "all"  # in the place of a split's name, for all the images together
_MOST_SPLITS = 8  # among more folders, "bullet_train" and "test_tube" are classes
_LEAST_NAMED = 0.1  # of the files; fewer are stray ones, such as test.jpg
MASK_ENDING = re.compile(r"(?i)[-_. ](masks?|seg|segmentation|gt|labels?)([-_ ]\d{1,2})?$")
_PHOTO_FOLDER = re.compile(r"(?i)images?|imgs?|JPEGImages")
ANNOTATION_FOLDER = re.compile(r"(?i)labels?|masks?|annotations?|trimaps?|gt|ground[_ -]?truths?|segmentations?\w*")

Folders = tuple[str, ...]  # those that an image lies in, from the outermost


class Place(NamedTuple):
    """What an image's folders say of it."""

    split: str | None
    label: str | None  # its other folders, as in "pets/cat"
    is_annotation: bool  # it lies in a folder of masks beside that of the photos, or is named as a photo's mask


def kind_of_split(name: str) -> str | None:
    """Gives "train", "val" or "test" for a name such as "Validation" or "val_dir", and None for any other."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return next((kind for kind, pattern in _SPLITS.items() if pattern.search(words)), None)


def split_of_folder(folder: Path | None) -> str | None:
    """The split that a whole folder is, as pets/val and pets/val/images are."""
    path = folder.resolve() if folder else Path()
    is_within = _PHOTO_FOLDER.match(path.name) or path.name.casefold() == "data"
    is_plain = path.parent.name.isalpha() or path.parent.name.casefold().startswith("train")
    name = path.parent.name if is_within and is_plain else path.name
    return name if kind_of_split(name) else None


def are_of_other_splits(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    """Whether both lists of names have splits among them, and none of the same kind."""
    kinds = [set(map(kind_of_split, names)) - {None} for names in (ours, theirs)]
    return all(kinds) and not kinds[0] & kinds[1]


def places_of(names: Iterable[str], by_file_names: bool = True) -> dict[str, Place]:
    """The place of each image, by its path within the folder.

    >>> places_of(["Val/images/cat/1.jpg"]), places_of(["train/1.jpg", "car/2.jpg"])["train/1.jpg"].label
    ({'Val/images/cat/1.jpg': Place(split='Val', label='cat', is_annotation=False)}, 'train')
    """
    folders = _unfolded({name: tuple(name.split("/")[:-1]) for name in names})
    siblings = _subfolders(folders.values())
    are_splits = {parent: _are_splits(parent, siblings) for parent in siblings}
    has_photos = {parent: any(map(_PHOTO_FOLDER.fullmatch, own)) for parent, own in siblings.items()}

    def place(parts: Folders) -> Place:
        split, label, is_annotation = None, [], False
        for depth, part in enumerate(parts):
            its_split, rest = _split_and_rest(part)
            if (has_photos[parts[:depth]] or its_split) and ANNOTATION_FOLDER.fullmatch(rest):
                is_annotation = True
            elif are_splits[parts[:depth]] and not _PHOTO_FOLDER.fullmatch(part):
                split = split or part
            elif not _PHOTO_FOLDER.fullmatch(part) and part != split:
                label.append(part)
        return Place(split, "/".join(label) or None, is_annotation)

    by_folder = {parts: place(parts) for parts in set(folders.values())}
    stems = {name: name.rpartition(".")[0] for name in folders}
    every_stem = set(stems.values())
    masks = {
        name for name, stem in stems.items() if MASK_ENDING.search(stem) and MASK_ENDING.sub("", stem) in every_stem
    }
    places = {
        name: by_folder[parts]._replace(is_annotation=True) if name in masks else by_folder[parts]
        for name, parts in folders.items()
    }
    has_splits = any(one.split for one in by_folder.values())
    return _split_by_file_names(places) if by_file_names and not has_splits else places


def _subfolders(folders: Iterable[Folders]) -> dict[Folders, set[str]]:
    found: dict[Folders, set[str]] = {}
    for parts in set(folders):
        for depth, part in enumerate(parts):
            found.setdefault(parts[:depth], set()).add(part)
    return found


def _unfolded(folders: dict[str, Folders]) -> dict[str, Folders]:
    """Reads train_cats, train_dogs, val_cats and val_dogs as train/cats and so on."""
    halves = {parts: _split_and_rest(parts[-1]) for parts in set(folders.values()) if parts}
    kinds: dict[Folders, dict[str, set[str | None]]] = {}  # by parent: the kinds of split that each rest comes with
    for parts, (split, rest) in halves.items():
        if split and rest:
            kinds.setdefault(parts[:-1], {}).setdefault(rest, set()).add(kind_of_split(split))
    parents = {parent for parent, own in kinds.items() if sum(len(found) > 1 for found in own.values()) > 1}
    return {
        name: (*parts[:-1], *halves[parts]) if parts and parts[:-1] in parents and all(halves[parts]) else parts
        for name, parts in folders.items()
    }


def _split_and_rest(name: str) -> tuple[str, str]:
    """The word of a name that is a split's, and the others, as "val" and "red_fox" for val_red_fox. Or no split."""
    for word in re.finditer(r"[A-Z]?[a-z]+|[A-Z]+", name):
        if kind_of_split(word[0]):
            return word[0], (name[: word.start()] + name[word.end() :]).strip("-_. ")
    return "", name


def _split_by_file_names(places: dict[str, Place]) -> dict[str, Place]:
    """The places with the splits that many files' own names give, as val_1.png does.

    They must do so in several classes, since train_1.png may also be a picture of a train.
    """
    kinds = {name: kind for name in places if (kind := kind_of_split(name.rpartition("/")[2]))}
    labels = [{places[name].label for name in names} for names in (kinds, places)]
    if len(kinds) < _LEAST_NAMED * len(places) or len(labels[0]) < min(2, len(labels[1])):
        return places
    return {name: one._replace(split=kinds.get(name)) for name, one in places.items()}


def _are_splits(parent: Folders, subfolders: Mapping[Folders, Collection[str]]) -> bool:
    """Whether a folder's subfolders are splits. "train" beside "car", or "valid" beside "invalid", is a class."""
    kinds = {name: kind_of_split(name) for name in subfolders[parent]}
    has_classes = any(kind and len(subfolders.get((*parent, name), ())) > 1 for name, kind in kinds.items())
    is_named = len(set(kinds.values()) - {None}) > 1 or (len(kinds) == 1 and None not in kinds.values())
    return len(kinds) <= _MOST_SPLITS and (has_classes or is_named)


def held_out(splits: Collection[str]) -> str | None:
    """The split to judge a model by: that for testing, or else for validation, or else any that is not for training."""
    return next(
        (one for kind in ("test", "val", None) for one in sorted(splits, key=len) if kind_of_split(one) == kind), None
    )
