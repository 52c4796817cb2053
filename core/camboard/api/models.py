"""`camboard.model`, which gives a model settings of its own."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from camboard.api.arguments import (
    Function,
    PathLike,
    text_of,
)
from camboard.data.label_files import parse_labels, read_labels
from camboard.data.prediction import TaskName
from camboard.data.preprocessing import parse_preprocess
from camboard.errors import InputError
from camboard.models.recipe import Recipe, checked_device
from camboard.models.settings import Settings


def model(
    source: Any,
    *,
    name: str | None = None,
    preprocess: str | Function | None = None,
    labels: PathLike | Iterable[str] | None = None,
    multi_label: bool = False,
    head_activation: str | None = None,
    transform_input: bool | None = None,
    task: TaskName | None = None,
    output: str | int | None = None,
    device: str = "auto",
) -> Recipe:
    """Gives a model settings of its own. Pass the result wherever a model is taken. Nothing is built yet.

    Args:
        source: A spec, a live model, `(model, preprocess)`, or a function that returns one of the last two.
        name: What to call the model in results and reports.
        preprocess: How to prepare its input, as for --preprocess: "imagenet", "unit,size=128" and so on. Or a
            function of a PIL image, a torchvision transform or an albumentations pipeline.
        labels: The class names in order, a dict between names and indices, or a text, CSV, JSON or YAML file of them.
        multi_label: Whether each logit goes through a sigmoid of its own, and not through one softmax.
        head_activation: For a checkpoint whose head has several Linear layers, what lies between them: "relu", "gelu",
            "none" and so on. camboard asks when it needs to know.
        transform_input: For a checkpoint of torchvision's GoogLeNet or Inception, whether it was built with that
            option, as it is when it starts from the pretrained weights.
        task: What its output means: "classification", "multi-label", "regression", "embedding", "segmentation" or
            "detection". By default, what the model's library or the output itself shows.
        output: The key or position of the output to explain, if it has several.
        device: "auto", "cpu", "cuda" or "mps". A live model stays where it is.

    Example:
        >>> import camboard
        >>> small = camboard.model("timm:resnet18.a1_in1k", name="small", preprocess="size=128")
        >>> cell = camboard.compare("sample:cat", [small]).cell()
        >>> cell.model, cell.map.shape
        ('small', (4, 4))
    """
    words, transform = (None, preprocess) if callable(preprocess) else (preprocess, None)
    parse_preprocess(text_of(words or "", "preprocess"))  # so that a mistake shows here, and not on building
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels)
    elif isinstance(labels, Mapping):  # as with an ImageFolder's class_to_idx, or a configuration's id2label
        labels = parse_labels(
            json.dumps({str(key): value for key, value in labels.items()}, default=int).encode(), "labels"
        )
    elif labels is not None and not isinstance(labels, Iterable):
        raise InputError(f"`labels` takes a file, a list or a dict of class names, not a {type(labels).__name__}.")
    names = None if labels is None else tuple(map(str, labels))
    settings = Settings.checked(
        preprocess=words,
        labels=names,
        multi_label=bool(multi_label),
        head_activation=head_activation and text_of(head_activation, "head_activation"),
        transform_input=transform_input,
        task=task,
        output=None if output is None else str(output),
        transform=transform,
    )
    recipe = Recipe.of(source)
    return replace(
        recipe, name=text_of(name or recipe.name, "name"), settings=settings, device=checked_device(str(device))
    )
