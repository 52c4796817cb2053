"""Says and shows how far maps agree: between models, between all the maps of a grid, and between two of them."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from camboard.data.geometry import WHOLE
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.methods import METHODS, titles_of
from camboard.models.names import short_names
from camboard.report.blocks import Block, Grid, Matrix, Row, Table, Text, Tile, heading
from camboard.report.render.heatmap import full_colour
from camboard.report.sections.tiles import legend, map_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.similarity import Agreement, agreement, on_photo, overlap, rank_correlation
from camboard.util.text import listed

MOST_IN_MATRIX = 40
MEASURES = {"rank": "Rank correlation", "overlap": "Overlap"}
_SAME_PLACES = 0.7  # the models look at much the same places if every pair's rank correlation is above this
_PARTLY_SAME_PLACES = 0.4  # and at partly the same places if any pair's is above this
RANK_HELP = "Rank correlation: 1 means that two maps order the image's places alike, 0 that they are unrelated."
OVERLAP_HELP = "Overlap of the hottest fifths (intersection over union): 1 is the same region, and chance gives 0.11."


def leading_cells(result: Result, slot: int = 0) -> list[Cell]:
    """The maps that the sentences on agreement are about: those of `_comparable`, by `Question.leading_method`."""
    drawn = {(cell.method, cell.model) for cell in result.cells if cell.depth == 0 and not cell.note}
    return _comparable(result, result.study.question.leading_method(drawn), slot)


def _deepest(result: Result, method: str | None, slot: int) -> list[Cell]:
    """The models' deepest maps for one of the classes, by this method, or without one by each model's own."""
    return [one for one in result.cells if (one.depth, one.class_slot) == (0, slot) and method in (None, one.method)]


def _comparable(result: Result, method: str | None, slot: int) -> list[Cell]:
    """Each model's deepest map at a depth that all have a map at. If there is none, no models can be compared.

    Any model's early layers look at other places than its last, so setting the two side by side says nothing.
    """
    deepest = _deepest(result, method, slot)
    if not result.study.question.layers or not all(cell.has_layer for cell in deepest):
        return deepest
    stages_after = functools.cache(lambda model, layer: result.runs[model].structure.stages_after(layer))
    by_depth: dict[int, dict[tuple[str, str], Cell]] = {}
    for cell in (one for one in result.cells if one.class_slot == slot and method in (None, one.method)):
        by_depth.setdefault(stages_after(cell.model, cell.layer), {})[cell.model, cell.image] = cell
    return next((list(own.values()) for _, own in sorted(by_depth.items()) if len(own) == len(deepest)), [])


def _slots(result: Result) -> list[int]:
    return sorted({cell.class_slot for cell in result.cells})


def _methods(cells: Sequence[Cell]) -> str:
    return titles_of(cell.method for cell in cells)


def deepest_maps(result: Result) -> str:
    """What a sentence calls the `leading_cells`, as in "deepest Grad-CAM maps"."""
    cells = leading_cells(result)
    if not all(cell.depth == 0 for cell in cells):
        return f"{_methods(cells)} maps at {listed(dict.fromkeys(cell.layer for cell in cells))}"
    return f"deepest {_methods(cells)} maps" if any(cell.has_layer for cell in cells) else f"{_methods(cells)} maps"


def model_tables(result: Result, measure: str = "rank") -> list[Block]:
    """For each class and method, a small table of how far each pair of models agrees. Several images get none."""
    tables: list[Block] = []
    methods = (result.study.question.methods or [None]) if len(result.images) == 1 else ()
    for slot, method in itertools.product(_slots(result), methods):
        if (found := agreement(_comparable(result, method, slot))).pairs:
            names = [result.short_names[cell.model] for cell in found.cells]
            values, meaning = (
                (found.overlap, OVERLAP_HELP) if measure == "overlap" else (found.rank_correlation, RANK_HELP)
            )
            rows: list[Row] = [
                [name, cell.layer, *row] for name, cell, row in zip(names, found.cells, values.tolist(), strict=True)
            ]
            title = f"How far the models' {_methods(found.cells)} maps agree, for {_asked(found)}"
            tables.append(Table(title=title, columns=["Model", "Layer", *names], rows=rows, help=meaning))
    return tables


def _asked(found: Agreement) -> str:
    if len({cell.label for cell in found.cells}) == 1:
        return f"“{found.cells[0].label}”"
    return "different targets" if any(cell.class_index is None for cell in found.cells) else "different classes"


def _how_alike(low: float, high: float) -> str:
    if low > _SAME_PLACES:
        return "much the same places"
    return "partly the same places" if high > _PARTLY_SAME_PLACES else "different places"


def where_they_look(result: Result) -> Iterator[str]:
    """Yields sentences on how far the models' deepest maps agree, if any two can be compared."""
    if len(result.runs) > 1 and not leading_cells(result):
        yield (
            "The chosen layers lie at different depths in their models, so their maps would differ even if the models "
            "were alike. To see whether the models agree, choose layers of the same stage, or the last of each."
        )
    elif len(result.images) > 1:
        yield from _where_they_look_overall(result)
    else:
        for slot in _slots(result):
            yield from _where_they_look_for(result, slot)


