"""Pictures of a batch's images with their stored maps: disagreements, right answers for wrong reasons, class means."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from camboard.batch.changes import told_changes
from camboard.batch.dataset import Dataset, classes_of, disagreements, mean_maps
from camboard.batch.measures import right_for_the_wrong_reason
from camboard.batch.schema import MAP_SIDE, MASK_SIDE
from camboard.data.geometry import WHOLE, resized
from camboard.data.images import png_bytes, scaled_size
from camboard.errors import InputError
from camboard.report.blocks import Block, Grid, GridRow, Legend, Text, Tile, heading
from camboard.report.render.arrangement import MOST_COLUMNS
from camboard.report.sections.tiles import legend, map_tile, tiled
from camboard.report.style import Style
from camboard.util.arrays import Array
from camboard.util.text import counted

PER_ROW = MOST_COLUMNS  # of the images and of the classes that are shown
_MOST_MODELS = 4  # whose maps are drawn
_SIDE = 240
_BLANK = "This map is blank."


@dataclass(frozen=True)
class StoredPhoto:
    """The small photo that a batch's stored map is drawn on, or a grey stand-in if the photo cannot be used."""

    picture: Image.Image
    note: str | None = None  # why it is blank


def stored_photo(dataset: Dataset, name: str) -> StoredPhoto:
    """One of the batch's images, or a blank if it is not at hand or is no longer the one that the maps were made of."""
    try:
        if dataset.has_changed(name):
            return StoredPhoto(Image.new("RGB", (3, 2), "gray"), "This photo has changed since. Run the batch again.")
        picture = dataset.photo(name).preview
        return StoredPhoto(picture.resize(scaled_size(picture.size, _SIDE), Image.Resampling.LANCZOS))
    except (KeyError, InputError):
        return StoredPhoto(Image.new("RGB", (3, 2), "gray"), "The image is not on this machine.")


def stored_map_tile(
    values: Array, photo: StoredPhoto, style: Style, lines: list[str], scale: float | None = None
) -> Tile:
    """Draws a flat map from the batch's table on its photo. It is never signed, as the table keeps no negatives."""
    square = np.nan_to_num(values).reshape(MAP_SIDE, MAP_SIDE)
    tile = map_tile(square, (photo.picture, WHOLE), _plain(style), lines, scale, _SIDE)
    return tile.model_copy(update={"note": photo.note or tile.note})


def answer_tile(row: Mapping[Any, Any], index: float, photo: StoredPhoto, style: Style, lines: list[str]) -> Tile:
    """The stored map of a row's answer or label, which is the class of this index. Without one, it says why."""
    is_own = pd.isna(row["prediction"]) or row["class"] == index
    values = row["map" if is_own else "prediction_map" if row["prediction"] == index else "label_map"]
    if values is not None:
        return stored_map_tile(values, StoredPhoto(photo.picture, None if values.any() else _BLANK), style, lines)
    why = row["note"] if is_own and pd.notna(row["note"]) else "It cannot be drawn here. Open the photo in Compare."
    return stored_map_tile(np.zeros(MAP_SIDE**2), StoredPhoto(photo.picture, why), style, lines)


def map_legend(style: Style) -> Legend:
    """The colour bar for stored maps."""
    bar = legend(_plain(style))
    return bar.model_copy(update={"high": f"{bar.high}; a batch keeps its maps at {MAP_SIDE} × {MAP_SIDE}"})


def _plain(style: Style) -> Style:
    return style.model_copy(update={"signed": False})


def drawn_models(dataset: Dataset) -> list[str]:
    """All the models, or of many, the first few and the last."""
    return list(dict.fromkeys([*dataset.models[: _MOST_MODELS - 1], dataset.models[-1]]))


def disagreement_grid(dataset: Dataset, view: pd.DataFrame, style: Style) -> tuple[list[str], Grid | None]:
    """The images on which the models disagree most, and a grid with a column for each: its photo, then its maps.

    Where the models are versions of the first, those are the images whose maps have changed most.
    """
    worst, models = disagreements(view).head(PER_ROW)["agreement"], drawn_models(dataset)
    if len(dataset.models) > 2 and (told := [one.model for one in told_changes(dataset)][: _MOST_MODELS - 1]):
        own = view[view["model"].isin(told)].groupby("image")["agreement_with_first"].min()
        worst, models = own.dropna().nsmallest(PER_ROW), [dataset.models[0], *told]
    if worst.empty:
        return [], None
    photos, gaps = {name: stored_photo(dataset, name) for name in worst.index}, [None] * (PER_ROW - len(worst))
    originals = [
        Tile(
            image=png_bytes(photo.picture),
            lines=[name, *([] if pd.isna(worst[name]) else [f"agreement {worst[name]:z.2f}"])],
            note=photo.note,
        )
        for name, photo in photos.items()
    ]
    rows = [GridRow(tiles=[*originals, *gaps])]
    by_image = {(row["model"], row["image"]): row for row in view[view["image"].isin(photos)].to_dict("records")}

    def tile(model: str, name: str) -> Tile | None:
        if (row := by_image.get((model, name))) is None:
            return None
        if pd.isna(row["prediction"]):
            return answer_tile(row, row["class"], photos[name], style, [f"for “{row['class_label']}”"])
        answer = f"its answer: “{row['prediction_label']}”"
        if row["class"] == row["prediction"] or row["prediction_map"] is not None:
            return answer_tile(row, row["prediction"], photos[name], style, [answer])
        return answer_tile(row, row["class"], photos[name], style, [f"for “{row['class_label']}”", answer])

    for model in models:
        if any(tiles := [*(tile(model, name) for name in photos), *gaps]):
            rows.append(GridRow(title=dataset.short_names[model], colour=dataset.models.index(model), tiles=tiles))
    return list(photos), Grid(rows=rows, legend=map_legend(style))


