"""Says which of a batch's models to keep, or that its images cannot tell, and gives the figures behind that."""

import itertools
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import NamedTuple

import pandas as pd

from camboard.batch.dataset import Dataset, cropped_unlike, on_equal_terms
from camboard.batch.measures import (
    CORRECT,
    DECIDING,
    ERROR,
    ON_OBJECT,
    POINTING,
    VALUE,
    Difference,
    Measure,
    differences,
    measures_in,
)
from camboard.batch.mistakes import by_class, lead_over_a_constant
from camboard.batch.splits import kind_of_split
from camboard.options import option
from camboard.report.blocks import Block, Row, Table
from camboard.report.sections.preconditions import (
    assumed_inputs,
    has_labels,
    other_obstacles,
    split_doubts,
    unscored_models,
)
from camboard.report.sections.series import group_choice
from camboard.util.intervals import Estimate
from camboard.util.text import counted, listed

_LARGE_GAP, _SMALL_GAP = 0.15, 0.02  # in accuracy
_LEAST_MASKED, _FEW_GROUPS, _MOST_GROUPS = 8, 4, 60
_LEAST_LEAD_ON_OBJECT = 0.03  # a slightly tighter crop gives one model this much
_TOO_FEW = "Where the maps lie does not count, since only {} with a mask got a map from every model."
_OTHER_CROPS = (
    "Where the maps lie does not count: the models crop the images differently, and a crop raises that share."
)
_IN_WORDS = {
    "correct": ("accuracy", "is right more often"),
    "error": ("the mean error", "has a smaller mean error"),
    "on_object": ("the heat's share on the object", "puts more of its heat on the object"),
}
_MEANINGS = {
    "correct": "Correct is the share of the images whose label is the model's top class.",
    "error": "Error is the distance between the model's value and the label.",
    "on_object": "On the object is the share of a map inside the mask; an even map would get the object's area.",
    "pointing": "Peak on the object is the pointing game.",
    "faithfulness": "Faithfulness is higher if the map's hottest pixels are those that the answer depends on.",
    "agreement": "Agreement is the rank correlation with the other models' maps; 1 is the same places.",
    "concentration": "Concentration is the share of a map in its hottest fifth; 0.2 is even.",
    "probability": "Probability is the explained class's.",
}


class Choice(NamedTuple):
    """Which model to keep, if any, and the sentences that say so or say why not."""

    keep: str | None
    sentences: list[str]


_CHOSEN = weakref.WeakKeyDictionary[Dataset, Choice]()  # A page asks for it several times on each click.


def choose(dataset: Dataset) -> Choice:
    """The verdict, and then the differences that it rests on. It is about all of the split, whatever a page filters."""
    if dataset not in _CHOSEN:
        _CHOSEN[dataset] = _choice(dataset)
    return _CHOSEN[dataset]


def _choice(dataset: Dataset) -> Choice:
    if len(dataset.models) < 2:
        return Choice(None, [*split_doubts(dataset)][:1] if has_labels(dataset.view()) else [])
    if unscored := [dataset.short_names[model] for model in unscored_models(dataset)]:
        return Choice(None, [f"No model is chosen, since {listed(unscored)} could not be scored on all the images."])
    if obstacle := next(other_obstacles(dataset), None):
        return Choice(None, [f"No model is chosen. {obstacle}"])
    if of_groups := group_choice(dataset):
        return Choice(None, of_groups)
    view, names, search = dataset.view(), dataset.short_names, dataset.experiments.search
    proved = {model for _, model in search.proved} if search else set()
    cheats = [model for model in dataset.models if model in proved]
    # A model that only guesses has no shortcut either.
    clean = [m for m in (search.cleared if search else ()) if _beats_a_guess(view[view["model"] == m])]
    candidates = clean if cheats and clean else dataset.models
    equal = on_equal_terms(dataset, view)
    closest = [found[0] for measure in DECIDING if (found := differences(equal, measure, candidates))]
    # A blank map has no share on the object, and the few images that are left may not stand for the rest.
    masked = view.loc[view["object_area"].notna(), "image"].nunique()
    too_few = [
        one for one in closest if one.measure is ON_OBJECT and one.estimate.count < max(_LEAST_MASKED, 0.7 * masked)
    ]
    closest = [one for one in closest if one not in too_few]
    are_cropped_unlike = cropped_unlike(view).any() and not any(one.measure is ON_OBJECT for one in closest)
    closest.sort(key=lambda one: one.estimate.low <= 0)  # what decides is said first
    leads = [one for one in closest if one.measure is not ON_OBJECT or one.estimate.mean > _LEAST_LEAD_ON_OBJECT]
    winners = list(dict.fromkeys(one.better for one in leads if one.estimate.low > 0))
    keep = None
    if cheats and clean:
        keep, said = _against_cheats(dataset, view, winners if len(winners) == 1 else clean, cheats)
        closest = [one for one in closest if one.estimate.low > 0]
    elif len(winners) == 1 and winners[0] in cheats:
        said = f"{names[winners[0]]} scores best here, but it relies on a shortcut, so no model is chosen."
    elif cheats and len(winners) != 1:
        said = f"A shortcut was proved in {listed(names[m] for m in cheats)}, and no other model is shown to be better."
    elif len(winners) == 1:
        keep, said = _for_the_winner(dataset, view, winners[0])
    elif winners:
        said = "No model is best in every way."
    elif closest or too_few:
        closest_pair = (closest or too_few)[0]
        pair = "the models" if len(names) == 2 else f"{names[closest_pair.better]} and {names[closest_pair.other]}"
        said = f"These images cannot tell {pair} apart."
    elif are_cropped_unlike:
        said = "These images cannot say which model is better."
    else:
        said = (
            "These images cannot say which model is better. That needs subfolders named after their classes, or masks."
        )
    asked = {model: suspect for suspect, model in reversed(search.relied_on("unclear"))} if search else {}
    if suspect := asked.get(keep or ""):
        others = (one for one in dataset.models if one not in (*asked, *cheats))
        if free := [names[one] for one in others if _beats_a_guess(view[view["model"] == one])]:
            said = (
                f"No model is chosen yet. {names[keep or '']} leads, but it follows {suspect.what} for "
                f"“{suspect.label}”, which is not shown of {listed(free)}. Answer the question on that below."
            )
            keep = None
        else:
            said += " That presumes that what is in question below belongs to the class."
    left_out = [_TOO_FEW.format(counted(one.estimate.count, "image")) for one in too_few]
    if are_cropped_unlike:
        left_out = [_OTHER_CROPS]
    return Choice(keep, [said, *(_difference_sentence(dataset, one) for one in closest), *left_out])


