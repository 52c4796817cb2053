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
from camboard.report.formats.parts import parts_of
from camboard.report.formats.study_file import StoredStudy
from camboard.ui import background, show
from camboard.ui.server import POOL
from camboard.ui.session import Lacking, Session, current_session
from camboard.ui.shell.frame import guarded
from camboard.ui.view import MOST_SHOWN
from camboard.ui.work import progress_bar
from camboard.util.progress import Progress
from camboard.util.text import counted, listed
from camboard.workspace.images import add_photo
from camboard.workspace.receiving import Added, add_bundle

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
                    said, tone = task.result(progress)
                shown = [part.id for part in workspace.state.parts if not part.removed]
                numbers = {part_id: str(at) for at, part_id in enumerate(shown, 1)}  # Parts can move at any time.
                show.text(re.sub(r"#([0-9a-f]{16})", lambda part: numbers.get(part[1], "(removed)"), said), tone)
            except background.Stopped:
                return
        st.button(":material/close:", "dismiss-check", "Dismiss", dismiss, type="tertiary")


def show_study(session: Session, bundle: Bundle, study: StoredStudy) -> None:
    """Makes a stored study the tab's view."""
    if study.question.functions:
        raise InputError("This study explains a Python function, so it can be shown only in Python.")
    show_stored(session, bundle.photos(study), study.models, study.weights, study.question)
    classes, lacking = study.classes_by_image, [name for name, _ in session.lacking.models] if session.lacking else []
    if study.models[0].name in lacking and not (study.question.asked or classes):  # That model chose the class.
        leader = next((model.name for model in study.models if model.name not in lacking), None)
        own = {one.image: one.class_index for one in study.maps if one.model == leader}
        classes = tuple((index,) for _, index in sorted(own.items()) if index is not None)
    is_whole = len(classes) == len(study.images)
    session.change(style=study.style, own_classes=classes[: len(session.view.images)] if is_whole else ())


def show_stored(
    session: Session,
    photos: Sequence[Photo],
    entries: Sequence[ModelEntry],
    weights: Sequence[str | None],
    question: Question,
) -> None:
    """Makes the images, the models and the question of a study or a batch the tab's view.

    A model that is a file is left out, unless the visitor has its weights or has said which of theirs stands for it.
    """
    own, ids = _own_recipes(session), {}
    found = matched_recipes(entries, weights, list(own.values()), POOL.load, chosen=_chosen(session, entries, weights))
    for entry, recipe in zip(entries, found, strict=True):
        if recipe:
            model = next((model for model, one in own.items() if one.source == recipe.source), entry.spec or "")
            ids[entry.name] = session.models.with_settings(model, recipe.settings, f"{entry.name} (as stored)")
    missing = {
        (entry.name, digest): entry for entry, digest in zip(entries, weights, strict=True) if entry.name not in ids
    }
    again = partial(show_stored, session, photos, entries, weights, question)
    session.lacking = Lacking(list(missing), again) if missing else None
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


def _chosen(session: Session, entries: Sequence[ModelEntry], weights: Sequence[str | None]) -> dict[str, Recipe]:
    """The models that the visitor has said stand for these stored ones, by the stored names."""
    own = _own_recipes(session)
    said = {entry.name: session.stand_ins.get((entry.name, one)) for entry, one in zip(entries, weights, strict=True)}
    return {name: own[model] for name, model in said.items() if model in own}


def _open(session: Session, files: Mapping[str, bytes]) -> None:
    """Adds the study's parts to the report, shows its first comparison in the sidebar, and starts its replay."""
    bundle = uploaded_bundle(files)
    if (added := add_bundle(session.workspace, bundle)).new or added.known:
        session.say(_what_was_added(added), tone="plain")
    _show_and_check(session, bundle)


def _what_was_added(added: Added) -> str:
    said = [f"The study added {counted(added.new, 'part')} to your report."]
    said += (
        [f"You had {added.known} already. Your own titles stay, and what you have removed or replaced stays so."]
        if added.known
        else []
    )
    if added.left:
        said.append(f"It lacks {counted(added.left, 'part')} that came with an earlier study, which you still have.")
    said += ["Its texts replace those that you had not edited."] if added.replaced else []
    said += ["Where your note and the study's differ, both are kept."] if added.joined else []
    return " ".join(said)


def _show_and_check(session: Session, bundle: Bundle) -> None:
    studies = [study for study in bundle.content.studies if not study.question.functions]
    if studies:
        show_study(session, bundle, min(studies, key=lambda study: study.task == "diagnose"))
    if session.lacking:
        session.lacking = session.lacking._replace(again=partial(_show_and_check, session, bundle))
    chosen = {name: one for study in studies for name, one in _chosen(session, study.models, study.weights).items()}
    check = partial(_replay, bundle, list(_own_recipes(session).values()), chosen, session.device)
    # A diagnosis seeds the random generators, which must not reach the server's other visitors.
    apart = any(study.task == "diagnose" for study in studies)
    background.stop(session.workspace, _CHECK)
    background.started(session.workspace, _CHECK, partial(background.in_a_process, check) if apart else check)


def _replay(
    bundle: Bundle, offered: list[Recipe], chosen: dict[str, Recipe], device: str, progress: Progress
) -> tuple[str, str]:
    """Runs every part again. Gives what came of it in words, with ids for the parts' numbers, and their tone."""
    title = f"“{bundle.content.report.title}”" if bundle.content.report.title else "that you opened"
    try:
        again = tasks.replay(bundle, offered, device, progress, chosen=chosen, load=POOL.load)
        again = replace(again, numbers=[f"#{part.section.id}" for part in parts_of(bundle)])
    except InputError as error:
        return f"Nothing in the study {title} could be checked. {error}", "warning"
    differing = dict.fromkeys(check.what for check in again.checks if not check.matches)
    reasons = (sentence for why in again.unchecked.values() for sentence in re.split(r"(?<=\.) ", why))
    said = [f"The study {title} was run again here. {again.summary}", *dict.fromkeys(reasons)]
    said += [f"These differ: {listed(differing, 3)}."] if differing else []
    return "\n".join([*said, *again.differences]), "plain" if again.matches and not again.unchecked else "warning"
