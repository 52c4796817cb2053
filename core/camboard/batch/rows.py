"""Turns a few images into their rows of a batch's table, one row per map. This is all that a worker does."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from camboard.batch.agreement import Compared, agreement_columns
from camboard.batch.image_set import ImageItem
from camboard.batch.masks import scores_against
from camboard.batch.other_classes import OtherClasses
from camboard.batch.preparing import prepared
from camboard.batch.schema import MAP_SIDE
from camboard.data.geometry import project
from camboard.data.targets import Target, ValueTarget
from camboard.errors import InputError
from camboard.evidence.faithfulness import FaithfulnessTest
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images, output_notices
from camboard.explain.result import untrained_notice
from camboard.explain.study import OWN_TOP, Question
from camboard.models.model import Model
from camboard.similarity import as_drawn, concentration, on_photo
from camboard.util.arrays import Array, digest
from camboard.util.text import without_folders
from camboard.util.user_code import users_traceback

_NO_PLACE = "{} crops, warps or mixes the image inside, so its maps have no place on the photos and are not compared."
_HIDDEN_PLACE = (
    "The preprocess of {} hides where some of its maps lie on the photos. Those are not drawn, compared or scored here."
)
_OTHER_SHAPE = (
    "Some masks have other proportions than their images, and are not used. Were the images turned or cropped?"
)


@dataclass
class Rows:
    """What came of one chunk of images."""

    by_image: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # each image's rows
    skipped: dict[str, str] = field(default_factory=dict)  # the images that were left out, and why
    notices: list[str] = field(default_factory=list)

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(self.by_image | other.by_image, self.skipped | other.skipped, self.notices + other.notices)


def compute_rows(models: Sequence[Model], items: Sequence[ImageItem], question: Question, faithfulness: bool) -> Rows:
    """Computes the rows of these images for all the models.

    If a model fails on the chunk, its images are tried one by one. An image that it fails on is skipped like an
    unreadable one, or it would block every resume.
    """
    try:
        return _rows_together(items, models, question, faithfulness)
    except InputError as error:
        if len(items) == 1:
            return Rows(skipped={items[0].name: without_folders(str(error))})
    return sum((compute_rows(models, [item], question, faithfulness) for item in items), Rows())


def _rows_together(items: Sequence[ImageItem], models: Sequence[Model], question: Question, faithfulness: bool) -> Rows:
    """Computes the rows with the images batched together. Raises InputError if a model fails on any of them."""
    rows, explainers = Rows(), {}
    for item, inputs in zip(items, prepared(items, models), strict=True):
        if isinstance(inputs, InputError):
            rows.skipped[item.name] = without_folders(str(inputs))
        else:
            explainers[item.name] = list(map(Explainer, models, inputs))
    items = [item for item in items if item.name in explainers]
    own_answers = question if question.asked else replace(question, classes=(OWN_TOP,))
    choosers = [TargetChooser(own_answers, rows.notices, item.label.index_in) for item in items]
    by_model = list(zip(*explainers.values(), strict=True))
    cells: dict[Explainer, list[Cell]] = {explainer: [] for own in by_model for explainer in own}
    for own in by_model:
        with users_traceback(f"Running {own[0].model.name}"):
            rows.notices += [caveat for explainer in own for caveat in explainer.input.caveats(explainer.model.name)]
            for at, cell in explain_images(own, choosers, question):
                cells[own[at]].append(cell)
                if not cell.frame:
                    rows.notices.append((_NO_PLACE if cell.seen else _HIDDEN_PLACE).format(cell.model))
            rows.notices += output_notices(own[0])
            if own[0].untrained_head:
                rows.notices.append(untrained_notice(own[0].model.name, own[0].untrained_head))
    others = OtherClasses(question, cells)
    for item in items:
        others.plan(item.label, explainers[item.name], rows.notices)
    for own in by_model:
        with users_traceback(f"Running {own[0].model.name}"):
            others.explain(own)
    for item in items:
        mask = item.mask.for_size(explainers[item.name][0].input.photo.image.size) if item.mask else None
        rows.notices += filter(None, [item.mask_doubt, _OTHER_SHAPE if item.mask and mask is None else None])
        found = [(explainer, cell) for explainer in explainers[item.name] for cell in cells[explainer]]
        rows.by_image[item.name] = list(_image_rows(item, found, others, mask, faithfulness))
    rows.notices = list(dict.fromkeys(rows.notices))
    return rows


def _image_rows(
    item: ImageItem, found: list[tuple[Explainer, Cell]], others: OtherClasses, mask: Array | None, faithfulness: bool
) -> Iterator[dict[str, Any]]:
    """Yields a row for each of one image's cells. A column that does not apply is left out, and is stored as null."""
    placed = {cell: on_photo(cell) for _, cell in found}
    methods = {
        cell.model: list(dict.fromkeys(one.method for one in placed if one.model == cell.model)) for cell in placed
    }
    compared = {}
    for explainer, cell in found:
        common = others.for_agreement(explainer, cell)
        # Any model's early layers differ from its late ones, so named layers are paired by their stages.
        is_named = others.question.layers and cell.has_layer
        depth = explainer.structure.stages_after(cell.layer) if is_named else cell.depth
        question = depth, methods[cell.model].index(cell.method), cell.class_slot
        values = placed[cell] if common is cell else on_photo(common)
        compared[cell] = Compared(question, common, values, bool(explainer.labels.source))
    agreements = agreement_columns(compared)
    label = next(filter(None, (item.label.name_in(explainer.labels) for explainer, _ in found)), item.label.name)
    tests: dict[tuple[str, Target], tuple[FaithfulnessTest, dict[str, float]]] = {}
    stamp, number = file_hash(item.content) if isinstance(item.content, bytes) else None, item.label.number
    for explainer, cell in found:
        values = placed[cell]
        row: dict[str, Any] = {
            "image": item.name,
            "label": label,
            "file_hash": stamp,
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
            if (true := item.label.index_in(explainer.labels)) is not None:
                row |= {"correct": true == top, "label_index": true, "label_title": explainer.labels.title(true)}
            if np.isnan(explainer.prediction.logits).any():  # Its top class is then only the first.
                row |= {"prediction_label": "no answer (NaN)", "correct": None if true is None else False}
            for column, index in (("prediction_map", top), ("label_map", true)):
                if other := others.made(explainer, cell, index):
                    row[column] = np.zeros(MAP_SIDE**2, np.float32) if other.note else stored_map(other)
        elif type(cell.target) is ValueTarget and explainer.prediction.logits.size == 1 and number is not None:
            row |= {"label": f"{number:.10g}", "error": abs(cell.value - number)}
        # A layer's features are the same for every method and class.
        if cell.has_layer and (cell.method, cell.class_slot) == (methods[cell.model][0], 0):
            row["features"] = np.nan_to_num(cell.activation).mean((1, 2), dtype=np.float32)
        if mask is not None:
            row |= scores_against(cell, mask)
        row |= agreements[cell]
        if values is not None and cell.frame:
            row |= {"concentration": concentration(values), "map": stored_map(cell)}
        if faithfulness and not cell.note and not cell.seen:
            if (cell.model, cell.target) not in tests:
                test = FaithfulnessTest(explainer, cell.target)
                # Over a whole folder, one random map for each image is enough.
                random, centre = test.quick_baselines(int(digest(item.name)[:8], 16))
                tests[cell.model, cell.target] = test, {"faithfulness_random": random, "faithfulness_centre": centre}
            test, baselines = tests[cell.model, cell.target]
            measured = test.measure(cell.map, cell.window)
            row |= baselines | {
                "faithfulness": measured.score,
                "deletion": measured.deletion_area,
                "insertion": measured.insertion_area,
            }
            row |= {"drop": measured.drop, "increase": measured.increase}
        yield row


def stored_map(cell: Cell) -> Array | None:
    """A map as the table has it. One that is blank, or has no place on the photo, has none."""
    if cell.note or not cell.frame:
        return None
    return project(as_drawn(cell.map), cell.frame, (MAP_SIDE, MAP_SIDE)).ravel().astype(np.float32)


def file_hash(content: bytes) -> str:
    """What the table keeps of an image's file, to tell later whether it has changed."""
    return hashlib.sha256(content).hexdigest()[:16]