def _for_the_winner(dataset: Dataset, view: pd.DataFrame, model: str) -> tuple[str | None, str]:
    """Keeps the model that wins, unless it wins only by favouring a large class, or only by where its maps lie."""
    name, has_answers = dataset.short_names[model], view["correct"].notna().any()
    if has_answers:
        balanced = {one: by_class(view[view["model"] == one])["share"].mean() for one in dataset.models}
        if balanced[best := max(balanced, key=balanced.__getitem__)] > balanced[model] + _SMALL_GAP:
            return None, (
                f"No model is best in every way. {name} leads here, but averaged over the classes "
                f"{dataset.short_names[best]} is right more often ({balanced[best]:.0%} against {balanced[model]:.0%})."
            )
    if exception := next(_groups_with_another_winner(dataset, view, model), None):
        return None, f"No model is best in every way. {name} leads here, but {exception}"
    if (has_answers or view["error"].notna().any()) and not _beats_a_guess(view[view["model"] == model]):
        return None, f"No model is chosen. Even {name}, which leads, is not shown to do better than a guess."
    rivals = [one for one in dataset.models if one != model]
    behind = [one for one in rivals if not has_answers or balanced[one] < balanced[model] - _LARGE_GAP]
    if (has_answers or view["error"].notna().any()) and (doubted := assumed_inputs(dataset, behind)):
        return None, (
            f"No model is chosen. {name} leads, but camboard had to assume the size or the scaling of the input of "
            f"{doubted}, and a wrong one costs as much. Confirm or correct it with {option('preprocess')}."
        )
    held_out = "held-out " if kind_of_split(dataset.split or "") in ("val", "test") else ""
    images = f"the {held_out}images in “{dataset.split}”" if dataset.split else "these images"
    said = f"On {images}, {name} is the one to keep"
    said += "." if has_answers or view["error"].notna().any() else ", going only by where the maps lie."
    if doubted := assumed_inputs(dataset, rivals):
        said += f" That presumes the size and the scaling that camboard assumed for {doubted}."
    given = (one for one, entry in zip(dataset.models, dataset.settings.models, strict=False) if entry.labels)
    if has_answers and (guessing := [one for one in given if not _beats_a_guess(view[view["model"] == one])]):
        guessers = listed(dataset.short_names[one] for one in guessing)
        said += f" That presumes the right order of labels for {guessers}, whose answers may be guesses."
    if not dataset.experiments.search and has_answers:
        said += " No search for shortcuts has run, so it may be right for a wrong reason."
    return model, said


def _groups_with_another_winner(dataset: Dataset, view: pd.DataFrame, model: str) -> Iterator[str]:
    """Says of each group in the metadata on which another model is clearly better, as on a split under an odd name."""
    for column, measure in itertools.product(dataset.settings.groups, (CORRECT, ERROR)):
        values = view[column].fillna("")
        if values.nunique() > _MOST_GROUPS or view[measure.column].isna().all():
            continue
        means = view[measure.column].astype(float).groupby([values, view["model"]]).mean().unstack()
        best = means.min(axis=1) if measure.is_loss else means.max(axis=1)
        # Among many groups, one may favour another model by chance, so its lead must be well past its error.
        least = 0 if len(means) <= _FEW_GROUPS else 1 / 3
        for value in means.index[means[model] != best]:
            for found in differences(view[values == value], measure, dataset.models):
                if found.other == model and found.estimate.low > least * found.estimate.mean:
                    where = f"{column} is “{value}”" if value else f"{column} is empty"
                    yield (
                        f"where {where}, {dataset.short_names[found.better]} {_IN_WORDS[measure.column][1]}. "
                        "If that column tells the training images from the others, call it split."
                    )


