"""The Channels page: which channels make a map, what each stands for, and what is left when some are switched off."""

import streamlit as st

from camboard.report.blocks import Block
from camboard.report.sections import channels, comparison
from camboard.ui import show, widgets
from camboard.ui.channels import meaning
from camboard.ui.channels.switches import ticked_channels
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, header
from camboard.ui.work import current_result, pick_cell, pick_image, with_model_files

bar = header("Which channels make the map")
result, style = current_result(), current_session().style
names = result.short_names

with st.container(horizontal=True):
    result = channels.with_channels(result.of_image(pick_image().name))
    if not result.cells:
        show.text(
            "These maps look at no one layer, so they have no channels. Add Grad-CAM under Methods, unless the "
            "model is an exported one, which shows no layers."
        )
        st.stop()
    cell = pick_cell("Map", result.cells, "channels.map", result.cell())
show.blocks(comparison.failures(result), "failures")
show.text(channels.sentence(cell))
split = channels.split_cell(result, cell)
gallery = meaning.draw_gallery(split)
channel, about = meaning.draw_channel(result, split)

TABS = ["Weights across models and layers", "Switch channels off", "What makes the channel fire", "The map by concept"]
title, tab = widgets.tabs("channels.tab", TABS)
details: list[Block]
with tab:
    if title == "Switch channels off" and split.note:
        show.text("A blank map has nothing to switch off.", "help")
        details = []
    elif title == "Switch channels off":
        pictures = st.container()
        left, right = st.columns([3, 2], gap="medium")
        with right:
            count = len(cell.activation)
            strongest = widgets.pick_number("Switch off the strongest", "channels.strongest", 0, count, 0)
            negative = widgets.pick_switch("Switch off those that count against", "channels.negative")
            show.blocks([carried := channels.carried(cell, list(names).index(cell.model))], "carried")
        with left:
            ticked = ticked_channels(cell, channels.channel_table(cell))
        with pictures:
            show.grid(switched := channels.switched_off(split, style, strongest, ticked, negative))
        details = [switched, carried]
    elif title == "What makes the channel fire":
        show.blocks(details := meaning.target_blocks(result, channel), "target")
    elif title == "The map by concept":
        show.blocks(details := meaning.concept_blocks(result, cell), "concepts")
    else:
        show.blocks(details := channels.weight_blocks(channels.cells_like(result, cell), names, channel), "histograms")
dated = with_model_files(result)
add_to_report(
    bar,
    lambda: dated(
        Part.of(
            channels.channels_section(result, cell, [*gallery, *about, *details]),
            channels.shown_part(result, cell),
            style,
        )
    ),
    "Channel weights",
)
