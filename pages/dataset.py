"""Models compared over a whole folder."""

import streamlit as st

from camboard.methods import METHODS
from camboard.report.render.arrangement import MOST_COLUMNS, depth_name
from camboard.report.sections import dataset as figures
from camboard.ui import datasets, server, show
from camboard.ui.frame import add_to_report, callback, go_to, header
from camboard.ui.session import current_session

bar = header("Over a whole folder")
if st.session_state.pop("leave-dataset", False):
    go_to("Compare")
batches = server.launch.batches
controls = st.container(horizontal=True)
if batches:
    at = controls.selectbox("Batch", range(len(batches)), format_func=lambda at: f"{at + 1}. {batches[at].name}")
    dataset = datasets.stored_dataset(batches[at])
else:
    show.text(
        "These are crops of the sample photos. "
        "For your own folder, run camboard batch FOLDER -m MODEL --out DIR, and then camboard --batch DIR.",
        "help",
    )
    dataset = datasets.sample_dataset()

question, depths = dataset.settings.question, range(dataset.table["depth"].max() + 1)
with bar.popover("Layer and method", icon=":material/layers:"):
    depth = st.selectbox("Layer", depths, format_func=lambda depth: depth_name(depth, not question.layers))
    method = st.selectbox("Method", question.methods, format_func=lambda name: METHODS[name].title)
    classes = question.classes or ("the first model's top class",)
    slot = st.selectbox("Class", range(len(classes)), format_func=lambda slot: str(classes[slot]))
view, style = dataset.view(depth, method, slot), current_session().style
show.text(" ".join(figures.findings(dataset, view)))


def open_image(name: str) -> None:
    datasets.choose_image(dataset, name)
    st.session_state["leave-dataset"] = True


if tiles := figures.disagreement_tiles(dataset, view):
    show.text("Where the models disagree most", "heading")
    for column, (name, tile) in zip(st.columns(MOST_COLUMNS), tiles.items(), strict=False):
        with column.container(gap="xxsmall", height="stretch"):
            show.tile(tile)
            st.space("stretch")
            st.button(
                "Compare",
                f"image-{name}",
                on_click=callback(open_image),
                args=(name,),
                disabled=name not in dataset.paths,
            )

show.blocks([figures.summary(dataset, view), figures.distributions(dataset, view)], "summary")
show.text("Mean map per class", "heading")
labels = st.multiselect(
    "Classes shown", figures.common_classes(view), max_selections=MOST_COLUMNS, placeholder="The largest"
)
show.grid(figures.class_maps(dataset, view, style, labels))
show.text(figures.MEAN_HELP, "help")
add_to_report(bar, lambda: figures.dataset_section(dataset, view, style), "Over the folder")
