"""The Dataset page's tables of one model's mistakes, and the gallery that a click on one of their cells narrows."""

import math
from functools import partial

import pandas as pd
import streamlit as st

from camboard.batch.dataset import Dataset
from camboard.batch.mistakes import confusions
from camboard.report.blocks import Table
from camboard.report.sections import mistakes
from camboard.report.sections.gallery import PER_ROW
from camboard.ui import show
from camboard.ui.dataset.shown import is_at_hand, open_in_compare
from camboard.ui.session import current_session
from camboard.ui.widgets import callback, pick_one, tied
from camboard.workspace.store import new_id

_WHICH, _PAGE = "dataset.mistake", "dataset.page"
_MOST_OFFERED, _MOST_OTHERS = 200, 8  # kinds of mistake in the box, and other models


def draw_mistakes(dataset: Dataset, view: pd.DataFrame) -> None:
    """Draws all of that, for the models that could be scored."""
    names = {model: dataset.short_names[model] for model in mistakes.scored_models(dataset)}
    erring = {model: name for model, name in names.items() if len(mistakes.worst_first(mistakes.rows_of(view, model)))}
    if not erring:
        return
    model = pick_one("The mistakes of", "dataset.model", erring, width=300) if len(names) > 1 else next(iter(erring))
    found = mistakes.worst_first(rows := mistakes.rows_of(view, model))
    options, others = {"all": f"All ({len(found)})"}, {}
    pairs = {new_id(label, answer): (label, answer, count) for label, answer, count in confusions(rows)}
    if pairs:
        left, right = st.columns([3, 2], gap="medium")
        with left:
            _confusions(mistakes.confusion_table(rows, names[model], None))
        with right:
            _scrolling(mistakes.class_table(rows, names[model], None), "dataset-classes")
        for other in [one for one in names if one != model][:_MOST_OTHERS]:
            others[new_id(other)] = theirs = mistakes.rows_of(view, other)
            options[new_id(other)] = f"Those that {names[other]} gets right ({len(mistakes.mended_by(found, theirs))})"
    picked = current_session().picked(_WHICH)
    for key in [*list(pairs)[:_MOST_OFFERED], *([picked] if picked in pairs else [])]:
        options[key] = "“{}” taken for “{}” ({})".format(*pairs[key])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        show.text(mistakes.gallery_title(found, names[model]), "heading")
        which = pick_one("Show", _WHICH, options, width=340) if pairs else "all"
        if which in pairs:
            found = found[(found["truth"] == pairs[which][0]) & (found["prediction_label"] == pairs[which][1])]
        elif which in others:
            found = mistakes.mended_by(found, others[which])
        page = _page(math.ceil(len(found) / mistakes.PER_PAGE), new_id(model, which))
    _gallery(dataset, found[(page - 1) * mistakes.PER_PAGE :][: mistakes.PER_PAGE], others.get(which))


def _confusions(table: Table) -> None:
    """Draws the table, in which a click on a cell chooses that kind of mistake."""
    session = current_session()
    key = f"dataset-confusions-{new_id(table.model_dump_json())}"  # Another table must not inherit the selection.

    def clicked() -> None:
        for at, column in st.session_state[key]["selection"]["cells"]:
            label, answer = table.rows[at][0], column[1:-1] if table.marks else table.rows[at][1]
            session.pick(_WHICH, [new_id(label, answer)])

    table = table.model_copy(update={"help": f"{table.help} Click a cell to see those photos below."})
    _scrolling(table, key, on_select=callback(clicked), selection_mode="single-cell")


def _scrolling(table: Table, key: str, **selecting: object) -> None:
    show.title(table.title)
    show.sortable(table, key, **selecting)


def _page(count: int, of: str) -> int:
    """Draws the box for the page's number, which starts at 1 again when the gallery is `of` something else."""
    session = current_session()
    shown, _, number = (session.picked(_PAGE) or "").partition("-")
    page = max(1, min(count, int(number[:9]))) if shown == of and number.isdecimal() else 1
    if count > 1:
        ties = tied(_PAGE, page, lambda new: session.pick(_PAGE, [f"{of}-{new}"]), (count, of))
        st.number_input(f"Page, of {count}", 1, count, page, width=150, **ties)
    return page


def _gallery(dataset: Dataset, found: pd.DataFrame, theirs: pd.DataFrame | None) -> None:
    grid = mistakes.gallery(dataset, found, current_session().style, theirs)
    each = sum(tile is not None for row in grid.rows for tile in row.tiles) // max(1, len(found))
    openers = {
        divmod(at, PER_ROW): partial(open_in_compare, dataset, found[at // each :][:1])
        for at in range(each * len(found))
        if is_at_hand(dataset, found["image"].iloc[at // each])
    }
    if len(found):
        show.grid(grid, openers, "mistake-")
