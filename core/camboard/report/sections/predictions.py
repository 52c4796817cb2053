"""Says what each model made of the images: its classes, values, segments or boxes."""

from collections.abc import Iterator
from itertools import zip_longest

from camboard.explain.result import ModelRun, Result, untrained_notice
from camboard.report.blocks import Row, Table
from camboard.util.text import listed, percent

_SHOWN, _ALL = 5, 100_000  # things in one model's output


def prediction_sentences(result: Result) -> Iterator[str]:
    """Sentences on what the models predict. For several images, they say how often the classifiers agree."""
    if len(result.images) > 1:
        yield from _accord(result)
        return
    by_label: dict[str, list[str]] = {}
    names = result.short_names
    for run in (run for run in result.runs.values() if _has_chances(run) and not run.untrained_head):
        label, chance = run.top(1)[0]
        by_label.setdefault(label, []).append(f"{names[run.name]} ({percent(chance)})")
    if said := [f"“{label}” to {listed(models, 6)}" for label, models in by_label.items()]:
        image = "" if result.images == ["image"] else f" {result.images[0]}"
        yield f"The image{image} looks like {'; like '.join(said)}."
    for run in result.runs.values():
        name, entries, image = names[run.name], listed(_entries(result, run, _ALL)), run.image
        for_image = "" if result.images == ["image"] else f" for {image}"
        match run.prediction.task:
            case "classification" if run.guesses_classes:
                yield f"The largest output of {name}{for_image} is {_entries(result, run)[0]}."
            case "classification" if run.untrained_head:
                yield f"{name} answers “{run.top(1)[0][0]}”{for_image}, with a last layer that is untrained."
            case "segmentation":
                opening = "If its outputs are classes, " if run.guesses_classes else ""
                yield f"{opening}{name} divides {image} into {entries or 'nothing'}."
            case "detection":
                yield f"{name} finds {entries or 'nothing that it is confident of'} in {image}."
            case "regression" | "embedding" | "function":
                yield f"{name} gives {entries}{for_image}."


def _has_chances(run: ModelRun) -> bool:
    return run.prediction.task == "classification" and not run.guesses_classes


def _accord(result: Result) -> Iterator[str]:
    """What the first classifier predicts, and on how many images those that share its classes predict the same."""
    count, names = len(result.images), result.short_names
    classifiers = [run for run in result.runs.values() if run.prediction.task == "classification"]
    alike = [run.name for run in classifiers if run.labels.names == classifiers[0].labels.names]
    if not alike:
        yield f"These are the maps of {listed(names[name] for name in result.runs)} for {listed(result.images)}."
        return
    seen = (f"“{run.top(1)[0][0]}” in {run.image}" for run in result.model_runs if run.name == alike[0])
    yield f"{names[alike[0]]} {'guesses' if result.runs[alike[0]].untrained_head else 'sees'} {listed(seen)}."
    if len(alike) < 2:
        return
    tops: dict[str, set[int]] = {}
    for run in (run for run in result.model_runs if run.name in alike):
        tops.setdefault(run.image, set()).add(run.prediction.top_class)
    split = [image for image, classes in tops.items() if len(classes) > 1]
    models = listed((names[name] for name in alike), 6)
    same = f"{models} predict the same class for {count - len(split)} of {count} images."
    yield f"{same} They differ on {listed(split)}." if split else same


def guessing_models(result: Result) -> dict[str, str]:
    """A warning, by name, for each model that is untrained, or whose answers are all as flat as if it were."""
    warnings = {}
    for name, run in result.runs.items():
        if run.untrained_head:
            warnings[name] = untrained_notice(result.short_names[name], run.untrained_head)
        elif all(own.prediction.is_flat for own in result.model_runs if own.name == name):
            opening = "If its outputs are classes, " if run.guesses_classes else ""
            warnings[name] = (
                f"{opening}{result.short_names[name]} hardly prefers any class: its first gets "
                f"{percent(run.top(1)[0][1])}, out of {len(run.prediction.logits)} classes. A model answers like that "
                "if it is shown nothing that it knows, or if it has hardly been trained."
            )
    return warnings


def top_by_image(result: Result) -> Table:
    """Each model's likeliest class, or the first thing that it gives, with a row per image and a column per model."""
    rows: list[Row] = [
        [one.images[0], *(next(iter(_entries(one, run)), "") for run in one.runs.values())]
        for one in map(result.of_image, result.images)
    ]
    return Table(title="Predictions", columns=["Image", *(result.short_names[name] for name in result.runs)], rows=rows)


def _entries(result: Result, run: ModelRun, most: int = _SHOWN) -> list[str]:
    """The main things in a model's output, each with its number. Of classes, only the likeliest few are of use."""
    if run.prediction.task in ("embedding", "function"):
        by_slot = {cell.class_slot: cell for cell in result.cells if cell.model == run.name}
        cells = list(by_slot.values())
        if run.prediction.task == "embedding":  # the best first; a text's logit and a cosine are on different scales
            cells.sort(key=lambda cell: (cell.target.unit, -cell.value))
        return [f"“{cell.label}” {cell.reading}" for cell in cells]
    if run.prediction.task == "regression":
        return [f"{label} {value:.4g}" for label, value in run.top(most)]
    if run.guesses_classes and run.prediction.task == "classification":
        return [f"{label} ({value:.4g})" for label, value in run.top()]
    ending = " of it" if run.prediction.task == "segmentation" else ""
    if run.prediction.task == "classification":
        return [f"{label} · {percent(share)}" for label, share in run.top()]
    return [f"{label} ({percent(share)}{ending})" for label, share in run.top(most)]


def top_classes(result: Result) -> Table:
    """Each model's likeliest classes, or what else it gives, for a reader. There is a column per model."""
    every = (_entries(result, run, _ALL) for run in result.runs.values())
    tops = [[*own[:_SHOWN], f"and {len(own) - _SHOWN} more"] if own[_SHOWN + 1 :] else own for own in every]
    rows: list[Row] = [[rank, *entries] for rank, entries in enumerate(zip_longest(*tops, fillvalue=""), 1)]
    only_classes = all(map(_has_chances, result.runs.values()))
    columns = ["Rank", *(result.short_names[name] for name in result.runs)]
    return Table(title="Top classes" if only_classes else "Outputs", columns=columns, rows=rows)


def prediction_table(result: Result) -> Table:
    """Each model's `top` for a CSV file, with a row per model, image and rank. An area or a value is no probability."""
    rows: list[Row] = []
    for run in result.model_runs:
        is_chance = _has_chances(run) or run.prediction.task == "detection"
        for rank, (label, number) in enumerate(run.top(), 1):
            rows.append([run.name, rank, label, *((number, None) if is_chance else (None, number)), run.image])
    return Table(columns=["model", "rank", "label", "probability", "value", "image"], rows=rows)
