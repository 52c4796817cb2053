"""Shows where the models look and how far they agree, in words, pictures and tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from camboard.data.geometry import WHOLE
from camboard.data.images import Photo
from camboard.explain.cell import Cell
from camboard.explain.result import ModelRun, Result
from camboard.methods import METHODS
from camboard.models.names import short_names
from camboard.report.blocks import Block, Grid, Matrix, Row, Section, Table, Text, Tile, heading, warning
from camboard.report.sections.predictions import prediction_sentences, top_by_image, top_classes
from camboard.report.sections.tiles import cell_grids, legend, map_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.similarity import Agreement, agreement, on_photo, overlap, rank_correlation
from camboard.util.text import listed

MOST_IN_MATRIX = 40
MEASURES = {"rank": "Rank correlation", "overlap": "Overlap"}
_SAME_PLACES = 0.7  # the models look at much the same places if every pair's rank correlation is above this
_PARTLY_SAME_PLACES = 0.4  # and at partly the same places if any pair's is above this
RANK_HELP = "Rank correlation: 1 means that two maps order the image's places alike, 0 that they are unrelated."
OVERLAP_HELP = "Overlap of the hottest fifths (intersection over union): 1 is the same region, and chance gives 0.11."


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
    where = _where_they_look if len(result.images) == 1 else _where_they_look_overall
    sentences = [*prediction_sentences(result), *input_caveats(result), *where(result)]
    if blank := [cell for cell in result.cells if cell.note]:
        sentences.append(f"{len(blank)} of the {len(result.cells)} maps came out blank; each says why.")
    if result.failures:
        sentences.append(f"{listed(result.failures)} could not be run.")
    return sentences


def input_caveats(result: Result) -> list[str]:
    """What was assumed about each model's input. It stands beside the predictions, which depend on it."""
    return list(dict.fromkeys(caveat for run in result.model_runs for caveat in run.input.caveats(run.name)))


def _deepest_agreement(result: Result) -> Agreement:
    """How far the models' deepest maps agree, for the first method and class. The result must have one image."""
    method = result.study.question.methods[0]
    return agreement([cell for cell in result.cells if (cell.depth, cell.class_slot, cell.method) == (0, 0, method)])


def _how_alike(low: float, high: float) -> str:
    if low > _SAME_PLACES:
        return "much the same places"
    return "partly the same places" if high > _PARTLY_SAME_PLACES else "different places"


def _where_they_look(result: Result) -> Iterator[str]:
    """Yields a sentence on how far the models' deepest maps of one image agree, if any two can be compared."""
    found, names = _deepest_agreement(result), result.short_names
    if not (pairs := found.pairs):
        return
    (low, a, b), high = min(pairs), max(pairs)[0]
    span = f"{low:.2f}" if len(pairs) == 1 else f"{low:.2f} to {high:.2f}"
    least = f" {names[found.cells[a].model]} and {names[found.cells[b].model]} agree least." if len(pairs) > 1 else ""
    at = "their deepest stages" if all(c.last_stage for c in found.cells) else listed(c.layer for c in found.cells)
    if len({cell.label for cell in found.cells}) == 1:
        asked = f"“{found.cells[0].label}”"
    else:
        asked = "different targets" if any(c.class_index is None for c in found.cells) else "different classes"
    how = _how_alike(low, high)
    yield f"Asked for {asked}, the models look at {how} in {at} (rank correlation {span}; 1 is identical).{least}"


def _mean_agreements(result: Result) -> dict[str, float]:
    """For each image that has two maps to compare, the mean rank correlation of the models' deepest maps."""
    pairs = {image: _deepest_agreement(result.of_image(image)).pairs for image in result.images}
    return {image: float(np.mean([r for r, _, _ in own])) for image, own in pairs.items() if own}


def _where_they_look_overall(result: Result) -> Iterator[str]:
    """As `_where_they_look`, over several images."""
    means = _mean_agreements(result)
    if len(means) > 1:
        most, least = (pick(means, key=means.__getitem__) for pick in (max, min))
        yield (
            f"The models' deepest maps agree most on {most} (mean rank correlation {means[most]:.2f}; 1 is identical) "
            f"and least on {least} ({means[least]:.2f})."
        )


def predictions_table(result: Result) -> Table:
    """What each model predicts: its top classes for one image, or its first for each of several, with the agreement."""
    if len(result.images) == 1:
        return top_classes(result)
    table, means = top_by_image(result), _mean_agreements(result)
    if not means:
        return table
    rows = [[*row, means.get(image)] for image, row in zip(result.images, table.rows, strict=True)]
    meaning = f"Agreement is the mean over the pairs of the models' deepest maps. {RANK_HELP}"
    return Table(title=table.title, columns=[*table.columns, "Agreement"], rows=rows, help=meaning)


def _labels_as_read(run: ModelRun) -> str:
    """Where a model's class names came from, with the first few unless they are ImageNet's."""
    plain = not run.labels.source or run.labels.source.startswith("ImageNet")
    return run.record.labels if plain else f"{run.labels.source} ({run.labels.summary})"


