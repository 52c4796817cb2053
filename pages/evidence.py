"""The Evidence page: which maps of the grid deserve belief."""

from functools import partial

import streamlit as st

from camboard.report.blocks import Grid
from camboard.report.sections import comparison, evidence
from camboard.ui import show, widgets
from camboard.ui.evidence.running import current_evidence
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, header
from camboard.ui.stability.diagnoses import diagnose_button
from camboard.ui.work import current_result, pick_cell, pick_image, with_model_files

bar = header("Which map deserves belief")
result, style = current_result().of_image(pick_image().name), current_session().style
dated = with_model_files(result)
# The tests are slow, so a few maps are shown first, then each verdict as it comes, and at last the best maps.
status, meanwhile = st.container(), st.empty()


def draw(grid: Grid) -> None:
    """Puts the grid in the place of the one before it."""
    with meanwhile.container():
        show.grid(grid)


draw(evidence.maps_under_test(result, style))
with status:
    found = current_evidence(result, lambda so_far: draw(evidence.verdicts_so_far(result, so_far, style)))
meanwhile.empty()  # Drawing over it would leave whatever rows the new grid does not reach.
with st.container():
    with st.container(gap="xxsmall"):
        for sentence in evidence.findings(found):
            show.text(sentence, "help" if sentence == evidence.BAD_MODEL else "plain")
    for name in found.to_diagnose:
        diagnose_button(name)
    if found.ranked:
        show.grid(evidence.best_maps(found, style))
show.blocks([*comparison.failures(result), *evidence.untested(found)], "untested")

detailed = None
if found.ranked:
    title, tab = widgets.tabs("evidence.tab", ["Ranking", "One map in detail"])
    with tab:
        if title == "Ranking":
            show.blocks(evidence.rankings(found, style), "ranking")
        else:
            cells = [one.cell for one in found.ranked]
            detailed = found.ranked[cells.index(pick_cell("Map", cells, "evidence.map", cells[0]))]
            show.blocks(evidence.details(detailed, list(result.short_names).index(detailed.cell.model)), "detail")
section = partial(evidence.evidence_section, found, style, detailed)
add_to_report(bar, lambda: dated(Part.of(section(), found, style)), "Which maps can be trusted")
