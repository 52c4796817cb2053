"""Opens a stored study in the dashboard. Nothing in a study can name a path, or replace the visitor's work."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import streamlit as st

from camboard import tasks
from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.explain.study import Question, with_owners
from camboard.models.loading.entries import ModelEntry, matched_recipes
from camboard.models.recipe import Recipe
from camboard.models.settings import Settings
from camboard.report.formats.bundle import Bundle, FileMissing, uploaded_bundle
from camboard.report.formats.study_file import StoredStudy
from camboard.ui import background, show
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.shell.frame import guarded
from camboard.ui.view import MOST_SHOWN
from camboard.ui.work import progress_bar
from camboard.util.progress import Progress
from camboard.util.text import counted, listed
from camboard.workspace.images import add_photo
from camboard.workspace.parts import add_bundle

_CHECK = "check of the opened study"


def study_menu(bar: st.delta_generator.DeltaGenerator) -> None:
    """Draws the menu that opens a study."""
    session = current_session()
    key = session.key("study-files")

    def uploaded() -> None:
        files = {file.name: file.getvalue() for file in st.session_state[key]}
        waiting, session.study_files = session.study_files, {}
        session.renew("study-files")
        if any(name.lower().endswith((".zip", ".json")) for name in files):
            waiting = {name: data for name, data in waiting.items() if not name.lower().endswith((".zip", ".json"))}
        try:
            _open(session, waiting | files)
            session.renew("study-menu")
        except InputError as error:
            if isinstance(error, FileMissing):  # The rest may come in a second go.
                session.study_files = waiting | files
            session.say(str(error), "study")

    with bar.popover("Open a study", icon=":material/folder_open:", key=session.key("study-menu")):
        label = "A study's zip, or study.json and its images"
        st.file_uploader(label, accept_multiple_files=True, key=key, on_change=uploaded)
        show.messages("study")


def check_of_opened_study() -> None:
    """Waits for the replay of the study that was opened last, and says what it found."""
    workspace = current_session().workspace
    if not (task := background.existing(workspace, _CHECK)):
        return
    dismiss = partial(background.stop, workspace, _CHECK)
    with st.container(horizontal=True, vertical_alignment="center"):
        with st.container(), guarded():
            try:
                with progress_bar("check", dismiss) as progress:
                    show.text(*task.result(progress))
            except background.Stopped:
                return
        st.button(":material/close:", "dismiss-check", "Dismiss", dismiss, type="tertiary")


def show_study(session: Session, bundle: Bundle, study: StoredStudy) -> None:
    """Makes a stored study the tab's view."""
    if study.question.functions:
        raise InputError("This study explains a Python function, so it can be shown only in Python.")
    show_stored(session, bundle.photos(study), study.models, study.weights, study.question)
    session.change(style=study.style, own_classes=study.classes_by_image[: len(session.view.images)])


def show_stored(
    session: Session,
    photos: Sequence[Photo],
    entries: Sequence[ModelEntry],
    weights: Sequence[str | None],
    question: Question,
) -> None:
    """Makes the images, the models and the question of a study or a batch the tab's view.

    A model that is a file is left out, with a message, unless the visitor has it.
    """
    own, ids = _own_recipes(session), {}
    for entry, recipe in zip(entries, matched_recipes(entries, weights, list(own.values()), POOL.load), strict=True):
        if recipe:
            model = next((model for model, one in own.items() if one.source is recipe.source), entry.spec or "")
            ids[entry.name] = session.models.with_settings(model, recipe.settings, f"{entry.name} (as stored)")
    if missing := [entry.name for entry in entries if entry.name not in ids]:
        session.say(
            f"The sidebar lacks {listed(missing)}. A study never runs a file by itself: upload the model on the Models "
            "page, or start camboard with it, and open the study again.",
            tone="warning",
        )
    if len(photos) > MOST_SHOWN:
        session.say(f"The sidebar has the first {MOST_SHOWN} of its {len(photos)} images.", tone="warning")
    session.change(
        images=tuple(dict.fromkeys(add_photo(session.workspace, photo) for photo in photos[:MOST_SHOWN])),
        window=None,
        models=tuple(dict.fromkeys(ids.values())),
        layers=with_owners(question.layers, ids),
        classes=tuple(f"index:{one}" if isinstance(one, int) else one for one in question.classes),
        like=tuple(dict.fromkeys(add_photo(session.workspace, reference.photo) for reference in question.like)),
        **{name: getattr(question, name) for name in ("methods", "texts", "region", "score", "crop", "seed")},
    )


def _own_recipes(session: Session) -> dict[str, Recipe]:
    """The visitor's models that are files, by id. Their settings are left out, so that a study's own hold."""
    recipes = {model: session.recipe(model) for model in session.models.own}
    return {model: replace(one, settings=Settings()) for model, one in recipes.items() if one.spec and one.spec.local}


def _open(session: Session, files: Mapping[str, bytes]) -> None:
    """Adds the study's parts to the report, shows its first comparison in the sidebar, and starts its replay."""
    bundle = uploaded_bundle(files)
    new, known = add_bundle(session.workspace, bundle)
    if new or known:
        kept = f" You had {known} already, and kept your own titles and notes for those." if known else ""
        session.say(f"The study added {counted(new, 'part')} to your report.{kept}", tone="plain")
    studies = [study for study in bundle.content.studies if not study.question.functions]
    if studies:
        show_study(session, bundle, min(studies, key=lambda study: study.task == "diagnose"))
    check = partial(_replay, bundle, list(_own_recipes(session).values()), session.device)
    # A diagnosis seeds the random generators, which must not reach the server's other visitors.
    apart = any(study.task == "diagnose" for study in studies)
    background.stop(session.workspace, _CHECK)
    background.started(session.workspace, _CHECK, partial(background.in_a_process, check) if apart else check)


def _replay(bundle: Bundle, offered: list[Recipe], device: str, progress: Progress) -> tuple[str, str]:
    """Runs every part again. Gives what came of it in words, and their tone."""
    title = f"“{bundle.content.report.title}”" if bundle.content.report.title else "that you opened"
    try:
        again = tasks.replay(bundle, offered, device, progress, by_position=False, load=POOL.load)
    except InputError as error:
        return f"Nothing in the study {title} could be checked. {error}", "warning"
    differing = dict.fromkeys(check.what for check in again.checks if not check.matches)
    reasons = (sentence for why in again.unchecked.values() for sentence in re.split(r"(?<=\.) ", why))
    said = [f"The study {title} was run again here. {again.summary}", *dict.fromkeys(reasons)]
    said += [f"These differ: {listed(differing, 3)}."] if differing else []
    return "\n".join([*said, *again.differences]), "plain" if again.matches and not again.unchecked else "warning"
