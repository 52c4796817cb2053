"""What a model's output means: its task, and the names of its classes or values."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from camboard.data.imagenet import imagenet_labels, labels_from
from camboard.data.labels import Labels
from camboard.data.prediction import Task, TaskName
from camboard.errors import InputError
from camboard.models.backends.wiring import OutputForm
from camboard.options import option
from camboard.util.arrays import Array

_LEAST_EMBEDDING = 32  # a narrower output that ends in an activation is a classifier with one ReLU too many
_IMAGENET_CLASSES, _CLEAR_LOGIT, _LARGEST_LOGIT = 1000, 2, 30
_MOST_VALUES = 20  # a regression seldom has names for more
_MOST_BOX_CLASSES = 1300  # assumed for a detector that shows neither its classes nor their number; LVIS has 1204
# A name with one of these words, such as "bone age" or "x_min", is more likely a value's than a class's.
_QUANTITY = re.compile(
    r"(?i)(?<![a-z])(age|yaw|pitch|roll|angle|steering|throttle|speed|[bc]?[xyzwh]_?(min|max)?|width|height|depth|length"
    r"|distance|size|area|volume|weight|mass|count|score|price|value|lat(itude)?|lon(gitude)?|valence|arousal|bmi)(?![a-z])"
)
_FITTING_KINDS = {
    "classification": ("vector",),
    "regression": ("vector", "map"),
    "embedding": ("vector", "map", "tokens"),
    "segmentation": ("map",),
    "detection": ("boxes",),
}
_KINDS_IN_WORDS = {"vector": "one vector", "map": "a map", "tokens": "a sequence of vectors", "boxes": "boxes"}


@dataclass(frozen=True)
class Meaning:
    """All that is known about a model's output besides what a pass shows."""

    model: str  # its name, for messages
    said: TaskName | None = None  # by the user, or else by the model's library
    multi_label: bool = False
    given_labels: tuple[str, ...] | None = None
    own_labels: Labels | None = None
    has_head: bool = False  # its library says that it ends in a classifier or a regression head
    wants_classes: bool = False  # this and the next are from the question's `Needs`
    wants_likeness: bool = False

    def task(self, form: OutputForm) -> Task:
        """What an output of this form means. Raises InputError if nothing tells, or if what was said cannot be so."""
        if form.kind == "functions":
            return "function"
        if self.said:
            task: Task = "classification" if self.said == "multi-label" else self.said
            if form.kind not in _FITTING_KINDS[task]:
                raise InputError(
                    f"{self.model} returns {_KINDS_IN_WORDS[form.kind]} per image, so it is no {task} model."
                )
            return task
        if form.kind == "boxes":
            return "detection"
        names_classes = self.given_labels and (form.width > 1 or self.labels_show == "classes")
        own_names = self.own_labels and self.own_labels.source and len(self.own_labels) == max(2, form.width)
        has_classes = bool(names_classes or own_names or self.multi_label or form.activation != "none")
        if form.kind == "tokens":
            if form.has_head:
                raise InputError(
                    f"{self.model} returns a sequence of vectors. Give {option('task', 'embedding')} if their mean is "
                    "an embedding, or in Python a `target` function that makes one number of them. If they are a "
                    "YOLO's boxes, give the YOLO itself, without a wrapper."
                )
            return "embedding"
        with_classes: Task = "classification" if form.kind == "vector" else "segmentation"
        if form.width == 1:
            return with_classes if has_classes or self.wants_classes else "regression"
        if has_classes or self.has_head or form.width == _IMAGENET_CLASSES:
            return with_classes
        is_features = not form.has_head and (form.width >= _LEAST_EMBEDDING or form.kind == "map")
        return "embedding" if is_features or form.unit_length or self.wants_likeness else with_classes

    def as_meant(self, form: OutputForm) -> OutputForm:
        """The form by which to read the output. What could be a value or a probability is the latter for classes."""
        is_classes = form.is_squashed and self.task(form) in ("classification", "segmentation")
        return replace(form, activation="chances") if is_classes and not self.guesses_classes(form) else form

    def guesses_classes(self, form: OutputForm, outputs: Array | None = None) -> bool:
        """Whether the output is taken for classes only because nothing says what it is. It could as well be values.

        Several sigmoids do not tell, since they also end a model that gives a box's corners, or a picture. Nor do the
        user's labels, if they read as quantities or if the `outputs` for an image are unlike logits.
        """
        is_told = self.said or self.multi_label or form.activation in ("softmax", "shares")
        is_told = is_told or (form.width == 1 and not (self.given_labels and form.activation == "none"))
        is_odd = form.activation == "none" and outputs is not None and _is_unlike_logits(outputs)
        is_bent = form.activation == "none" and not (form.has_head or form.is_squashed)
        is_odd |= is_bent and outputs is not None and bool(abs(outputs).max() <= 1)  # as after a tanh
        is_odd |= len(self.given_labels or ()) == 1  # A value has one name too, and two classes have two.
        is_named = self.labels(form).source and not (self.labels_show == "values" or (self.given_labels and is_odd))
        return self.task(form) in ("classification", "segmentation") and not is_told and not is_named

    def goes_by_labels(self, form: OutputForm) -> bool:
        """Whether only the user's labels, one for each output, speak for classes. Values can have such names too."""
        is_told = self.said or self.multi_label or form.activation in ("softmax", "shares")
        return not is_told and form.kind == "vector" and len(self.given_labels or ()) == form.width <= _MOST_VALUES

    @property
    def labels_show(self) -> Literal["classes", "values"] | None:
        """What the user's labels seem to be the names of, if they gave any."""
        if not self.given_labels:
            return None
        spaced = (re.sub("(?<=[a-z])(?=[A-Z])", " ", label) for label in self.given_labels)
        return (
            "values" if 2 * sum(bool(_QUANTITY.search(one)) for one in spaced) > len(self.given_labels) else "classes"
        )

    def labels(self, form: OutputForm) -> Labels:
        """The names of the classes or values: the user's, else the model's own, else ImageNet's or plain numbers."""
        task, given, own = self.task(form), self.given_labels, self.own_labels
        if task in ("embedding", "function"):
            return Labels((), "")
        count = form.width if task in ("regression", "detection") else max(2, form.width)
        if task == "detection" and not count:
            count = len(own or given or range(_MOST_BOX_CLASSES))
        if given is not None:
            if len(given) == 1 and count == 2 and task != "regression":
                given = f"not {given[0]}", given[0]
            if len(given) != count:
                things = "values" if task == "regression" else "classes"
                raise InputError(f"There are {len(given)} labels, but {self.model} has {count} {things}.")
            return labels_from(given, "your own")
        if own and len(own) == count:
            return own
        if task == "regression":
            return Labels(("value",) if count == 1 else tuple(f"value {index}" for index in range(count)), "")
        is_imagenet = count == _IMAGENET_CLASSES and task == "classification"
        return imagenet_labels(assumed=True) if is_imagenet else Labels.numbered(count)


def _is_unlike_logits(outputs: Array) -> bool:
    """Whether they are huge, or look like amounts. Training that raises one logit pushes others well below zero."""
    low, high = outputs.min(), outputs.max()
    return bool(max(-low, high) > _LARGEST_LOGIT or (high > _CLEAR_LOGIT and low > -high / 10))
