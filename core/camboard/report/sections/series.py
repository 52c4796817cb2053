"""Shows the models of one pattern together, as checkpoints in order or as seeds, and the layers of two models."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from camboard.batch.changes import are_epochs
from camboard.batch.dataset import Dataset
from camboard.batch.groups import GroupDifference, group_difference, group_lead, member_maps, similarities
from camboard.batch.measures import measures_in
from camboard.batch.schema import MAP_SIDE
from camboard.options import option
from camboard.report.blocks import Block, Chart, Charts, Grid, Row, Series, Table, Text, heading
from camboard.report.sections.gallery import PER_ROW, stored_map_tile, stored_photo
from camboard.report.sections.tiles import tiled
from camboard.report.style import Style
from camboard.util.text import listed

_SIGNIFICANT = 0.05
_MOST_PAIRS = 6


def _groups_of_seeds(dataset: Dataset) -> dict[str, list[str]]:
    return {name: members for name, members in dataset.settings.series.items() if not are_epochs(members)}


def group_differences(dataset: Dataset, view: pd.DataFrame) -> list[GroupDifference]:
    """Compares the maps of each pair of series, which are the models that one file pattern matched. Six at most."""
    pairs = itertools.islice(itertools.combinations(_groups_of_seeds(dataset).items(), 2), _MOST_PAIRS)
    return [found for pair in pairs if (found := group_difference(dataset.with_followed(view), dict(pair)))]


def group_sentences(dataset: Dataset, view: pd.DataFrame) -> Iterator[str]:
    """For each two patterns, whether their maps differ by more than those of each one's members do."""
    differences = group_differences(dataset, view)
    if not differences and sum(len(members) > 1 for members in _groups_of_seeds(dataset).values()) > 1:
        yield (
            "The groups' maps are not compared, since for some images they are not all of one class or have no place. "
            f"Give the images labels, or name a class with {option('class')}."
        )
    for found in differences:
        who = f"The maps of {found.groups[0]} and {found.groups[1]}"
        figures = f"(similarity {found.between:.2f} between the groups and {found.within:.2f} within them"
        if found.chance <= _SIGNIFICANT:
            yield f"{who} differ by more than their members do {figures}; p = {found.chance:.2g})."
        elif found.is_the_best_split:
            yield (
                f"{who} seem to differ by more than their members do {figures}), but with so few members, chance would "
                f"do that 1 time in {found.splits}. Four in each group would settle it."
            )
        else:
            yield f"{who} are not shown to differ by more than their members do {figures}; p = {found.chance:.2g})."


def group_choice(dataset: Dataset) -> list[str]:
    """Which group of models is the better, where the batch has groups. A model by itself is a group of one."""
    groups = dict(dataset.settings.series)
    groups |= {
        name: [one] for one, name in dataset.short_names.items() if not any(one in own for own in groups.values())
    }
    if not 1 < len(groups) < len(dataset.models):
        return []
    if epochs := [name for name, members in groups.items() if members[1:] and are_epochs(members)]:
        return [f"No model is chosen, since {listed(epochs)} are steps of one training. Name the one step to compare."]
    search = dataset.experiments.search
    proved = {model for _, model in search.proved} if search else set()
    if cheats := [
        f"{len(own)} of {len(groups[name])} in {name}" for name in groups if (own := proved & {*groups[name]})
    ]:
        return [f"No group is chosen, since some models rely on a shortcut: {listed(cheats)}."]
    if not (lead := group_lead(dataset.view(), groups)):
        return ["These images cannot say which group is better. That needs subfolders named after their classes."]
    is_loss = lead.measure.is_loss

    def with_mean(name: str, mean: float) -> str:
        over = f" over {len(groups[name])} models" if len(groups[name]) > 1 else ""
        return f"{name} ({mean:{'.3g' if is_loss else '.0%'}}{over})"

    first, second = map(with_mean, lead.groups, lead.means)
    how = "has a smaller mean error" if is_loss else "is right more often"
    if not lead.is_clear:
        return [f"These images and models cannot tell {first} from {second}. Chance could make such a difference."]
    unsearched = "" if search or is_loss else " No search for shortcuts has run, so it may be right for a wrong reason."
    return [f"On average, {first} {how} than {second}, by more than the images and the members vary.{unsearched}"]


