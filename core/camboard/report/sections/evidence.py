"""Shows how far each map can be trusted, in sentences, a ranked table and curves."""

import numpy as np

from camboard.evidence.assessment import CellEvidence, Evidence
from camboard.explain.result import Result
from camboard.report.blocks import Block, Chart, Charts, Grid, Row, Section, Series, Table, heading, warning
from camboard.report.sections.comparison import section_of, short_titles
from camboard.report.sections.tiles import cell_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.util.text import listed

RANKING_HELP = (
    "Faithfulness is the insertion area less the deletion area: higher is better, and it must beat Random and Centre. "
    "Random weights and Other class give r with the original map, and should be low. Steadiness is the lowest r under "
    "a harmless change, and should be near 1. The order is by fewest flags, then by the lead over the baselines."
)
_PASSING = (
    "It finds the pixels that matter better than a random map or a centred blob, changes with the weights{}, and "
    "survives small changes to the image."
)


def titles(evidence: Evidence) -> list[str]:
    """A short title for each tested map, in the order of rank."""
    return short_titles([found.cell for found in evidence.ranked]) if evidence.ranked else []


def findings(evidence: Evidence) -> list[str]:
    """Sentences that name the best supported map and say why, and how many maps pass every check."""
    if not evidence.ranked:
        return ["No map could be tested."]
    best, clean = evidence.ranked[0], sum(not found.flags for found in evidence.ranked)
    lead = "Best supported" if clean else "No map passes every check. The least doubtful"
    why = " ".join(best.flags) or _PASSING.format("" if best.other_class is None else " and the class")
    sentences = [f"{lead}: {best.cell.title}. {why}"]
    if clean:
        verb = "passes" if clean == 1 else "pass"
        sentences.append(f"{clean} of {len(evidence.ranked)} maps {verb} every check.")
    return sentences


def ranking(evidence: Evidence) -> Table:
    """A row for each tested map, best first, with its main measurements and what they mean."""
    rows: list[Row] = [
        [
            rank,
            title,
            *(round(measured.score, 3) for measured in (found.faithfulness, found.random, found.centre)),
            next((round(r, 2) for r in reversed(found.randomised.values())), None),  # after the last shuffle
            None if found.other_class is None else round(found.other_class, 2),
            round(min(found.sensitivity.values()), 2),
            found.sentence,
        ]
        for rank, (title, found) in enumerate(zip(titles(evidence), evidence.ranked, strict=True), 1)
    ]
    columns = [
        "Rank",
        "Map",
        "Faithfulness",
        "Random",
        "Centre",
        "Random weights",
        "Other class",
        "Steadiness",
        "Finding",
    ]
    return Table(columns=columns, rows=rows, help=RANKING_HELP)


def maps_under_test(result: Result, style: Style, count: int = 4) -> Grid:
    """The first few of the deepest maps, to look at while the tests run."""
    maps = [cell_tile(cell, style) for cell in result.cells if cell.depth == 0][:count]
    return Grid(rows=tiled([photo_tile(result.study.photo), *maps], count + 1))


def best_maps(evidence: Evidence, style: Style, count: int = 4) -> Grid:
    """The photo, and pictures of the `count` highest ranked maps, each with any doubts about it underneath."""
    tiles = [photo_tile(evidence.result.study.photo)]
    for rank, found in enumerate(evidence.ranked[:count], 1):
        tile = cell_tile(found.cell, style)
        note = " ".join(found.flags) or tile.note
        tiles.append(
            tile.model_copy(
                update={
                    "lines": [f"Rank {rank}", evidence.result.short_names[found.cell.model], *tile.lines],
                    "note": note,
                }
            )
        )
    return Grid(rows=tiled(tiles, count + 1))


def details(found: CellEvidence, colour: int) -> list[Block]:
    """One map's deletion and insertion curves and scores beside its baselines', and how it responds to each change."""
    maps = {"this map": found.faithfulness, "random map": found.random, "centred blob": found.centre}
    shares = np.linspace(0, 100, len(found.faithfulness.deletion)).tolist()
    looks: list[dict[str, object]] = [{"shape": "line", "colour": colour}, {"shape": "line"}, {"shape": "dashes"}]

    measure = "value, scaled" if found.cell.probability is None else "probability"
    other_class = {} if found.other_class is None else {"other class": found.other_class}

    def curves(title: str, side: str, x_title: str) -> Chart:
        series = [
            Series.model_validate({"name": name, "x": shares, "y": getattr(measured, side).tolist(), **look})
            for (name, measured), look in zip(maps.items(), looks, strict=True)
        ]
        return Chart(title=title, x_title=x_title, y_title=measure, series=series)

    def likeness(title: str, values: dict[str, float]) -> Chart:
        series = Series(shape="points", x=list(values), y=list(values.values()), colour=colour)
        return Chart(title=title, y_title="r with the original", series=[series], y_range=(-1.05, 1.05))

    charts = [
        curves("Deletion: should fall fastest", "deletion", "% of pixels greyed out"),
        curves("Insertion: should rise fastest", "insertion", "% of pixels restored"),
        likeness(
            f"Weights shuffled from the head down{', and another class' if other_class else ''}: should be low",
            found.randomised | other_class,
        ),
        likeness("Harmless changes to the image: should stay near 1", found.sensitivity),
    ]
    rows: list[Row] = [
        [name, *(round(v, 3) for v in (m.deletion_area, m.insertion_area, m.drop, m.increase, m.occlusion))]
        for name, m in maps.items()
    ]
    columns = ["Map", "Deletion area", "Insertion area", "Drop", "Increase", "Occlusion correlation"]
    meaning = (
        "Lower is better for Deletion area and Drop, higher for the rest. Drop is the share of the probability lost "
        "when the image is weighted by the map; Increase is 1 when it rose instead."
    )
    return [Charts(charts=list(charts)), Table(columns=columns, rows=rows, help=meaning)]


def untested(evidence: Evidence) -> list[Block]:
    """A warning for each map or model that could not be tested, with the reason."""
    return [warning(f"Not tested: {what}. {why}") for what, why in evidence.untested.items()]


def evidence_section(evidence: Evidence, style: Style, detailed: CellEvidence | None = None) -> Section:
    """The report's section on the evidence: the best maps, the ranking, and one map in detail, by default the best."""
    blocks: list[Block] = untested(evidence)
    if evidence.ranked:
        best = detailed or evidence.ranked[0]
        blocks = [best_maps(evidence, style), ranking(evidence), *blocks, heading(f"In detail: {best.cell.title}")]
        blocks += details(best, list(evidence.result.short_names).index(best.cell.model))
    said, result = findings(evidence), evidence.result
    models = listed(result.short_names[name] for name in result.runs)
    summary = f"The maps of {models} for {result.images[0]} were tested. {said[0]}"
    return section_of(result, "Which maps can be trusted", said, blocks, summary)
