"""Shows what the models predict and where they look, in words, pictures and tables."""

from collections.abc import Sequence

from camboard.data.images import Photo
from camboard.explain.result import ModelRun, Result
from camboard.methods import METHODS, titles_of
from camboard.report.blocks import Block, Row, Section, Table, Text, heading, warning
from camboard.report.sections.agreement import (
    RANK_HELP,
    agreement_blocks,
    deepest_maps,
    mean_agreements,
    model_tables,
    where_they_look,
)
from camboard.report.sections.predictions import guessing_models, prediction_sentences, top_by_image, top_classes
from camboard.report.sections.tiles import cell_grids
from camboard.report.style import Style
from camboard.util.text import listed


def image_facts(photo: Photo) -> dict[str, str]:
    """What a report records of an image: its name, its size, what was done on reading it, and its digest."""
    done = f"; {'; '.join(photo.changes)}" if photo.changes else ""
    size = f"{photo.image.width} × {photo.image.height}"
    return {f"Image {photo.name}": f"{size}{done}; SHA-256 of its pixels {photo.digest}"}


def section_of(result: Result, title: str, findings: list[str], blocks: list[Block], summary: str = "") -> Section:
    """A section about this result, which records the images, score, seed and models that it was made from."""
    question = result.study.question
    facts = {name: fact for photo in result.study.photos for name, fact in image_facts(photo).items()}
    facts |= {"Score": question.score, "Seed": str(question.seed)}
    subject = f"{listed((result.short_names[name] for name in result.runs), 8)} on {listed(result.images, 6)}"
    return Section(
        title=title,
        subject=subject,
        summary=summary,
        findings=findings,
        blocks=blocks,
        facts=facts,
        models=result.records,
    )


def findings(result: Result) -> list[str]:
    """Sentences on what each model predicts, whether they look at the same places, and what was blank or failed."""
    sentences = [*prediction_sentences(result), *_caveat_pointer(result), *where_they_look(result)]
    if blank := [cell for cell in result.cells if cell.note]:
        sentences.append(f"{len(blank)} of the {len(result.cells)} maps came out blank; each says why.")
    if result.failures:
        sentences.append(f"{listed(result.failures)} could not be run.")
    return sentences


def input_caveats(result: Result) -> list[str]:
    """What was assumed about each model's input. The predictions depend on it."""
    return list(dict.fromkeys(caveat for run in result.model_runs for caveat in run.input.caveats(run.name)))


def _caveat_pointer(result: Result) -> list[str]:
    """A short sentence to follow the predictions, if any rests on an assumption. The notices give those in full."""
    names = dict.fromkeys(result.short_names[run.name] for run in result.model_runs if run.input.caveats(run.name))
    return [f"For {listed(names, 8)} this may be wrong: see the note on what was assumed."] if names else []


def predictions_table(result: Result) -> Table:
    """What each model predicts: its top classes for one image, or its first for each of several, with the agreement."""
    if len(result.images) == 1:
        return top_classes(result)
    table, means = top_by_image(result), mean_agreements(result)
    if not means:
        return table
    rows = [[*row, means.get(image)] for image, row in zip(result.images, table.rows, strict=True)]
    meaning = f"Agreement is the mean over the pairs of the models' {deepest_maps(result)}. {RANK_HELP}"
    return Table(title=table.title, columns=[*table.columns, "Agreement"], rows=rows, help=meaning)


def _labels_as_read(run: ModelRun) -> str:
    """Where a model's class names came from, with the first few unless they are ImageNet's."""
    plain = not run.labels.source or run.labels.source.startswith("ImageNet")
    return run.record.labels if plain else f"{run.labels.source} ({run.labels.summary})"


def own_labels(result: Result) -> list[str]:
    """For each model with labels of its own, a sentence with the first few, so that a misread label file shows."""
    named = [run for run in result.runs.values() if _labels_as_read(run) != run.record.labels]
    return [f"Labels of {run.name}: {_labels_as_read(run)}." for run in named]


def preprocessing(result: Result) -> Table:
    """A row per model, with its spec, how its input was prepared and where its labels come from."""
    rows: list[Row] = [
        [result.short_names[name], run.record.spec or "given in Python", run.record.preprocessing, _labels_as_read(run)]
        for name, run in result.runs.items()
    ]
    return Table(title="Models and preprocessing", columns=["Model", "In full", "Input", "Labels"], rows=rows)


def cell_table(result: Result) -> Table:
    """A row per cell, for cells.csv."""
    rows = [cell.as_row() for cell in result.cells]
    return Table(title="Cells", columns=list(rows[0]), rows=[list(row.values()) for row in rows])


def failures(result: Result) -> list[Block]:
    """A warning for each model that could not be run, with the reason."""
    return [warning(f"{model} failed. {why}") for model, why in result.failures.items()]


def cautions(result: Result) -> list[Block]:
    """What a reader should know beside the grid: models that failed or only guess, an unusual score, and notices."""
    warnings = [*failures(result), *map(warning, guessing_models(result).values())]
    notices = list(result.notices)
    if result.study.classes_by_image:
        notices.insert(0, "Each image explains the class that was given for it.")
    if any(cell.target.scale == "probability" for cell in result.cells):
        notices.insert(0, "These maps explain the class's probability, not its logit.")
    return [*warnings, *(Text(text=notice, tone="help") for notice in notices)]


def prediction_blocks(result: Result) -> list[Block]:
    """How far the models agree, what each predicts, and how it was set up."""
    return [*model_tables(result)[:1], predictions_table(result), preprocessing(result)]


def comparison_section(result: Result, style: Style, details: Sequence[Block] | None = None) -> Section:
    """The report's section on a comparison: the grid and then `details`, by default the predictions and agreement."""
    if details is None:
        details = [predictions_table(result), *(Text(text=sentence, tone="help") for sentence in own_labels(result))]
        if len(result.cells) > 1 and len(result.images) == 1:
            agreement = [*model_tables(result), *agreement_blocks(result.cells)]
            details = [*details, heading("Agreement between the maps"), *agreement]
    # The other methods say what they show in a notice.
    methods = titles_of(cell.method for cell in result.cells if not METHODS[cell.method].shows)
    if style.signed:
        marks = "red marks the places that raise, and blue those that lower,"
    else:
        marks = "colour marks the places that raise"
    meaning = f"By {methods}, {marks} what is named under each picture."
    blocks: list[Block] = [
        *cell_grids(result.cells, style, result.short_names),
        *([Text(text=meaning, tone="help")] if methods else []),
        *cautions(result),
        *details,
    ]
    # What was assumed about a model stands beside its prediction, at the top of the report too.
    predicted = [*prediction_sentences(result), *_caveat_pointer(result), *guessing_models(result).values()]
    summary = " ".join([*predicted, *where_they_look(result)])
    title = "Where the models look" if len(result.runs) > 1 else "Where the model looks"
    return section_of(result, title, findings(result), blocks, summary)
