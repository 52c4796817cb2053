"""Says and shows what a batch's models recognise: each concept, the concepts behind a map, and two models' in pairs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from camboard.batch.concepts.results import Concept, FoundConcepts, MapParts, ModelConcepts, SplitMistake
from camboard.batch.dataset import Dataset
from camboard.data.images import png_bytes
from camboard.explain.cell import Cell
from camboard.models.names import short_names
from camboard.options import option
from camboard.report.blocks import Block, Grid, GridRow, Row, Table, Text, Tile, heading
from camboard.report.render.concepts import COLOURS, coloured_map, patch_sheet
from camboard.report.render.html import blocks_html
from camboard.report.sections.gallery import drawn_models, stored_photo
from camboard.report.sections.tiles import photo_tile, tiled
from camboard.util.arrays import Array
from camboard.util.display import notebook_html
from camboard.util.text import counted, listed, percent

PER_ROW = 5
_MOST_CLASSES = 4  # that get a sentence
_LEAST_SHARE = 0.1  # of a map, for a concept to get a colour
_FAINT = 0.5  # of a concept's strength in its patches
_HARDLY = 0.25  # of what a concept counts for in the other model
_READING = (
    "White is another concept, or what no concept explains. A negative share holds the map down. A concept also fires, "
    "more weakly, on things that only resemble its patches, so check the photo before you blame what they show."
)


def concepts_of(dataset: Dataset) -> FoundConcepts:
    """The batch's concepts, which are empty if none were looked for."""
    return dataset.experiments.concepts or FoundConcepts()


def drawn_concepts(dataset: Dataset) -> list[ModelConcepts]:
    """Those of the few models that a report draws."""
    return [own for name, own in concepts_of(dataset).models.items() if name in drawn_models(dataset)]


def class_sentences(own: ModelConcepts, name: str) -> Iterator[str]:
    """The concept that counts most for a class, with the experiment that shows it. The largest effects come first."""
    largest = {label: max(one.importance[label] for one in own.concepts) for label in own.groups}
    for label, group in sorted(own.groups.items(), key=lambda pair: -largest[pair[0]])[:_MOST_CLASSES]:
        if not (counting := own.of_class(label)):
            yield f"At {own.layer} of {name}, no single concept is shown to count for {group.title}."
            continue
        first, effect = counting[0], counting[0].effects[label]
        score = f"the score falls from {group.score:z.1f} to {group.score - effect.drop:z.1f}"
        before, after = percent(group.probability), percent(effect.probability)
        falls = before != after and effect.probability < group.probability
        chance = f", and the probability from {before} to {after}" if falls else ""
        yield f"In {name}, {first.title} counts most for {group.title}. Without it, {score}{chance}."
    if own.is_bypassed:
        yield (
            f"What {name} has seen also passes around {own.layer}, as through a class token, and that was not removed. "
            "So its concepts may count for far more than these figures show."
        )


def concept_tile(own: ModelConcepts, concept: Concept) -> Tile:
    """A concept's patches, with what it counts for, and a caution if it does not repeat."""
    lines = [concept.title, "not shown to count for a class"]
    if labels := own.classes_of(concept):
        first, more = own.groups[labels[0]].title, listed((own.groups[one].title for one in labels[1:]), 2)
        lines[1:] = [f"counts for {first}", _loss(own, concept, labels[0]), *([f"also for {more}"] if more else [])]
    return Tile(image=png_bytes(patch_sheet(concept)), lines=lines, note=_caution(concept))


def _loss(own: ModelConcepts, concept: Concept, label: str) -> str:
    score = own.groups[label].score
    return f"score {score:z.1f}, but {score - concept.importance[label]:z.1f} without it"


def _caution(concept: Concept) -> str | None:
    if concept.repeats:
        return None
    how = "from another random start" if concept.other_seed < concept.half else "on half of the images"
    return f"Unsteady: it does not come back {how}."


