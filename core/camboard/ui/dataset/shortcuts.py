"""The Dataset page's shortcuts, the questions on them, and the files that a repair has written."""

import base64
from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from camboard.batch.dataset import Dataset, read_dataset
from camboard.batch.shortcuts.answers import add_answers
from camboard.batch.shortcuts.results import Nature, Search, TriedSuspect
from camboard.errors import InputError
from camboard.report.formats.findings_file import write_findings
from camboard.report.sections.repairs import repair_blocks, standing_repairs
from camboard.report.sections.shortcuts import shown_suspects
from camboard.ui import show
from camboard.ui.session import current_session
from camboard.ui.widgets import callback
from camboard.util.output_folder import FINDINGS_NAME
from camboard.workspace.store import new_id


def draw_shortcuts(dataset: Dataset) -> None:
    """Draws each shortcut and each suspect in question with its buttons, and then the repairs."""
    for at, (suspect, blocks) in enumerate(shown_suspects(dataset)):
        show.blocks(blocks, f"shortcut-{at}")
        with st.container(horizontal=True):
            if suspect.nature == "unclear":
                _answer_button(dataset, suspect, "It does not belong to the class", "foreign", at)
            _answer_button(dataset, suspect, "It belongs to the class", "object", at)
            if suspect.stamp_file:
                stamp = base64.b64decode(suspect.stamp)
                st.download_button(
                    "The mark as a PNG", stamp, suspect.stamp_file, key=f"stamp-{at}", icon=":material/download:"
                )
    excused = {one.key: one for one, _ in (dataset.experiments.search or Search()).relied_on("object")}
    for suspect in excused.values():
        with st.container(horizontal=True, vertical_alignment="center"):
            show.text(f"You have said that {suspect.what} belongs to “{suspect.label}”.", "help")
            _answer_button(dataset, suspect, "It does not", "foreign", -1)
    show.blocks(repair_blocks(dataset, current_session().style), "repairs")
    for repair in standing_repairs(dataset):
        if dataset.out and repair.file and (file := dataset.out / Path(repair.drop_in or repair.file).name).is_file():
            label = show.literal(f"The repaired weights of {dataset.short_names[repair.model]}")
            st.download_button(
                label, file.read_bytes, file.name, key=f"weights-{new_id(file)}", icon=":material/download:"
            )


def _answer_button(dataset: Dataset, suspect: TriedSuspect, label: str, nature: Nature, at: int) -> None:
    if out := dataset.out:
        answer = partial(add_answers, out, {suspect.key: nature})
        st.button(label, f"answer-{new_id(suspect.key, nature, at)}", on_click=callback(keep_in), args=(out, answer))


def keep_in(out: Path, change: Callable[[], None]) -> None:
    """Makes a change of the visitor's in a batch's folder, and brings its findings up to date."""
    try:
        change()
        if (out / FINDINGS_NAME).exists():  # Writing them would make a stopped run look finished.
            write_findings(read_dataset(out), out)
    except OSError as error:
        raise InputError(f"That cannot be kept in {out.name}: {error.strerror}.") from error
