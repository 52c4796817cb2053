"""Says and shows what came of repairing the models that rely on a shortcut."""

import base64
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from camboard.batch.dataset import Dataset
from camboard.batch.shortcuts.results import GroupScore, Repair, RepairedMap, Search
from camboard.report.blocks import Block, Grid, Row, Table, Tile, heading
from camboard.report.sections.gallery import PER_ROW, StoredPhoto, map_legend, stored_map_tile
from camboard.report.sections.tiles import tiled
from camboard.report.style import Style
from camboard.util.intervals import share_of
from camboard.util.text import listed

_METHOD = (
    "Only the last layer was refitted, on the images and on twins with the shortcut added or taken out. Each image is "
    "judged by a refit that had seen neither it nor its twins."
)


def standing_repairs(dataset: Dataset) -> list[Repair]:
    """The repairs of those models that still count as relying on a shortcut, after the user's answers."""
    return (dataset.experiments.search or Search()).standing(dataset.experiments.repairs)


def repair_sentences(dataset: Dataset) -> Iterator[str]:
    """For each model that a repair was tried on, its proof, or the reason why it does not hold."""
    for repair in standing_repairs(dataset):
        name = dataset.short_names[repair.model]
        turned = f" A first refit relied on {listed(repair.turned_to)}, so that was taken out too."
        turned = turned if repair.turned_to else ""
        if not repair.file:
            yield f"{name} is not repaired.{turned} {repair.why_not}"
            continue
        before, worst = min(one.before / one.images for one in repair.scores), min(repair.scores, key=_after)
        least = share_of(np.arange(worst.images) < worst.after).low
        lacking = (
            f" Its other {repair.lacking} classes keep their weights, and were not tested." if repair.lacking else ""
        )
        untested = f" No edit can make {listed(repair.untested)}, so try it on such images." if repair.untested else ""
        drop_in = f" They are also in {repair.drop_in}, which loads as its old file did." if repair.drop_in else ""
        if repair.follows:
            yield (
                f"{name} is not shown to be repaired. The new weights in {repair.file} are rid of the shortcut, but "
                f"they follow {listed(repair.follows)}. That is another shortcut, unless it belongs to the class."
                f"{turned}{drop_in}"
            )
            continue
        yield (
            f"{name} is repaired, with the new weights in {repair.file}.{drop_in}{turned} On images that the refit had "
            f"not seen, its worst group, with the shortcut or without, goes from {before:.0%} right to "
            f"{_after(worst):.0%}. That rests on {worst.images} images, so it may be as low as {least:.0%}. "
            f"A new search proves no shortcut.{lacking}{untested}"
        )


def _after(score: GroupScore) -> float:
    return score.after / score.images


def repair_blocks(dataset: Dataset, style: Style) -> list[Block]:
    """Each repair's maps before and after, and its figures for each class with the shortcut and without."""
    blocks: list[Block] = []
    for repair in (one for one in standing_repairs(dataset) if one.scores):
        rows: list[Row] = [
            [one.group, one.images, f"{one.before / one.images:.0%}", f"{one.after / one.images:.0%}"]
            for one in repair.scores
        ]
        tiles = [tile for one in repair.maps for tile in _tiles(one, style)]
        blocks += [heading(f"{dataset.short_names[repair.model]} before and after the refit")]
        blocks += [Grid(rows=tiled(tiles, PER_ROW), legend=map_legend(style))] if tiles else []
        blocks.append(Table(columns=["Group", "Images", "Right before", "Right after"], rows=rows, help=_METHOD))
    return blocks


def _tiles(shown: RepairedMap, style: Style) -> Iterator[Tile]:
    yield Tile(image=(jpeg := base64.b64decode(shown.photo.jpeg)), lines=shown.photo.caption)
    photo = StoredPhoto(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))
    for when, values, answer in zip(("Before", "After"), (shown.before, shown.after), shown.answers, strict=True):
        lines = [f"{when}: taken for “{answer}”"]
        yield (
            stored_map_tile(np.array(values), photo, style, lines)
            if values
            else Tile(image=jpeg, lines=lines, note="No map.")
        )
