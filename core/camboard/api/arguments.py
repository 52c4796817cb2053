"""Turns the arguments of the Python interface, in the forms that people have them, into a `Question` or a `Study`."""

import os
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from camboard.data.targets import Score
from camboard.data.tensors import as_array, is_tensor
from camboard.data.windowing import parse_window
from camboard.errors import InputError
from camboard.explain.asked import OutputFunction, Reference, parse_region
from camboard.explain.photos import photos_from, single_photo
from camboard.explain.study import LayerName, Question, Study
from camboard.models.names import with_unique_names
from camboard.models.recipe import Recipe, is_module, recipes_of
from camboard.util.text import numbered_apart

if TYPE_CHECKING:
    from camboard.batch.image_set import ImageSet

PathLike = str | os.PathLike[str]
Function = Callable[[Any], Any]
Names = Iterable[str] | str
# These three take the frameworks' own tensors and modules too, whose types camboard does not import.
Images = Any
Layers = Any
Classes = Any


class Asked(NamedTuple):
    """The arguments that `compare`, `assess`, `diagnose` and `run_batch` share. `compare` explains them."""

    layers: Layers
    methods: Names
    classes: Classes
    score: Score
    crop: bool
    seed: int
    window: tuple[float, float] | None
    like: Images
    text: Names | None
    region: tuple[float, float, float, float] | None
    target: Function | Iterable[Function] | None


def study_of(images: Images, models: Any, asked: Asked, one_image: bool = False) -> Study:
    """The study for these arguments."""
    window, recipes = parse_window(asked.window), with_unique_names(recipes_of(models))
    photos = (single_photo(images, window),) if one_image else photos_from(images, window)
    by_image = _classes_by_image(asked.classes, len(photos))
    return Study(photos, recipes, question_of(recipes, asked._replace(classes=None) if by_image else asked), by_image)


def question_of(recipes: Sequence[Recipe], asked: Asked) -> Question:
    """The question for these arguments. The `recipes` must have unique names."""
    no_references = asked.like is None or (isinstance(asked.like, list | tuple) and not asked.like)
    return Question(
        tuple(name for layer in as_tuple(asked.layers) for name in _layer_names(layer, recipes)),
        names_of(asked.methods, "methods"),
        tuple(one for given in as_tuple(asked.classes) for one in _classes_in(given)),
        asked.score,
        bool(asked.crop),
        int(number(asked.seed, "seed", Integral)),
        like=() if no_references else tuple(map(Reference.of, photos_from(asked.like, parse_window(asked.window)))),
        texts=names_of(asked.text, "text"),
        region=parse_region(asked.region),
        functions=functions_of(asked.target),
    )


def image_set_of(images: Any, argument: str) -> "ImageSet":
    """The images of a folder, or of a Dataset or the like."""
    # These bring in pandas and Arrow, which take a second to import.
    from camboard.batch.examples import DatasetImages
    from camboard.batch.listing import FolderImages

    return FolderImages(path_of(images, argument)) if isinstance(images, str | os.PathLike) else DatasetImages(images)


def functions_of(target: Function | Iterable[Function] | None) -> tuple[OutputFunction, ...]:
    """The target functions, each under a name of its own."""
    functions = list(map(OutputFunction.of, as_tuple(target)))
    names = numbered_apart(function.name for function in functions)
    return tuple(OutputFunction(name, function.call) for name, function in zip(names, functions, strict=True))


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Nothing, one value or several, as a tuple. A string, a tensor and a module each count as one value."""
    if value is None:
        return ()
    is_one = isinstance(value, str) or is_tensor(value) or is_module(value) or not isinstance(value, Iterable)
    return (value,) if is_one else tuple(value)


def names_of(value: Any, argument: str) -> tuple[str, ...]:
    """Nothing, one string or several, as a tuple. Raises InputError, naming the argument, for anything else."""
    return tuple(text_of(one, argument) for one in as_tuple(value.tolist() if isinstance(value, np.ndarray) else value))


def text_of(value: Any, argument: str) -> str:
    """The value, which must be a string."""
    if not isinstance(value, str):
        raise InputError(f"`{argument}` takes text, not {_described(value)}.")
    return str(value)


def number(value: Any, argument: str, kind: type = Real) -> Any:
    """The value, which must be a number of this kind."""
    if not isinstance(value, kind):
        raise InputError(f"`{argument}` takes a {'whole ' if kind is Integral else ''}number, not {_described(value)}.")
    return value


def path_of(value: Any, argument: str) -> Path:
    """The value as a path, which it must be."""
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise InputError(f"`{argument}` takes a path, not {_described(value)}.")
    return Path(value).expanduser()


def _described(value: Any) -> str:
    return repr(value)[:40] if value is None or isinstance(value, str | Real) else f"a {type(value).__name__}"


def _layer_names(layer: Any, recipes: Sequence[Recipe]) -> list[str]:
    """A name as it is, or a module's name in each model that it is a part of."""
    if isinstance(layer, str):
        return [str(layer)]
    if not is_module(layer):
        raise InputError(f"A layer is a name, a torch module or a Keras layer, not {_described(layer)}.")
    names = [str(LayerName(recipe.name, name)) for recipe in recipes if (name := recipe.name_of(layer))]
    if not names:
        raise InputError(
            f"The {type(layer).__name__} in `layers` is no part of the models that were given. "
            "For a model that is given by a spec or a function, give the layer's name."
        )
    return names


def _classes_in(given: Any) -> list[int | str]:
    """A class's name or index, or each of those in a tensor."""
    found: list[int | str] = []
    for one in np.ravel(as_array(given)).tolist() if is_tensor(given) else [given]:
        if not isinstance(one, str) and not (isinstance(one, Real) and float(one).is_integer()):
            raise InputError(f"A class is a name or a whole number, not {_described(one)}. Of scores, take the argmax.")
        found.append(one if isinstance(one, str) else int(float(one)))
    return found


def _classes_by_image(classes: Any, count: int) -> tuple[tuple[int, ...], ...]:
    """Each image's own classes, if they are a tensor with a row for each of several images, as a batch's labels are."""
    if not is_tensor(classes) or as_array(classes).size <= 1 or as_array(classes).dtype.kind in "OUS":
        return ()
    if count > 1 and len(classes) != count:
        raise InputError(
            f"A tensor of classes has one row for each image, and this has {len(classes)} for {count} images. "
            "To explain each class in every image, give them as a list."
        )
    rows = tuple(tuple(map(int, _classes_in(row))) for row in as_array(classes).reshape(count, -1))
    is_one_hot = all(sorted(row) == [0] * (len(row) - 1) + [1] for row in rows)
    # A row of the integers 0 and 1 may well be a binary model's two classes.
    if is_one_hot and (len(rows[0]) > 2 or (len(rows[0]) == 2 and as_array(classes).dtype.kind == "f")):
        raise InputError("These classes look like one-hot labels. Give their indices, as in labels.argmax(-1).")
    return rows if count > 1 else ()
