"""A batch's images from Python: a Dataset, a DataLoader, a tf.data.Dataset, a list, or one tensor of many images."""

import copy
import os
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from camboard.batch.image_set import ImageItem, ImageLabel, ImageSet, Scan
from camboard.data.images import Photo
from camboard.data.tensors import as_array, is_tensor
from camboard.data.windowing import ValueRange, Window
from camboard.errors import InputError
from camboard.explain.photos import one_photo
from camboard.util.progress import Progress
from camboard.util.text import numbered_apart, without_folders
from camboard.util.user_code import users_traceback

_IMAGE_KEYS, _LABEL_KEYS = ("pixel_values", "image", "img", "x"), ("label", "labels", "target", "y")
_RANDOM = (
    "This dataset gives other images each time that it is read, so its maps would not repeat. "
    "Give it the evaluation transform, without random crops, flips or colours."
)
_Example = tuple[int, Photo | InputError, Any]  # the index of the dataset's item that it is in, the image, its label


class DatasetImages(ImageSet):
    """The examples of a dataset. Each item is an image, `(image, label)` or a dict, or a batch of those."""

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, tuple | list) and len(dataset) == 2 and _are_images_and_labels(*dataset):
            dataset = list(zip(*dataset, strict=True))
        try:
            self._length = len(dataset)
        except TypeError as error:
            raise InputError(
                "A batch takes a folder, or a Dataset, a list or a tensor that has a length and can be read twice, "
                f"and this {type(dataset).__name__} has no known length."
            ) from error
        self.name, self._dataset = f"the {type(dataset).__name__.lstrip('_')}", dataset
        self._indexed = hasattr(dataset, "__getitem__")
        self._classes = _class_names(dataset)
        self._places: dict[str, tuple[int, str, Any]] = {}  # by name: its item's index, its pixels' key, its label
        self._windows: dict[str, Window] = {}

    def scan(self, window: Window | None, progress: Progress) -> Scan:
        """Reads and names every example. Its stamp is made of its pixels and its label, as it may have no file."""
        found: list[tuple[str, tuple[int, str, Any], ValueRange | None]] = []
        left_out: dict[str, str] = {}
        for number, (index, photo, label) in enumerate(self._examples(range(self._length))):
            progress(f"Reading {index} of {self._length} items", 0)
            name = _file_name(self._dataset, index) or str(number)
            if isinstance(photo, InputError):
                left_out[name] = without_folders(str(photo))
            else:
                found.append((name, (index, photo.key, label), photo.raw.value_range if photo.raw else None))
        if not found:
            raise InputError(f"The dataset holds no images. {next(iter(left_out.values()), '')}".strip())
        named = dict(zip(numbered_apart(name for name, _, _ in found), found, strict=True))
        self._places = {name: place for name, (_, place, _) in named.items()}
        hashes = {name: f"{key} {label}" for name, (_, key, label) in self._places.items()}
        scan = Scan.of(hashes, {name: deep for name, (_, _, deep) in named.items() if deep}, window, left_out)
        self._windows = scan.windows
        return scan

    def read(self, names: Collection[str], skipped: dict[str, str]) -> Iterator[ImageItem]:
        """Finds each example again by its pixels, so that a shuffled dataset keeps its names."""
        waiting: dict[str, list[str]] = {}
        for name in names:
            waiting.setdefault(self._places[name][1], []).append(name)
        known = {key for _, key, _ in self._places.values()}
        for _, photo, _ in self._examples(dict.fromkeys(self._places[name][0] for name in names)):
            if isinstance(photo, Photo):
                if photo.key not in known:
                    raise InputError(_RANDOM)
                yield from (self._item(name, photo) for name in waiting.pop(photo.key, ()))
            if not waiting:
                return
        skipped |= {name: "The dataset did not give it a second time." for own in waiting.values() for name in own}

    def _item(self, name: str, photo: Photo) -> ImageItem:
        label, window = self._places[name][2], self._windows.get(name)
        if not isinstance(label, int):
            return ImageItem(name, photo, window, ImageLabel(label))
        title = self._classes[label] if 0 <= label < len(self._classes) else f"class {label}"
        return ImageItem(name, photo, window, ImageLabel(title, label, len(self._classes) or None))

    def _examples(self, indices: Collection[int]) -> Iterator[_Example]:
        """The examples in the items at these indices. A dataset that cannot be indexed is read from start to end."""
        items = iter(()) if self._indexed else iter(_with_own_generator(self._dataset))
        for index in indices if self._indexed else range(self._length):
            try:
                with users_traceback(f"Reading item {index} of the dataset"):
                    item = self._dataset[index] if self._indexed else next(items)
                    examples = [(one_photo(image, "image"), label) for image, label in _unbatched(item)]
            except InputError as error:
                if not self._indexed:  # it cannot go on after a failure
                    raise
                yield index, error, None
            else:
                yield from ((index, photo, label) for photo, label in examples)


