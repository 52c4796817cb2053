"""The Dataset page's batch, and the choices of which of its rows to show."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import streamlit as st

from camboard.batch.dataset import Dataset, narrowed, read_dataset
from camboard.batch.shortcuts.answers import ANSWERS_NAME
from camboard.batch.splits import ALL, kind_of_split
from camboard.batch.store import TABLE_NAME
from camboard.explain.study import MOST_CLASSES, OWN_LABEL
from camboard.methods import METHODS
from camboard.report.render.arrangement import depth_name
from camboard.report.sections.dataset import DISAGREEMENTS, target_names
from camboard.report.sections.gallery import common_classes, disagreement_grid
from camboard.ui import show
from camboard.ui.dataset.runs import batch_of
from camboard.ui.dataset.sources import EXAMPLE_STORY, chosen_source, example_dataset, pick_source
from camboard.ui.dataset.training import at_picked_step, follow_new_steps
from camboard.ui.report.studies import show_stored
from camboard.ui.session import current_session
from camboard.ui.shell.frame import go_to
from camboard.ui.widgets import callback, pick_one, pick_several, pick_switch
from camboard.ui.work import answer_to
from camboard.util.files import file_stamp
from camboard.util.output_folder import EXPERIMENTS_NAME
from camboard.util.text import listed
from camboard.workspace.images import add_photo


def shown_dataset() -> Dataset | None:
    """Draws the choice of the images, runs a batch on them if asked, and gives the batch to show, if there is one."""
    row = st.container(horizontal=True, vertical_alignment="bottom")
    with row:
        source = pick_source()
    if source.images:
        out = batch_of(source, row)
        return _stored(out) if out else None
    if not source.batch:
        with row:
            show.text(EXAMPLE_STORY, "help")
        return example_dataset()
    stamp = file_stamp(source.batch / TABLE_NAME)
    if (dataset := _stored(source.batch)).steps:
        follow_new_steps(source.batch, stamp)
        return at_picked_step(dataset)
    if not dataset.experiments.search:
        with row:
            show.text("To look for shortcuts, run its command again with --shortcuts.", "help")
    elif dataset.experiments.search.proved and not dataset.experiments.repairs:
        with row:
            show.text("To repair a model, run its command again with --repair.", "help")
    return dataset


def _stored(out: Path) -> Dataset:
    """The batch that was written to the folder `out`. It is read again when its files change."""
    files = out / TABLE_NAME, out / EXPERIMENTS_NAME, out / ANSWERS_NAME
    return answer_to(
        "dataset",
        lambda: [(file, file.exists() and file.stat().st_mtime_ns) for file in files],
        lambda _: read_dataset(out),
    )


def choose_view(dataset: Dataset) -> tuple[Dataset, pd.DataFrame, str]:
    """Draws a box for each choice that the batch offers. Gives it by its split, the rows, and words for any filter."""
    if dataset.splits:
        is_open = not dataset.split or dataset.table["split"].isna().any()
        offered = [*dataset.splits, *([ALL] if is_open else [])]
        split = pick_one("Split", "dataset.split", {one: one for one in offered}, dataset.split or ALL)
        is_held_out = kind_of_split(split) in ("val", "test") or split == dataset.settings.split
        dataset = dataset.with_split(
            split, is_held_out or pick_switch("No model was trained on them", "dataset.unseen")
        )
    question, table = dataset.settings.question, dataset.table

    def pick(label: str, name: str, options: dict[str, str]) -> str:
        return pick_one(label, name, options) if len(options) > 1 else next(iter(options), "0")

    depths = {
        str(at): depth_name(at, table["depth"].max(), not question.layers) for at in sorted(table["depth"].unique())
    }
    methods = {name: METHODS[name].title for name in (dataset.leading_method, *question.methods) if name}
    method = pick("Method", "dataset.method", methods) if methods else None
    depth = "0" if method and METHODS[method].reads else pick("Layer", "dataset.layer", depths)
    slot = pick("Class explained", "dataset.class", {str(at): name for at, name in enumerate(target_names(dataset))})
    view = dataset.view(int(depth), method, int(slot))
    classes = pick_several("Images of the classes", "dataset.classes", common_classes(view), placeholder="All")
    only_wrong = bool(view["correct"].notna().any()) and pick_switch("Only wrong predictions", "dataset.wrong")
    which = [*([f"of {listed(classes)}"] if classes else []), *(["that a model gets wrong"] if only_wrong else [])]
    words = (
        f"Only the images {' '.join(which)} are in the tables and pictures. The sentences are about all."
        if which
        else ""
    )
    return dataset, narrowed(view, classes, only_wrong), words


def open_in_compare(dataset: Dataset, rows: pd.DataFrame) -> None:
    """Shows one image on the Compare page, for the classes that its rows are about. The next run's class stays."""
    session, settings = current_session(), dataset.settings

    def compare() -> None:
        photo = dataset.photo(rows["image"].iloc[0])
        if chosen_source(session).images and session.picked("dataset.run") in (
            None,
            "now",
        ):  # The sidebar has the rest.
            session.change(images=(add_photo(session.workspace, photo),), window=None)
        else:
            classes = tuple(one for one in settings.question.classes if one != OWN_LABEL)
            show_stored(
                session, [photo], settings.models, settings.weights, replace(settings.question, classes=classes)
            )
        indices = (int(one) for column in ("prediction", "label_index") for one in rows[column].dropna())
        if own := tuple(dict.fromkeys(indices))[:MOST_CLASSES]:
            session.change(own_classes=(own,))
        go_to("Compare")

    callback(compare)()
    st.rerun()


def is_at_hand(dataset: Dataset, name: str) -> bool:
    """Whether the image can be opened."""
    return name in dataset.paths or name in dataset.photos


def disagreements(dataset: Dataset, view: pd.DataFrame) -> None:
    """Draws the images on which the models disagree most. A button on each opens it on the Compare page."""
    names, grid = disagreement_grid(dataset, view, current_session().style)
    if grid:
        show.text(DISAGREEMENTS, "heading")
        rows = {at: view[view["image"] == name] for at, name in enumerate(names) if is_at_hand(dataset, name)}
        show.grid(grid, {(0, at): partial(open_in_compare, dataset, own) for at, own in rows.items()}, "image-")
