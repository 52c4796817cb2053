"""The Evidence page: which maps of the grid deserve belief."""

import streamlit as st

from camboard.report.sections import evidence
from camboard.ui import show
from camboard.ui.frame import add_to_report, header
from camboard.ui.session import current_session
from camboard.ui.work import current_evidence, current_result, pick_cell, pick_image

bar = header("Which map deserves belief")
result, style = current_result().of_image(pick_image().name), current_session().style
# The tests are slow, so a few maps are shown meanwhile. The best maps then take their place.
status, pictures = st.container(), st.empty()
with pictures.container():
    show.grid(evidence.maps_under_test(result, style))
with status:
    found = current_evidence(result)
with pictures.container():
    show.text(" ".join(evidence.findings(found)))
    if found.ranked:
        show.grid(evidence.best_maps(found, style))
add_to_report(bar, lambda: evidence.evidence_section(found, style), "Which maps can be trusted")
show.blocks(evidence.untested(found), "untested")

if found.ranked:
    ranking, detail = st.tabs(["Ranking", "One map in detail"], key="tab", on_change="rerun")
    with ranking:
        show.blocks([evidence.ranking(found)], "ranking")
    if detail.open:
        with detail:
            cells = [one.cell for one in found.ranked]
            cell = pick_cell("Map", cells, "evidence-cell", cells[0])
            show.blocks(
                evidence.details(found.ranked[cells.index(cell)], list(result.short_names).index(cell.model)), "detail"
            )
