"""Turns a few images into their rows of a batch's table, one row per map. This is all that a worker does."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from camboard.batch.image_set import ImageItem
from camboard.data.geometry import project
from camboard.data.targets import Target
from camboard.errors import InputError
from camboard.evidence.faithfulness import FaithfulnessTest
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images, output_notices
from camboard.explain.study import Question
from camboard.models.model import Model
from camboard.similarity import as_drawn, concentration, on_photo, rank_correlation
from camboard.util.text import without_folders
from camboard.util.user_code import users_traceback

MAP_SIDE = 14  # each map is stored at this height and width, as it is drawn on the photo
# The table's columns. docs/folders.md says what each one means.
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("image", "label", "model", "layer", "method")),
        *((name, pa.int32()) for name in ("depth", "class_slot", "class")),
        ("class_label", pa.string()),
        ("probability", pa.float64()),
        ("prediction", pa.int32()),
        ("prediction_label", pa.string()),
        ("prediction_probability", pa.float64()),
        ("correct", pa.bool_()),
        *((name, pa.float64()) for name in ("agreement", "concentration", "peak")),
        *((name, pa.float64()) for name in ("faithfulness", "deletion", "insertion", "drop", "increase")),
        ("note", pa.string()),
        ("map", pa.list_(pa.float32())),
        ("changes", pa.string()),
        ("value", pa.float64()),
    ]
)


@dataclass
class Rows:
    """What came of one chunk of images."""

    by_image: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # each image's rows
    skipped: dict[str, str] = field(default_factory=dict)  # the images that were left out, and why
    notices: list[str] = field(default_factory=list)


def compute_rows(items: Sequence[ImageItem], models: Sequence[Model], question: Question, faithfulness: bool) -> Rows:
    """Computes the rows of these images for all the models.

    If a model fails on the chunk, its images are tried one by one. An image that it fails on is skipped like an
    unreadable one, or it would block every resume.
    """
    try:
        return _rows_together(items, models, question, faithfulness)
    except InputError as error:
        if len(items) == 1:
            return Rows(skipped={items[0].name: without_folders(str(error))})
    rows = Rows()
    for one in (compute_rows([item], models, question, faithfulness) for item in items):
        rows = Rows(rows.by_image | one.by_image, rows.skipped | one.skipped, rows.notices + one.notices)
    return rows


def _rows_together(items: Sequence[ImageItem], models: Sequence[Model], question: Question, faithfulness: bool) -> Rows:
    """Computes the rows with the images batched together. Raises InputError if a model fails on any of them."""
    rows, explainers = Rows(), {}
    for item in items:
        try:
            photo = item.photo()
            with users_traceback("Preprocessing"):
                explainers[item.name] = [Explainer(model, model.prepare(photo)) for model in models]
        except InputError as error:
            rows.skipped[item.name] = without_folders(str(error))
    names = list(explainers)
    choosers = [TargetChooser(question, rows.notices) for _ in names]
    cells: dict[str, list[tuple[Explainer, Cell]]] = {name: [] for name in names}
    for own in zip(*explainers.values(), strict=True):  # one model's explainers at a time
        with users_traceback(f"Running {own[0].model.name}"):
            rows.notices += [caveat for explainer in own for caveat in explainer.input.caveats(explainer.model.name)]
            for at, cell in explain_images(own, choosers, question):
                cells[names[at]].append((own[at], cell))
            rows.notices += output_notices(own[0])
    rows.by_image = {
        item.name: list(_image_rows(item, cells[item.name], faithfulness)) for item in items if item.name in cells
    }
    rows.notices = list(dict.fromkeys(rows.notices))
    return rows


def _image_rows(item: ImageItem, found: list[tuple[Explainer, Cell]], faithfulness: bool) -> Iterator[dict[str, Any]]:
    """Yields a row for each of one image's cells. A column that does not apply is left out, and is stored as null."""
    placed = {cell: on_photo(cell) for _, cell in found}
    tests: dict[tuple[str, Target], FaithfulnessTest] = {}
    for explainer, cell in found:
        values = placed[cell]
        row: dict[str, Any] = {
            "image": item.name,
            "label": item.label,
            "class": cell.class_index,
            "class_label": cell.label,
        }
        row |= {
            key: getattr(cell, key)
            for key in ("model", "layer", "method", "depth", "class_slot", "probability", "peak", "note")
        }
        row |= {"value": cell.value, "changes": "; ".join(cell.input.photo.changes) or None}
        if explainer.task == "classification":
            top = explainer.prediction.top_class
            row |= {"prediction": top, "prediction_label": explainer.labels.title(top)}
            row["prediction_probability"] = float(explainer.prediction.probabilities[top])
            row["correct"] = _is_correct(explainer, item)
        if values is not None and cell.frame:
            alike = [
                rank_correlation(values, other)
                for peer, other in placed.items()
                if other is not None and _are_peers(cell, peer)
            ]
            row["agreement"] = float(np.nanmean(alike)) if np.isfinite(alike).any() else None
            row["concentration"] = concentration(values)
            row["map"] = project(as_drawn(cell.map), cell.frame, (MAP_SIDE, MAP_SIDE)).ravel().astype(np.float32)
        if faithfulness and not cell.note:
            if (cell.model, cell.target) not in tests:
                tests[cell.model, cell.target] = FaithfulnessTest(explainer, cell.target)
            measured = tests[cell.model, cell.target].measure(cell.map, cell.window, occlusion=False)
            row |= {
                "faithfulness": measured.score,
                "deletion": measured.deletion_area,
                "insertion": measured.insertion_area,
            }
            row |= {"drop": measured.drop, "increase": measured.increase}
        yield row


def _are_peers(cell: Cell, other: Cell) -> bool:
    """Whether two cells are different models' answers to the same question, so that their agreement counts."""
    same = (cell.depth, cell.method, cell.class_slot) == (other.depth, other.method, other.class_slot)
    return same and cell.model != other.model


def _is_correct(explainer: Explainer, item: ImageItem) -> bool | None:
    """Whether the model's top class is the image's label, or None if the image has no label that the model knows.

    The label is the innermost of the image's folders that is named after one of the model's classes. Where the model
    or a Dataset has no class names, the Dataset's index counts, unless it is known to have another number of classes.
    """
    for folder in reversed(item.label.split("/") if item.label else []):
        with contextlib.suppress(InputError):
            return explainer.labels.index(f"label:{folder}") == explainer.prediction.top_class
    unnamed = item.class_count is None or (item.class_count == len(explainer.labels) and not explainer.labels.source)
    return item.class_index == explainer.prediction.top_class if item.class_index is not None and unnamed else None
