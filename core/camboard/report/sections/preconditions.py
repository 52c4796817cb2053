"""What "keep this model" presumes: that all models were scored on the same, complete, held-out images.

Where that fails, the reader gets the reason and its mend, and no verdict.
"""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from camboard.batch.dataset import Dataset, without_class_names
from camboard.batch.mistakes import in_another_order, is_on_another_scale
from camboard.batch.splits import ALL, kind_of_split
from camboard.options import option
from camboard.util.text import listed

_SMALL_SHARE = 0.05  # of the images; so many may be missing or not held out


def unscored_models(dataset: Dataset) -> dict[str, str]:
    """For each model whose accuracy or error would mislead or cannot be had, the reason and what to do."""
    view, whole = dataset.view(), dataset.view(whole=True)
    if not has_labels(view):
        return {}
    reasons, unnamed = {}, without_class_names(view)
    mismatched: dict[tuple[tuple[str, ...], str | None], list[str]] = {}  # by the unknown labels and their classes
    for at, (model, name) in enumerate(dataset.short_names.items()):
        rows = view[(view["model"] == model) & view["label"].notna()]
        if rows["prediction"].isna().all():
            if doubt := _doubt_of_values(rows, name, dataset.settings.models[at].task):
                reasons[model] = doubt
        elif unknown := tuple(rows.loc[rows["correct"].isna(), "label"].unique()):
            classes = None if model in unnamed else "".join(dataset.settings.classes[at : at + 1])
            mismatched.setdefault((unknown, classes), []).append(model)
        elif _are_no_indices(rows):
            reasons[model] = (
                f"The labels are numbers, and as indices they are classes that {name} hardly ever answers, such as "
                f"“{rows['label_title'].iloc[0]}”. Write each class's name in their place."
            )
        elif reordered := _reordered(dataset, whole[whole["model"] == model], at):
            reasons[model] = (
                f"{name} is right on {rows['correct'].astype(float).mean():.0%}, but would be on {reordered:.0%} with "
                f"its labels in another order. Check that {option('labels')} lists them in the order of its training."
            )
    for (unknown, classes), models in mismatched.items():
        reasons |= dict.fromkeys(
            models, _mismatch(listed(dataset.short_names[one] for one in models), unknown, classes)
        )
    return reasons


def _are_no_indices(rows: pd.DataFrame) -> bool:
    """Whether labels such as 0 and 1 were taken for the first classes of a model that has quite other ones."""
    are_numbers = rows["label"].str.fullmatch(r"(class )?\d+").all() and rows["label_index"].notna().all()
    return bool(are_numbers and rows["prediction"].isin(rows["label_index"]).mean() < _SMALL_SHARE)


def _doubt_of_values(rows: pd.DataFrame, name: str, task: str | None) -> str | None:
    """Why the distance from a model's one value to the label would mislead, if it would."""
    if rows["label"].nunique() == 2 and rows["class_label"].eq("value").all() and task != "regression":
        return (
            f"{name} gives one number, and the images have two labels. If it tells two classes apart, give their "
            f"names with {option('labels')}. If it predicts a quantity, say {option('task', 'regression')}."
        )
    if rows["error"].notna().any() and len(texts := rows.loc[rows["error"].isna(), "label"]):
        return (
            f"{name} cannot be scored on {len(texts)} images. Their labels, such as “{texts.iloc[0]}”, are no numbers."
        )
    if is_on_another_scale(rows):
        return f"The values of {name} follow the labels, but on another scale. Make it answer in the labels' units."
    return None


def _mismatch(models: str, unknown: Sequence[str], classes: str | None) -> str:
    """Why these labels cannot be scored. `classes` are the models' own in words, and None if they have no names."""
    if classes is None:
        return (
            f"The classes of {models} have no names to match the labels. Give them with {option('labels')}, in the "
            "order of training. After ImageFolder or image_dataset_from_directory, that is the folders' sorted order."
        )
    quoted = listed((f"“{label}”" for label in unknown), 3)
    subject = f"The labels {quoted} are" if unknown[1:] else f"The label {quoted} is"
    return (
        f"{subject} not among the classes of {models}{f' ({classes})' if classes else ''}. Rename the folder or the "
        f"label, or give the model's own names with {option('labels')}."
    )


