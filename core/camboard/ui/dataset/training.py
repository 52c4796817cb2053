"""The Dataset page's parts for a recording of a training: the slider over its steps, and each image's strip of maps."""

from pathlib import Path

import pandas as pd
import streamlit as st

from camboard.batch.dataset import Dataset
from camboard.batch.store import TABLE_NAME
from camboard.report.sections import training
from camboard.ui import show
from camboard.ui.session import current_session
from camboard.ui.widgets import pick_one, tied
from camboard.util.files import file_stamp

_STEP = "dataset.step"
_LOOK_EVERY = 5  # seconds


def at_picked_step(dataset: Dataset) -> Dataset:
    """For a recording, draws the slider and gives that step. While it is at the end, it follows new steps."""
    if not (steps := dataset.steps):
        return dataset
    session = current_session()
    step = next((one for one in steps if str(one) == session.picked(_STEP)), steps[-1])
    if steps[1:]:
        ties = tied(_STEP, step, lambda new: session.pick(_STEP, [] if new == steps[-1] else [str(new)]), steps)
        st.select_slider("Step", steps, step, **ties)
    return dataset.at_step(step)


@st.fragment(run_every=_LOOK_EVERY)
def follow_new_steps(out: Path, stamp: tuple[int, ...]) -> None:
    """Draws the page again once the table is no longer the one with this stamp."""
    if file_stamp(out / TABLE_NAME) != stamp:
        st.rerun()


def draw_training(dataset: Dataset, view: pd.DataFrame) -> None:
    """Draws the strips and the charts, if the batch is a recording."""
    if not dataset.steps:
        return
    count, page = view["image"].nunique(), "0"
    starts = range(0, count, training.STRIPS)
    if len(starts) > 1:
        pages = {str(at): f"{start + 1} to {min(count, start + training.STRIPS)}" for at, start in enumerate(starts)}
        page = pick_one("Images shown", "dataset.strips", pages, width=200)
    strips = training.strip_blocks(dataset, view, current_session().style, int(page))
    show.blocks([*strips, *training.chart_blocks(dataset)], "training")
