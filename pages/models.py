"""The Models page: bring a model of your own, set its preprocessing and labels, and see its layers."""

import streamlit as st

from camboard.report.sections import model as sections
from camboard.ui import show, widgets
from camboard.ui.models import forms
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, guarded, header
from camboard.ui.work import trial_result, with_model_files

bar = header("Your models")
session = current_session()

left, right = st.columns([5, 3], gap="large")
with right:
    forms.add_form()

with left, guarded():
    if names := session.names | session.models.own:
        model = widgets.pick_one("Model", forms.INSPECTED, names)
        forms.settings_form(model)
        result, style = trial_result(model), session.style
        show.blocks(sections.trial(result, style), "trial")
        show.sortable(sections.layer_table(result), "layer-table")
        dated = with_model_files(result)
        add_to_report(bar, lambda: dated(Part.of(sections.model_section(result, style), result, style)), "The model")
