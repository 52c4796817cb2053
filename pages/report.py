"""Order, preview and download the report; save and open studies."""

import streamlit as st

from camboard.report.formats import exports
from camboard.report.render.html import report_html
from camboard.report.render.static import paper_figure
from camboard.report.replay import check_maps, differences
from camboard.report.sections.comparison import comparison_section
from camboard.ui import report_editor, show, uploads
from camboard.ui.frame import callback, guarded, header
from camboard.ui.session import current_session
from camboard.ui.work import current_result, remembered

bar = header("Report", display=False)
session, style = current_session(), current_session().style


def choices() -> object:
    return session.photo.digest, session.question, tuple(st.session_state["models"])


def open_study() -> None:
    if files := {file.name: file.getvalue() for file in st.session_state["study-files"]}:
        st.session_state["opened"] = uploads.open_study(session, files), choices()


with bar.popover("Open a study", icon=":material/folder_open:"):
    label = "A study's zip, or study.json and its image"
    st.file_uploader(label, accept_multiple_files=True, key="study-files", on_change=callback(open_study))

status = st.container()
left, right = st.columns([1, 3], gap="medium")
with left:
    report_editor.edit(session)
report, result = session.workspace.report, None
with status, guarded():
    result = current_result()
    stored, opened_as = st.session_state.get("opened", (None, None))
    if stored and stored.maps and opened_as == choices():
        checks = check_maps(stored, result)
        causes = differences(stored, session.photo, [run.record for run in result.runs.values()])
        matching = sum(check.matches for check in checks)
        said = f"{matching} of {len(checks)} maps here match those in the study that you opened."
        show.text(" ".join([said, *causes]), "plain" if matching == len(checks) else "warning")

with right:

    def preview(_: object) -> str:
        sections = report.sections or ([comparison_section(result, style)] if result else [])
        return report_html(report.model_copy(update={"sections": sections}))

    html = remembered("preview", lambda: (report, None if report.sections else (result, style)), preview)
    st.iframe(html, height=760, alt="The report")

bar.download_button(
    "Download report", html, "report.html", "text/html", type="primary", icon=":material/download:", on_click="ignore"
)
if result:
    shown = result
    downloads = {
        "Study, to reopen and replay": (
            "study.zip",
            lambda: exports.zip_bytes(
                exports.result_study_files(shown, style, report=report) | {"report.html": html.encode()}
            ),
        ),
        "Figure as PNG": ("figure.png", lambda: paper_figure(shown.cells, style, ["png"])["png"]),
        "Figure as PDF": ("figure.pdf", lambda: paper_figure(shown.cells, style, ["pdf"])["pdf"]),
        "Tables as CSV": ("tables.zip", lambda: exports.zip_bytes(exports.table_files(shown, report))),
        "Maps, activations and gradients": (
            "arrays.zip",
            lambda: exports.zip_bytes(exports.data_files(shown, tensors=True)),
        ),
    }
    with bar.popover("More files", icon=":material/folder_zip:"):
        for label, (name, make) in downloads.items():
            st.download_button(label, make, name, on_click="ignore", width="stretch")
