"""What the Stability page would diagnose now, and how that differs from what a shown diagnosis was of."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from camboard import tasks
from camboard.errors import InputError
from camboard.explain.study import LAST
from camboard.methods import METHODS
from camboard.stability.recipe.baseline import DIAGNOSED
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.shell.address import address_of
from camboard.ui.view import View
from camboard.ui.widgets import pick_one
from camboard.ui.work import answer_to, study_key
from camboard.util.files import differs_from
from camboard.util.progress import Progress
from camboard.workspace.state import SavedDiagnosis

MODEL = "stability.model"
# What to call each parameter of an address that a diagnosis depends on.
_OF_IMAGE = {"sample": "the image", "window": "the image"}
_OF_ALL = _OF_IMAGE | {"model": "the model", "edited": "the model's settings", "layer": "the layer"}
_OF_ALL |= {"method": "the method", "class": "the class", "score": "the score", "crop": "the cropping"}
_OF_ALL |= {"seed": "the seed"} | dict.fromkeys(("like", "text", "region"), "the target")


@dataclass(frozen=True)
class _Built:
    """What building the chosen model has shown."""

    layers: list[str]
    code: str | None
    weights: str


def pick_question() -> View:
    """Draws the boxes for the model, the layer and the method, and gives the view that a diagnosis would be of."""
    session = current_session()
    model = pick_one("Model", MODEL, session.names)
    chosen = [layer] if (layer := session.picked("stability.layer")) and model not in session.layers else []
    layers = {LAST: "Deepest stage"} | {
        name: name for name in (*session.layers.get(model, []), *chosen) if name != LAST
    }
    layer = pick_one("Layer", "stability.layer", layers, width=170)
    methods = {name: METHODS[name].title for name in session.view.methods or (DIAGNOSED,)}
    method = pick_one("Method", "stability.method", methods, width=150)
    asked = {"models": (model,), "layers": (layer,), "methods": () if method == DIAGNOSED else (method,)}
    return _one_target(session, model).model_copy(update=asked)


def learn_layers(asked: View) -> None:
    """Builds the chosen model if its layers are not known, and then draws the page again with them."""
    session = current_session()
    if (built := _built(session, asked)) and session.layers.get(asked.models[0]) != built.layers:
        session.layers[asked.models[0]] = built.layers
        st.rerun()


def changes_since(saved: SavedDiagnosis, diagnosis: Diagnosis, asked: View | None) -> list[str]:
    """The names of all that has changed since this diagnosis. An example brings its own model and method."""
    session = current_session()
    now = address_of(asked or one_image(session).model_copy(update={"models": ()}), session.models)
    parameters = _OF_IMAGE if saved.example else _OF_ALL
    changed = list(dict.fromkeys(name for key, name in parameters.items() if saved.view.get(key) != now.get(key)))
    if saved.example or asked is None or "the model" in changed:
        return [name for name in changed if name != "the model's settings"]
    built = _built(session, asked)
    draws_new_weights = bool(diagnosis.variance.changed_modules)
    is_same = (
        built and built.code == diagnosis.code and (draws_new_weights or built.weights == diagnosis.record.weights)
    )
    # Weights that are drawn anew cannot be compared, but the files that they should have come from can.
    data = {path: then for path, then in diagnosis.files.items() if not path.endswith(".py")}
    if draws_new_weights and differs_from(data):
        is_same = False
    return changed if is_same or "the model's settings" in changed else [*changed, "the model's file"]


def one_image(session: Session) -> View:
    """The view, narrowed to the image that the page shows. A deep image keeps the window that all images share."""
    image, view = session.shown_image, session.view
    own = view.own_classes[view.images.index(image)] if view.own_classes else ()
    changes: dict[str, Any] = {
        "images": (image,),
        "window": session.photos[image].window,
        "own_classes": (),
        "picks": {},
    }
    return view.model_copy(update=changes | {"classes": tuple(f"index:{index}" for index in own) or view.classes})


def _one_target(session: Session, model: str) -> View:
    """As `one_image`, narrowed to the first class too. A model without classes gets the first text or reference."""
    view, labels = one_image(session), session.labels.get(model)
    if view.classes and (labels is None or len(labels)):
        return view.model_copy(update={"classes": view.classes[:1], "like": (), "texts": ()})
    return view.model_copy(update={"classes": (), "like": () if view.texts else view.like[:1], "texts": view.texts[:1]})


def _built(session: Session, asked: View) -> _Built | None:
    """The chosen model as its files now are. It is None if it does not run, which a diagnosis will explain."""
    study = session.study_of(asked)

    def build(progress: Progress) -> _Built | None:
        try:
            explainer = tasks.traced(study, partial(POOL.load, progress=progress))
        except InputError:
            return None
        session.labels[asked.models[0]] = explainer.labels
        model, layers = explainer.model, [layer.name for layer in explainer.structure.layers]
        return _Built(layers, model.code_digest, model.weights_digest)

    return answer_to("model to diagnose", lambda: study_key(study), build)
