"""The images in which concepts are looked for, and what one model's layer makes of them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from camboard.batch.image_set import ImageItem, ImageSet
from camboard.batch.preparing import prepared
from camboard.batch.shortcuts.sample import MOST_IMAGES, sampled
from camboard.data.geometry import Frame
from camboard.data.prediction import Prediction
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images
from camboard.explain.study import OWN_TOP, Question
from camboard.models.model import Model
from camboard.util.arrays import Array

_BATCH = 8


@dataclass(frozen=True, eq=False)
class Seen:
    """What is kept of one image. That is not its pixels, so that a sample of large photos stays small."""

    name: str
    size: tuple[int, int]  # the photo's width and height
    activation: Array  # (channels, height, width)
    frame: Frame  # where that lies on the photo
    prediction: Prediction
    label: str  # its own, or else the model's answer
    index: int | None  # the model's class for that label, if it has one


def sample_names(names: Sequence[str], classes: Mapping[str, str]) -> list[str]:
    """The images to use, with the classes taking turns, so that any first part of the list is a fair sample too.

    They are those that a search for shortcuts uses. Where the classes are tiny, others fill the sample up.
    """
    by_class: dict[str, list[str]] = {}
    for name in sampled(classes):
        by_class.setdefault(classes[name], []).append(name)
    chosen = [name for turn in itertools.zip_longest(*by_class.values()) for name in turn if name]
    rest = [name for name in names if classes.get(name) not in by_class]
    count = min(len(rest), MOST_IMAGES // 2 - len(chosen))
    return [*chosen, *(rest[at * len(rest) // count] for at in range(count))]


def gradcam_cells(model: Model, layer: str, images: ImageSet, names: Sequence[str]) -> Iterator[tuple[ImageItem, Cell]]:
    """Each image with the Grad-CAM map of the model's answer. One whose map has no place on the photo is left out."""
    question = Question((layer,), ("gradcam",), (OWN_TOP,))
    waiting = images.read(names, {})
    while items := list(itertools.islice(waiting, _BATCH)):
        inputs = zip(items, prepared(items, [model]), strict=True)
        usable = [(item, Explainer(model, own[0])) for item, own in inputs if not isinstance(own, InputError)]
        choosers = [TargetChooser(question, []) for _ in usable]
        for at, cell in explain_images([explainer for _, explainer in usable], choosers, question):
            if cell.layer == layer and cell.frame:
                yield usable[at][0], cell
