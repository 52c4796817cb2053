"""Says how often each of a batch's models is right, and shows what it gets wrong."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from camboard.batch import mistakes
from camboard.batch.dataset import Dataset
from camboard.batch.measures import ERROR, PROBABILITY, VALUE, measures_in
from camboard.data.images import png_bytes
from camboard.report.blocks import Block, Grid, GridRow, Row, Table, Text, Tile, heading
from camboard.report.sections.choice import entry
from camboard.report.sections.gallery import PER_ROW, answer_tile, drawn_models, map_legend, stored_photo
from camboard.report.sections.preconditions import assumed_inputs, unscored_models
from camboard.report.sections.tiles import tiled
from camboard.report.style import Style
from camboard.util.text import counted, listed, percent

PER_PAGE = 8  # mistakes in a gallery
MOST_IN_SQUARE = 12  # classes; with more, the confusions are listed
_MOST_ROWS, _MOST_DESCRIBED = 20, 4
_GOOD = 0.9  # an accuracy


def rows_of(view: pd.DataFrame, model: str) -> pd.DataFrame:
    """One model's rows."""
    return view[view["model"] == model]


def scored_models(dataset: Dataset) -> list[str]:
    """The models whose every labelled image is known to be right or wrong, or off by so much."""
    view, unscored = dataset.view(), unscored_models(dataset)
    known = set(view.loc[view["correct"].notna() | view["error"].notna(), "model"])
    return [model for model in dataset.models if model in known and model not in unscored]


def accuracy_sentences(dataset: Dataset) -> list[str]:
    """For each model, how often it is right and what it confuses, or why that is not known. Many share one."""
    view, unscored, models = dataset.view(), unscored_models(dataset), scored_models(dataset)
    shares = {model: rows_of(view, model)["correct"].astype(float).mean() for model in models}
    if len(models) > _MOST_DESCRIBED and not pd.isna(list(shares.values())).any():
        worst, *_, best = (
            f"{shares[one]:.0%} ({dataset.short_names[one]})" for one in sorted(shares, key=shares.__getitem__)
        )
        images = _images(dataset, rows_of(view, models[0]), "correct")
        said = [f"The {len(models)} models are right on {worst} to {best} of {images}."]
    else:
        said = [_accuracy(dataset, rows_of(view, model), dataset.short_names[model]) for model in models]
    if doubted := assumed_inputs(dataset, (one for one in models if not shares[one] >= _GOOD)):
        said[-1] += f" For {doubted}, camboard assumed the input's size or scaling, which may be the cause of errors."
    return [*said, *list(dict.fromkeys(unscored.values()))[:_MOST_DESCRIBED]]


def _images(dataset: Dataset, rows: pd.DataFrame, column: str) -> str:
    count = int(rows[column].count())
    kind = "labelled image" if count < len(rows) else "image"
    return f"the {counted(count, kind)}" + (f" in “{dataset.split}”" if dataset.split else "")


def _accuracy(dataset: Dataset, rows: pd.DataFrame, name: str) -> str:
    if error := ERROR.estimate(rows):
        images, most = _images(dataset, rows, "error"), rows["error"].max()
        return f"{name} is off by {error.mean:.3g} on average over {images}, and by {most:.3g} at most."
    pairs, images = mistakes.confusions(rows), _images(dataset, rows, "correct")
    if not (count := sum(pair[2] for pair in pairs)):
        return f"{name} is right on all of {images}."
    said = f"{name} is right on {_share(rows['correct'].count() - count, rows['correct'].count())} of {images}."
    common = [
        f"“{label}” taken for “{answer}”" + (f" ({times})" if pairs[1:] else "") for label, answer, times in pairs[:2]
    ]
    if len(pairs) <= 2:
        return f"{said} Its {'mistake is' if count == 1 else f'{count} mistakes are'} {listed(common)}."
    if pairs[0][2] == 1:
        return f"{said} No two of its {count} mistakes are alike."
    if pairs[1][2] == 1:
        return f"{said} The most common of its {count} mistakes is {common[0]}."
    return f"{said} The most common of its {count} mistakes are {listed(common)}."


def _share(part: int, whole: int) -> str:
    """A percentage that is 0% or 100% only if it is exactly so."""
    return f"{part / whole:.0%}" if not part or part == whole or 0.005 < part / whole < 0.995 else percent(part / whole)


