"""What a model gets wrong: which classes it confuses, on which images, and in which of the metadata's groups.

Each `rows` here has one model's rows from a `Dataset.view`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from camboard.util.intervals import Estimate, difference_of_shares, mean_of

_HARDLY_EVER = 0.05  # an accuracy
_MOST_GROUPS, _MOST_NUMBERS = 60, 8  # a column with more is an id, or a quantity that is cut into quarters
NO_VALUE = "(empty)"  # the group of the images for which a column has none
_SIGNIFICANT, _LEAST_FOR_A_TREND = 0.05, 8


def scored(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that are right or wrong, each with its `truth`: the label as the model itself calls that class."""
    rows = rows[rows["correct"].notna()].astype({"correct": bool})
    # A batch of an earlier release has no titles, but a right answer shows one.
    titles = rows[rows["correct"]].drop_duplicates("label").set_index("label")["prediction_label"]
    return rows.assign(truth=rows["label_title"].fillna(rows["label"].map(titles)).fillna(rows["label"]))


def wrong(rows: pd.DataFrame) -> pd.DataFrame:
    """The `scored` rows that are wrong, the most confident first."""
    rows = scored(rows)
    return rows[~rows["correct"]].sort_values("prediction_probability", ascending=False, kind="stable")


def confusions(rows: pd.DataFrame) -> list[tuple[str, str, int]]:
    """Each true class and wrong answer with the number of images, the most common first."""
    counts = wrong(rows).groupby(["truth", "prediction_label"]).size().sort_values(ascending=False, kind="stable")
    return list(counts.reset_index().itertuples(index=False, name=None))


def by_class(rows: pd.DataFrame) -> pd.DataFrame:
    """For each true class, how many of its images are `right`, their `count` and that `share`, the worst first."""
    found = scored(rows).groupby("truth")["correct"].agg(right="sum", count="size", share="mean")
    return found.sort_values("share", kind="stable")


def in_another_order(rows: pd.DataFrame, has_given_labels: bool) -> float | None:
    """The accuracy that the model would have with its labels in another order, if that is clearly why it errs."""
    rows = scored(rows)
    rows = rows[rows.groupby("truth")["truth"].transform("size") > 1]
    classes, correct = rows["truth"].nunique(), rows["correct"].to_numpy()
    if classes < 2 or rows["prediction_label"].nunique() < 2:
        return None
    # Where the folder has only some of the classes, the answers that fit may lie outside it.
    answers = rows["prediction_label" if has_given_labels and correct.mean() < _HARDLY_EVER else "truth"].unique()

    def fits(learnt_on: pd.DataFrame) -> "pd.Series[bool]":
        return rows["truth"].map(_best_order(learnt_on, list(answers))).eq(rows["prediction_label"])

    # Any answers fit some order a little better, so each half of the images tests the order that suits the other.
    is_odd = rows.groupby("truth").cumcount() % 2 == 1
    tested, fitting = fits(rows[is_odd]).mask(is_odd, fits(rows[~is_odd])), float(fits(rows).mean())
    is_clear = fitting > min(0.6, 2 / classes) and difference_of_shares(tested.to_numpy(bool), correct).low > 0.05
    return fitting if is_clear else None


def _best_order(rows: pd.DataFrame, answers: list[str]) -> dict[str, str]:
    """Gives each true class one of the answers for itself, so that as many rows as can be are right."""
    from scipy.optimize import linear_sum_assignment

    counts = rows.groupby(["truth", "prediction_label"]).size().unstack(fill_value=0)
    counts = counts.reindex(columns=answers, fill_value=0)
    stays = np.equal.outer(counts.index.to_numpy(), counts.columns.to_numpy()) / (len(counts) + 1)  # it breaks ties
    truths, chosen = linear_sum_assignment(counts.to_numpy() + stays, maximize=True)
    return dict(zip(counts.index[truths], counts.columns[chosen], strict=True))


def lead_over_a_constant(rows: pd.DataFrame) -> Estimate:
    """By how much a regression's error is smaller than that of always answering the labels' median."""
    rows = rows.dropna(subset="error")
    labels = rows["label"].astype(float)
    return mean_of(((labels - labels.median()).abs() - rows["error"]).to_numpy())


