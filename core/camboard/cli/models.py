"""Turns the -m arguments into recipes, each with the settings that are meant for it."""

import argparse
from typing import Any

from camboard.api import model
from camboard.errors import InputError
from camboard.models.loading.spec import parse_spec
from camboard.models.recipe import Recipe, expanded


def recipes_from(arguments: argparse.Namespace) -> list[Recipe]:
    """A recipe for each -m, with its --preprocess, --labels and other settings.

    An option that is given once applies to the user's own models, which are files, or to all if none is. Given once per
    -m, its values go to the models in order.
    """
    own = [parse_spec(text).local for text in arguments.models]
    # A pretrained model knows its own preprocessing and labels, and must not get those meant for a neighbour.
    meant = own if any(own) else [True] * len(own)

    def per_model(option: str, values: list[str]) -> list[str | None]:
        if len(values) == 1 and meant:
            values = [values[0] if is_meant else "auto" for is_meant in meant]
        if values and len(values) != len(meant):
            raise InputError(
                f"Give {option} once, or once for each -m: there are {len(values)} for {len(meant)} models."
            )
        return [None if value == "auto" else value for value in values or ["auto"] * len(meant)]

    scalings, labels = per_model("--preprocess", arguments.preprocess), per_model("--labels", arguments.labels)
    activations = per_model("--head-activation", arguments.head_activation)
    transforms = per_model("--transform-input", arguments.transform_input)
    tasks: list[Any] = per_model("--task", arguments.task)
    outputs = per_model("--output", arguments.output)
    names = per_model("--name", arguments.names)
    if len(arguments.names) == 1 and sum(meant) > 1:
        raise InputError("One --name cannot serve several models. Give it once for each -m, with 'auto' for none.")
    recipes = [
        model(
            text,
            name=names[at],
            preprocess=scalings[at],
            labels=labels[at],
            multi_label=arguments.multi_label and meant[at],
            head_activation=activations[at],
            transform_input=None if transforms[at] is None else transforms[at] == "yes",
            task=tasks[at],
            output=outputs[at],
            device=arguments.device,
        )
        for at, text in enumerate(arguments.models)
    ]
    return list(expanded(recipes))
