"""Pictures of a batch's images with their stored maps: disagreements, right answers for wrong reasons, class means."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from camboard.batch.dataset import Dataset, classes_of, disagreements, mean_maps
from camboard.batch.measures import right_for_the_wrong_reason
from camboard.batch.schema import MAP_SIDE
from camboard.data.geometry import WHOLE
from camboard.data.images import png_bytes, scaled_size
from camboard.errors import InputError
from camboard.report.blocks import Block, Grid, GridRow, Legend, Text, Tile, heading
from camboard.report.render.arrangement import MOST_COLUMNS
from camboard.report.sections.tiles import legend, map_tile, tiled
from camboard.report.style import Style
from camboard.util.arrays import Array

PER_ROW = MOST_COLUMNS  # of the images and of the classes that are shown
_MOST_MODELS = 4  # whose maps are drawn
_SIDE = 240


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


def _plain(style: Style) -> Style:
    return style.model_copy(update={"signed": False})


def _drawn_models(dataset: Dataset) -> list[str]:
    """All the models, or of many, the first few and the last."""
    return list(dict.fromkeys([*dataset.models[: _MOST_MODELS - 1], dataset.models[-1]]))


def disagreement_grid(dataset: Dataset, view: pd.DataFrame, style: Style) -> tuple[list[str], Grid | None]:
    """The images on which the models' maps agree least, and a grid with a column for each: its photo, then its maps."""
    worst = disagreements(view).head(PER_ROW)["agreement"]
    if worst.empty:
        return [], None
    photos, gaps = {name: stored_photo(dataset, name) for name in worst.index}, [None] * (PER_ROW - len(worst))
    originals = [
        Tile(image=png_bytes(photo.picture), lines=[name, f"agreement {worst[name]:z.2f}"], note=photo.note)
        for name, photo in photos.items()
    ]
    rows, by_image = [GridRow(tiles=[*originals, *gaps])], view.set_index(["model", "image"])

    def tile(model: str, name: str) -> Tile | None:
        row = by_image.loc[model, name]
        if row["map"] is None:
            return None
        lines = [f"for “{row['class_label']}”"]
        if pd.notna(row["prediction_label"]):
            lines.append(f"predicts “{row['prediction_label']}”")
        return stored_map_tile(row["map"], StoredPhoto(photos[name].picture), style, lines)

    for model in _drawn_models(dataset):
        if any(tiles := [*(tile(model, name) for name in photos), *gaps]):
            rows.append(GridRow(title=dataset.short_names[model], colour=dataset.models.index(model), tiles=tiles))
    bar = legend(_plain(style))
    coarse = {"high": f"{bar.high}; a batch keeps its maps at {MAP_SIDE} × {MAP_SIDE}"}
    return list(photos), Grid(rows=rows, legend=bar.model_copy(update=coarse))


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


def class_maps(dataset: Dataset, view: pd.DataFrame, style: Style) -> Grid:
    """Each model's mean map for the classes with the most images."""
    means, labels = mean_maps(view), common_classes(view)[:PER_ROW]
    plain = _plain(style).model_copy(update={"view": "heatmap"})
    blank = Image.new("RGB", (3, 2)), WHOLE  # a mean map has no photo, so this only gives the picture its proportions

    def tile(label: str, model: str) -> Tile | None:
        values, count = means.get((label, model), (None, 0))
        return None if values is None else map_tile(values, blank, plain, [label, f"{count} images"], 1, _SIDE)

    gaps = [None] * (PER_ROW - len(labels))
    rows = [
        GridRow(title=name, colour=at, tiles=[*(tile(label, model) for label in labels), *gaps])
        for at, (model, name) in enumerate(dataset.short_names.items())
    ]
    rows = [row for row in rows if any(row.tiles)]
    return Grid(rows=rows, legend=Legend(colour_map=plain.colour_map, low="0", high="1"))


def common_classes(view: pd.DataFrame) -> list[str]:
    """The classes, most common first."""
    return [str(label) for label in classes_of(view).value_counts().index]