def group_sentences(dataset: Dataset) -> Iterator[str]:
    """For each model, the metadata's group on which it does worst, if that is worse than chance would make it.

    Before those come the columns that give the label away.
    """
    view, whole = dataset.view(), dataset.view(whole=True).drop_duplicates("image")
    for column, told, guessed in (
        mistakes.telling_columns(whole, dataset.settings.groups) if dataset.settings.groups else ()
    ):
        yield (
            f"The column {column} alone tells the label of {told:.0%} of the images, where a guess gets {guessed:.0%}. "
            "If that is no part of the class, a model may have learnt it in place of the class."
        )
    for model in scored_models(dataset)[:_MOST_DESCRIBED] if dataset.settings.groups else ():
        if weak := mistakes.worst_group(rows_of(view, model), dataset.settings.groups):
            yield (
                f"{dataset.short_names[model]} does worse where {weak.column} is “{weak.name}”: it is right on "
                f"{_share(weak.right, weak.count)} there ({weak.right} of {weak.count}), against {weak.elsewhere:.0%} "
                "elsewhere. That is more than chance."
            )
        elif off := mistakes.group_furthest_off(rows_of(view, model), dataset.settings.groups):
            column, group, there, elsewhere = off
            yield (
                f"{dataset.short_names[model]} does worse where {column} is “{group}”: it is off by {there:.3g} on "
                f"average there, against {elsewhere:.3g} elsewhere. That is more than chance."
            )


def confusion_table(rows: pd.DataFrame, name: str, most: int | None = _MOST_ROWS) -> Table:
    """How often each class gets each answer. With many classes, it lists the `most` common mistakes."""
    rows, title = mistakes.scored(rows), f"What {name} takes each class for"
    truths = sorted(rows["truth"].unique())
    answers = [*truths, *sorted(set(rows["prediction_label"]) - set(truths))]
    if len(answers) > MOST_IN_SQUARE:
        pairs = mistakes.confusions(rows)
        more = f"The {most} most common of {len(pairs)} kinds of mistake." if most and len(pairs) > most else ""
        return Table(
            title=title, columns=["True class", "Answer", "Images"], rows=list(map(list, pairs[:most])), help=more
        )
    counts = pd.crosstab(rows["truth"], rows["prediction_label"]).reindex(truths, columns=answers, fill_value=0)
    return Table(
        title=title,
        columns=["True class", *(f"“{answer}”" for answer in answers)],
        rows=[[truth, *map(int, own)] for truth, *own in counts.itertuples()],
        marks=[
            {f"“{answer}”": "pass" if answer == truth else "fail" for answer in own.index[own > 0]}
            for truth, own in counts.iterrows()
        ],
        help="A row is a true class, and a column the model's answer.",
    )


def class_table(rows: pd.DataFrame, name: str, most: int | None = _MOST_ROWS) -> Table:
    """The accuracy for each class, the worst first."""
    found = mistakes.by_class(rows)
    lines: list[Row] = [
        [truth, _share(right, count), f"{right} of {count}"] for truth, right, count, _ in found[:most].itertuples()
    ]
    more = f"The {most} worst of {len(found)} classes." if len(lines) < len(found) else ""
    return Table(
        title=f"How often {name} is right, by class", columns=["Class", "Right", "Images"], rows=lines, help=more
    )


def worst_first(rows: pd.DataFrame) -> pd.DataFrame:
    """A classifier's mistakes with the most confident first, or a regression's images with the largest error first."""
    if rows["error"].notna().any():
        return rows.dropna(subset="error").sort_values("error", ascending=False, kind="stable")
    return mistakes.wrong(rows)