def explanation(own: ModelConcepts) -> Text:
    """What a concept is, and how these were found and tested."""
    tested = sum(group.images for group in own.groups.values())
    return Text(
        text=f"A concept is a pattern that recurs in a layer, here {own.layer}. Each picture has the patches that show "
        f"one best in the class that it counts for, among {own.images} images. To see how much it counts, it was "
        f"subtracted from the layer for {tested} of them. A score says how far the model prefers a class to the "
        "others, on average over that class's images. At 0 it has no such preference.",
        tone="help",
    )


def importance_table(own: ModelConcepts, name: str) -> Table:
    """Each concept's effect on each class, and how well it repeats."""
    rows: list[Row] = [
        [one.title, *(one.importance[label] for label in own.groups), one.other_seed, one.half] for one in own.concepts
    ]
    return Table(
        title=f"How far the scores of {name} fall without each concept",
        columns=[
            "Concept",
            *(f"For {group.title}" for group in own.groups.values()),
            "Another start",
            "Half the images",
        ],
        rows=rows,
        help="A negative number means that the concept speaks against the class. The last two columns say how well it "
        f"comes back, where 1 is exactly. Together the concepts account for {own.kept:.0%} of the layer's activations.",
    )


def model_blocks(own: ModelConcepts, name: str) -> list[Block]:
    """All of one model's concepts."""
    tiles = [concept_tile(own, concept) for concept in own.concepts]
    said = Text(text="\n".join(class_sentences(own, name)))
    return [heading(f"What {name} recognises"), said, Grid(rows=tiled(tiles, PER_ROW)), explanation(own)]


def _leading(shares: Array) -> list[int]:
    """The numbers of the few concepts with the largest shares."""
    return [int(at) + 1 for at in np.argsort(-shares)[: len(COLOURS)] if shares[at] >= _LEAST_SHARE]


def _legend(own: ModelConcepts, shares: Array, of_what: str) -> list[Tile]:
    tiles = []
    for number, colour in zip(_leading(shares), COLOURS, strict=False):
        concept = own.concept(number)
        lines = [f"{colour}: {concept.title}", f"{shares[number - 1]:.0%} of {of_what}"]
        tiles.append(Tile(image=png_bytes(patch_sheet(concept, 2, colour)), lines=lines, note=_caution(concept)))
    return tiles


def _faint(own: ModelConcepts, split: MapParts, numbers: Sequence[int]) -> str | None:
    """A caution for the coloured concepts that add to this map, although the image hardly shows them."""
    faint = [one for one in numbers if split.strengths[one - 1] < _FAINT and split.shares[one - 1] >= _LEAST_SHARE]
    titles = listed(own.concept(number).title for number in faint)
    return f"Only faint here, so perhaps a mere likeness: {titles}." if faint else None


def _made_of(own: ModelConcepts, shares: Array) -> str:
    """The parts of a map in words, which add up to all of it."""
    numbers = _leading(shares)
    parts = [f"{own.concept(number).title} makes {shares[number - 1]:.0%}" for number in numbers]
    others = shares.sum() - sum(shares[number - 1] for number in numbers)
    rest = f"{others:z.0%}, and what no concept explains makes {1 - shares.sum():z.0%}."
    if not parts:
        return f"no concept makes as much as {_LEAST_SHARE:.0%}. Together they make {rest}"
    return f"{listed(parts)}. The other concepts make {rest}"


def taken_apart(own: ModelConcepts, cell: Cell) -> list[Block]:
    """One image's Grad-CAM map in the colours of its concepts, with their patches as the legend."""
    if cell.note:
        return [Text(text=f"This map is blank, so there is nothing to take apart. {cell.note}")]
    split = own.parts_of(cell)
    picture = png_bytes(coloured_map(split, _leading(split.shares), cell.backdrop, 400))
    caution = _faint(own, split, _leading(split.shares))
    tiles = [photo_tile(cell.photo), Tile(image=picture, lines=[f"“{cell.label}”, by concept"], note=caution)]
    return [
        Text(text=f"Of the map for “{cell.label}” at {own.layer}, {_made_of(own, split.shares)}"),
        Grid(rows=tiled([*tiles, *_legend(own, split.shares, "the map")], PER_ROW)),
        Text(text=_READING, tone="help"),
    ]


