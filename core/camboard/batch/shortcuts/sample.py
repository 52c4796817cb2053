"""The images that a search for shortcuts uses, and what one model makes of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from camboard.batch.image_set import ImageItem, ImageLabel
from camboard.data.images import Photo, scaled_size
from camboard.data.prediction import Prediction
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images
from camboard.explain.study import LAST, OWN_TOP, Question
from camboard.models.model import Model
from camboard.similarity import on_photo
from camboard.util.arrays import Array

MOST_IMAGES, MOST_PER_CLASS, MOST_CLASSES = 240, 60, 12
LEAST_IMAGES = 8  # with fewer, no trial could be significant
_LONGEST_SIDE = 448  # pixels; larger photos are shrunk
_BATCH = 8


@dataclass(frozen=True, eq=False)
class Example:
    """One image of the sample."""

    name: str
    group: str  # its label, or in a folder without labels, the class that the first model predicts
    label: ImageLabel
    photo: Photo
    full_side: int  # the longer side before it was shrunk
    on_object: Array | None  # booleans at any size, if the image has a mask

    @classmethod
    def of(cls, item: ImageItem, group: str) -> "Example":
        """Reads and shrinks an image. Raises InputError if it cannot be read."""
        photo = item.photo()
        side, mask = max(photo.image.size), item.mask.for_size(photo.image.size) if item.mask else None
        if side > _LONGEST_SIDE and not photo.tensor:
            size = scaled_size(photo.image.size, _LONGEST_SIDE)
            photo = photo.with_pixels(photo.image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2))
        return cls(item.name, group, item.label, photo, side, mask)

    @property
    def pixels(self) -> Array:
        """The image as (height, width, 3), from 0 to 255."""
        return np.asarray(self.photo.image, np.float32)


def sampled(groups: Mapping[str, str]) -> list[str]:
    """The names of the images to search, given each image's class. They are spread evenly over the largest classes."""
    largest = [group for group, _ in Counter(groups.values()).most_common(MOST_CLASSES)]
    chosen = []
    for group in largest:
        names = [name for name, own in groups.items() if own == group]
        count = min(len(names), MOST_PER_CLASS, MOST_IMAGES // len(largest))
        chosen += [names[at * len(names) // count] for at in range(count)]
    return chosen


@dataclass(frozen=True)
class Answers:
    """What one classifier makes of the sample. The lists are in the sample's order."""

    top_classes: list[int]
    peaks: list[tuple[float, float] | None]  # of its deepest Grad-CAM, across and down in shares of the photo
    classes: dict[str, int]  # the model's class for each group that it has one for


def answers_of(model: Model, sample: Sequence[Example]) -> Answers | None:
    """Runs the model on the sample. It gives None for a model that is no classifier."""
    question, top_classes, peaks = Question((LAST,), classes=(OWN_TOP,)), [], []
    for start in range(0, len(sample), _BATCH):
        explainers = [Explainer(model, model.prepare(one.photo)) for one in sample[start : start + _BATCH]]
        if explainers[0].task != "classification":
            return None
        for at, cell in explain_images(explainers, [TargetChooser(question, []) for _ in explainers], question):
            top_classes.append(explainers[at].prediction.top_class)
            peaks.append(None if (values := on_photo(cell)) is None else _peak(values))
    classes = {}
    for group in dict.fromkeys(one.group for one in sample):
        own = [at for at, one in enumerate(sample) if one.group == group]
        label, labels = sample[own[0]].label, explainers[0].labels
        named = label.index_in(labels) if group in (label.name, label.name_in(labels)) else None
        # Where the model's classes have no names, its usual answer for the group shows which one is meant.
        usual, count = Counter(top_classes[at] for at in own).most_common(1)[0]
        if named is not None or count > len(own) / 2:
            classes[group] = usual if named is None else named
    return Answers(top_classes, peaks, classes)


def predictions_of(model: Model, edited: Iterable[tuple[Example, Array]]) -> list[Prediction]:
    """The model's output for each of these images, after its pixels have been replaced by the given ones."""
    values = [model.prepare(with_pixels(one, pixels)).values for one, pixels in edited]
    share_passes = len({(one.form, one.others) for one in values}) == 1  # each new form would cost a batch's check
    return list(model.predict_many(values, _BATCH) if share_passes else map(model.predict, values))


def with_pixels(example: Example, pixels: Array) -> Photo:
    """An image of the sample with these pixels in place of its own."""
    return example.photo.with_pixels(Image.fromarray(np.clip(np.rint(pixels), 0, 255).astype(np.uint8)))


def _peak(values: Array) -> tuple[float, float]:
    down, across = np.unravel_index(np.nanargmax(values), values.shape)
    return float(across + 0.5) / values.shape[1], float(down + 0.5) / values.shape[0]
