"""What the user asked: images, models, layers, methods and classes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.data.targets import SCORES, Score
from camboard.errors import InputError
from camboard.explain.asked import OutputFunction, Reference, checked_region
from camboard.explain.photos import MOST_IMAGES, TOO_MANY_IMAGES, with_unique_photo_names
from camboard.methods import default_method, find_method
from camboard.models.names import short_names, with_unique_names
from camboard.models.recipe import Recipe
from camboard.models.settings import Needs
from camboard.models.tracing.structure import ModelStructure
from camboard.util.text import listed

OWN_TOP = "own-top"  # as a class: each model's own top class
OWN_LABEL = "label"  # as a class in a batch: each image's own label
LAST = "last"  # as a layer: each model's deepest stage
MOST_MODELS, MOST_LAYERS, MOST_CLASSES = 16, 512, 16


class LayerName(NamedTuple):
    """A layer as a question names it. "layer4" is meant for every model, and "resnet18::layer4" for its owner alone."""

    owner: str  # empty if it has none
    name: str

    @classmethod
    def parse(cls, text: str) -> "LayerName":
        """Reads a layer as the user typed it. `str` gives that text again."""
        owner, _, name = text.rpartition("::")
        return cls(owner, name)

    def __str__(self) -> str:
        return f"{self.owner}::{self.name}" if self.owner else self.name


def with_owners(layers: Iterable[str], owners: Mapping[str, str]) -> tuple[str, ...]:
    """The layers, with each owner replaced as `owners` says. A layer of an owner that is not in there is left out."""
    known = {"": "", **owners}
    return tuple(str(LayerName(known[owner], name)) for owner, name in map(LayerName.parse, layers) if owner in known)


@dataclass(frozen=True)
class Question:
    """What to compute, whatever the image and the models: which layers, methods and targets.

    Making one checks it, which may raise InputError, and drops any repeated name.
    """

    layers: tuple[str, ...] = ()  # the text of each `LayerName`, or LAST; empty: each model's stages
    methods: tuple[str, ...] = ()  # empty: each model's default
    classes: tuple[int | str, ...] = ()  # indices or labels; empty: the first model's top class
    score: Score = "logit"  # whether a class's logit or its probability is explained
    crop: bool = False  # whether each model gets the centre crop, and not the whole image
    seed: int = 0  # for methods that sample
    like: tuple[Reference, ...] = ()  # images whose likeness is explained
    texts: tuple[str, ...] = ()  # for image-text models
    region: Frame | None = None  # of the photo; it narrows a segment, a map of values, or the search for a box
    functions: tuple[OutputFunction, ...] = ()  # if there are any, they are all that is explained

    def __post_init__(self) -> None:
        for method in self.methods:
            find_method(method)
        if not isinstance(self.score, str) or self.score not in SCORES:
            raise InputError(f"The score is {' or '.join(SCORES)}, not {self.score!r}.")
        if len(self.layers) > MOST_LAYERS or self.asked > MOST_CLASSES:
            raise InputError(f"A study takes at most {MOST_LAYERS} layers and {MOST_CLASSES} classes or other targets.")
        if self.functions and (self.asked > len(self.functions) or self.region):
            raise InputError("A target function decides alone what is explained. Give no class, image, text or region.")
        if not all(text.strip() for text in self.texts):
            raise InputError("A text to match cannot be empty.")
        if self.region:
            checked_region(self.region)
        if self.seed < 0:
            raise InputError("The seed cannot be negative.")
        for name in ("layers", "methods", "classes", "like", "texts"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))

    @property
    def asked(self) -> int:
        """How many targets are named."""
        return len(self.classes) + len(self.like) + len(self.texts) + len(self.functions)

    def layers_of(self, model: str) -> list[str]:
        """The layers that the question asks of one model, without their owner. `model` is its full name."""
        return list(with_owners(self.layers, {model: ""}))

    def methods_of(self, model: str, structure: ModelStructure) -> tuple[str, ...]:
        """The methods that the question asks of one model: those that it names, or else the model's default."""
        names_layers = bool(structure.matching(self.layers_of(model)))
        return self.methods or (default_method(structure, names_layers),)

    def leading_method(self, drawn: Iterable[tuple[str, str]]) -> str | None:
        """The first of the methods that gave the most models a map. Rollout, for one, gives none for a CNN.

        `drawn` has the method and the model of each map that is not blank. The result is None where each model has
        its default, since those maps all stand together.
        """
        return max(self.methods, key=[method for method, _ in set(drawn)].count, default=None)

    def for_models(self, models: Sequence[str]) -> "Question":
        """The question with each layer's owner under its full name, one of `models`. The user may give a short one."""
        full = {short: name for name, short in short_names(models).items()} | {name: name for name in models}
        for layer in self.layers:
            if LayerName.parse(layer).owner not in ("", *full):
                raise InputError(f"The layer {layer!r} names no model here. They are {listed(models, MOST_MODELS)}.")
        return replace(self, layers=with_owners(self.layers, full))

    @property
    def needs(self) -> Needs:
        """The crop and the functions, and what the question implies about a model's task."""
        if not all(function.call for function in self.functions):
            raise InputError("This explains a Python function, which cannot be stored. In Python, give it as `target`.")
        # Asking for another model's class, such as "espresso", says nothing about a lone output.
        of_two = any(
            re.fullmatch(rf"(index:|(label:)?class )?[01]|{OWN_TOP}|{OWN_LABEL}", str(one)) for one in self.classes
        )
        functions = tuple(function.call for function in self.functions if function.call)
        return Needs(self.crop, of_two or self.score == "probability", bool(self.like and not self.classes), functions)


@dataclass(frozen=True)
class Study:
    """All that a user asked for: the photos, the models that are to look at them, and the question.

    `run_study` turns it into a `Result`. Photos or models that share a name are renamed, so that a name identifies one.
    """

    photos: tuple[Photo, ...]
    recipes: tuple[Recipe, ...]
    question: Question = Question()
    classes_by_image: tuple[tuple[int, ...], ...] = ()  # each photo's own classes, in place of the question's

    def __post_init__(self) -> None:
        if not 1 <= len(self.recipes) <= MOST_MODELS:
            raise InputError(f"A study takes 1 to {MOST_MODELS} models, not {len(self.recipes)}.")
        if not 1 <= len(self.photos) <= MOST_IMAGES:
            raise InputError(TOO_MANY_IMAGES if self.photos else "A study needs an image.")
        if len(self.classes_by_image) not in (0, len(self.photos)):
            raise InputError(f"There are classes for {len(self.classes_by_image)} of {len(self.photos)} images.")
        object.__setattr__(self, "recipes", with_unique_names(self.recipes))
        object.__setattr__(self, "question", self.question.for_models([recipe.name for recipe in self.recipes]))
        object.__setattr__(self, "photos", with_unique_photo_names(self.photos))

    def __repr__(self) -> str:
        images, models = (listed(one.name for one in named) for named in (self.photos, self.recipes))
        return f"<Study of {images}, by {models}>"

    @property
    def photo(self) -> Photo:
        """The photo of a study that has only one, as a diagnosis's and the evidence's have."""
        [photo] = self.photos
        return photo

    @property
    def questions(self) -> list[Question]:
        """The question for each photo."""
        own = [replace(self.question, classes=classes) for classes in self.classes_by_image]
        return own or [self.question] * len(self.photos)

    def of_image(self, at: int) -> "Study":
        """The study of only the photo at this index."""
        return Study((self.photos[at],), self.recipes, self.questions[at])
