"""Bring a model of your own, set its preprocessing and labels, and see its layers."""

from dataclasses import replace

import streamlit as st

from camboard.data.label_files import parse_labels
from camboard.data.preprocessing import PRESET_MEANINGS
from camboard.errors import InputError
from camboard.explain.comparison import run_study
from camboard.explain.study import Question, Study
from camboard.models.model import Settings
from camboard.report.sections import model as figures
from camboard.ui import show, uploads
from camboard.ui.frame import add_to_report, callback, guarded, header
from camboard.ui.server import POOL
from camboard.ui.session import current_session
from camboard.ui.work import identity, remembered
from camboard.util.cache import default_cache

bar = header("Your models")
session, state = current_session(), st.session_state
NEW = f"new-{len(session.workspace.recipes)}"  # new keys empty the form once a model is in, and not after a mistake


def settings_fields(key: str, now: Settings) -> None:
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
    st.file_uploader("Labels (text, CSV or JSON)", key=f"{key}-labels", max_upload_size=5)
    st.checkbox("A sigmoid per class (multi-label)", now.multi_label, key=f"{key}-multi")


def settings_from(key: str, now: Settings) -> Settings:
    file = state[f"{key}-labels"]
    labels = parse_labels(file.getvalue(), file.name) if file else now.labels
    preprocess = state[f"{key}-preprocess"]
    return Settings(None if preprocess == "auto" else preprocess, labels, state[f"{key}-multi"])


def add() -> None:
    if not (file := state[f"{NEW}-file"]):
        raise InputError("Choose a file to upload.")
    added = uploads.add_model(
        session, file.name, file.getvalue(), state[f"{NEW}-architecture"].strip(), settings_from(NEW, Settings())
    )
    state["inspected"] = added.name
    st.toast("The model is added, and chosen in the sidebar.", icon=":material/check:")


def apply(name: str) -> None:
    recipe = session.recipe(name)
    settings = settings_from(name, recipe.settings)
    uploads.try_out(session, replace(recipe, settings=settings))
    session.workspace.settings[name] = settings


def rebuild(name: str) -> None:
    POOL.forget(session.recipe(name))
    session.memos.clear()


left, right = st.columns([5, 3], gap="large")
with right, st.form(NEW):
    show.text("Add a model", "heading")
    st.file_uploader("Weights (.pt, .ckpt, .safetensors) or a Keras model (.keras, .h5)", key=f"{NEW}-file")
    st.text_input("Architecture, for weights", key=f"{NEW}-architecture", placeholder="timm:resnet18")
    settings_fields(NEW, Settings())
    st.form_submit_button("Add model", type="primary", on_click=callback(add))
    show.text(
        "Recipes and .pt2 files can run code, so they are named at the start: camboard -m file.py:function", "help"
    )

with left, guarded():
    if name := st.selectbox(
        "Model", list(dict.fromkeys([*state["models"], *session.workspace.recipes])), key="inspected"
    ):
        recipe = session.recipe(name)
        with st.expander("Preprocessing and labels"), st.form(f"settings-{name}", border=False):
            settings_fields(name, recipe.settings)
            with st.container(horizontal=True):
                st.form_submit_button("Apply", on_click=callback(apply), args=(name,))
                st.form_submit_button(
                    "Build again", on_click=rebuild, args=(name,), help="After its weights file changed."
                )
        study = Study(session.photo, (recipe,), Question(crop=session.question.crop))
        result = remembered(
            "trial",
            lambda: identity(study),
            lambda progress: run_study(study, default_cache(), lambda recipe: POOL.load(recipe, progress)),
        )
        show.blocks(figures.trial(result, session.style), "trial")
        show.sortable(figures.layer_table(result), "layer-table")
        add_to_report(bar, lambda: figures.model_section(result, session.style), "The model")