def _where_they_look_for(result: Result, slot: int) -> Iterator[str]:
    found, names = agreement(leading_cells(result, slot)), result.short_names
    if not (pairs := found.pairs):
        return
    low, high = min(pairs)[0], max(pairs)[0]
    span = f"{low:.2f}" if len(pairs) == 1 else f"{low:.2f} to {high:.2f}"
    at = "their deepest stages" if all(c.last_stage for c in found.cells) else listed(c.layer for c in found.cells)
    where = f" in {at}" if all(cell.has_layer for cell in found.cells) else ""
    yield (
        f"By {_methods(found.cells)} for {_asked(found)}, the models look at {_how_alike(low, high)}{where} "
        f"(rank correlation {span}; 1 is identical)."
    )
    if f"{low:.2f}" != f"{high:.2f}":
        most, least = (
            f"{names[found.cells[a].model]} and {names[found.cells[b].model]}" for _, a, b in (max(pairs), min(pairs))
        )
        yield f"{most} agree most ({high:.2f}), and {least} least ({low:.2f})."


def mean_agreements(result: Result) -> dict[str, float]:
    """For each image that has two maps to compare, the mean rank correlation of the models' deepest maps."""
    cells = leading_cells(result)
    pairs = {image: agreement([cell for cell in cells if cell.image == image]).pairs for image in result.images}
    return {image: float(np.mean([r for r, _, _ in own])) for image, own in pairs.items() if own}


def _where_they_look_overall(result: Result) -> Iterator[str]:
    means = mean_agreements(result)
    if len(means) > 1:
        most, least = (pick(means, key=means.__getitem__) for pick in (max, min))
        maps, measure = deepest_maps(result), f"mean rank correlation {means[most]:.2f}; 1 is identical"
        if f"{means[most]:.2f}" == f"{means[least]:.2f}":
            yield f"The models' {maps} agree equally on every image that was compared ({measure})."
        else:
            yield f"The models' {maps} agree most on {most} ({measure}) and least on {least} ({means[least]:.2f})."
        asked = {(cell.image, cell.label) for cell in result.cells if cell.class_slot == 0}
        if len(asked) > len(result.images):
            yield "Those maps do not all explain the same class or target, so they need not agree."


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
    labels, image = short_titles(found.cells), cells[0].image
    ranks, overlaps = found.rank_correlation.tolist(), found.overlap.tolist()
    matrices = {
        "rank": Matrix(title=f"Rank correlation on {image}", labels=labels, values=ranks, help=RANK_HELP),
        "overlap": Matrix(title=f"Overlap on {image}", labels=labels, values=overlaps, lowest=0, help=OVERLAP_HELP),
    }
    blocks: list[Block] = [matrices[measure] for measure in measures]
    if left_out := len(cells) - len(found.cells):
        why = f"blank, not placed on the photo, or past the deepest {MOST_IN_MATRIX}"
        blocks.append(Text(text=f"Left out: {left_out} of {len(cells)} maps ({why}).", tone="help"))
    return blocks


def first_pair(result: Result) -> list[Cell]:
    """The two maps to subtract at first: those of two models at like depths, or else the deepest and its nearest."""
    leading = leading_cells(result)
    return leading[:2] if len(leading) > 1 else [result.cell(), nearest_other(result.cells, result.cell())]


def nearest_other(cells: Sequence[Cell], first: Cell) -> Cell:
    """The map to set beside `first`: one that differs in a single thing, by preference the model."""

    def differences(cell: Cell) -> tuple[object, ...]:
        layer = cell.depth != first.depth
        kinds = cell.class_slot != first.class_slot, cell.method != first.method, cell.model != first.model
        return bool(cell.note), layer + sum(kinds), layer, *kinds[:2], abs(cell.depth - first.depth)

    return min((cell for cell in cells if cell is not first), key=differences, default=first)


def difference(first: Cell, second: Cell, style: Style) -> list[Block]:
    """Pictures of two maps and of the first less the second, after each has been scaled to its own peak."""
    a, b = on_photo(first, (224, 224)), on_photo(second, (224, 224))
    if a is None or b is None or first.image != second.image:
        return [Text(text="A difference needs two maps that are not blank and lie on the same photo.", tone="help")]
    signed = style.model_copy(update={"signed": True, "view": "overlay", "opacity": 0.8})
    tiles: list[Tile] = [
        map_tile(c.map, c.backdrop, style, [name, c.title], full_colour(c, style))
        for name, c in (("A", first), ("B", second))
    ]
    facts = f"rank correlation {rank_correlation(a, b):.2f} · overlap {overlap(a, b):.2f}"
    tiles.append(map_tile(np.nan_to_num(a - b), (first.backdrop[0], WHOLE), signed, ["A − B", facts], scale=1))
    bar = legend(signed).model_copy(update={"low": "more in B", "high": "more in A"})
    return [heading("The difference of two maps"), Grid(rows=tiled([photo_tile(first.photo), *tiles], 4), legend=bar)]
