"""Shows how far each map can be trusted, in sentences, a ranked table and curves."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from camboard.data.targets import BoxTarget
from camboard.evidence.assessment import Evidence
from camboard.evidence.preconditions import is_by_log_odds
from camboard.evidence.verdict import CLEAR_LEAD, FRAGILE, LEAD_OVER_CENTRE, UNCHANGED, CellEvidence, Mark, Verdict
from camboard.explain.result import Result, eval_mode_notice
from camboard.methods import METHODS
from camboard.report.blocks import Block, Chart, Charts, Grid, Row, Section, Series, Table, Tile, heading, warning
from camboard.report.sections.agreement import short_titles
from camboard.report.sections.comparison import section_of
from camboard.report.sections.tiles import cell_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.util.text import listed

BAD_MODEL = (
    "An endorsed map shows what the model uses, not that the model is right. If it lies on the background or on a "
    "watermark, that is what the model has learnt."
)
_LEGEND = Table(
    title="What the columns mean",
    columns=["Column", "Test", "It passes when"],
    rows=[
        [
            "Lead",
            "A map is faithful if showing its hottest pixels brings the class back, and hiding them loses it. "
            "Faithfulness runs from about -1 to 1. The lead is the smaller of the next two columns.",
            "Maps are sorted by verdict, then by lead.",
        ],
        ["Over random", "Its faithfulness less that of random maps.", f"it is above {CLEAR_LEAD} and their scatter"],
        [
            "Over centre",
            "Its faithfulness less that of a blob in the image's centre.",
            f"it is above {LEAD_OVER_CENTRE}",
        ],
        [
            "ROAD",
            "How much more of the class is lost when its hottest pixels are painted over than when its coldest are.",
            f"it is above {CLEAR_LEAD}",
        ],
        [
            "Random weights",
            "Its similarity to the map of a scrambled model, where 1 is identical.",
            f"it is below {UNCHANGED}",
        ],
        ["Other class", "Its similarity to the map of the least likely class.", f"it is below {UNCHANGED}"],
        [
            "Steadiness",
            "Its lowest similarity to itself after JPEG, faint noise, a shift or a flip.",
            f"it is above {FRAGILE}",
        ],
    ],
    help=(
        "✓ passes, ✕ fails, and ? means that the test cannot tell. Leads can be compared within a table, and not "
        "between tables. Only maps of one model and class are ranked together."
    ),
)
_COLUMNS = {  # by the check's name
    "random": "Over random",
    "centre": "Over centre",
    "road": "ROAD",
    "randomised": "Random weights",
    "other_class": "Other class",
    "steadiness": "Steadiness",
}
_VERDICT_MARKS: dict[Verdict, Mark] = {"endorsed": "pass", "cannot tell": "unsure", "fails": "fail"}
_THUMBNAIL_SIDE = 128


def findings(evidence: Evidence) -> list[str]:
    """The `advice`, and then the count of the verdicts."""
    sentences = advice(evidence)
    counts = Counter(found.verdict for found in evidence.ranked)
    if len(evidence.ranked) > 1:
        sentences.append(
            f"Of {len(evidence.ranked)} maps: {counts['endorsed']} endorsed, {counts['fails']} failed, "
            f"and for {counts['cannot tell']} camboard cannot tell."
        )
    return [*sentences, *([BAD_MODEL] if counts["endorsed"] else [])]


def advice(evidence: Evidence) -> list[str]:
    """For each model and class, which layer and method to use, or why none can be recommended."""
    sentences = []
    for model, run in evidence.result.runs.items():
        name = evidence.result.short_names[model]
        if model in evidence.untested:
            sentences.append(f"The maps of {name} were not tested. {evidence.untested[model]}")
        elif run.left_in_training_mode:
            sentences.append(eval_mode_notice(name))
        own = [group[0] for group in evidence.groups if group[0].cell.model == model]
        sentences += [_advice_on(best, name, among_others=len(own) > 1) for best in own]
    return sentences if evidence.ranked else sentences or ["No map could be tested."]


def _advice_on(best: CellEvidence, name: str, among_others: bool) -> str:
    """The sentence on one model and class, given its best map."""
    label = f"“{best.cell.label}”"
    # A detector finds each size of object at a depth of its own.
    subject = f"this box of {name}" if isinstance(best.cell.target, BoxTarget) else name
    subject += f" and {label}" if among_others else ""
    if not best.flags:
        return f"For {subject}, use {_layer_and_method(best)}: its map of {label} passes every check."
    if not best.sees_class:
        is_top = best.cell.capture.prediction.task == "classification" and (
            best.cell.class_index == best.cell.capture.prediction.top_class
        )
        instead = "Try an image that it is surer of." if is_top else "Ask for a class that it does see."
        return f"For {subject}, camboard cannot tell. {best.flags[0]} {instead}"
    outcome = "camboard cannot tell" if best.verdict == "cannot tell" else "every map fails a check"
    return f"For {subject}, {outcome}. The closest is {_layer_and_method(best)}. {best.flags[0]}"


def _layer_and_method(found: CellEvidence) -> str:
    return METHODS[found.cell.method].at(found.cell.layer)


def rankings(evidence: Evidence, style: Style) -> list[Block]:
    """A table for each model and class, with each map's picture, verdict and marks, and then what the columns mean."""

    def row(rank: int, found: CellEvidence) -> Row:
        values = (round(found.checks[name].value, 2) + 0 if name in found.checks else None for name in _COLUMNS)
        lead = round(found.margin, 2) + 0  # adding 0 turns -0.0 into 0.0
        return [rank if found.sees_class else None, _layer_and_method(found), lead, *values, found.sentence]

    def marks(found: CellEvidence) -> dict[str, Mark]:
        by_column = {_COLUMNS[name]: check.mark for name, check in found.checks.items() if name in _COLUMNS}
        return by_column | {"Verdict": _VERDICT_MARKS[found.verdict]}

    def table(group: Sequence[CellEvidence]) -> Table:
        best = group[0].cell
        return Table(
            title=f"{evidence.result.short_names[best.model]}, for “{best.label}” ({best.reading})",
            columns=["Rank", "Map", "Lead", *_COLUMNS.values(), "Verdict"],
            rows=[row(rank, found) for rank, found in enumerate(group, 1)],
            pictures=[cell_tile(found.cell, style, side=_THUMBNAIL_SIDE) for found in group],
            marks=list(map(marks, group)),
        )

    return [*map(table, evidence.groups), _LEGEND]


