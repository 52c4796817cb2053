"""What the user asked: an image, models, layers, methods and classes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from camboard.data.geometry import Frame
from camboard.data.images import Photo
from camboard.data.targets import SCORES, Score
from camboard.errors import InputError
from camboard.explain.asked import OutputFunction, Reference, checked_region
from camboard.methods import find_method
from camboard.models.recipe import Recipe

OWN_TOP = "own-top"  # as a class: each model's own top class
MOST_MODELS, MOST_LAYERS, MOST_CLASSES = 16, 512, 16


@dataclass(frozen=True)
class Question:
    """What to compute, whatever the image and the models: which layers, methods and targets.

    Making one checks it, which may raise InputError, and drops any repeated name.
    """

    layers: tuple[str, ...] = ()  # empty: each model's stages
    methods: tuple[str, ...] = ("gradcam",)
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
        if not self.methods:
            raise InputError("Choose at least one method.")
        if self.score not in SCORES:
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

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe with this question's crop and functions, and with what it implies about the model's task."""
        if not all(function.call for function in self.functions):
            raise InputError("This explains a Python function, which cannot be stored. In Python, give it as `target`.")
        # Asking for another model's class, such as "espresso", says nothing about a lone output.
        of_two = any(re.fullmatch(rf"(index:|(label:)?class )?[01]|{OWN_TOP}", str(one)) for one in self.classes)
        settings = replace(
            recipe.settings,
            crop=self.crop,
            wants_classes=of_two or self.score == "probability",
            wants_likeness=bool(self.like and not self.classes),
            functions=tuple(function.call for function in self.functions if function.call),
        )
        return replace(recipe, settings=settings)


@dataclass(frozen=True)
class Study:
    """All that a user asked for: one photo, the models that are to look at it, and the question.

    `run_study` turns it into a `Result`. Models that share a name are renamed, so that a name identifies a model.
    """

    photo: Photo
    recipes: tuple[Recipe, ...]
    question: Question = Question()

    def __post_init__(self) -> None:
        if not 1 <= len(self.recipes) <= MOST_MODELS:
            raise InputError(f"A study takes 1 to {MOST_MODELS} models, not {len(self.recipes)}.")
        object.__setattr__(self, "recipes", with_unique_names(self.recipes))


def with_unique_names(recipes: Iterable[Recipe]) -> tuple[Recipe, ...]:
    """Gives each recipe a name of its own. Two folders' best.ckpt become `best.ckpt` and `best.ckpt (2)`."""
    seen: Counter[str] = Counter()
    apart = []
    for recipe in recipes:
        name = recipe.name
        while seen[name]:
            seen[recipe.name] += 1
            name = f"{recipe.name} ({seen[recipe.name]})"
        seen[name] += 1
        apart.append(recipe if name == recipe.name else replace(recipe, name=name))
    return tuple(apart)