def mended_by(found: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Those of a model's mistakes that another model, whose rows are `theirs`, gets right."""
    return found[found["image"].isin(theirs.loc[theirs["correct"].eq(True), "image"])]


def gallery(dataset: Dataset, found: pd.DataFrame, style: Style, theirs: pd.DataFrame | None = None) -> Grid:
    """Each mistake's photo, the map of the answer, and that of the true class or else of the other model's answer."""
    tiles = []
    for row in found.to_dict("records"):
        photo = stored_photo(dataset, row["image"])
        tiles.append(
            Tile(image=png_bytes(photo.picture), lines=[f"Truly {_truth(row)}", row["image"]], note=photo.note)
        )
        who = f"{dataset.short_names[row['model']]} says" if theirs is not None else "Taken for"
        tiles.append(answer_tile(row, row["prediction"], photo, style, [f"{who} {_answer(row)}"]))
        if theirs is not None:
            [other] = theirs[theirs["image"] == row["image"]].to_dict("records")
            lines = [f"{dataset.short_names[other['model']]} says {_answer(other)}"]
            tiles.append(answer_tile(other, other["prediction"], photo, style, lines))
        elif "truth" in row:
            tiles.append(answer_tile(row, row["label_index"], photo, style, [f"What speaks for {_truth(row)}"]))
    return Grid(rows=tiled(tiles, PER_ROW), legend=map_legend(style))


def _truth(row: dict[Any, Any]) -> str:
    return f"“{row['truth']}”" if "truth" in row else row["label"]


def _answer(row: dict[Any, Any]) -> str:
    if pd.isna(row["prediction"]):
        return f"{row['value']:.4g}"
    return f"“{row['prediction_label']}”, {percent(row['prediction_probability'])} sure"


def strip(dataset: Dataset, found: pd.DataFrame, name: str) -> Grid:
    """One row of the worst mistakes' photos."""
    tiles = []
    for row in found.head(PER_ROW).to_dict("records"):
        photo = stored_photo(dataset, row["image"])
        lines = [f"Truly {_truth(row)}", f"Taken for {_answer(row)}", row["image"]]
        tiles.append(Tile(image=png_bytes(photo.picture), lines=lines, note=photo.note))
    rows: list[GridRow] = tiled(tiles, PER_ROW, gallery_title(found, name))
    return Grid(rows=rows)


def gallery_title(found: pd.DataFrame, name: str) -> str:
    """What a gallery of these rows shows."""
    return f"The mistakes that {name} is surest of" if "truth" in found else f"The largest errors of {name}"


def mistake_blocks(dataset: Dataset, view: pd.DataFrame, style: Style) -> list[Block]:
    """For a report: each model's worst photos, its tables and its gallery, and what only one of two gets right."""
    models = [one for one in drawn_models(dataset) if one in scored_models(dataset)]
    found, names = {model: worst_first(rows_of(view, model)) for model in models}, dataset.short_names
    blocks: list[Block] = [strip(dataset, own, names[model]) for model, own in found.items() if len(own)]
    for model, own in ((model, own) for model, own in found.items() if len(own)):
        rows = rows_of(view, model)
        if "truth" in own:
            blocks += [confusion_table(rows, names[model]), class_table(rows, names[model])]
        blocks += [heading(f"Where {names[model]} looked when it erred"), gallery(dataset, own.head(PER_PAGE), style)]
        blocks += _so_many_of(own)
    for model, other in (models, models[::-1]) if len(models) == 2 else ():
        if len(own := mended_by(found[model], theirs := rows_of(view, other))):
            title = f"{names[other]} is right and {names[model]} wrong on {counted(len(own), 'image')}"
            blocks += [heading(title), gallery(dataset, own.head(PER_PAGE), style, theirs), *_so_many_of(own)]
    return blocks


def _so_many_of(found: pd.DataFrame) -> list[Block]:
    said = f"These are the first {PER_PAGE} of {len(found)}. The Dataset page has them all."
    return [Text(text=said, tone="help")] if len(found) > PER_PAGE else []


def group_tables(dataset: Dataset, view: pd.DataFrame, models: Sequence[str]) -> list[Block]:
    """For each of the metadata's columns, each model's accuracy and its maps' measures in every group."""
    measures = [one for one in measures_in(view) if one not in (VALUE, PROBABILITY)]
    tables: list[Block] = []
    for column in dataset.settings.groups:
        if (groups := mistakes.groups_in(view, column)) is None:
            continue
        rows: list[Row] = []
        for (group, within), model in itertools.product(view.groupby(groups), models):
            own = rows_of(within, model)
            rows.append([str(group), dataset.short_names[model], len(own), *(entry(one, own) for one in measures)])
        columns = ["Group", "Model", "Images", *(one.title for one in measures)]
        tables.append(Table(title=f"By {column}", columns=columns, rows=rows))
    return tables
