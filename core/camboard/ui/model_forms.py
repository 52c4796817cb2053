"""The Models page's two forms: one adds an uploaded model, and one changes a model's preprocessing and labels."""

from dataclasses import replace

import streamlit as st

from camboard.data.label_files import parse_labels
from camboard.data.prediction import TASK_NAMES
from camboard.data.preprocessing import PRESET_MEANINGS
from camboard.errors import InputError
from camboard.models.loading.spec import HEAD_ACTIVATIONS
from camboard.models.model import Settings
from camboard.ui import show, uploads
from camboard.ui.frame import callback
from camboard.ui.server import POOL
from camboard.ui.session import current_session

INSPECTED = "inspected"  # the key of the widget that chooses which model the page shows


def add_form() -> None:
    """Draws the form for uploading a model."""
    # New keys empty the form once a model has been added, and leave it filled after a mistake.
    key = f"new-{len(current_session().workspace.recipes)}"
    with st.form(key):
        show.text("Add a model", "heading")
        st.file_uploader("Weights (.pt, .ckpt, .safetensors) or a Keras model (.keras, .h5)", key=f"{key}-file")
        st.text_input("Architecture, for weights", key=f"{key}-architecture", placeholder="timm:resnet18")
        _settings_fields(key, Settings())
        st.form_submit_button("Add model", type="primary", on_click=callback(_add), args=(key,))
        show.text(
            "Recipes and .pt2 files can run code, so they are named at the start: camboard -m file.py:function", "help"
        )


def settings_form(name: str) -> None:
    """Draws the form for one model's preprocessing and labels."""
    settings = current_session().recipe(name).settings
    with st.expander("Preprocessing and labels"), st.form(f"settings-{name}", border=False):
        _settings_fields(name, settings)
        with st.container(horizontal=True):
            st.form_submit_button("Apply", on_click=callback(_apply), args=(name,))
            st.form_submit_button(
                "Build again", on_click=_rebuild, args=(name,), help="After its weights file changed."
            )


def _settings_fields(key: str, now: Settings) -> None:
    """Draws the widgets that both forms have, filled in from `now`. Their keys start with `key`."""
    meanings = {"auto": "the model's own", **PRESET_MEANINGS}
    choices = list(dict.fromkeys([*meanings, now.preprocess or "auto"]))
    st.selectbox(
        "Preprocessing",
        choices,
        choices.index(now.preprocess or "auto"),
        lambda name: f"{name}: {meanings[name]}" if name in meanings else name,
        key=f"{key}-preprocess",
        accept_new_options=True,
        help="Or type settings, as in: `imagenet, size=384` or `mean=0.5, std=0.25, gray`.",
    )
    st.file_uploader("Labels (text, CSV, JSON or YAML)", key=f"{key}-labels", max_upload_size=5)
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
            "GoogLeNet or Inception: built with transform_input?",
            (True, False),
            None if now.transform_input is None else (True, False).index(now.transform_input),
            lambda answer: "Yes: fine-tuned from pretrained weights" if answer else "No: built without weights",
            key=f"{key}-transform",
            placeholder="Not needed",
        )


def _settings_from_fields(key: str, now: Settings) -> Settings:
    """The settings in the widgets of `_settings_fields`. The labels stay as in `now` unless a file was uploaded."""
    state = st.session_state
    file, preprocess = state[f"{key}-labels"], state[f"{key}-preprocess"]
    labels = parse_labels(file.getvalue(), file.name) if file else now.labels
    return Settings(
        preprocess=None if preprocess == "auto" else preprocess,
        labels=labels,
        multi_label=state[f"{key}-multi"],
        head_activation=state[f"{key}-activation"],
        transform_input=state[f"{key}-transform"],
        task=state[f"{key}-task"],
        output=state[f"{key}-output"].strip() or None,
    )


def _add(key: str) -> None:
    state = st.session_state
    if not (file := state[f"{key}-file"]):
        raise InputError("Choose a file to upload.")
    architecture, settings = state[f"{key}-architecture"].strip(), _settings_from_fields(key, Settings())
    state[INSPECTED] = uploads.add_model(current_session(), file.name, file.getvalue(), architecture, settings).name
    st.toast("The model is added, and chosen in the sidebar.", icon=":material/check:")


def _apply(name: str) -> None:
    """Keeps the form's settings for this model, but only once the model has run with them."""
    session = current_session()
    recipe = session.recipe(name)
    settings = _settings_from_fields(name, recipe.settings)
    uploads.try_out(session, replace(recipe, settings=settings))
    session.workspace.settings[name] = settings


def _rebuild(name: str) -> None:
    """Forgets the built model and this tab's results, so that the page builds it again."""
    session = current_session()
    POOL.forget(session.recipe(name))
    session.memos.clear()