def _against_cheats(
    dataset: Dataset, view: pd.DataFrame, kept: Sequence[str], cheats: Sequence[str]
) -> tuple[str | None, str]:
    """Prefers the models without a shortcut, unless they are so much less accurate that they may be the worse ones."""
    ours, theirs = (listed(dataset.short_names[model] for model in side) for side in (kept, cheats))
    own, other = (
        max((found.mean for model in side if (found := CORRECT.estimate(view[view["model"] == model]))), default=0)
        for side in (kept, cheats)
    )
    if other - own > _LARGE_GAP:
        return None, (
            f"A shortcut was proved in {theirs}, and none in {ours}. But that is right far less often ({own:.0%} "
            f"against {other:.0%}), so compare them on images without the shortcut before you choose."
        )
    return kept[0] if len(kept) == 1 else None, f"Prefer {ours}: a shortcut was proved in {theirs}."


def _beats_a_guess(rows: pd.DataFrame) -> bool:
    """Whether a model's answers clearly follow the labels. Without labels, that is not known."""
    if rows["error"].notna().any():
        return lead_over_a_constant(rows).low > 0
    if not len(classes := by_class(rows)):
        return False
    # Any way of guessing, such as always giving the largest class, averages one in so many over the classes.
    smoothed = (classes["right"] + 1) / (classes["count"] + 2)
    error = (smoothed * (1 - smoothed) / classes["count"]).sum() ** 0.5 / len(classes)
    return bool(classes["share"].mean() - 1.64 * error > 1 / len(classes))


def _difference_sentence(dataset: Dataset, found: Difference) -> str:
    better, other, estimate = dataset.short_names[found.better], dataset.short_names[found.other], found.estimate
    mean, low, high = (
        f"{one:z.3g}" if found.measure is ERROR else f"{100 * one:z.0f}" for one in astuple(estimate)[:3]
    )
    size = mean if found.measure is ERROR else counted(int(mean), "point")
    interval = f"(95% interval {low} to {high}, over {estimate.count} images)"
    next_best = ", the closest," if len(dataset.models) > 2 else ""
    noun, verb = _IN_WORDS[found.measure.column]
    if estimate.low <= 0:
        return f"In {noun}, {better} and {other} differ by {size} {interval}, which may be chance."
    return f"{better} {verb} than {other}{next_best} by {size} {interval}."


def object_sentences(dataset: Dataset, view: pd.DataFrame) -> Iterator[str]:
    """With masks, a sentence on how much of each model's maps lies on the object. Many models are left to the table."""
    for model in dataset.models if len(dataset.models) <= 3 else ():
        rows = view[view["model"] == model]
        if (share := ON_OBJECT.estimate(rows)) and (pointing := POINTING.estimate(rows)):
            yield (
                f"On average, {share.mean:.0%} of the heat of {dataset.short_names[model]} lies on the object, and its "
                f"peak does in {pointing.mean:.0%} of {pointing.count} images. Chance would give "
                f"{rows['object_area'].mean():.0%}."
            )


def summary(dataset: Dataset, view: pd.DataFrame) -> Table:
    """A row per model, with its numbers of images and blank maps, and each measure's mean and 95% interval."""
    measures = measures_in(view)
    rows: list[Row] = []
    for model, name in dataset.short_names.items():
        own = view[view["model"] == model]
        rows.append([name, len(own), int(own["note"].notna().sum()), *(entry(one, own) for one in measures)])
    meanings = [_MEANINGS[one.column] for one in measures if one is not VALUE]
    return Table(
        title="Each model over the images",
        columns=["Model", "Images", "Blank", *(measure.title for measure in measures)],
        rows=rows,
        help=" ".join([*meanings, "Brackets hold 95% intervals."]),
    )


def entry(measure: Measure, rows: pd.DataFrame) -> str | None:
    """A measure over these rows, for a table."""
    if not (found := measure.estimate(rows)):
        return None
    if measure is CORRECT:
        return f"{found.mean:.0%} right ({round(found.mean * found.count)} of {found.count})"
    fewer = f"; from {found.count} of the {len(rows)} images" if found.count < len(rows) else ""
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
            f"{names[one.better]} over {names[one.other]}",
            _with_interval(one.estimate),
            one.estimate.count,
            "a real difference" if one.estimate.excludes_zero else "cannot tell",
        ]
        for one in found
    ]
    meaning = "Both models are scored on the same images. A difference is real if its 95% interval leaves out zero."
    columns = ["Measure", "Models", "Difference", "Images", "Verdict"]
    return [Table(title="Differences between the models", columns=columns, rows=rows, help=meaning)] if rows else []
