"""The Dataset page: how the models compare over a whole folder of images."""

import streamlit as st

from camboard.report.sections import dataset as sections
from camboard.ui import datasets, server, show, widgets
from camboard.ui.frame import Part, add_to_report, go_to, header
from camboard.ui.session import current_session

bar = header("Over a whole folder")
batches = server.launch.batches
if batches:
    dataset = datasets.stored_dataset(datasets.choose_batch())
else:
    show.text(
        "These are crops of the sample photos. "
        "For your own folder, run camboard batch FOLDER -m MODEL --out DIR, and then camboard --batch DIR.",
        "help",
    )
    dataset = datasets.sample_dataset()

with bar.popover("Layer and method", icon=":material/layers:"):
    view = datasets.choose_view(dataset)
style = current_session().style
show.text(" ".join(sections.findings(dataset, view)))


def open_image(name: str) -> None:
    """Opens one of the batch's images on the Compare page."""
    datasets.choose_image(dataset, name)
    go_to("Compare")


if tiles := sections.disagreement_tiles(dataset, view):
    show.text("Where the models disagree most", "heading")
    for column, (name, tile) in zip(st.columns(sections.PER_ROW), tiles.items(), strict=False):
        with column.container(gap="xxsmall", height="stretch"):
            show.tile(tile)
            st.space("stretch")
            st.button(
                "Compare",
                f"image-{name}",
                on_click=widgets.callback(open_image),
                args=(name,),
                disabled=name not in dataset.paths,
            )

show.blocks([sections.summary(dataset, view), sections.distributions(dataset, view)], "summary")
show.text("Mean map per class", "heading")
labels = widgets.pick_several(
    "Classes shown",
    "dataset.classes",
    sections.common_classes(view),
    max_selections=sections.PER_ROW,
    placeholder="The largest",
)
show.grid(sections.class_maps(dataset, view, style, labels))
show.text(sections.MEAN_HELP, "help")
show.blocks(sections.log_blocks(dataset), "log")
add_to_report(bar, lambda: Part.of(sections.dataset_section(dataset, view, style, labels)), "Over the folder")