def _reordered(dataset: Dataset, rows: pd.DataFrame, at: int) -> float | None:
    """A wrong order shows in every split. A model that is right only on its training images knows them by heart."""
    is_given, shares = dataset.settings.models[at].labels is not None, {}
    for split, own in rows[rows["correct"].notna()].groupby(rows["split"].fillna("")):
        shares[split] = in_another_order(own, is_given)
        if shares[split] is None and split != (dataset.split or "") and own["correct"].astype(float).mean() > 0.6:
            return None
    return shares.get(dataset.split or "")


def has_labels(view: pd.DataFrame) -> bool:
    """Whether the images have labels. One folder around them all, which no model knows as a class, is none."""
    return bool(view["label"].nunique() > 1 or view["correct"].notna().any() or view["error"].notna().any())


def other_obstacles(dataset: Dataset) -> Iterator[str]:
    """Each further reason why no model can be chosen."""
    view, split = dataset.view(), dataset.split
    if dataset.log.failures:
        yield f"{listed(dataset.log.failures)} could not be run, and may be the best."
    lost = list(dataset.lost.items())
    if len(lost) > max(2, _SMALL_SHARE * view["image"].nunique()):
        yield f"{len(lost)} images were left out, and could change the result. One is {lost[0][0]}: {lost[0][1]}"
    if copies := _copies_of_training_images(dataset, view):
        yield (
            f"{copies} of the images in “{split}” are copies of training images, which a model may have learnt by "
            "heart. Remove them: they have the same file_hash in the table."
        )
    yield from split_doubts(dataset)
    if view["correct"].notna().any() and view["label"].nunique() == 1:
        label = view["label"].dropna().iloc[0]
        yield f"All the images are of “{label}”, on which a model that always says so would win. Add other classes."
    is_scored = (view["correct"].notna() | view["error"].notna()).groupby(view["model"]).any()
    is_classifier = view["prediction"].notna().groupby(view["model"]).any()
    if is_scored.any() and (other_kind := list(is_scored.index[~is_scored & ~is_classifier])):
        yield f"{listed(dataset.short_names[one] for one in other_kind)} gives no answer that a label could score."
    if view["correct"].notna().any() and view["error"].notna().any():
        yield "Some of the models give a class and others a value, and an accuracy cannot be set against an error."


def split_doubts(dataset: Dataset) -> Iterator[str]:
    """Why the split that the figures are about may not be the held-out one, unless the user has chosen it."""
    if not (split := dataset.split) or dataset.settings.split:
        return
    if kind_of_split(split) == "train":
        yield (
            f"The images in “{split}” are for training, and a model may have learnt them by heart. Use labelled "
            f"held-out ones, or say that these are such with {option('split', split)}."
        )
    elif not kind_of_split(split):
        splits = listed((f"“{one}”" for one in sorted(dataset.splits)), 6)
        yield f"It is not known which of the splits {splits} was held out. Say which with {option('split')}."
    images = dataset.table.dropna(subset="label").drop_duplicates("image")["split"]
    if len(dataset.splits) == 1 and (rest := images.isna().sum()) > _SMALL_SHARE * len(images):
        yield (
            f"Only some images are marked as “{split}”, and {rest} are in no split. If those were trained on, give "
            f"{option('split', split)}. If not, give {option('split', ALL)}."
        )


def assumed_inputs(dataset: Dataset, models: Iterable[str]) -> str:
    """The short names of those of the models whose input's size or scaling is only assumed."""
    return listed((dataset.short_names[one] for one in models if one in dataset.settings.assumed), 6)


def _copies_of_training_images(dataset: Dataset, view: pd.DataFrame) -> int:
    """How many of the view's images are in a training split too, if they are more than a few."""
    training = [one for one in dataset.splits if kind_of_split(one) == "train"]
    if dataset.split in training:
        return 0
    images = view.drop_duplicates("image")["file_hash"]
    copies = int(images.dropna().isin(dataset.table.loc[dataset.table["split"].isin(training), "file_hash"]).sum())
    return copies if copies > _SMALL_SHARE * len(images) else 0