def evidence_table(evidence: Evidence) -> Table:
    """A row for each tested map, for evidence.csv. A rank is among the maps of one model and class."""
    ranks = [rank for group in evidence.groups for rank in range(1, len(group) + 1)]
    titles = short_titles([found.cell for found in evidence.ranked]) if evidence.ranked else []
    rows: list[Row] = [
        [
            rank,
            title,
            *(round(measured.score, 3) for measured in (found.faithfulness, found.random, found.centre)),
            *(
                round(found.checks[name].value, 2) if name in found.checks else None
                for name in ("randomised", "other_class", "steadiness")
            ),
            found.sentence,
            round(found.margin, 3),
            round(found.road, 3),
            found.verdict,
        ]
        for rank, title, found in zip(ranks, titles, evidence.ranked, strict=True)
    ]
    columns = ["Rank", "Map", "Faithfulness", "Random", "Centre", "Random weights", "Other class", "Steadiness"]
    return Table(columns=[*columns, "Finding", "Lead", "ROAD", "Verdict"], rows=rows)


def maps_under_test(result: Result, style: Style, count: int = 4) -> Grid:
    """The first few of the deepest maps, to look at while the tests run."""
    maps = [cell_tile(cell, style) for cell in result.cells if cell.depth == 0][:count]
    return Grid(rows=tiled([photo_tile(result.study.photo), *maps], count + 1))


def verdicts_so_far(result: Result, found: Sequence[CellEvidence], style: Style, per_row: int = 5) -> Grid:
    """The photo, and each map that has been tested, with its verdict."""
    tiles = [_verdict_tile(one, result, style) for one in found]
    title = f"Tested so far: {len(found)} of {sum(not cell.note for cell in result.cells)} maps"
    return Grid(rows=tiled([photo_tile(result.study.photo), *tiles], per_row, title))


