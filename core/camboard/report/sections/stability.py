"""Shows a recipe's diagnosis: the verdict and the fix, why some runs look alike, and the proof.

A "twin" is the diagnosis of a healthy relative of a gallery example, which is shown beside it.
"""

from collections.abc import Sequence

from camboard.methods import METHODS
from camboard.report.blocks import Block, Grid, Section, Text, heading
from camboard.report.sections.comparison import image_facts
from camboard.report.sections.tiles import map_tile, photo_tile, tiled
from camboard.report.sections.variance import PER_ROW, SIDE, alike_blocks, run_tile, variance_details
from camboard.report.sections.verdict import fix_blocks, tested_blocks
from camboard.report.style import Style
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.reruns import PICTURED_RUNS
from camboard.util.text import listed

_OLD = "Old verdict"


def subject_of(diagnosis: Diagnosis) -> str:
    """The model, image, method, layer and class that were diagnosed."""
    method = METHODS[diagnosis.method].at(diagnosis.layer)
    is_guess = diagnosis.is_guessing and diagnosis.variance.top_classes and not diagnosis.study.question.classes
    guess = " (the choice of an untrained last layer)" if is_guess else ""
    return f"{diagnosis.name} on {diagnosis.study.photo.name}: {method}, for “{diagnosis.label}”{guess}"


def diagnosis_blocks(
    diagnosis: Diagnosis, style: Style, twin: Diagnosis | None = None, shared: bool = True
) -> list[Block]:
    """What follows the headline: the fix, the runs that look alike, the proof and the tests, but no statistics."""
    pictures = _before_and_after(diagnosis, style) + (_twin_blocks(twin, style) if twin else [])
    return [
        *fix_blocks(diagnosis, shared),
        *_guesses(diagnosis),
        *alike_blocks(diagnosis, style),
        *pictures,
        *tested_blocks(diagnosis),
    ]


def is_old(section: Section) -> bool:
    """Whether a section has the mark of `as_old`."""
    return section.summary.startswith(_OLD)


def as_old(section: Section, changed: Sequence[str]) -> Section:
    """A verdict's section, marked as old if anything has `changed` since. A mark that it has already stays."""
    if not changed or is_old(section):
        return section
    mark = f"{_OLD}, from before {listed(changed, 6)} changed:"
    findings = [f"{mark} {sentence}" for sentence in section.findings[:1]] + section.findings[1:]
    return section.model_copy(update={"summary": f"{mark} {section.summary}", "findings": findings})


def diagnosis_section(diagnosis: Diagnosis, style: Style, colour: int = 0, twin: Diagnosis | None = None) -> Section:
    """The report's section on a recipe's diagnosis. The runs are shown in detail only if the map is not stable."""
    count, image, question = len(diagnosis.variance.runs), diagnosis.study.photo.name, diagnosis.study.question
    blocks = diagnosis_blocks(diagnosis, style, twin)
    if not diagnosis.stable:
        blocks += [heading("All runs, and the statistics"), *variance_details(diagnosis, style, colour)]
    facts = {"Score": question.score, f"Diagnosis of {diagnosis.name}": f"{count} runs, seed {question.seed}"}
    return Section(
        title=f"Does the heatmap of {diagnosis.name} repeat?",
        subject=subject_of(diagnosis),
        summary=f"{diagnosis.name} was run {count} times on {image}. {diagnosis.summary}",
        findings=[diagnosis.headline],
        blocks=blocks,
        facts=image_facts(diagnosis.study.photo) | facts,
        models=[found.record for found in (diagnosis, twin) if found],
    )


def _guesses(diagnosis: Diagnosis) -> list[Block]:
    """Says that an untrained model's classes are random, lest “tailed frog” for a cat be taken for camboard's fault."""
    if not diagnosis.is_guessing or not diagnosis.labels.source or not diagnosis.variance.top_classes:
        return []
    names = listed(
        (f"“{name}”" for name in dict.fromkeys(map(diagnosis.labels.title, diagnosis.variance.top_classes))), 2
    )
    said = (
        f"The classes below ({names}) come from an untrained last layer. They are random guesses that say nothing "
        "about your image, unless the layers before it were trained to suit it."
    )
    return [Text(text=said)]


def _before_and_after(diagnosis: Diagnosis, style: Style) -> list[Block]:
    """A row of runs as they came, and if a cause was found, a row with every cause held. All are of one class."""
    variance = diagnosis.variance
    count = min(PER_ROW, len(variance.runs))
    # The last runs are the fresh processes, and may be the only ones that differ.
    chosen = [*range(count - 1), len(variance.runs) - 1]
    # A run with an input of its own can be drawn only if that input was kept as a picture.
    runs = [at for at in chosen if at < PICTURED_RUNS or not variance.runs[at].input_alone]
    before = [run_tile(diagnosis, at, style, False) for at in runs]
    photo = photo_tile(diagnosis.study.photo, SIDE)
    rows = tiled([photo, *before], PER_ROW + 1, f"As it is, the model gives {variance.fixed_class}")
    if not diagnosis.remaining:
        return [Grid(rows=rows)]
    after = [
        map_tile(values, diagnosis.backdrop, style, [f"new run {at}"], side=SIDE)
        for at, values in enumerate(diagnosis.after[:count], 1)
    ]
    causes = "causes" if diagnosis.causes[1:] else "cause"
    rows += tiled([photo, *after], PER_ROW + 1, f"With the {causes} kept the same, it gives {diagnosis.remaining}")
    meaning = (
        f"All of these are for “{diagnosis.label}”. For the second row, camboard kept the cause the same. "
        "That proves the cause, but it is not the fix."
    )
    return [heading("The proof"), Grid(rows=rows), Text(text=meaning, tone="help")]


def _twin_blocks(twin: Diagnosis, style: Style) -> list[Block]:
    tiles = [run_tile(twin, at, style, True) for at in range(min(PER_ROW, len(twin.variance.runs)))]
    title = f"With trained last layers, the same model gives {twin.variance.own_class}"
    return [Grid(rows=tiled([photo_tile(twin.study.photo, SIDE), *tiles], PER_ROW + 1, title))]
