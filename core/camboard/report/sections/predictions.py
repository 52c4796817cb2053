"""Says what each model made of the image: its classes, values, segments or boxes."""

from collections.abc import Iterator

from camboard.explain.result import ModelRun, Result
from camboard.report.blocks import Row, Table
from camboard.report.render.arrangement import percent, reading
from camboard.util.text import listed


def prediction_sentences(result: Result) -> Iterator[str]:
    """One sentence for all the classifiers, and one for each other model."""
    by_label: dict[str, list[str]] = {}
    for run in (run for run in result.runs.values() if run.prediction.task == "classification"):
        label, chance = run.top(1)[0]
        by_label.setdefault(label, []).append(f"{run.name} ({percent(chance)})")
    if said := [f"“{label}” to {listed(models, 6)}" for label, models in by_label.items()]:
        yield f"The image {result.study.photo.name} looks like {'; like '.join(said)}."
    for run in result.runs.values():
        entries = listed(_entries(result, run))
        match run.prediction.task:
            case "segmentation":
                yield f"{run.name} divides the image into {entries or 'nothing'}."
            case "detection":
                yield f"{run.name} finds {entries or 'nothing that it is confident of'}."
            case "regression" | "embedding" | "function":
                yield f"{run.name} gives {entries}."


def _entries(result: Result, run: ModelRun) -> list[str]:
    """The main things in a model's output, each with its number."""
    if run.prediction.task in ("embedding", "function"):
        by_slot = {cell.class_slot: cell for cell in result.cells if cell.model == run.name}
        return [f"“{cell.label}” {reading(cell)}" for cell in by_slot.values()]
    if run.prediction.task == "regression":
        return [f"{label} {value:.4g}" for label, value in run.top()]
    ending = " of it" if run.prediction.task == "segmentation" else ""
    if run.prediction.task == "classification":
        return [f"{label} · {percent(share)}" for label, share in run.top()]
    return [f"{label} ({percent(share)}{ending})" for label, share in run.top()]


def top_classes(result: Result) -> Table:
    """Each model's likeliest classes, or what else it gives, for a reader. There is a column per model."""
    tops = [_entries(result, run) for run in result.runs.values()]
    rows: list[Row] = [
        [rank + 1, *(top[rank] if rank < len(top) else "" for top in tops)] for rank in range(max(map(len, tops)))
    ]
    only_classes = all(run.prediction.task == "classification" for run in result.runs.values())
    return Table(title="Top classes" if only_classes else "Outputs", columns=["Rank", *result.runs], rows=rows)


def prediction_table(result: Result) -> Table:
    """Each model's `top` for a CSV file, with a row per model and rank. An area or a value is no probability."""
    rows: list[Row] = []
    for name, run in result.runs.items():
        is_chance = run.prediction.task in ("classification", "detection")
        for rank, (label, number) in enumerate(run.top(), 1):
            rows.append([name, rank, label, *((number, None) if is_chance else (None, number))])
    return Table(columns=["model", "rank", "label", "probability", "value"], rows=rows)
