"""The Models page: bring a model of your own, set its preprocessing and labels, and see its layers."""

import streamlit as st

from camboard.report.sections import model as sections
from camboard.ui import model_forms, show
from camboard.ui.frame import add_to_report, guarded, header
from camboard.ui.session import current_session
from camboard.ui.work import trial_result

bar = header("Your models")
session = current_session()

left, right = st.columns([5, 3], gap="large")
with right:
    model_forms.add_form()

with left, guarded():
    names = list(dict.fromkeys([*st.session_state["models"], *session.workspace.recipes]))
    if name := st.selectbox("Model", names, key=model_forms.INSPECTED):
        model_forms.settings_form(name)
        result = trial_result(name)
        show.blocks(sections.trial(result, session.style), "trial")
        show.sortable(sections.layer_table(result), "layer-table")
        add_to_report(bar, lambda: sections.model_section(result, session.style), "The model")
