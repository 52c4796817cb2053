"""The Report page's editor for the report's title and notes, and for the order of its parts."""

from functools import partial

import streamlit as st

from camboard.ui import show
from camboard.ui.session import Session


def edit(session: Session) -> None:
    """Draws the report's title and notes, and a card for each part with buttons to move, remove and edit it."""
    _title_and_notes(session, None)
    sections = session.workspace.report.sections
    if not sections:
        show.text("Until you use “Add to report” on a page, the report is the current comparison.", "help")
    for at, section in enumerate(sections):
        with st.container(border=True, gap="xsmall"):
            show.title(f"{at + 1}. {section.title}")
            with st.container(horizontal=True, gap="xsmall"):
                moves = {
                    "arrow_upward": ("Move up", at - 1),
                    "arrow_downward": ("Move down", at + 1),
                    "delete": ("Remove", None),
                }
                for icon, (meaning, to) in moves.items():
                    stuck = to is not None and not 0 <= to < len(sections)
                    st.button(f":material/{icon}:", f"{icon}-{at}", meaning, _move, (session, at, to), disabled=stuck)
                with st.popover(":material/edit:", help="Edit"):
                    _title_and_notes(session, at)


def _title_and_notes(session: Session, at: int | None) -> None:
    """Draws the boxes for the title and the notes of the part at this index, or with None of the whole report."""

    def store(field: str, value: str) -> None:
        change: dict[str, object] = {field: value}
        if at is not None:
            sections = list(session.workspace.report.sections)
            sections[at] = sections[at].model_copy(update=change)
            change = {"sections": sections}
        session.workspace.report = session.workspace.report.model_copy(update=change)

    owner = session.workspace.report if at is None else session.workspace.report.sections[at]
    for field, widget in (("title", st.text_input), ("notes", st.text_area)):
        label = f"Report {field}" if at is None else field.title()
        widget(label, getattr(owner, field), **session.tied(f"report-{field}-{at}", partial(store, field)))


def _move(session: Session, at: int, to: int | None) -> None:
    """Moves the part at index `at` to index `to`, or removes it if `to` is None."""
    sections = list(session.workspace.report.sections)
    section = sections.pop(at)
    if to is not None:
        sections.insert(to, section)
    session.workspace.report = session.workspace.report.model_copy(update={"sections": sections})
    session.revision += 1  # The text boxes go by index, so they must be made again.
