"""Says which of a batch's models to keep, or that its images cannot tell, and gives the figures behind that."""

from collections.abc import Iterator, Sequence

import pandas as pd

from camboard.batch.dataset import Dataset, on_equal_terms, without_class_names
from camboard.batch.measures import (
    CORRECT,
    DECIDING,
    ON_OBJECT,
    POINTING,
    VALUE,
    Difference,
    Measure,
    differences,
    measures_in,
)
from camboard.options import option
from camboard.report.blocks import Block, Row, Table
from camboard.util.intervals import Estimate
from camboard.util.text import listed

_LARGE_GAP = 0.15  # in accuracy
_MEANINGS = {
    "correct": "Correct is the share of the images whose label is the model's top class.",
    "on_object": "On the object is the share of a map inside the mask; an even map would get the object's area.",
    "pointing": "Peak on the object is the pointing game.",
    "faithfulness": "Faithfulness is higher if the map's hottest pixels are those that the answer depends on.",
    "agreement": "Agreement is the rank correlation with the other models' maps; 1 is the same places.",
    "concentration": "Concentration is the share of a map in its hottest fifth; 0.2 is even.",
    "probability": "Probability is the explained class's.",
}


def choice_sentences(dataset: Dataset, view: pd.DataFrame) -> Iterator[str]:
    """The conclusion on which model to keep, and then the differences that it rests on. One model has none."""
    if len(dataset.models) < 2:
        return
    names, search = dataset.short_names, dataset.experiments.search
    proved = {model for _, model in search.proved} if search else set()
    cheats = [model for model in dataset.models if model in proved]
    # A model that only guesses has no shortcut either.
    clean = [m for m in (search.cleared if search else ()) if _beats_a_guess(view[view["model"] == m])]
    candidates = clean if cheats and clean else dataset.models
    equal = on_equal_terms(dataset, view)
    closest = [found[0] for measure in DECIDING if (found := differences(equal, measure, candidates))]
    closest.sort(key=lambda one: one.estimate.low <= 0)  # what decides is said first
    winners = list(dict.fromkeys(one.better for one in closest if one.estimate.low > 0))
    if cheats and clean:
        kept = winners if len(winners) == 1 else clean
        yield _against_cheats(dataset, view, kept, cheats)
        closest = [one for one in closest if one.estimate.low > 0]
    elif len(winners) == 1 and winners[0] in cheats:
        best = names[winners[0]]
        yield f"{best} scores best here, but it relies on a shortcut, so these images cannot say which to keep."
    elif cheats and len(winners) != 1:
        yield f"A shortcut was proved in {listed(names[m] for m in cheats)}, and no other model is shown to be better."
    elif len(winners) == 1:
        yield f"On these images, {names[winners[0]]} is the one to keep."
    elif winners:
        yield "No model is best in every way."
    elif closest:
        best, other = names[closest[0].better], names[closest[0].other]
        yield f"These images cannot tell {'the models' if len(names) == 2 else f'{best} and {other}'} apart."
    elif view["label"].nunique() > 1 and (unnamed := without_class_names(view)):
        yield (
            f"These images cannot say which model is better, since the classes of "
            f"{listed(names[model] for model in unnamed)} have no names to match the subfolders. "
            f"Give them with {option('labels')}."
        )
    else:
        needed = "subfolders named after their classes, or masks"
        yield f"These images cannot say which model is better. That needs {needed}."
    yield from (_difference_sentence(dataset, one) for one in closest)


def _against_cheats(dataset: Dataset, view: pd.DataFrame, kept: Sequence[str], cheats: Sequence[str]) -> str:
    """Prefers the models without a shortcut, unless they are so much less accurate that they may be the worse ones."""
    ours, theirs = (listed(dataset.short_names[model] for model in side) for side in (kept, cheats))
    own, other = (
        max((found.mean for model in side if (found := CORRECT.estimate(view[view["model"] == model]))), default=0)
        for side in (kept, cheats)
    )
    if own and other - own > _LARGE_GAP:
        return (
            f"A shortcut was proved in {theirs}, and none in {ours}. But that is right far less often ({own:.0%} "
            f"against {other:.0%}), so compare them on images without the shortcut before you choose."
        )
    return f"Prefer {ours}: a shortcut was proved in {theirs}."


