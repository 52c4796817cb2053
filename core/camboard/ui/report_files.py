"""The report that the Report page shows, and the files that it offers. All of them are made of the report's parts."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from camboard.errors import InputError
from camboard.report.blocks import Report, Section, warning
from camboard.report.formats import parts as files
from camboard.report.formats.exports import zip_bytes
from camboard.report.formats.parts import Part
from camboard.report.render.html import report_html
from camboard.report.sections.comparison import comparison_section
from camboard.ui.session import Session, current_session
from camboard.ui.work import current_result, remembered
from camboard.workspace.parts import read_part, report_of

# Leaving a box sends its text, and a click on a download follows within a moment. The file waits for that run.
_TEXT_SECONDS, _RUN_SECONDS = 0.7, 10


def draft() -> list[Part]:
    """The current comparison as a part, for a report that has none yet. It is empty if the report has parts."""
    session = current_session()
    if any(not part.removed for part in session.workspace.state.parts):
        return []
    result, style = current_result(), session.style
    return remembered(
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
    html = remembered("preview", lambda: report, lambda _: report_html(report))
    # Without this base, a link in the contents would load the dashboard into the frame.
    st.iframe(html.replace("<head>", '<head><base href="about:srcdoc">', 1), height=800, alt="The report")


def downloads(bar: Any, drafted: Sequence[Part]) -> None:
    """Draws the buttons for the report and its other files. Each file is made on the click, of what is stored then."""
    session = current_session()

    def file(make: Callable[[list[Part], Report], bytes]) -> Callable[[], bytes]:
        def made() -> bytes:
            time.sleep(_TEXT_SECONDS)
            session.idle.wait(_RUN_SECONDS)
            parts = current_parts(drafted, session)
            return make(parts, report_of(session.workspace, parts))

        return made

    html = file(lambda _, report: report_html(report).encode())
    looks: dict[str, Any] = {"type": "primary", "icon": ":material/download:", "on_click": "ignore"}
    bar.download_button("Download report", html, "report.html", "text/html", key="download-report", **looks)
    more = {
        "Study, to reopen and replay": ("study.zip", lambda parts, report: zip_bytes(files.study_files(parts, report))),
        "Tables as CSV": ("tables.zip", lambda parts, _: zip_bytes(files.table_files(parts))),
        "Maps, activations and gradients": ("arrays.zip", lambda parts, _: zip_bytes(files.array_files(parts))),
    }
    with bar.popover("More files", icon=":material/folder_zip:"):
        for label, (name, make) in more.items():
            st.download_button(label, file(make), name, key=f"download-{name}", on_click="ignore", width="stretch")