def _verdict_tile(found: CellEvidence, result: Result, style: Style) -> Tile:
    tile = cell_tile(found.cell, style, name_method=True)
    lead = f"{result.short_names[found.cell.model]}: {found.verdict}"
    return tile.model_copy(update={"lines": [lead, *tile.lines], "note": next(iter(found.flags), tile.note)})


def best_maps(evidence: Evidence, style: Style, per_row: int = 5) -> Grid:
    """The photo, and the best map of each model and class with its verdict."""
    tiles = [_verdict_tile(group[0], evidence.result, style) for group in evidence.groups]
    return Grid(rows=tiled([photo_tile(evidence.result.study.photo), *tiles], per_row))


def details(found: CellEvidence, colour: int) -> list[Block]:
    """One map's deletion and insertion curves and scores beside its baselines', and how it responds to each change."""
    maps = {"this map": found.faithfulness, "random map": found.random, "centred blob": found.centre}
    shares = np.linspace(0, 100, len(found.faithfulness.deletion)).tolist()
    looks: list[dict[str, object]] = [{"shape": "line", "colour": colour}, {"shape": "line"}, {"shape": "dashes"}]

    measure = "value, scaled" if found.cell.probability is None else "probability"
    measure = "log-odds, scaled" if is_by_log_odds(found.cell) else measure
    other_class = {} if found.other_class is None else {"other class": found.other_class}

    def curves(title: str, side: str, x_title: str) -> Chart:
        series = [
            Series.model_validate({"name": name, "x": shares, "y": getattr(measured, side).tolist(), **look})
            for (name, measured), look in zip(maps.items(), looks, strict=True)
        ]
        return Chart(title=title, x_title=x_title, y_title=measure, series=series)

    def likeness(title: str, values: dict[str, float]) -> Chart:
        series = Series(shape="points", x=list(values), y=list(values.values()), colour=colour)
        return Chart(title=title, y_title="similarity to the original", series=[series], y_range=(-1.05, 1.05))

    scrambled = f"Weights shuffled from the head down{', and another class' if other_class else ''}"
    charts = [
        curves("Deletion: should fall fastest", "deletion", "% of pixels greyed out"),
        curves("Insertion: should rise fastest", "insertion", "% of pixels restored"),
        likeness(f"{scrambled}: should be low", found.randomised | other_class),
        likeness("Harmless changes to the image: should stay near 1", found.sensitivity),
    ]
    rows: list[Row] = [
        [name, *(round(v, 3) for v in (m.deletion_area, m.insertion_area, m.drop, m.increase, m.occlusion))]
        for name, m in maps.items()
    ]
    columns = ["Map", "Deletion area", "Insertion area", "Drop", "Increase", "Occlusion correlation"]
    meaning = (
        "Lower is better for Deletion area and Drop, higher for the rest. Drop is the share of the score lost "
        "when the image is weighted by the map; Increase is 1 when it rose instead."
    )
    return [Charts(charts=list(charts)), Table(columns=columns, rows=rows, help=meaning)]


def untested(evidence: Evidence) -> list[Block]:
    """A warning for each map that could not be tested, with the reason. The `advice` has those of whole models."""
    maps = (what for what in evidence.untested if what not in evidence.result.runs)
    return [warning(f"Not tested: {what}. {evidence.untested[what]}") for what in maps]


def evidence_section(evidence: Evidence, style: Style, detailed: CellEvidence | None = None) -> Section:
    """The report's section on the evidence: the best maps, the ranking, and one map in detail, by default the best."""
    blocks: list[Block] = untested(evidence)
    if evidence.ranked:
        best = detailed or evidence.ranked[0]
        blocks = [best_maps(evidence, style), *rankings(evidence, style), *blocks]
        blocks.append(heading(f"In detail: {best.cell.title}"))
        blocks += details(best, list(evidence.result.short_names).index(best.cell.model))
    result = evidence.result
    models = listed(result.short_names[name] for name in evidence.recommended)
    tested = [f"The maps of {models} for {result.images[0]} were tested."] if models else []
    summary = " ".join([*tested, *advice(evidence)])
    return section_of(result, "Which maps can be trusted", findings(evidence), blocks, summary)
