"""The Dataset page: how good each model is over a folder of images, what it gets wrong, and which to keep."""

from functools import partial

import streamlit as st

from camboard.report.sections import dataset as sections
from camboard.ui import show
from camboard.ui.dataset.concepts import draw_concepts
from camboard.ui.dataset.mistakes import draw_mistakes
from camboard.ui.dataset.shortcuts import draw_shortcuts
from camboard.ui.dataset.shown import choose_view, disagreements, shown_dataset
from camboard.ui.dataset.sources import upload_menu
from camboard.ui.dataset.training import draw_training
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, header

bar = header("Over a whole folder", grid=False)
upload_menu(bar)

if whole := shown_dataset():
    with bar.popover("Filter", icon=":material/filter_list:"):
        dataset, view, narrowing = choose_view(whole)
    style = current_session().style
    with st.container(gap="xxsmall"):
        said, leading = sections.conclusions(dataset), sections.leading(dataset)
        for at, sentence in enumerate(said):
            show.text(sentence, "lead" if at == leading else "plain")
    if narrowing:
        show.text(narrowing, "warning")
    if view.empty:
        show.text("There are no such images." if narrowing else "No image could be used.")
        show.blocks(sections.log_blocks(dataset), "log")
    else:
        bar.download_button("Rows", partial(sections.rows_csv, view), "rows.csv", icon=":material/download:")
        draw_training(dataset, view)
        draw_shortcuts(dataset)
        draw_mistakes(dataset, view)
        draw_concepts(dataset)
        disagreements(dataset, view)
        show.blocks(sections.detail_blocks(dataset, view, style), "details")
        show.text(
            " ".join([f"The maps are {sections.question_in_words(dataset, view)}.", *sections.remarks(dataset, view)]),
            "help",
        )
        with st.expander(sections.STATISTICS):
            show.blocks(sections.statistics_blocks(dataset, view, style), "statistics")
        add_to_report(
            bar, lambda: Part.of(sections.dataset_section(dataset, view, style, narrowing)), "Over the folder"
        )
