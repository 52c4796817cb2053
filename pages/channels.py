"""The Channels page: which of a layer's channels make a map, and what is left when some are switched off."""

import streamlit as st

from camboard.report.blocks import Block, heading
from camboard.report.sections import channels
from camboard.ui import show
from camboard.ui.frame import add_to_report, header
from camboard.ui.session import current_session
from camboard.ui.work import current_result, pick_cell, pick_image

bar = header("Which channels make the map")
result, style = current_result(), current_session().style
names = result.short_names

with st.container(horizontal=True):
    result = result.of_image(pick_image().name)
    cell = pick_cell("Map", result.cells, "channel-cell", result.cell())
peers = channels.cells_like(result, cell)
gallery = channels.gallery(cell, style)
show.text(channels.sentence(cell))
show.grid(gallery)
show.text("The strongest channels, each with its activation over the image and its share of the map.", "help")

weights, switches = st.tabs(["Weights across models and layers", "Switch channels off"], key="tab", on_change="rerun")
# These blocks go into the report after the histograms, if the visitor adds this page to it.
detail: list[Block] = [heading(f"The strongest channels of {cell.title}"), gallery]
if weights.open:
    with weights:
        show.blocks([*channels.histograms(peers, names), channels.summary(peers, names)], "histograms")
if switches.open:
    with switches:
        pictures = st.container()
        left, right = st.columns([3, 2], gap="medium")
        with right:
            count = len(cell.activation)
            strongest = st.slider("Switch off the strongest", 0, count, min(5, count))
            negative = st.toggle("Switch off the negative ones")
            show.blocks([channels.carried(cell, list(names).index(cell.model))], "carried")
        with left:
            ticked = show.sortable(channels.channel_table(cell), f"table-{cell.title}", selectable=True)
        detail.append(switched := channels.switched_off(cell, style, {*range(strongest), *ticked}, negative))
        with pictures:
            show.grid(switched)
add_to_report(bar, lambda: channels.channels_section(result, peers, detail), "Channel weights")