def confusion_blocks(dataset: Dataset, own: ModelConcepts) -> list[Block]:
    """For each of the most common confusions, the concepts that make the maps of the wrong answer."""
    pairs: dict[tuple[str, str], list[SplitMistake]] = {}
    for one in own.mistakes:
        pairs.setdefault((one.truth, one.answer), []).append(one)
    blocks: list[Block] = []
    for (truth, answer), mistakes in pairs.items():
        shares, tiles = np.mean([one.split.shares for one in mistakes], 0), []
        for one in mistakes[: len(COLOURS)]:
            photo = stored_photo(dataset, one.image)
            picture = coloured_map(one.split, _leading(shares), (photo.picture, one.frame), 240)
            caution = photo.note or _faint(own, one.split, _leading(shares))
            tiles.append(Tile(image=png_bytes(picture), lines=[one.image], note=caution))
        maps = f"the {len(mistakes)} surest such mistakes' maps" if mistakes[1:] else "one such mistake's map"
        said = f"“{truth}” taken for “{answer}”: of {maps}, {_made_of(own, shares)}"
        legend = _legend(own, shares, "these maps" if mistakes[1:] else "this map")
        blocks += [Text(text=said), Grid(rows=tiled([*tiles, *legend], 2 * len(COLOURS)))]
    title = heading(f"Which concepts mislead {dataset.short_names[own.model]}")
    return [title, *blocks, Text(text=_READING, tone="help")] if blocks else []


class _Use(NamedTuple):
    """How one model's concept stands in another model."""

    is_shared: bool
    lines: list[str]  # the figures that show it


def _by_removal(concept: Concept, label: str, ours: ModelConcepts, theirs: ModelConcepts, name: str) -> _Use | None:
    """Where both models have the concept, by what it counts for in each. `name` is the other model's."""
    match, weight = concept.matches[theirs.model], _weight(ours, concept, label)
    like = theirs.concept(match.number)
    lines = [f"for {ours.groups[label].title}: {_loss(ours, concept, label)}"]
    lines.append(f"as {like.title} of {name}: {_loss(theirs, like, label)}")
    if _HARDLY * weight <= _weight(theirs, like, label) <= weight / _HARDLY and theirs.counts(like, label):
        return _Use(True, lines)
    # The other model may have split the feature over several concepts, each of which counts for little.
    together = sum(_weight(theirs, theirs.concept(one), label) for one in {*match.overlapping, like.number})
    return _Use(False, lines) if together < _HARDLY * weight else None


def _by_hiding(concept: Concept, ours: str, theirs: str, name: str) -> _Use | None:
    """By what each model loses when the concept's patches are painted over."""
    if not ((own := concept.hidden.get(ours)) and (other := concept.hidden.get(theirs))):
        return None
    scale, their_scale = (max(abs(one.score), 1) for one in (own, other))
    if own.least <= 0 or (weight := own.drop / scale) < _LEAST_SHARE:
        return None
    lines = [f"score {own.score:z.1f}, but {own.score - own.drop:z.1f} with these patches hidden"]
    lines.append(f"in {name}: {other.score:z.1f}, and then {other.score - other.drop:z.1f}")
    if other.least > 0 and _HARDLY * weight <= other.drop / their_scale <= weight / _HARDLY:
        return _Use(True, lines)
    return _Use(False, lines) if other.most / their_scale < _HARDLY * weight else None


def _uses(ours: ModelConcepts, theirs: ModelConcepts, name: str) -> Iterator[tuple[Concept, _Use]]:
    """Each of our concepts that counts, and whose standing in the other model is clear."""
    for concept in (one for one in ours.concepts if theirs.model in one.matches):
        labels = [label for label in ours.classes_of(concept) if label in theirs.groups]
        if labels and ours.is_comparable(concept, theirs):
            use = _by_removal(concept, labels[0], ours, theirs, name)
        else:
            use = _by_hiding(concept, ours.model, theirs.model, name)
        if use:
            yield concept, use