def _are_images_and_labels(first: Any, second: Any) -> bool:
    """Whether these are all the images and all their labels, as in Keras' `(x_test, y_test)`."""
    are_tensors = is_tensor(first) and is_tensor(second)
    return are_tensors and len(first.shape) > 2 and len(second.shape) in (1, 2) and len(first) == len(second)


def _unbatched(item: Any) -> list[tuple[Any, int | str | None]]:
    """The images in one of a dataset's items, each with its label."""
    image, label = item, None
    if isinstance(item, Mapping):
        image, label = (next((item[key] for key in keys if key in item), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if image is None:
            raise InputError(f"An item that is a dict needs its image under one of {', '.join(_IMAGE_KEYS)}.")
    elif isinstance(item, tuple | list):
        image, label = item[0], item[1] if len(item) > 1 else None
    if not (is_tensor(image) and len(image.shape) == 4):
        return [(image, _plain_label(label))]
    labels: Any = label if is_tensor(label) or isinstance(label, list | tuple) else [None] * len(image)
    return [(one, _plain_label(own)) for one, own in zip(as_array(image), labels, strict=True)]


def _plain_label(label: Any) -> int | str | None:
    """A class's index or name, or a regression's value as a text. It is None for anything else, such as a mask."""
    if is_tensor(label):
        values = as_array(label).ravel()
        is_binary = values.dtype.kind in "biuf" and len(label.shape) < 2 and set(values.tolist()) <= {0, 1}
        if is_binary and (len(values) == 1 or values.sum() == 1):  # a binary label, or a one-hot one
            return int(values[0] if len(values) == 1 else values.argmax())
        label = values.item() if values.size == 1 else None
    if isinstance(label, Real):
        return int(float(label)) if float(label).is_integer() else f"{float(label):.7g}"
    return label if isinstance(label, str) else None


def _with_own_generator(dataset: Any) -> Any:
    """A copy of a DataLoader that has a generator, since that may also shuffle a training. Anything else stays."""
    generator: Any = getattr(dataset, "generator", None)
    if not hasattr(generator, "clone_state") or not hasattr(dataset, "collate_fn"):
        return dataset
    shared = (dataset.dataset, dataset.collate_fn, dataset.worker_init_fn, getattr(dataset, "_iterator", None))
    return copy.deepcopy(dataset, {id(one): one for one in shared} | {id(generator): generator.clone_state()})


def _class_names(dataset: Any) -> list[str]:
    """The names of the classes, as torchvision and Keras keep them. A Subset or a DataLoader has its dataset's."""
    if names := getattr(dataset, "classes", None) or getattr(dataset, "class_names", None):
        return list(map(str, names))
    return _class_names(dataset.dataset) if hasattr(dataset, "dataset") else []


def _file_name(dataset: Any, index: int) -> str | None:
    """The name of an item's file with its folder's, if it is known, as in an ImageFolder or a list of paths."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _file_name(dataset.dataset, int(dataset.indices[index]))
    listed = dataset if isinstance(dataset, list | tuple) else getattr(dataset, "samples", None)
    item = listed[index] if isinstance(listed, list | tuple) and len(listed) == len(dataset) else None
    path = item[0] if isinstance(item, tuple | list) and item else item
    return "/".join(Path(path).parts[-2:]).lstrip("/") if isinstance(path, str | os.PathLike) else None
