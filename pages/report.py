"""The Report page: order, preview and download the report, and save and open studies."""

import streamlit as st

from camboard.ui import report_editor, report_files
from camboard.ui.figure import figure_panel
from camboard.ui.frame import guarded, header
from camboard.ui.session import current_session
from camboard.ui.work import current_result

bar = header("Report", display=False)
with bar.popover("Open a study", icon=":material/folder_open:"):
    report_files.study_uploader()

status = st.container()
document, figure = st.tabs(["Report", "Figure for a paper"], key="tab", on_change="rerun")
left, right = document.columns([1, 3], gap="medium")
with left:
    report_editor.edit(current_session())
result = None  # the report's own parts are shown even if the current comparison fails
with status, guarded():
    result = current_result()
    report_files.compare_with_opened_study(result)
with right:
    html = report_files.current_report_html(result)
    st.iframe(html, height=760, alt="The report")
if figure.open and result:
    with figure, guarded():
        figure_panel(result.cells, result.short_names, current_session().style)

bar.download_button(
    "Download report", html, "report.html", "text/html", type="primary", icon=":material/download:", on_click="ignore"
)
if result:
    with bar.popover("More files", icon=":material/folder_zip:"):
        for label, (file_name, make) in report_files.more_downloads(result, html).items():
            st.download_button(label, make, file_name, on_click="ignore", width="stretch")
