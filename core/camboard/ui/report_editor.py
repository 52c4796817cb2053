"""The report's title and notes, and the order of its parts."""

from functools import partial

import streamlit as st

from camboard.ui import show
from camboard.ui.session import Desk


def edit(desk: Desk) -> None:
    _texts(desk, None)
    sections = desk.kept.report.sections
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
                    st.button(f":material/{icon}:", f"{icon}-{at}", meaning, _move, (desk, at, to), disabled=stuck)
                with st.popover(":material/edit:", help="Edit"):
                    _texts(desk, at)


def _texts(desk: Desk, at: int | None) -> None:
    """The title and notes of one part, or with None of the whole."""

    def store(field: str, value: str) -> None:
        change: dict[str, object] = {field: value}
        if at is not None:
            sections = list(desk.kept.report.sections)
            sections[at] = sections[at].model_copy(update=change)
            change = {"sections": sections}
        desk.kept.report = desk.kept.report.model_copy(update=change)

    owner = desk.kept.report if at is None else desk.kept.report.sections[at]
    for field, widget in (("title", st.text_input), ("notes", st.text_area)):
        label = f"Report {field}" if at is None else field.title()
        widget(label, getattr(owner, field), **desk.tied(f"report-{field}-{at}", partial(store, field)))


def _move(desk: Desk, at: int, to: int | None) -> None:
    sections = list(desk.kept.report.sections)
    section = sections.pop(at)
    if to is not None:
        sections.insert(to, section)
    desk.kept.report = desk.kept.report.model_copy(update={"sections": sections})
    desk.revision += 1
