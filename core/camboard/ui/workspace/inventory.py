"""The Workspace page's lists of all that is kept, each thing with its size, its name, and a way to delete it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from camboard.ui import background, show
from camboard.ui.session import Session, current_session
from camboard.ui.shell.address import at_hand
from camboard.ui.shell.entry import LINK_PARAMETER
from camboard.ui.widgets import callback, tied
from camboard.util.cache import default_cache
from camboard.util.text import size_in_words
from camboard.workspace import parts
from camboard.workspace.items import NamedKind, delete_item, rename_item

_Rename = Callable[[str, str], None] | None  # takes an id and the new name


def overview() -> None:
    """Draws the workspace's name and size, the link that leads to it, and the button that empties it."""
    session = current_session()
    workspace = session.workspace

    def clear() -> None:
        background.stop_all(workspace)
        workspace.clear()
        default_cache().clear()  # An entry does not say whose image it is of.
        session.say("Everything is deleted, and the cache of activations and gradients is emptied.", tone="plain")
        session.answers.clear()
        session.study_files, session.lacking = {}, None
        session.view = session.first_view

    show.text(
        f"Your uploads, settings, diagnoses and report take {size_in_words(workspace.size())}. They are kept on the "
        "machine that runs camboard until you delete them, and other visitors cannot see them."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = workspace.state.name
        st.text_input(
            "Name", name, 80, width=320, **tied("workspace-name", name, lambda new: workspace.update(name=new))
        )
        with st.popover("Open it in another browser", disabled=not workspace.folder.exists()):
            show.text("Whoever has this link can see and change all of your workspace.", "help")
            st.code(f"{(st.context.url or '').rpartition('/')[0]}/?{LINK_PARAMETER}={workspace.folder.name}", None)
        _delete_menu(session, "Delete everything", "everything", clear)


def lists() -> None:
    """Draws a row for each thing in the workspace, by kind."""
    session = current_session()
    workspace, state, models = session.workspace, session.workspace.state, session.models

    def rows(kind: NamedKind, delete: Callable[[str], None]) -> None:
        if items := getattr(state, kind):
            show.text(kind.title(), "heading")
        for one, saved in items.items():
            _row(session, one, saved.name, workspace.item(kind, one), partial(rename_item, workspace, kind), delete)

    rows("images", partial(delete_item, workspace, "images"))
    rows("folders", partial(_delete_folder, session))
    if workspace.size(runs := workspace.item("batches", "")):
        if not state.folders:
            show.text("Folders", "heading")
        _row(session, "batches", "The results of all runs over folders", runs, None, lambda _: _delete_batches(session))
    if state.models or state.settings:
        show.text("Models", "heading")
    for one, model in state.models.items():
        folder = workspace.item("models", model.folder) if model.folder else None
        _row(session, one, model.name, folder, models.rename, models.delete)
    for one in (one for one in state.settings if one not in state.models):
        name = models.recipe(one).name if models.has(one) else "a model that camboard was started with before"
        _row(session, one, f"Your settings for {name}", None, None, models.delete)
    rows("diagnoses", partial(delete_item, workspace, "diagnoses"))

    def retitle(part_id: str, title: str) -> None:
        parts.edit_part(workspace, part_id, title=title)

    for heading, removed in (("Parts of the report", False), ("Parts that you removed", True)):
        if listed := [part for part in state.parts if part.removed == removed]:
            show.text(heading, "heading")
        for part in listed:
            folder = workspace.item("parts", part.id)
            _row(session, part.id, part.title, folder, retitle, partial(parts.delete_part, workspace))
    if workspace.size(folder := workspace.item("evidence", "")):
        show.text("Evidence", "heading")
        name = "The measurements of all maps that you tested"
        _row(session, "", name, folder, None, partial(workspace.delete_item, "evidence"))


def _delete_folder(session: Session, folder_id: str) -> None:
    """Deletes an uploaded folder, and the runs over it."""
    background.stop_all(session.workspace, str(session.workspace.item("batches", folder_id)))
    delete_item(session.workspace, "folders", folder_id)
    session.workspace.delete_item("batches", folder_id)


def _delete_batches(session: Session) -> None:
    background.stop_all(session.workspace, str(session.workspace.item("batches", "")))
    session.workspace.delete_item("batches", "")


def _row(
    session: Session, item: str, name: str, folder: Path | None, rename: _Rename, delete: Callable[[str], None]
) -> None:
    """One thing in the workspace. `rename` and `delete` are called with `item`, its id."""
    with st.container(horizontal=True, vertical_alignment="center"):
        ties = tied(f"name-{item}", name, lambda new: rename and new.strip() and rename(item, new.strip()))
        st.text_input(name, name, label_visibility="collapsed", disabled=not rename, width=520, **ties)
        with st.container(width=70):
            show.text(size_in_words(session.workspace.size(folder)) if folder else "", "help")
        _delete_menu(session, "Delete", item, partial(delete, item))


def _delete_menu(session: Session, label: str, item: str, delete: Callable[[], None]) -> None:
    """Deleting takes two clicks in two places, since it cannot be undone."""

    def confirmed() -> None:
        delete()
        session.renew(f"delete-{item}")
        session.view, _ = at_hand(session.view, session.models)

    with st.popover(label, icon=":material/delete:", key=session.key(f"delete-{item}")):
        st.button("Delete for good", f"confirm-{item}", on_click=callback(confirmed), type="primary")