def is_on_another_scale(rows: pd.DataFrame) -> bool:
    """Whether a regression's values follow the labels closely, and yet are farther off than one constant would be."""
    rows = rows.dropna(subset="error")
    labels = rows["label"].astype(float)
    if len(rows) < _LEAST_FOR_A_TREND or min(labels.nunique(), rows["value"].nunique()) < 2:
        return False
    return bool(abs(labels.corr(rows["value"])) > 0.7 and lead_over_a_constant(rows).mean < 0)


def groups_in(view: pd.DataFrame, column: str) -> "pd.Series[str] | None":
    """Each row's group by one of the metadata's columns. It is None for one that makes no groups, such as an id."""
    values = view[column]
    numbers = pd.to_numeric(values, errors="coerce")
    numbers = numbers.where(np.isfinite(numbers))
    if numbers.nunique() > _MOST_NUMBERS and values[numbers.isna()].nunique() <= 2:  # such as NA and ?
        quarters = numbers.groupby(pd.qcut(numbers, 4, labels=False, duplicates="drop"))
        names = {at: f"{own.min():g} to {own.max():g}" for at, own in quarters}
        values = quarters.ngroup().map(dict(enumerate(names.values())))
    values = values.astype(object).fillna(NO_VALUE).replace("", NO_VALUE)
    return values if 1 < values.nunique() <= min(_MOST_GROUPS, view["image"].nunique() / 2) else None


@dataclass(frozen=True)
class WeakGroup:
    """A group on which a model is right less often than chance would make it."""

    column: str
    name: str
    right: int
    count: int
    elsewhere: float  # its accuracy on the other images


def worst_group(rows: pd.DataFrame, columns: Sequence[str]) -> WeakGroup | None:
    """The worst of the groups that stand out, after allowing for the number of groups that were looked at."""
    rows, tried = scored(rows), []
    for column in columns:
        if (groups := groups_in(rows, column)) is not None:
            counts = rows["correct"].groupby(groups).agg(["sum", "size"])
            total, everything = counts["sum"].sum(), counts["size"].sum()
            for name, right, count in counts.itertuples():
                found = WeakGroup(column, str(name), right, count, (total - right) / (everything - count))
                tried.append((_chance_of_so_few(right, count, total, everything), found))
    clear = (found for chance, found in tried if chance * len(tried) < _SIGNIFICANT)
    return min(clear, key=lambda found: found.right / found.count, default=None)


def group_furthest_off(rows: pd.DataFrame, columns: Sequence[str]) -> tuple[str, str, float, float] | None:
    """As `worst_group`, for a regression: the column, the group, and the mean error there and elsewhere."""
    from scipy.stats import mannwhitneyu

    rows, tried = rows.dropna(subset="error"), []
    for column in columns:
        for name in () if (groups := groups_in(rows, column)) is None else groups.unique():
            there, elsewhere = rows.loc[groups == name, "error"], rows.loc[groups != name, "error"]
            chance = mannwhitneyu(there, elsewhere, alternative="greater").pvalue
            tried.append((chance, (column, str(name), float(there.mean()), float(elsewhere.mean()))))
    clear = (found for chance, found in tried if chance * len(tried) < _SIGNIFICANT and found[2] > found[3])
    return max(clear, key=lambda found: found[2], default=None)


def _chance_of_so_few(right: int, count: int, total: int, everything: int) -> float:
    """Fisher's exact test: the chance of at most so many right answers among `count` images drawn at random."""
    from scipy.stats import hypergeom  # only here, since its import takes half a second

    return float(hypergeom.cdf(right, everything, total, count))


def telling_columns(rows: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[str, float, float]]:
    """Each column that tells the label far better than a guess, with how often it does, and how often a guess would."""
    from scipy.stats import chi2_contingency

    rows = rows.dropna(subset="label")
    for column in columns if 1 < rows["label"].nunique() <= len(rows) / 5 else ():
        if (groups := groups_in(rows, column)) is None or any(
            groups.eq(rows[one]).all() for one in ("label", "label_title")
        ):
            continue  # It is an id, or the label by another name.
        counts = pd.crosstab(groups, rows["label"]).to_numpy()
        told, guessed = counts.max(1).sum() / counts.sum(), counts.sum(0).max() / counts.sum()
        if told - guessed > (1 - guessed) / 2 and chi2_contingency(counts).pvalue * len(columns) < _SIGNIFICANT / 5:
            yield column, float(told), float(guessed)
