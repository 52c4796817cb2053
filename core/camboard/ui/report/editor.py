"""The Report page's editor for the report's texts, and for the titles, notes and order of its parts."""

from functools import partial
from typing import Any

import streamlit as st

from camboard.report.blocks import Report
from camboard.ui import show
from camboard.ui.report.studies import show_study
from camboard.ui.session import Session, current_session
from camboard.ui.shell.frame import go_to
from camboard.ui.widgets import callback, tied
from camboard.workspace import parts
from camboard.workspace.state import SavedPart

_MOST_TITLE, _MOST_TEXT = 200, 10_000  # characters


def edit(report: Report) -> None:
    """Draws the boxes for the report's texts, and a card for each part with buttons to move, remove and edit it."""
    session = current_session()
    _texts(session, report)
    saved = session.workspace.state.parts
    shown = [part for part in saved if not part.removed]
    if not shown:
        show.text("Until you use “Add to report” on a page, the report is the current comparison.", "help")
    # A part that this tab removed keeps its place, so that the second half of a double click meets no other's button.
    for part in saved:
        if not part.removed:
            _card(session, part, shown)
        elif part.id in session.removed_parts:
            _removed_card(session, part)
    if earlier := [part for part in saved if part.removed and part.id not in session.removed_parts]:
        with st.expander("Removed parts"):
            for part in earlier:
                _removed_card(session, part)


def _texts(session: Session, report: Report) -> None:
    def ties(key: str, shown: str) -> dict[str, Any]:
        def store(text: str) -> None:
            # A summary that is still the draft goes on following the parts.
            text = "" if key == "summary" and text == report.drafted_summary else text
            stored = parts.report_of(session.workspace, [])
            parts.set_text(
                session.workspace, key, _with_theirs(session, key, getattr(report, key), getattr(stored, key), text)
            )

        return {"value": shown, **tied(f"report-{key}", shown, store)}

    st.text_input("Report title", max_chars=_MOST_TITLE, **ties("title", report.title))
    author, date = st.columns(2, gap="xsmall")
    author.text_input("Author", max_chars=_MOST_TITLE, **ties("author", report.author))
    date.text_input("Date", max_chars=_MOST_TITLE, placeholder="Today", **ties("date", report.date))
    follows = (
        "It is drafted from the parts. Once you edit it, it stays as you wrote it; empty it to get the draft back."
    )
    st.text_area("Summary", help=follows, height=130, **ties("summary", report.summary or report.drafted_summary))
    if report.summary:
        show.text("Your own summary. It does not change with the parts.", "help")
    st.text_area("Report notes", height=70, **ties("notes", report.notes))


def _with_theirs(session: Session, field: str, shown: str, stored: str, typed: str) -> str:
    """The text to store. If another tab has `stored` a text since this one was `shown`, notes keep both versions."""
    if stored == shown or stored in typed:
        return typed
    if field in ("summary", "notes"):
        session.say(
            f"Another tab had changed the {field} too. Both texts are kept, so delete what you do not need.",
            tone="warning",
        )
        return f"{stored}\n\n{typed}".strip()
    session.say(f"Your {field} replaces “{stored}”, which was typed in another tab.", tone="warning")
    return typed


def _card(session: Session, part: SavedPart, shown: list[SavedPart]) -> None:
    workspace, at = session.workspace, shown.index(part)

    def remove() -> None:
        session.removed_parts.add(part.id)
        parts.edit_part(workspace, part.id, removed=True)

    def store(field: str, text: str) -> None:
        stored = next((one for one in workspace.state.parts if one.id == part.id), part)
        parts.edit_part(
            workspace,
            part.id,
            **{field: _with_theirs(session, field, getattr(part, field), getattr(stored, field), text)},
        )

    with st.container(border=True, gap="xsmall", key=f"part-{part.id}"):
        show.title(f"{at + 1}. {part.title}")
        with st.container(horizontal=True, gap="xsmall"):
            for icon, meaning, to in (("arrow_upward", "Move up", at - 1), ("arrow_downward", "Move down", at + 1)):
                other = shown[to].id if 0 <= to < len(shown) else ""
                move = callback(partial(parts.move_part, workspace, part.id, other))
                st.button(f":material/{icon}:", f"{icon}-{part.id}", meaning, move, disabled=not other)
            st.button(":material/delete:", f"remove-{part.id}", "Remove", callback(remove))
            with st.popover(":material/edit:", help="Edit"):
                for field, widget, most in (("title", st.text_input, _MOST_TITLE), ("notes", st.text_area, _MOST_TEXT)):
                    text = getattr(part, field)
                    ties = tied(f"{field}-{part.id}", text, partial(store, field))
                    widget(field.title(), text, max_chars=max(most, len(text)), **ties)
                st.button(
                    "Show its choices in the sidebar", f"show-{part.id}", on_click=callback(_show), args=(session, part)
                )


def _removed_card(session: Session, part: SavedPart) -> None:
    with st.container(border=True, gap="xsmall", key=f"removed-{part.id}"):
        show.text(part.title, "struck")
        undo = callback(partial(parts.edit_part, session.workspace, part.id, removed=False))
        st.button("Undo", f"undo-{part.id}", "Put it back into the report", undo)


def _show(session: Session, saved: SavedPart) -> None:
    part = parts.read_part(session.workspace, saved)
    if not part.studies:
        session.say("This part has no study of its own.", tone="warning")
        return
    show_study(session, part.bundle(), part.studies[0])
    go_to("Compare")
