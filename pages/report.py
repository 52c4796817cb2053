"""The Report page: edit, preview and download the report, make a figure of one of its parts, and open a study."""

import streamlit as st

from camboard.ui import widgets
from camboard.ui.report import editor, files, studies
from camboard.ui.report.figure import figure_panel
from camboard.ui.shell.frame import guarded, header

files.release_download()
bar = header("Report", display=False)
studies.study_menu(bar)
check = st.container()

drafted = []  # The report's own texts can be edited even if the current comparison fails.
with st.container(), guarded():
    drafted = files.draft()
parts = files.current_parts(drafted)
files.downloads(bar, drafted)

title, tab = widgets.tabs("report.tab", ["Report", "Figure for a paper"])
with tab, guarded():
    if title == "Report":
        report = files.current_report(parts)
        left, right = st.columns([1, 2.6], gap="medium")
        with left:
            editor.edit(report)
        with right:
            files.preview(report)
    else:
        figure_panel(parts)
# This may take a while, so it comes last, although it is shown at the top.
with check:
    studies.check_of_opened_study()
