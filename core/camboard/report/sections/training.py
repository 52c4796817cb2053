"""Says and shows how a model's maps changed while it trained."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from camboard.batch.dataset import Dataset
from camboard.batch.history import SETTLED, drifts, history_of, likeness_to_last, settled_from
from camboard.batch.schema import MAP_SIDE
from camboard.data.images import png_bytes
from camboard.report.blocks import Block, Chart, Charts, Grid, GridRow, Series, Text, Tile, heading
from camboard.report.sections.gallery import PER_ROW, StoredPhoto, map_legend, stored_map_tile, stored_photo
from camboard.report.style import Style
from camboard.util.arrays import Array
from camboard.util.text import counted

STRIPS = 6  # images that are shown at once
_MOST_LINES, _MOST_DRIFTS, _MOST_PICTURES = 6, 3, 16


def _whose(label: str) -> str:
    return f"the maps for “{label}”" if label else "the maps"


def training_sentences(dataset: Dataset) -> Iterator[str]:
    """Whether the maps have left the object, and when they settled. They are about all steps, whichever is shown."""
    if len(steps := dataset.steps) < 2 or (history := history_of(dataset, dataset.view())).empty:
        return
    for drift in sorted(drifts(history), key=lambda one: one.last - one.best)[:_MOST_DRIFTS]:
        yield (
            f"From step {drift.from_step} on, {_whose(drift.label)} move off the object. At step {drift.best_step}, "
            f"{drift.best:.0%} of their heat lay on it, and at step {steps[-1]} only {drift.last:.0%} does. Chance "
            f"would give {drift.chance:.0%}."
        )
    if not any(np.any(one) for one in history.loc[history["step"] == steps[-1], "followed"].dropna()):
        yield f"At step {steps[-1]}, no image has a map."
        return
    likeness, recorded = likeness_to_last(history), f"Of the {len(steps)} steps from {steps[0]} to {steps[-1]}"
    unlike = likeness[likeness.min(axis=1) < SETTLED]
    if unlike.empty:
        yield f"{recorded}, all have much the same maps as the last."
    elif (start := settled_from(likeness)) is not None:
        yield f"The maps settle at step {start}. From there to step {steps[-1]}, they hardly change in any class."
    else:
        latest = unlike.iloc[-1]
        yield (
            f"The maps are not yet shown to settle. At step {latest.name}, {_whose(str(latest.idxmin()))} still "
            f"differed from those of step {steps[-1]} (similarity {min(latest.min(), SETTLED - 0.01):z.2f}, where 1 is "
            "the same)."
        )


def _tile(row: Mapping[Any, Any], photo: StoredPhoto, style: Style) -> Tile:
    lines = [f"for “{row['followed_label']}”"]
    if pd.notna(row["prediction"]) and row["prediction_label"] != row["followed_label"]:
        lines.append(f"but it says “{row['prediction_label']}”")
    values = row["followed"] if isinstance(row["followed"], np.ndarray) else np.zeros(MAP_SIDE**2)
    note = None if values.any() else row["note"] if pd.notna(row["note"]) else "There is no map to draw."
    return stored_map_tile(values, StoredPhoto(photo.picture, note), style, lines)


def _in_turns(rows: pd.DataFrame) -> pd.DataFrame:
    """The classes take turns, so that the first few rows have some of each."""
    return rows.loc[rows.groupby("label", dropna=False).cumcount().sort_values(kind="stable").index]


def strip_blocks(dataset: Dataset, view: pd.DataFrame, style: Style, page: int = 0) -> list[Block]:
    """For a few of the view's images, their maps at steps that are spread from the first to the one that is shown."""
    if not dataset.steps or view.empty:
        return []
    so_far = [step for step in dataset.steps if step <= dataset.step]
    steps = list(dict.fromkeys(so_far[round(at)] for at in np.linspace(0, len(so_far) - 1, PER_ROW - 1)))
    every = list(_in_turns(view)["image"].unique())
    names = every[page * STRIPS :][:STRIPS]
    history = history_of(dataset, view[view["image"].isin(names)])
    by_step = {(row["image"], row["step"]): row for row in history[history["step"].isin(steps)].to_dict("records")}
    rows = []
    for name in names:
        photo = stored_photo(dataset, name)
        maps = [_tile(by_step[name, step], photo, style) if (name, step) in by_step else None for step in steps]
        gaps = [None] * (PER_ROW - 1 - len(steps))
        rows.append(GridRow(tiles=[Tile(image=png_bytes(photo.picture), lines=[name]), *maps, *gaps]))
    columns = ["Image", *(f"Step {step}" for step in steps), *[""] * (PER_ROW - 1 - len(steps))]
    some = f": {len(names)} of the {counted(len(every), 'image')}" if len(names) < len(every) else ""
    return [heading(f"The maps over the training{some}"), Grid(columns=columns, rows=rows, legend=map_legend(style))]


def chart_blocks(dataset: Dataset) -> list[Block]:
    """Over the steps: the accuracy, the maps' similarity to the last ones, and their share on the object."""
    if len(dataset.steps) < 2 or (history := history_of(dataset, dataset.view())).empty:
        return []

    def chart(title: str, by_class: pd.DataFrame) -> Chart | None:
        by_class = (
            by_class if by_class.shape[1] <= _MOST_LINES else by_class.mean(axis=1).to_frame("mean of the classes")
        )
        lines = [
            Series(name=str(name), shape="line", x=list(map(float, own.index)), y=own.tolist(), colour=at)
            for at, (name, column) in enumerate(by_class.items())
            if len(own := column.dropna())
        ]
        return Chart(title=title, x_title="step", series=lines) if lines else None

    def means(column: str) -> pd.DataFrame:
        return history.astype({column: float}).pivot_table(column, "step", "group")

    charts = [
        chart("Share of right answers", means("correct")),
        chart("Mean error", means("error")),
        chart("Similarity to the last step's maps", likeness_to_last(history)),
        chart("Share of the heat on the object", means("on_object")),
    ]
    advice = "Give the recorder masks=, and this also shows whether the maps leave the object."
    return [
        Charts(charts=[one for one in charts if one], per_row=3),
        *([] if charts[-1] else [Text(text=advice, tone="help")]),
    ]


def pictures(dataset: Dataset, style: Style) -> list[tuple[str, Array]]:
    """The first few images under their maps at the shown step, as (height, width, 3) bytes."""
    history = history_of(dataset, dataset.view())
    rows = _in_turns(history[history["step"] == dataset.step]).head(_MOST_PICTURES).to_dict("records")
    tiles = ((row["image"], _tile(row, stored_photo(dataset, row["image"]), style)) for row in rows)
    return [(name, np.asarray(Image.open(io.BytesIO(tile.image)).convert("RGB"))) for name, tile in tiles]
