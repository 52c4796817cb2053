"""The files of the Report page: a study that the visitor opens, the report's HTML, and the other downloads."""

from collections.abc import Callable

import streamlit as st

from camboard.explain.result import Result
from camboard.report.formats import exports
from camboard.report.formats.bundle import bundle_of
from camboard.report.formats.replay import compared
from camboard.report.render.html import report_html
from camboard.report.sections.comparison import comparison_section
from camboard.ui import show, uploads
from camboard.ui.frame import callback
from camboard.ui.session import current_session
from camboard.ui.work import remembered


def study_uploader() -> None:
    """Draws the uploader that opens a stored study."""

    def opened() -> None:
        if files := {file.name: file.getvalue() for file in st.session_state["study-files"]}:
            st.session_state["opened"] = uploads.open_study(current_session(), files), _choices()

    label = "A study's zip, or study.json and its image"
    st.file_uploader(label, accept_multiple_files=True, key="study-files", on_change=callback(opened))


def compare_with_opened_study(result: Result) -> None:
    """Says how many of an opened study's maps came out the same here, as long as the choices are still that study's."""
    stored, choices_then = st.session_state.get("opened", (None, None))
    if stored and stored.maps and choices_then == _choices():
        rerun = compared(stored, result)
        checks = rerun.checks
        matching = sum(check.matches for check in checks)
        said = f"{matching} of {len(checks)} maps here match those in the study that you opened."
        causes = rerun.differences
        show.text(" ".join([said, *causes]), "plain" if matching == len(checks) else "warning")


def current_report_html(result: Result | None) -> str:
    """The visitor's report as HTML. A report that has no parts yet shows the current comparison."""
    report, style = current_session().workspace.report, current_session().style

    def render(_: object) -> str:
        sections = report.sections or ([comparison_section(result, style)] if result else [])
        return report_html(report.model_copy(update={"sections": sections}))

    return remembered("preview", lambda: (report, None if report.sections else (result, style)), render)


def more_downloads(result: Result, html: str) -> dict[str, tuple[str, Callable[[], bytes]]]:
    """For each download button's label, the file's name and a function that makes it on a click."""
    report, style = current_session().workspace.report, current_session().style

    def study() -> bytes:
        files = bundle_of([result], style, report).files()
        return exports.zip_bytes(files | {"report.html": html.encode()})

    return {
        "Study, to reopen and replay": ("study.zip", study),
        "Tables as CSV": ("tables.zip", lambda: exports.zip_bytes(exports.table_files(result, report))),
        "Maps, activations and gradients": (
            "arrays.zip",
            lambda: exports.zip_bytes(exports.data_files(result, tensors=True)),
        ),
    }


def _choices() -> object:
    """The choices that the maps depend on, to tell whether they have changed since a study was opened."""
    session = current_session()
    return tuple(st.session_state["images"]), session.question, tuple(st.session_state["models"])
