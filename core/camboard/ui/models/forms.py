"""The Models page's two forms: one adds an uploaded model, and one changes a model's preprocessing and labels."""

from dataclasses import replace
from functools import partial

import streamlit as st

from camboard import tasks
from camboard.data.label_files import parse_labels
from camboard.data.prediction import TASK_NAMES
from camboard.data.preprocessing import PRESET_MEANINGS
from camboard.errors import InputError
from camboard.explain.study import MOST_MODELS
from camboard.models.recipe import Recipe
from camboard.models.settings import HEAD_ACTIVATIONS
from camboard.samples import sample
from camboard.ui import show
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.widgets import callback
from camboard.util.text import listed
from camboard.workspace.state import SavedSettings
from camboard.workspace.store import new_id

INSPECTED = "models.shown"  # the pick of the model that the page shows


def add_form() -> None:
    """Draws the form for uploading a model. It is emptied once a model has been added, and not after a mistake."""
    session = current_session()
    key = session.key("new")
    with st.form(key):
        show.text("Add a model", "heading")
        st.file_uploader("Weights (.pt, .ckpt, .safetensors) or a whole model (.keras, .h5, .onnx)", key=f"{key}-file")
        with st.container(horizontal=True):
            st.text_input("Architecture, for weights", key=f"{key}-architecture", placeholder="resnet18")
            st.text_input("Name", key=f"{key}-name", placeholder="The file's", max_chars=80)
        _settings_fields(key, SavedSettings())
        st.form_submit_button("Add model", type="primary", on_click=callback(_add, "new"), args=(session, key))
        show.messages("new")
        show.text(
            "Recipes, YOLO's files and .pt2 files can run code, so they are named at the start: camboard -m MODEL",
            "help",
        )


def settings_form(model: str) -> None:
    """Draws the form for one model's preprocessing and labels."""
    session = current_session()
    now = session.models.settings(model)
    key = session.key("settings") + new_id(model, now)  # so that a change in another tab shows here too
    with st.expander("Preprocessing and labels"), st.form(key, border=False):
        _settings_fields(key, now)
        with st.container(horizontal=True):
            st.form_submit_button("Apply", on_click=callback(_apply, "settings"), args=(session, model, key))
            if now.labels:
                st.form_submit_button(
                    "Clear the labels", on_click=callback(_clear_labels, "settings"), args=(session, model)
                )
            st.form_submit_button(
                "Build again", on_click=_rebuild, args=(session, model), help="After its weights file changed."
            )
        show.messages("settings")


def _settings_fields(key: str, now: SavedSettings) -> None:
    """Draws the widgets that both forms have, filled in from `now`. Their keys start with `key`."""
    meanings = {"auto": "the model's own", **PRESET_MEANINGS}
    choices = list(dict.fromkeys([*meanings, now.preprocess or "auto"]))
    st.selectbox(
        "Preprocessing (choose, or type as in size=96)",
        choices,
        choices.index(now.preprocess or "auto"),
        lambda name: f"{name}: {meanings[name]}" if name in meanings else name,
        key=f"{key}-preprocess",
        accept_new_options=True,
        help="Or type settings, as in: `imagenet, size=384` or `mean=0.5, std=0.25, gray`.",
    )
    st.file_uploader("Labels (text, CSV, JSON or YAML)", key=f"{key}-labels", max_upload_size=5)
    if now.labels:
        show.text(f"In use: {len(now.labels)} labels from {now.labels_file} ({listed(now.labels)}).", "help")
    st.checkbox("A sigmoid per class (multi-label)", now.multi_label, key=f"{key}-multi")
    with st.container(horizontal=True):
        at = TASK_NAMES.index(now.task) if now.task else None
        st.selectbox("What its output is", TASK_NAMES, at, key=f"{key}-task", placeholder="Find out")
        st.text_input("Which output, if it has several", now.output or "", key=f"{key}-output")
    with st.expander("If camboard asks about the checkpoint"):
        sides = [f"{name}-{side}-norm" for name in HEAD_ACTIVATIONS if name != "none" for side in ("before", "after")]
        activations = [*HEAD_ACTIVATIONS, *sides]
        st.selectbox(
            "Activation between the head's Linear layers",
            activations,
            activations.index(now.head_activation) if now.head_activation in activations else None,
            key=f"{key}-activation",
            placeholder="Not needed",
        )
        st.selectbox(
            "Built with transform_input? (GoogLeNet or Inception)",
            (True, False),
            None if now.transform_input is None else (True, False).index(now.transform_input),
            lambda answer: "Yes: fine-tuned from pretrained weights" if answer else "No: built without weights",
            key=f"{key}-transform",
            placeholder="Not needed",
        )


def _settings_from_fields(key: str, now: SavedSettings) -> SavedSettings:
    """The settings in the widgets of `_settings_fields`. The labels stay as in `now` unless a file was uploaded."""
    state = st.session_state
    file, preprocess = state[f"{key}-labels"], state[f"{key}-preprocess"]
    return SavedSettings.checked(
        preprocess=None if preprocess == "auto" else preprocess,
        labels=parse_labels(file.getvalue(), file.name) if file else now.labels,
        labels_file=file.name if file else now.labels_file,
        multi_label=state[f"{key}-multi"],
        head_activation=state[f"{key}-activation"],
        transform_input=state[f"{key}-transform"],
        task=state[f"{key}-task"],
        output=state[f"{key}-output"].strip() or None,
    )


def _try_out(session: Session, recipe: Recipe) -> None:
    """Builds the model and draws its maps for the visitor's image, so that any fault in it is raised here."""
    photo = session.photos[session.shown_image] if session.view.images else sample("cat")
    tasks.try_model(photo, replace(recipe, device=session.device), load=POOL.load)


def _add(session: Session, key: str) -> None:
    file, architecture, name = (st.session_state[f"{key}-{field}"] for field in ("file", "architecture", "name"))
    if not file:
        raise InputError("Choose a file to upload.")
    settings, try_out = _settings_from_fields(key, SavedSettings()), partial(_try_out, session)
    model = session.models.add_upload(file.getvalue(), file.name, architecture.strip(), name.strip(), settings, try_out)
    session.change(models=tuple(dict.fromkeys([*session.view.models[: MOST_MODELS - 1], model])))
    session.pick(INSPECTED, [model])
    session.renew("new")
    st.toast("The model is added, and chosen in the sidebar.", icon=":material/check:")


def _apply(session: Session, model: str, key: str) -> None:
    _keep(session, model, _settings_from_fields(key, session.models.settings(model)))


def _clear_labels(session: Session, model: str) -> None:
    _keep(session, model, session.models.settings(model).model_copy(update={"labels": None, "labels_file": ""}))


def _keep(session: Session, model: str, settings: SavedSettings) -> None:
    """Keeps these settings for the model, but only once it has run with them."""
    _try_out(session, replace(session.recipe(model), settings=settings.settings))
    session.models.set_settings(model, settings)
    session.renew("settings")


def _rebuild(session: Session, model: str) -> None:
    """Forgets the built model and this tab's results, so that the page builds it again."""
    POOL.forget(session.recipe(model))
    session.answers.clear()
