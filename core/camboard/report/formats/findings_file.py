"""Writes findings.json: a batch's conclusions and the figures behind them, for a program to read."""

from dataclasses import asdict
from typing import Any

from camboard.batch.dataset import Dataset
from camboard.batch.measures import measures_in
from camboard.batch.mistakes import confusions
from camboard.batch.shortcuts.results import Experiment, Search
from camboard.report.formats.data_files import json_bytes
from camboard.report.sections.choice import all_differences, choose
from camboard.report.sections.dataset import findings, question_in_words
from camboard.report.sections.mistakes import scored_models
from camboard.report.sections.series import group_differences
from camboard.report.sections.shortcuts import shortcut_sentence

FORMAT = 1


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
        for suspect, model in search.proved
    ]
    differences = [
        {"measure": one.measure.column, "model": one.better, "other": one.other} | asdict(one.estimate)
        for one in all_differences(dataset, view)
    ]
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
            "shortcuts": shortcuts,
            "searched": searched if dataset.experiments.search else None,
            "models": {model: measured(model) for model in dataset.models},
            "differences": differences,
            "series": dataset.settings.series,
            "groups": list(map(asdict, group_differences(dataset, view))),
            "layers": [one.model_dump() for one in dataset.experiments.layers],
        }
    )


def _figures(experiment: Experiment) -> dict[str, float | None]:
    return {
        "images": len(experiment.changed),
        "share": experiment.share if experiment.changed else None,
        "control": experiment.control_share if experiment.control else None,
    }