def _beats_a_guess(rows: pd.DataFrame) -> bool:
    """Whether a model is clearly more accurate than always giving the most common label. True without labels."""
    found, labels = CORRECT.estimate(rows), rows.loc[rows["correct"].notna(), "label"]
    return found is None or found.low > labels.value_counts(normalize=True).max()


def _difference_sentence(dataset: Dataset, found: Difference) -> str:
    better, other, estimate = dataset.short_names[found.better], dataset.short_names[found.other], found.estimate
    size = f"{100 * estimate.mean:z.0f} points"
    agreed = "" if found.measure is CORRECT or dataset.settings.question.classes else " for which all give one answer"
    over = f"over {estimate.count} images{agreed if dataset.table['prediction'].notna().all() else ''}"
    interval = f"(95% interval {100 * estimate.low:z.0f} to {100 * estimate.high:z.0f}, {over})"
    next_best = ", the closest," if len(dataset.models) > 2 else ""
    if estimate.low <= 0:
        what = "accuracy" if found.measure is CORRECT else "the maps' share on the object"
        return f"In {what}, {better} and {other} differ by {size} {interval}, which may be chance."
    what = "is right more often" if found.measure is CORRECT else "puts more of its maps on the object"
    return f"{better} {what} than {other}{next_best} by {size} {interval}."


def object_sentences(dataset: Dataset, view: pd.DataFrame) -> Iterator[str]:
    """With masks, a sentence on how much of each model's maps lies on the object. Many models are left to the table."""
    for model in dataset.models if len(dataset.models) <= 3 else ():
        rows = view[view["model"] == model]
        if (share := ON_OBJECT.estimate(rows)) and (pointing := POINTING.estimate(rows)):
            yield (
                f"{dataset.short_names[model]} has {share.mean:.0%} of its maps on the object, and the peak in "
                f"{pointing.mean:.0%} of {pointing.count} images; chance would give {rows['object_area'].mean():.0%}."
            )


def summary(dataset: Dataset, view: pd.DataFrame) -> Table:
    """A row per model, with its numbers of images and blank maps, and each measure's mean and 95% interval."""
    measures = measures_in(view)
    rows: list[Row] = []
    for model, name in dataset.short_names.items():
        own = view[view["model"] == model]
        rows.append([name, len(own), int(own["note"].notna().sum()), *(_entry(one, own) for one in measures)])
    meanings = [_MEANINGS[one.column] for one in measures if one is not VALUE]
    return Table(
        title="Each model over the images",
        columns=["Model", "Images", "Blank", *(measure.title for measure in measures)],
        rows=rows,
        help=" ".join([*meanings, "Brackets hold 95% intervals."]),
    )


def _entry(measure: Measure, rows: pd.DataFrame) -> str | None:
    if not (found := measure.estimate(rows)):
        return None
    fewer = f"; only {found.count} of {len(rows)} images could be scored" if found.count < len(rows) else ""
    known = [(column, title) for column, title in measure.baselines if rows[column].notna().any()]
    return _with_interval(found) + "".join(f"; {title} {rows[column].mean():z.2f}" for column, title in known) + fewer


def _with_interval(found: Estimate) -> str:
    digits = 3 if 0 < found.low < 0.005 else 2  # an interval that leaves out zero must look it
    return f"{found.mean:z.2f} [{found.low:z.{digits}f}, {found.high:z.2f}]"


def all_differences(dataset: Dataset, view: pd.DataFrame) -> list[Difference]:
    """The paired differences between the best model by each deciding measure and every other."""
    equal = on_equal_terms(dataset, view)
    return [one for measure in (*DECIDING, POINTING) for one in differences(equal, measure, dataset.models)]


def difference_blocks(dataset: Dataset, found: Sequence[Difference]) -> list[Block]:
    """A table of paired differences, if there are any."""
    names = dataset.short_names
    rows: list[Row] = [
        [
            one.measure.title,
            f"{names[one.better]} less {names[one.other]}",
            _with_interval(one.estimate),
            one.estimate.count,
            "a real difference" if one.estimate.excludes_zero else "cannot tell",
        ]
        for one in found
    ]
    meaning = "Both models are scored on the same images. A difference is real if its 95% interval leaves out zero."
    columns = ["Measure", "Models", "Difference", "Images", "Verdict"]
    return [Table(title="Differences between the models", columns=columns, rows=rows, help=meaning)] if rows else []
