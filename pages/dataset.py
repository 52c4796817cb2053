"""The Dataset page: which model to keep over a whole folder of images, and whether it cheats."""

import streamlit as st

from camboard.report.sections import dataset as sections
from camboard.report.sections import shortcuts
from camboard.ui import show
from camboard.ui.dataset.shown import choose_view, disagreements, shown_dataset
from camboard.ui.dataset.sources import upload_menu
from camboard.ui.session import current_session
from camboard.ui.shell.frame import Part, add_to_report, header

bar = header("Over a whole folder", grid=False)
upload_menu(bar)

if dataset := shown_dataset():
    with bar.popover("Filter", icon=":material/filter_list:"):
        view, narrowing = choose_view(dataset)
    style = current_session().style
    if narrowing:
        show.text(narrowing, "warning")
    if view.empty:
        show.text("There are no such images." if narrowing else "No image could be used.")
        show.blocks(sections.log_blocks(dataset), "log")
    else:
        with st.container(gap="xxsmall"):
            show.text(sections.question_in_words(dataset, view), "column")
            for at, sentence in enumerate(sections.conclusions(dataset, view)):
                show.text(sentence, "plain" if at else "lead")
            show.text(" ".join(sections.remarks(dataset, view)), "help")
        show.blocks(shortcuts.shortcut_blocks(dataset), "shortcuts")
        disagreements(dataset, view)
        show.blocks(sections.detail_blocks(dataset, view, style), "details")
        shown = dataset
        add_to_report(bar, lambda: Part.of(sections.dataset_section(shown, view, style, narrowing)), "Over the folder")
