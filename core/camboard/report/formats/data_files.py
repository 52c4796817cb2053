"""Turns results into the bytes of JSON, CSV, NumPy and zip files. Nothing here touches the disk."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from camboard.evidence.assessment import Evidence
from camboard.explain.result import Result
from camboard.report.blocks import Table
from camboard.report.sections.comparison import cell_table
from camboard.util.arrays import npz_bytes
from camboard.util.files import csv_bytes
from camboard.util.text import without_folders

RESULT_FORMAT = 1
Files = dict[str, bytes]  # each file's content, by its name


def json_bytes(content: Any) -> bytes:
    """The content as indented JSON in UTF-8. NaN and infinite numbers are written as null."""
    return json.dumps(_finite(content), indent=1, ensure_ascii=False).encode()


def _finite(value: Any) -> Any:
    """The value with None in place of each NaN or infinity in it, since JSON has neither."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def table_csv(table: Table) -> bytes:
    """A table as a CSV file, with its header."""
    return csv_bytes([table.columns, *table.rows])


def zip_bytes(files: Files) -> bytes:
    """The files as one zip, compressed for speed rather than size."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def data_files(result: Result, tensors: bool) -> Files:
    """result.json, the maps that it names, and cells.csv. `tensors` adds the activations and gradients."""
    cells, maps, arrays = [], {}, {}
    # Cells share tensors, so each is stored once, under the number of the first cell that uses it.
    first_use: dict[tuple[object, ...], int] = {}
    for at, cell in enumerate(result.cells):
        maps[f"map{at}"] = cell.map
        entry: dict[str, Any] = {
            "image": cell.image,
            "model": cell.model,
            "layer": cell.layer,
            "method": cell.method,
            "class": cell.class_index,
        }
        entry |= {"map": f"map{at}", "note": cell.note, "label": cell.label, "probability": cell.probability}
        entry |= {"value": cell.value, "peak": cell.peak, "frame": cell.frame and vars(cell.frame)}
        entry["caveat"] = cell.caveat
        if tensors and cell.has_layer:
            layer = cell.input, cell.layer
            shared_by = {"activation": layer, "gradient": (*layer, cell.target)}
            for kind, owner in shared_by.items():
                if (tensor := getattr(cell, kind)) is not None:
                    entry[kind] = key = f"{kind}{first_use.setdefault(owner, at)}"
                    arrays[key] = tensor
        cells.append(entry)
    images = [{"name": photo.name, "sha256": photo.digest, "changes": photo.changes} for photo in result.study.photos]
    content = {
        "format": RESULT_FORMAT,
        "image": images[0],
        "images": images,
        "score": result.study.question.score,
        "cells": cells,
        "models": [
            vars(run.record) | {"image": run.image, "task": run.prediction.task, "top": run.top(as_classes=True)}
            for run in result.model_runs
        ],
        "failures": {model: without_folders(why) for model, why in result.failures.items()},
        "notices": result.notices,
    }
    files = {
        "result.json": json_bytes(content),
        "maps.npz": npz_bytes(maps),
        "cells.csv": table_csv(cell_table(result)),
    }
    return files | ({"tensors.npz": npz_bytes(arrays)} if tensors else {})


def evidence_json(evidence: Evidence) -> bytes:
    """The content of evidence.json: all measurements of each map in the order of rank, and what was not tested."""

    def measured(found: Any) -> dict[str, Any]:
        areas = {name: getattr(found, name) for name in ("score", "deletion_area", "insertion_area")}
        return {name: np.asarray(value).tolist() for name, value in vars(found).items()} | areas

    cells = [
        {"model": f.cell.model, "layer": f.cell.layer, "method": f.cell.method, "class": f.cell.class_index}
        | {"label": f.cell.label}
        | {name: measured(getattr(f, name)) for name in ("faithfulness", "random", "centre")}
        | {"randomised": f.randomised, "other_class": f.other_class, "sensitivity": f.sensitivity, "flags": f.flags}
        | {"road": f.road, "verdict": f.verdict, "checks": {name: check.mark for name, check in f.checks.items()}}
        for f in evidence.ranked
    ]
    untested = {what: without_folders(why) for what, why in evidence.untested.items()}
    return json_bytes({"format": RESULT_FORMAT, "cells": cells, "untested": untested})