def _weight(own: ModelConcepts, concept: Concept, label: str) -> float:
    """What a concept adds to a class, on a scale that is alike in all models."""
    return max(concept.importance[label], 0) / max(abs(own.groups[label].score), 1)


def pair_findings(dataset: Dataset, first: ModelConcepts, second: ModelConcepts) -> tuple[str, list[GridRow]]:
    """A sentence on the concepts that count in both models and in only one, and a row of pictures for each kind."""
    names, said, rows = dataset.short_names, [], []
    for own, other, is_shared in ((first, second, True), (first, second, False), (second, first, False)):
        ours, theirs, tiles, titles = names[own.model], names[other.model], [], []
        for concept, use in (one for one in _uses(own, other, theirs) if one[1].is_shared == is_shared):
            lines = [f"{concept.title} of {ours}", *use.lines]
            tiles.append(Tile(image=png_bytes(patch_sheet(concept)), lines=lines, note=_caution(concept)))
            titles.append(concept.title)
        if tiles:
            only = f"Used by {ours}, and far less or not by {theirs}"
            title = f"Used by both {ours} and {theirs}" if is_shared else only
            rows += tiled(tiles[:PER_ROW], PER_ROW, title)
            said.append(f"{title}: {listed(titles, PER_ROW)}{f' of {ours}' if is_shared else ''}.")
    return " ".join(said), rows


def _pairs(dataset: Dataset) -> list[tuple[ModelConcepts, ModelConcepts]]:
    """The first of the drawn models, with each of the others."""
    models = drawn_concepts(dataset)
    return [(models[0], other) for other in models[1:]]


def pair_blocks(dataset: Dataset) -> list[Block]:
    """Which concepts two models share, and which only one of them uses."""
    rows = [row for pair in _pairs(dataset) for row in pair_findings(dataset, *pair)[1]]
    said = (
        "Concepts are matched by where they fire in the same photos. Where that settles nothing, a concept's patches "
        "are painted over, and both models run again. A concept whose standing is still unclear is left out."
    )
    return [heading("What the models share"), Grid(rows=rows), Text(text=said, tone="help")] if rows else []


def sentences(dataset: Dataset) -> Iterator[str]:
    """What was left out, and what came of each concept that the user suspected but that was not proved."""
    found, search = concepts_of(dataset), dataset.experiments.search
    tried = {one.where: one for one in (search.suspects if search else ()) if one.kind == "concept"}
    for title, (model, _) in found.suspected.items():
        if not (suspect := tried.get(title)):
            yield f"No search has tried {title} as a shortcut yet. That takes {option('shortcuts')}."
        elif not (trial := suspect.trials.get(model)):
            yield f"As a shortcut, {title} could not be tried. That takes more images of the other classes."
        elif not trial.proved:
            changed = f"{sum(trial.pasted.changed)} of {counted(len(trial.pasted.changed), 'image')}"
            yield (
                f"As a shortcut, {title} is not proved. Its patches turned {changed} of other classes into "
                f"“{suspect.label}”, which is too few, or not clearly more than other patches do."
            )
    yield from found.left_out


def all_sentences(dataset: Dataset) -> Iterator[str]:
    """The sentences that stand with the pictures, for a reader who has none."""
    for own in drawn_concepts(dataset):
        yield from class_sentences(own, dataset.short_names[own.model])
    yield from filter(None, (pair_findings(dataset, *pair)[0] for pair in _pairs(dataset)))


def report_blocks(dataset: Dataset) -> list[Block]:
    """For a report: each drawn model's concepts and mistakes, and then the pairs."""
    blocks: list[Block] = []
    for own in drawn_concepts(dataset):
        blocks += [*model_blocks(own, dataset.short_names[own.model]), *confusion_blocks(dataset, own)]
    return [*blocks, *pair_blocks(dataset)]


@notebook_html.register
def _in_a_notebook(own: ModelConcepts) -> str:
    """It is not in `report/notebook.py`, since that would make every call wait for pandas."""
    return blocks_html(model_blocks(own, short_names([own.model])[own.model]))
