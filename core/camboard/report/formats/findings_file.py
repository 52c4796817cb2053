"""Writes findings.json: a batch's conclusions and the figures behind them, for a program to read."""

import base64
from dataclasses import asdict
from pathlib import Path
from typing import Any

from camboard.batch.changes import changes, fails_gate
from camboard.batch.concepts.results import Concept, ModelConcepts
from camboard.batch.dataset import Dataset
from camboard.batch.measures import measures_in
from camboard.batch.mistakes import confusions
from camboard.batch.shortcuts.results import Experiment, Search
from camboard.report.formats.data_files import json_bytes
from camboard.report.sections.choice import all_differences, choose
from camboard.report.sections.concepts import concepts_of
from camboard.report.sections.dataset import findings, question_in_words
from camboard.report.sections.mistakes import scored_models
from camboard.report.sections.repairs import standing_repairs
from camboard.report.sections.series import group_differences
from camboard.report.sections.shortcuts import shortcut_sentence
from camboard.util.files import write_atomically
from camboard.util.output_folder import FINDINGS_NAME, MARK_PREFIX, own_files, remove_own_files

FORMAT = 1
_OF_A_REPAIR = {"model", "file", "drop_in", "scores", "follows"}


def write_findings(dataset: Dataset, out: Path) -> None:
    """Writes the file, and a picture of each mark that a model relies on."""
    remove_own_files(out, (name for name in own_files(out) if name.startswith(MARK_PREFIX)))
    for suspect, _ in (dataset.experiments.search or Search()).proved:
        if suspect.stamp_file:
            write_atomically(out / suspect.stamp_file, base64.b64decode(suspect.stamp))
    write_atomically(out / FINDINGS_NAME, findings_json(dataset))


def findings_json(dataset: Dataset) -> bytes:
    """The file's content, for the batch's deepest layer, first method and first class."""
    view, search = dataset.view(), dataset.experiments.search or Search()

    def measured(model: str) -> dict[str, Any]:
        rows, found = view[view["model"] == model], {}
        for measure in measures_in(rows):
            estimate = measure.estimate(rows)
            baselines = {column: float(rows[column].mean()) for column, _ in measure.baselines}
            found[measure.column] = (asdict(estimate) if estimate else {}) | baselines
        return found

    shortcuts = [
        {"model": model, "label": suspect.label, "kind": suspect.kind, "where": suspect.where, "images": suspect.images}
        | {"pasted": _figures(suspect.trials[model].pasted), "covered": _figures(suspect.trials[model].covered)}
        | {"sentence": shortcut_sentence(suspect, {model: suspect.trials[model]}, dataset.short_names)}
        | {"file": suspect.stamp_file, "key": suspect.key}
        for suspect, model in search.proved
    ]
    differences = [
        {"measure": one.measure.column, "model": one.better, "other": one.other} | asdict(one.estimate)
        for one in all_differences(dataset, view)
    ]
    repairs = standing_repairs(dataset)
    searched = search.model_dump(include={"images", "labels", "models", "left_out"})
    return json_bytes(
        {
            "format": FORMAT,
            "maps": question_in_words(dataset, view),
            "conclusions": findings(dataset, view),
            "keep": choose(dataset).keep,
            "split": dataset.split,
            "confusions": [
                {"model": model, "label": label, "prediction": answer, "count": count}
                for model in scored_models(dataset)
                for label, answer, count in confusions(view[view["model"] == model])
            ],
            "changes": [asdict(one) | {"extent": one.extent} for one in changes(dataset).values()],
            "passes": None if dataset.settings.min_agreement is None else not fails_gate(dataset),
            "concepts": [_concept(own, one) for own in concepts_of(dataset).models.values() for one in own.concepts],
            "shortcuts": shortcuts,
            "questions": [{"model": model, "key": suspect.key} for suspect, model in search.relied_on("unclear")],
            "repairs": [one.model_dump(include=_OF_A_REPAIR) for one in repairs if one.file],
            "not_repaired": {one.model: one.why_not for one in repairs if not one.file},
            "searched": searched if dataset.experiments.search else None,
            "models": {model: measured(model) for model in dataset.models},
            "differences": differences,
            "series": dataset.settings.series,
            "groups": list(map(asdict, group_differences(dataset, view))),
            "layers": [one.model_dump() for one in dataset.experiments.layers],
        }
    )


def _concept(own: ModelConcepts, concept: Concept) -> dict[str, Any]:
    return {
        "model": own.model,
        "layer": own.layer,
        "importance": concept.importance,
        "counts_for": own.classes_of(concept),
        "examples": [{"image": one.image, "box": one.box.box((1, 1))} for one in concept.examples],
        "repeats": concept.repeats,
    } | concept.model_dump(include={"number", "name", "other_seed", "half", "matches"})


def _figures(experiment: Experiment) -> dict[str, float | None]:
    return {
        "images": len(experiment.changed),
        "share": experiment.share if experiment.changed else None,
        "control": experiment.control_share if experiment.control else None,
    }
