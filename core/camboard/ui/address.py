"""Keeps the choices in the page's URL, so that a link or a reload restores the view.

A URL names only samples and libraries' models. It never contains a path or an upload.
"""

import functools
from dataclasses import astuple, replace

import streamlit as st
from pydantic import TypeAdapter, ValidationError

from camboard.errors import InputError
from camboard.explain.asked import Reference, parse_region
from camboard.explain.study import MOST_CLASSES, MOST_MODELS, Question
from camboard.models.loading.spec import parse_spec
from camboard.models.model import Settings
from camboard.models.recipe import Recipe
from camboard.report.style import Style
from camboard.samples import PREFIX, SAMPLES, sample
from camboard.ui.session import FIRST_IMAGE, STARTERS, Session

# The parameters that may come more than once, each with the field of `Question` that it fills.
_REPEATED = {"layer": "layers", "method": "methods", "class": "classes", "text": "texts"}
_SINGLE = ("score", "crop", "seed")


def read_address(session: Session) -> None:
    """Sets a new tab's choices from its URL. If any part is unusable, none is used, and a message says why."""
    given, last = st.query_params, session.workspace.last_view
    if last and last[0] == _current_address():  # a reload, which brings back uploads and edited models too
        view = last[1]
        st.session_state.update(images=list(view["images"]), models=list(view["models"]))
        session.choose(None, view["question"], view["style"])
        return
    try:
        asked = {field: given.get_all(key) for key, field in _REPEATED.items() if key in given}
        question = TypeAdapter(Question).validate_python(asked | {key: given[key] for key in _SINGLE if key in given})
        like = tuple(_as_reference(name) for name in given.get_all("like")[:MOST_CLASSES])
        question = replace(question, like=like, region=parse_region(given.get("region")))
        style = Style.model_validate({key: given[key] for key in Style.model_fields if key in given})
        names = list(dict.fromkeys(given.get_all("model")))[:MOST_MODELS]
        if any(parse_spec(name).local for name in names):
            raise InputError("a link may name only a library's models")
        if any(name not in SAMPLES for name in given.get_all("sample")):
            raise InputError("there is no such sample")
    except (InputError, ValidationError) as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
        session.messages.append(f"The settings in this link were not used: {reason}")
        return
    session.choose([*map(Recipe.of, names)] or None, question, style)
    if "sample" in given:
        st.session_state["images"] = [PREFIX + name for name in dict.fromkeys(given.get_all("sample"))]


def write_address(session: Session) -> None:
    """Writes the choices that differ from the defaults into the URL, and keeps all of them for a reload."""
    images, models = st.session_state["images"], st.session_state["models"]
    defaults = vars(Question()) | Style().model_dump()
    chosen = vars(session.question) | session.style.model_dump()
    keys = {field: key for key, field in _REPEATED.items()}
    values = {keys.get(name, name): value for name, value in chosen.items() if value != defaults[name]}
    if region := session.question.region:
        values["region"] = ",".join(f"{edge:g}" for edge in astuple(region))
    if values.pop("like", None) and (samples := _sample_names(session.question.like)):
        values["like"] = samples
    if images != [FIRST_IMAGE] and (samples := tuple(key.removeprefix(PREFIX) for key in images if PREFIX in key)):
        values["sample"] = samples
    edited = any(session.workspace.settings.get(name, Settings()) != Settings() for name in models)
    if edited or any(name in session.workspace.recipes for name in models):
        # A link cannot name these models, and their layers and classes would mean nothing without them.
        values = {
            key: value for key, value in values.items() if key not in ("layer", "class", "text", "like", "region")
        }
    elif tuple(models) != STARTERS:
        values["model"] = tuple(models)
    wanted = {key: list(map(str, value if isinstance(value, tuple) else [value])) for key, value in values.items()}
    session.workspace.last_view = (
        wanted,
        {"images": tuple(images), "models": tuple(models), "question": session.question, "style": session.style},
    )
    if wanted != _current_address():
        st.query_params.from_dict(wanted)


def _sample_names(references: tuple[Reference, ...]) -> tuple[str, ...]:
    """The names of those references that are sample photos."""
    names = (reference.name.removesuffix(".png") for reference in references)
    return tuple(
        name for name, one in zip(names, references, strict=True) if name in SAMPLES and one == _as_reference(name)
    )


@functools.cache
def _as_reference(name: str) -> Reference:
    return Reference.of(sample(name))


def _current_address() -> dict[str, list[str]]:
    return {key: st.query_params.get_all(key) for key in st.query_params}
