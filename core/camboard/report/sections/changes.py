"""Says whether the explanation has changed between versions of a model, and whether they pass the gate."""

from collections.abc import Iterator

from camboard.batch.changes import ALL_IMAGES, Change, ClassChange, changes, fails_gate, seeds_of_first, told_changes
from camboard.batch.dataset import Dataset
from camboard.report.blocks import Block, Row, Table
from camboard.util.text import counted, listed

MOST_TOLD = 3
_MOST_CLASSES = 20
_SLIGHT = 0.9  # an agreement
_SCALE = "where 1 means the same places and 0 unrelated ones"


def gate_sentences(dataset: Dataset) -> Iterator[str]:
    """Whether every model reaches the least agreement that was asked for."""
    if (least := dataset.settings.min_agreement) is None:
        return
    names, found = dataset.short_names, changes(dataset)
    first, failing = names[dataset.models[0]], [one for one in told_changes(dataset) if one.below(least)]
    if not fails_gate(dataset):
        lowest, others = (
            min(one.classes[0].agreement or 0 for one in found.values()),
            listed(names[one] for one in found),
        )
        yield (
            f"The check passes: in every class, the maps of {others} agree with those of {first} by at least "
            f"{least:g}. The lowest agreement is {_beside(lowest, least)}."
        )
    elif dataset.lost and not failing:
        name, why = next(iter(dataset.lost.items()))
        yield f"The check fails, since it had to leave out {counted(len(dataset.lost), 'image')}. One is {name}: {why}"
    elif not failing:
        yield "The check fails, since not every model could be run and compared."
    else:
        classes = listed(_with_agreement(one, least) for one in failing[0].below(least))
        rest = listed(names[one.model] for one in failing[1:])
        more = f" Nor {'do' if failing[2:] else 'does'} {rest}, in some class." if rest else ""
        yield (
            f"The check fails: {names[failing[0].model]} does not reach an agreement of {least:g} with the maps of "
            f"{first} for {classes}.{more}"
        )


def _beside(agreement: float, least: float) -> str:
    """With enough digits to show on which side of the least agreement it lies."""
    texts = (f"{agreement:z.{digits}f}" for digits in range(2, 20))
    return next(text for text in texts if (float(text) < least) == (agreement < least))


def _named(one: ClassChange) -> str:
    return "these images" if one.label == ALL_IMAGES else f"“{one.label}”"


def _with_agreement(one: ClassChange, least: float) -> str:
    return f"{_named(one)} ({'not compared' if one.agreement is None else _beside(one.agreement, least)})"


def change_sentences(dataset: Dataset) -> Iterator[str]:
    """For each version of the first model, how far its maps have changed and in which class."""
    for change in told_changes(dataset)[:MOST_TOLD]:
        answers = (
            f" It answers differently on {counted(change.other_answers, 'image')}." if change.other_answers else ""
        )
        if change.extent == "rounding" and change.other_scores:
            answers += (
                f" Yet its score differs on {counted(change.other_scores, 'image')}, so something has changed that "
                "these maps do not show."
            )
        yield _in_words(dataset, change) + answers


def _in_words(dataset: Dataset, change: Change) -> str:
    ours, first = dataset.short_names[change.model], dataset.short_names[dataset.models[0]]
    worst, (series, _) = next(one for one in change.classes if one.extent == change.extent), seeds_of_first(dataset)
    maps = f"The maps of {ours}"
    if worst.agreement is None:
        return (
            f"{maps} for {_named(worst)} could not be compared with those of {first}. That takes maps by one method, "
            "for one class, with a known place on the photo."
        )
    if change.extent == "rounding":
        size = f"None differs by more than {max(change.gap, 0.001):.1%} of its peak."
        size = f"The exceptions are {counted(change.odd_images, 'image')}." if change.odd_images else size
        return f"{maps} differ from those of {first} by no more than rounding would. {size}"
    overall = f", against {change.agreement:z.2f} over all images" if change.classes[1:] else ""
    figure = f"For {_named(worst)} they agree by {worst.agreement:z.2f}{overall}, {_SCALE}."
    if worst.among_seeds is None:
        slightly = ", though only slightly" if worst.agreement >= _SLIGHT else ""
        return f"{maps} differ from those of {first} by more than rounding{slightly}. {figure}"
    members = f"those of the other models of {series} do"
    lowest = f"The lowest among those models is {worst.among_seeds:z.2f}."
    if change.extent == "as seeds":
        return f"{maps} differ from those of {first} about as much as {members}, or less. {figure} {lowest}"
    if change.extent == "unclear":
        return f"{maps} may differ more from those of {first} than {members}, or it may be chance. {figure} {lowest}"
    return f"{maps} have really changed: they differ more from those of {first} than {members}. {figure} {lowest}"


def change_blocks(dataset: Dataset) -> list[Block]:
    """For each of those versions, a table of its agreement with the first model in each class."""
    blocks: list[Block] = []
    for change in told_changes(dataset)[:MOST_TOLD]:
        ours, first = dataset.short_names[change.model], dataset.short_names[dataset.models[0]]
        columns = ["Class", "Images", "Agreement", f"The lowest in {seeds_of_first(dataset)[0]}"]
        columns = columns if any(one.among_seeds is not None for one in change.classes) else columns[:3]
        rows: list[Row] = [[one.label, one.images, one.agreement, one.among_seeds] for one in change.classes]
        more = f" These are the {_MOST_CLASSES} lowest of {len(rows)} classes." if rows[_MOST_CLASSES:] else ""
        table = Table(
            title=f"How far the maps of {ours} agree with those of {first}, by class",
            columns=columns,
            rows=[row[: len(columns)] for row in rows[:_MOST_CLASSES]],
            help=f"Agreement is the correlation of two maps of the same class, {_SCALE}.{more}",
        )
        blocks += [table] if change.extent != "rounding" else []
    return blocks