def own_labels(result: Result) -> list[str]:
    """A sentence with the first class names of each model that has its own, in which a misread file would show."""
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


def short_titles(cells: Sequence[Cell]) -> list[str]:
    """A title for each cell that leaves out whatever all the cells share, except for the layer."""
    names = short_names(cell.model for cell in cells)
    parts = [(cell.image, names[cell.model], cell.layer, METHODS[cell.method].title, cell.label) for cell in cells]
    layer_column = 2
    kept = [len(set(column)) > 1 or at == layer_column for at, column in enumerate(zip(*parts, strict=True))]
    return [" · ".join(part for part, keep in zip(row, kept, strict=True) if keep) for row in parts]


def agreement_blocks(cells: Sequence[Cell], measures: Sequence[str] = tuple(MEASURES)) -> list[Block]:
    """A matrix of how alike each pair of maps is, for each of the `measures`, and a note on any maps left out."""
    deepest = cells if len(cells) <= MOST_IN_MATRIX else sorted(cells, key=lambda cell: cell.depth)[:MOST_IN_MATRIX]
    found = agreement(deepest)
    if len(found.cells) < 2:
        return [Text(text="Agreement needs two maps that are not blank and lie on the photo.", tone="help")]
    labels = short_titles(found.cells)
    matrices = {
        "rank": Matrix(
            title=f"Rank correlation on {cells[0].image}",
            labels=labels,
            values=found.rank_correlation.tolist(),
            help=RANK_HELP,
        ),
        "overlap": Matrix(
            title=f"Overlap on {cells[0].image}",
            labels=labels,
            values=found.overlap.tolist(),
            lowest=0,
            help=OVERLAP_HELP,
        ),
    }
    blocks: list[Block] = [matrices[measure] for measure in measures]
    if left_out := len(cells) - len(found.cells):
        why = f"blank, not placed on the photo, or past the deepest {MOST_IN_MATRIX}"
        blocks.append(Text(text=f"Left out: {left_out} of {len(cells)} maps ({why}).", tone="help"))
    return blocks


def difference(first: Cell, second: Cell, style: Style) -> list[Block]:
    """Pictures of two maps and of the first less the second, after each has been scaled to its own peak."""
    a, b = on_photo(first, (224, 224)), on_photo(second, (224, 224))
    if a is None or b is None or first.image != second.image:
        return [Text(text="A difference needs two maps that are not blank and lie on the same photo.", tone="help")]
    signed = style.model_copy(update={"signed": True, "view": "overlay", "opacity": 0.8})
    tiles: list[Tile] = [
        map_tile(c.map, c.backdrop, style, [name, c.title]) for name, c in (("A", first), ("B", second))
    ]
    facts = f"rank correlation {rank_correlation(a, b):.2f} · overlap {overlap(a, b):.2f}"
    tiles.append(map_tile(np.nan_to_num(a - b), (first.backdrop[0], WHOLE), signed, ["A − B", facts], scale=1))
    bar = legend(signed).model_copy(update={"low": "more in B", "high": "more in A"})
    return [heading("The difference of two maps"), Grid(rows=tiled([photo_tile(first.photo), *tiles], 4), legend=bar)]


def cautions(result: Result) -> list[Block]:
    """What a reader should know beside the grid: models that failed, a score that is not the logit, and any notices."""
    failures = [warning(f"{model} failed. {why}") for model, why in result.failures.items()]
    notices = list(result.notices)
    if result.study.classes_by_image:
        notices.insert(0, "Each image explains the class that was given for it.")
    if any(cell.target.scale == "probability" for cell in result.cells):
        notices.insert(0, "These maps explain the class's probability, not its logit.")
    return [*failures, *(Text(text=notice, tone="help") for notice in notices)]


def prediction_blocks(result: Result) -> list[Block]:
    """What each model predicts, and how it was set up."""
    return [predictions_table(result), preprocessing(result)]


def comparison_section(result: Result, style: Style, details: Sequence[Block] | None = None) -> Section:
    """The report's section on a comparison: the grid and then `details`, by default the predictions and agreement."""
    if details is None:
        details = [predictions_table(result), *(Text(text=sentence, tone="help") for sentence in own_labels(result))]
        if len(result.cells) > 1 and len(result.images) == 1:
            details = [*details, heading("Agreement between the maps"), *agreement_blocks(result.cells)]
    methods = listed(METHODS[name].title for name in result.study.question.methods)
    blocks: list[Block] = [
        *cell_grids(result.cells, style, result.short_names),
        Text(text=f"Each picture marks the places that raise what is named under it, by {methods}.", tone="help"),
        *cautions(result),
        *details,
    ]
    where = _where_they_look if len(result.images) == 1 else _where_they_look_overall
    # What was assumed about a model stands beside its prediction, at the top of the report too.
    summary = " ".join([*prediction_sentences(result), *input_caveats(result), *where(result)])
    title = "Where the models look" if len(result.runs) > 1 else "Where the model looks"
    return section_of(result, title, findings(result), blocks, summary)