def mask_blocks(dataset: Dataset) -> list[Block]:
    """A few photos with all but their objects darkened, to show whether the annotations were read rightly."""
    used, tiles = set(dataset.table.loc[dataset.table["object_area"].notna(), "image"]), []
    for name in [name for name in dataset.log.masks if name in used][:PER_ROW]:
        photo, bits = stored_photo(dataset, name), np.frombuffer(bytes.fromhex(dataset.log.masks[name]), np.uint8)
        inside = resized(np.unpackbits(bits).reshape(MASK_SIDE, MASK_SIDE), *photo.picture.size[::-1]) > 0.5
        pixels = np.asarray(photo.picture) * np.where(inside, 1, 0.3)[..., None]
        pixels[cv2.morphologyEx(inside.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0] = 255, 220, 0
        tiles.append(Tile(image=png_bytes(Image.fromarray(pixels.astype(np.uint8))), lines=[name], note=photo.note))
    return [heading("The objects, as read from the annotations"), Grid(rows=tiled(tiles, PER_ROW))] if tiles else []


def wrong_reason_blocks(dataset: Dataset, view: pd.DataFrame, style: Style) -> list[Block]:
    """With masks, each model's right answers whose maps lie off the object. There are none if that never happens."""
    found, rows = right_for_the_wrong_reason(view), []
    for model in dict.fromkeys(found["model"]):
        own = found[found["model"] == model]
        tiles = []
        for row in own.head(PER_ROW).to_dict("records"):
            lines = [row["image"], f"{row['on_object']:.0%} on the object, which fills {row['object_area']:.0%}"]
            tiles.append(stored_map_tile(row["map"], stored_photo(dataset, row["image"]), style, lines))
        scored = view[(view["model"] == model) & view["correct"].eq(True) & view["on_object"].notna()]
        rows += tiled(tiles, PER_ROW, f"{dataset.short_names[model]}: {len(own)} of {len(scored)} right answers")
    meaning = "The answer is right, but the map's peak is off the object, and less of the map is on it than by chance."
    if not rows:
        return []
    return [heading("Right for the wrong reason"), Grid(rows=rows[:_MOST_MODELS]), Text(text=meaning, tone="help")]


def class_maps(dataset: Dataset, view: pd.DataFrame, style: Style) -> list[Block]:
    """Each model's mean map for the classes that it explains most often."""
    every = list(view.loc[view["map"].notna(), "class_label"].value_counts().index)
    if not (labels := every[:PER_ROW]):
        return []
    means = mean_maps(view[view["class_label"].isin(labels)])
    plain = _plain(style).model_copy(update={"view": "heatmap"})
    # A mean map has no photo, so one of them only gives the picture its proportions.
    first = stored_photo(dataset, view["image"].iloc[0])
    blank = Image.new("RGB", (1, 1) if first.note else first.picture.size), WHOLE

    def tile(label: str, model: str) -> Tile | None:
        values, count = means.get((label, model), (None, 0))
        return (
            None
            if values is None
            else map_tile(values, blank, plain, [f"for “{label}”", counted(count, "image")], 1, _SIDE)
        )

    gaps = [None] * (PER_ROW - len(labels))
    rows = [
        GridRow(title=name, colour=at, tiles=[*(tile(label, model) for label in labels), *gaps])
        for at, (model, name) in enumerate(dataset.short_names.items())
    ]
    rows = [row for row in rows if any(row.tiles)]
    some = f": the {len(labels)} most common of {len(every)}" if every[PER_ROW:] else ""
    return [
        heading(f"Mean map per class explained{some}"),
        Grid(rows=rows, legend=Legend(colour_map=plain.colour_map, low="0", high="1")),
    ]


def common_classes(view: pd.DataFrame) -> list[str]:
    """The classes, most common first."""
    return [str(label) for label in classes_of(view).value_counts().index]
