"""The report that the Report page shows, and the files that it offers. All of them are made of the report's parts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import streamlit as st

from camboard.errors import InputError
from camboard.report.blocks import Report, Section, warning
from camboard.report.formats import parts as files
from camboard.report.formats.data_files import zip_bytes
from camboard.report.formats.parts import Part
from camboard.report.render.html import report_html
from camboard.report.sections.comparison import comparison_section
from camboard.ui.session import Session, current_session
from camboard.ui.work import answer_to, current_result
from camboard.workspace.parts import read_part, report_of

_CLICK_SECONDS = 10  # how long a file waits for a click that a lost connection may never bring
_FILES: dict[str, tuple[str, Callable[[list[Part], Report], bytes]]] = {
    "report.html": ("Download report", lambda _, report: report_html(report).encode()),
    "study.zip": ("Study, to reopen and replay", lambda parts, report: zip_bytes(files.study_files(parts, report))),
    "tables.zip": ("Tables as CSV", lambda parts, _: zip_bytes(files.table_files(parts))),
    "arrays.zip": ("Maps, activations and gradients", lambda parts, _: zip_bytes(files.array_files(parts))),
}


def draft() -> list[Part]:
    """The current comparison as a part, for a report that has none yet. It is empty if the report has parts."""
    session = current_session()
    if any(not part.removed for part in session.workspace.state.parts):
        return []
    result, style = current_result(), session.style
    return answer_to(
        "draft", lambda: (result, style), lambda _: [Part.of(comparison_section(result, style), result, style)]
    )


def current_parts(drafted: Sequence[Part], session: Session | None = None) -> list[Part]:
    """The report's parts as they are now, or else the `drafted` ones. A part that cannot be read says so."""
    workspace, parts = (session or current_session()).workspace, []
    for saved in (part for part in workspace.state.parts if not part.removed):
        try:
            parts.append(read_part(workspace, saved))
        except InputError as error:
            lost = warning(f"The files of this part are damaged. {error}")
            parts.append(Part.of(Section(id=saved.id, title=saved.title, notes=saved.notes, blocks=[lost])))
    return parts or list(drafted)


def current_report(parts: list[Part]) -> Report:
    """The report of these parts, with the texts in the workspace."""
    return report_of(current_session().workspace, parts)


def preview(report: Report) -> None:
    """Draws the report in a frame."""
    html = answer_to("preview", lambda: report, lambda _: report_html(report))
    # Without this base, a link in the contents would load the dashboard into the frame.
    st.iframe(html.replace("<head>", '<head><base href="about:srcdoc">', 1), height=800, alt="The report")


def release_download() -> None:
    """Lets a waiting file be made, if a click on its button began this run. It comes first, before any slow work."""
    if any(st.session_state.get(f"download-{name}") for name in _FILES):
        current_session().download_clicked.set()


def downloads(bar: Any, drafted: Sequence[Part]) -> None:
    """Draws the buttons for the report and its other files. Each file is made on the click, of what is stored then.

    The browser asks for the file at once, perhaps before it has sent a text that was just typed. The click itself comes
    with or after that text, and begins a run. So the file waits until that run calls `release_download`.
    """
    session = current_session()

    def made(name: str) -> bytes:
        session.download_clicked.wait(_CLICK_SECONDS)
        session.download_clicked.clear()
        with session.changing:  # An earlier run may still be storing the text.
            parts = current_parts(drafted, session)
            report = report_of(session.workspace, parts)
        return _FILES[name][1](parts, report)

    def button(place: Any, name: str, **looks: Any) -> None:
        place.download_button(_FILES[name][0], partial(made, name), name, key=f"download-{name}", **looks)

    first, *more = _FILES
    button(bar, first, mime="text/html", type="primary", icon=":material/download:")
    menu = bar.popover("More files", icon=":material/folder_zip:")
    for name in more:
        button(menu, name, width="stretch")
