"""Takes in the models and studies that arrive through the browser. Neither can name a path or code of its choosing."""

import re
import shutil
from collections.abc import Mapping
from pathlib import PureWindowsPath

import streamlit as st

from camboard import tasks
from camboard.errors import InputError
from camboard.explain.study import MOST_MODELS
from camboard.models.loading.entries import matched_recipes
from camboard.models.loading.spec import uploaded_spec
from camboard.models.model import Settings
from camboard.models.recipe import Recipe
from camboard.report.blocks import Report
from camboard.report.formats.bundle import uploaded_bundle
from camboard.report.formats.study_file import StoredStudy
from camboard.ui.server import POOL
from camboard.ui.session import Session
from camboard.util.text import listed


def add_model(session: Session, file_name: str, data: bytes, architecture: str, settings: Settings) -> Recipe:
    """Stores an uploaded model, and adds it to the visitor's models and their choice once it has built and run."""
    name = re.sub(r"[^\w .()+-]", "_", PureWindowsPath(file_name).name)[-100:]
    path = session.workspace.new_folder() / name
    spec = uploaded_spec(path, architecture)
    recipe = Recipe(spec.name, spec, settings, session.device)
    try:
        path.write_bytes(data)
        try_out(session, recipe)
    except BaseException:
        shutil.rmtree(path.parent)
        raise
    recipe = session.add_recipe(recipe)
    st.session_state["models"] = [*st.session_state["models"][: MOST_MODELS - 1], recipe.name]
    return recipe


def try_out(session: Session, recipe: Recipe) -> None:
    """Builds the model and draws its maps for the visitor's image, so that any fault in it is raised here."""
    tasks.try_model(session.photo, recipe, load=POOL.load)


def open_study(session: Session, files: Mapping[str, bytes]) -> StoredStudy:
    """Takes over an uploaded study's images, models, choices and report.

    A model that is a file is left out, with a message, unless the visitor has that model already.
    """
    bundle = uploaded_bundle(files)
    stored, report = bundle.content.studies[0], bundle.content.report
    photos = bundle.photos(stored)
    if [photo.digest for photo in photos] != [image.sha256 for image in stored.images]:
        raise InputError("The images are not those that this study was made from.")
    found = matched_recipes(stored.models, stored.weights, list(session.workspace.recipes.values()), POOL.load)
    if stored.question.functions:
        raise InputError("This study explains a Python function, so it can be replayed only in Python.")
    session.show_photos(photos)
    session.choose(list(filter(None, found)), stored.question, stored.style)
    # The visitor's own report parts are work too, so they stay, after the study's.
    brought = {section.model_dump_json() for section in report.sections}
    own = [section for section in session.workspace.report.sections if section.model_dump_json() not in brought]
    texts = {key: getattr(report, key) or getattr(session.workspace.report, key) for key in ("title", "notes")}
    session.workspace.report = Report(**texts, sections=[*report.sections, *own])
    if missing := [entry.name for entry, recipe in zip(stored.models, found, strict=True) if not recipe]:
        session.messages.append(
            f"The study also uses {listed(missing)}. A study never runs a file by itself: start camboard with -m, or "
            "upload the model on the Models page, and open the study again."
        )
    return stored