def series_blocks(dataset: Dataset, view: pd.DataFrame, style: Style) -> list[Block]:
    """For each pattern: each measure and shortcut over its members in order, and the mean and spread of their maps."""
    blocks: list[Block] = []
    for name, members in dataset.settings.series.items():
        if len(members) > 1:
            charts = [*_shortcut_charts(dataset, members), *_measure_charts(dataset, view, members)]
            blocks += [heading(f"Over the {len(members)} models of {name}"), Charts(charts=list(charts), per_row=3)]
            blocks += _mean_and_spread(dataset, view, members, style)
    return blocks


def _shortcut_charts(dataset: Dataset, members: Sequence[str]) -> Iterator[Chart]:
    for suspect in dataset.experiments.search.suspects if dataset.experiments.search else ():
        trials = {dataset.short_names[one]: suspect.trials[one] for one in members if one in suspect.trials}
        if suspect.nature == "foreign" and any(trial.proved for trial in trials.values()):
            line = Series(shape="line", x=list(trials), y=[trial.pasted.share for trial in trials.values()], colour=1)
            title = f"Turned into “{suspect.label}” by {suspect.what}"
            yield Chart(title=title, y_title="share", series=[line], y_range=(-0.05, 1.05))


def _measure_charts(dataset: Dataset, view: pd.DataFrame, members: Sequence[str]) -> Iterator[Chart]:
    for measure in measures_in(view):
        estimates = ((one, measure.estimate(view[view["model"] == one])) for one in members)
        if found := {dataset.short_names[one]: estimate for one, estimate in estimates if estimate}:
            means, lows, highs = ([getattr(one, part) for one in found.values()] for part in ("mean", "low", "high"))
            ends = (lows, highs) if np.isfinite([lows, highs]).all() else (None, None)
            line = Series(shape="points", x=list(found), y=means, low=ends[0], high=ends[1], colour=0)
            yield Chart(title=measure.title, series=[line])


def _mean_and_spread(dataset: Dataset, view: pd.DataFrame, members: Sequence[str], style: Style) -> list[Block]:
    images, maps = member_maps(dataset.with_followed(view), members)
    if not images:
        return []
    means, spreads = (found.reshape(-1, MAP_SIDE, MAP_SIDE) for found in (maps.mean(1), maps.std(1, ddof=1)))
    # From the image on which the members differ least to that on which they differ most.
    order = np.argsort(spreads.mean((1, 2)), kind="stable")
    shown = list(dict.fromkeys(order[np.linspace(0, len(order) - 1, PER_ROW).round().astype(int)].tolist()))
    photos = {at: stored_photo(dataset, images[at]) for at in shown}
    rows = []
    for title, values, scale in (("Their mean map", means, 1), ("Their spread, from 0 to 0.5", spreads, 0.5)):
        tiles = [stored_map_tile(values[at], photos[at], style, [images[at]], scale) for at in shown]
        rows += tiled(tiles, PER_ROW, title)
    alike = similarities(maps)[np.triu_indices(len(members), 1)].mean()
    meaning = (
        f"Two of these models' maps have a similarity of {alike:.2f} on average over {len(images)} images, where 1 is "
        "identical. The spread is the standard deviation. The images run from the least spread to the most. If the "
        "models are seeds of one training, report only what their mean shows and their spread does not."
    )
    return [Grid(rows=rows), Text(text=meaning, tone="help")]


def layer_blocks(dataset: Dataset) -> list[Block]:
    """For each pair of models that was compared, a table of how alike their layers are."""
    blocks: list[Block] = []
    for found in dataset.experiments.layers:
        first, second = (dataset.short_names[model] for model in found.models)
        rows: list[Row] = [
            [layer, *values, found.columns[int(np.argmax(values))]]
            for layer, values in zip(found.rows, found.values, strict=True)
        ]
        meaning = (
            f"Linear CKA over {found.images} images, with {second}'s layers as columns. 1 means that two layers find "
            "the same images alike, and 0 that they are unrelated."
        )
        title = f"Which layers of {first} and {second} correspond"
        blocks.append(Table(title=title, columns=[first, *found.columns, "Closest"], rows=rows, help=meaning))
    return blocks
