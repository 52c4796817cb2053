"""Writes a view as the parameters of a URL and reads it back, so that a link, a reload or Back restores it.

An address never contains a path. It names a visitor's own images and models by ids that mean nothing in another
workspace, and reading it there says what is missing.
"""

from dataclasses import astuple
from typing import Any

from pydantic import ValidationError

from camboard.data.windowing import parse_window
from camboard.errors import InputError
from camboard.explain.asked import parse_region
from camboard.explain.study import Question, with_owners
from camboard.models.loading.spec import parse_spec
from camboard.report.style import Style
from camboard.samples import PREFIX, SAMPLES
from camboard.ui.view import View
from camboard.util.text import counted
from camboard.workspace.ids import settings_id
from camboard.workspace.images import OWN, image_names
from camboard.workspace.models import Models
from camboard.workspace.state import Address
from camboard.workspace.store import new_id

# The parameters that may come more than once, each with the field of `View` that it fills.
_REPEATED = {"sample": "images", "model": "models", "layer": "layers", "method": "methods", "class": "classes"}
_REPEATED |= {"like": "like", "text": "texts"}
_SINGLE = ("score", "crop", "seed")
_OWN_COLOURS = "custom"


def address_of(view: View, models: Models) -> Address:
    """The images and the models, and every other choice that differs from its default."""
    default, address = View(), {}
    for key, field in _REPEATED.items():
        values = getattr(view, field)
        if field in ("images", "models") or values != getattr(default, field):
            short = [value.removeprefix(PREFIX) for value in values] if field in ("images", "like") else values
            address[key] = list(short) or [""]
    chosen = {key: getattr(view, key) for key in _SINGLE if getattr(view, key) != getattr(default, key)}
    chosen |= view.style.model_dump(exclude_defaults=True)
    if not isinstance(view.style.colour_map, str):
        chosen["colour_map"] = _OWN_COLOURS
    for key, numbers in (("region", view.region and astuple(view.region)), ("window", view.window)):
        if numbers:
            chosen[key] = ",".join(map(repr, numbers))
    address |= {key: [str(value)] for key, value in chosen.items()}
    address["own-class"] = [",".join(map(str, classes)) for classes in view.own_classes]
    address["edited"] = [stamp for model in view.models if (stamp := _settings_stamp(models, model))]
    return {key: values for key, values in (address | {k: list(v) for k, v in view.picks.items()}).items() if values}


def view_at(address: Address, first: View, models: Models) -> tuple[View, list[str]]:
    """The view at this address, and a sentence for each thing that it could not bring along.

    What the address leaves out is as in `first`. Raises InputError if any of it is malformed.
    """
    fields: dict[str, Any] = {key: address[key][0] for key in _SINGLE if key in address}
    for key, field in _REPEATED.items():
        if key in address:
            values = list(dict.fromkeys(filter(None, address[key])))
            fields[field] = list(map(_image_id, values)) if field in ("images", "like") else values
    looks = {key: address[key][0] for key in Style.model_fields if key in address}
    lost = []
    if looks.get("colour_map") == _OWN_COLOURS:
        del looks["colour_map"]
        lost.append("This link could not carry a study's own colour map.")
    fields |= {
        "style": Style.checked(**looks),
        "region": parse_region(address.get("region", [None])[0]),
        "window": parse_window(address.get("window", [None])[0]),
        "own_classes": [classes.split(",") for classes in address.get("own-class", [])],
        "picks": {key: values for key, values in address.items() if "." in key},
    }
    try:
        view = View.model_validate(dict(first) | fields)
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from error
    Question(methods=view.methods, classes=view.classes, texts=view.texts, seed=view.seed)  # checks them
    specs = {model: parse_spec(model) for model in view.models if not model.startswith(OWN)}
    if any(spec.local for spec in specs.values()):
        raise InputError("a link may name only a library's models")
    view = view.model_copy(
        update={"models": tuple(dict.fromkeys(specs[m].name if m in specs else m for m in view.models))}
    )
    return view, [*lost, *_other_settings(address, view, models)]


def at_hand(view: View, models: Models) -> tuple[View, list[str]]:
    """The view without the images and models that this workspace lacks, and a sentence on each kind that it lost."""
    names = image_names(models.workspace)
    kept = {field: tuple(image for image in getattr(view, field) if image in names) for field in ("images", "like")}
    kept["models"] = tuple(filter(models.has, view.models))
    images = len(view.images + view.like) - len(kept["images"] + kept["like"])
    lost = []
    if images:
        lost.append(
            f"This view had {counted(images, 'uploaded image')} that this workspace does not have. "
            "A link cannot carry an upload; a study from the Report page can."
        )
    if missing := len(view.models) - len(kept["models"]):
        lost.append(
            f"This view had {counted(missing, 'model')} from a file that this workspace does not have. "
            "Upload what is missing on the Models page, or start camboard with it again."
        )
    if not lost:
        return view, []
    layers = with_owners(view.layers, {model: model for model in kept["models"]})
    own_classes = view.own_classes if kept["images"] == view.images else ()
    return view.model_copy(update=kept | {"layers": layers, "own_classes": own_classes}), lost


def _image_id(value: str) -> str:
    if not value.startswith(OWN) and value not in SAMPLES:
        raise InputError("there is no such sample")
    return value if value.startswith(OWN) else PREFIX + value


def _settings_stamp(models: Models, model: str) -> str | None:
    """A short digest of the visitor's settings for a model, by which a link notices other ones. None if unset."""
    saved = models.workspace.state.settings.get(model)
    return f"{new_id(model)[:4]}-{settings_id(saved.settings)[:6]}" if saved else None


def _other_settings(address: Address, view: View, models: Models) -> list[str]:
    said = []
    for model in filter(models.has, view.models):
        theirs = next((stamp for stamp in address.get("edited", []) if stamp.startswith(new_id(model)[:4])), None)
        if theirs != _settings_stamp(models, model):
            said.append(
                f"This link was made with other preprocessing or labels for {models.recipe(model).name}, which a link "
                "cannot carry. It is shown with the settings on your Models page."
            )
    return said
