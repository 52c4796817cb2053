"""Turns the -m arguments into recipes, each with the settings that are meant for it."""

import argparse
from typing import Any

from camboard.api import model
from camboard.errors import InputError
from camboard.models.loading.spec import parse_spec
from camboard.models.recipe import Recipe, expanded
from camboard.models.settings import Settings


def recipes_from(arguments: argparse.Namespace) -> list[Recipe]:
    """A recipe for each -m, with its --preprocess, --labels and other settings.

    An option that is given once applies to the user's own models, which are files, or to all if none is. Given once per
    -m, its values go to the models in order.
    """
    own = [parse_spec(text).local for text in arguments.models]
    # A pretrained model knows its own preprocessing and labels, and must not get those meant for a neighbour.
    meant = own if any(own) else [True] * len(own)

    def per_model(name: str) -> list[Any]:
        values = getattr(arguments, name)
        if len(values) == 1 and meant:
            values = [values[0] if is_meant else "auto" for is_meant in meant]
        if values and len(values) != len(meant):
            flag = "--" + name.replace("_", "-")
            raise InputError(f"Give {flag} once, or once for each -m: there are {len(values)} for {len(meant)} models.")
        return [None if value == "auto" else value for value in values or ["auto"] * len(meant)]

    # Each setting has an option of its name, which is a list if it can be given once for each model.
    names = [name for name in (*Settings.model_fields, "name") if isinstance(getattr(arguments, name, None), list)]
    given = {name: per_model(name) for name in names}
    if len(arguments.name) == 1 and sum(meant) > 1:
        raise InputError("One --name cannot serve several models. Give it once for each -m, with 'auto' for none.")
    recipes = [
        model(
            text,
            **{name: values[at] for name, values in given.items()},
            multi_label=arguments.multi_label and meant[at],
            device=arguments.device,
        )
        for at, text in enumerate(arguments.models)
    ]
    return list(expanded(recipes))
