"""Shows how the runs of a recipe's diagnosis vary: their pictures, why some look alike, and the statistics.

The "fixed class" is the one that every run explains. A run's "own class" is the one that it ranks first.
"""

import math
from collections import Counter

import numpy as np

from camboard.methods import METHODS
from camboard.report.blocks import Block, Chart, Charts, Grid, Row, Series, Table, Text, Tile, heading
from camboard.report.sections.charts import histogram
from camboard.report.sections.tiles import legend, map_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.reruns import PICTURED_RUNS
from camboard.stability.recipe.variance import Variance
from camboard.stability.spread import VISIBLE, change
from camboard.util.arrays import Array
from camboard.util.text import listed, percent

ALIKE = 0.5  # the similarity above which two maps look alike
SIDE = 240  # pixels along the longer side of a run's picture
PER_ROW = 6
_MOST_CHANNELS_CHARTED = 200  # a wider layer is sampled


def run_tile(diagnosis: Diagnosis, index: int, style: Style, own_class: bool) -> Tile:
    """One run's map, for its own class or the fixed one. A run has both, so the caption always names the class."""
    run = diagnosis.variance.runs[index]
    outcome, backdrop = run.natural, (run.picture, diagnosis.window) if run.picture else diagnosis.backdrop
    name = f"run {index + 1}{' (new process)' if run.fresh_process else ''}"
    if own_class and outcome.top_class is not None:
        title = diagnosis.labels.title(outcome.top_class)
        chance = (
            f", at {percent(outcome.top_probability)}" if diagnosis.labels.source else ""
        )  # else it may be no class
        lines = [f"{name}, for “{title}”", f"its {'guess' if diagnosis.is_guessing else 'top class'}{chance}"]
    else:
        lines = [f"{name}, for “{diagnosis.label}”"]
    return map_tile(outcome.own_map if own_class else outcome.map, backdrop, style, lines, side=SIDE)


def alike_blocks(diagnosis: Diagnosis, style: Style) -> list[Block]:
    """The most and the least alike pair of runs, and why. There are none unless three or more runs differ."""
    variance = diagnosis.variance
    # A script usually explains each run's top class, so those are the maps that its author has seen.
    own_class = variance.own_class.visible
    count = min(len(variance.runs), PICTURED_RUNS)
    if count < 3 or not (own_class or variance.fixed_class.visible):
        return []
    most, least = variance.extreme_pairs(own_class, count)
    tiles = [run_tile(diagnosis, at, style, own_class) for at in (*most[:2], *least[:2])]
    columns = ["Image", f"Most alike: {most[2]:.2f}", "", f"Least alike: {least[2]:.2f}", ""]
    which = "each for its own top class" if own_class and variance.top_classes else f"all for “{diagnosis.label}”"
    covers = f"Out of {count} runs, {which}. A similarity of 1 means identical, 0 unrelated, and -1 opposite."
    grid = Grid(columns=columns, rows=tiled([photo_tile(diagnosis.study.photo, SIDE), *tiles], 5), legend=legend(style))
    if most[2] <= ALIKE:
        return [heading("No two runs look alike"), grid, Text(text=covers, tone="help")]
    title = "Why the runs look alike" if least[2] > ALIKE else "Why some look alike"
    return [heading(title), Text(text=why_alike(variance, own_class, most[:2])), grid, Text(text=covers, tone="help")]


def why_alike(variance: Variance, own_class: bool, closest: tuple[int, int]) -> str:
    """Why runs that differ can still look alike, given the places of the two that are most alike."""
    first, second = (variance.runs[at].natural for at in closest)
    share = (variance.similarities(own_class) > ALIKE).mean()
    if change(*((first.own_map, second.own_map) if own_class else (first.map, second.map))) <= VISIBLE:
        return "What changes has only a few possible outcomes. Two runs that get the same one give the very same map."
    if variance.mixes_channels and variance.same_features and _is_remixed(variance):
        return (
            f"A heatmap is a mix of the {variance.channels} patterns that this layer finds in the image. The patterns "
            "are the same in every run, and only the mix is random. But many of them are near copies: only about "
            f"{variance.effective_rank:.0f} really differ. With so few to choose from, two random mixes often land on "
            f"the same place by luck ({share:.0%} of the pairs here). So two maps that agree are not therefore right."
        )
    if variance.mixes_channels and variance.same_features:
        return (
            "A heatmap is a mix of the patterns that this layer finds in the image. The patterns are the same in every "
            f"run, and only the mix changes, so {share:.0%} of the pairs of runs still look alike."
        )
    return (
        f"Every run starts from the same photo, and {share:.0%} of the pairs of runs look alike. They are those whose "
        "differences happened to leave the strongest patterns in place."
    )


def _is_remixed(variance: Variance) -> bool:
    """Whether the runs' channel weights have next to nothing in common, as when they are drawn at random."""
    return variance.sign_flips > variance.channels / 2 and variance.fixed_class.mean_r < ALIKE


def runs_grid(diagnosis: Diagnosis, style: Style, most: int = 12) -> Grid:
    """Pictures of the first `most` runs, each at its own top class."""
    variance = diagnosis.variance
    tiles = [run_tile(diagnosis, at, style, True) for at in range(min(most, PICTURED_RUNS, len(variance.runs)))]
    which = "each for its own top class" if variance.top_classes else f"for “{diagnosis.label}”"
    return Grid(rows=tiled(tiles, PER_ROW, f"{len(tiles)} of {len(variance.runs)} runs, {which}"), legend=legend(style))


def spread_maps(diagnosis: Diagnosis, style: Style) -> Grid:
    """Pictures of the runs' mean map, and of the standard deviation at each position."""
    deviation, plain = diagnosis.variance.deviation_map, style.model_copy(update={"signed": False})

    def tile(values: Array, lines: list[str], scale: float) -> Tile:
        return map_tile(values, diagnosis.backdrop, plain, lines, scale)

    mean = tile(diagnosis.variance.mean_map, ["Mean of the runs", "each over its own peak; 0 to 1"], 1)
    spread = tile(deviation, ["Deviation per pixel", f"0 to 0.5; largest {deviation.max():.2g}; 0 is good"], 0.5)
    return Grid(rows=tiled([mean, spread], 3, _coverage(diagnosis)))


def _coverage(diagnosis: Diagnosis) -> str:
    return f"All {len(diagnosis.variance.runs)} runs, for “{diagnosis.label}”"


def variance_charts(diagnosis: Diagnosis, colour: int) -> Charts:
    """Three charts: how alike the pairs of runs are, the same by layer, and the range of each channel's weight."""
    variance = diagnosis.variance
    pairs = [
        histogram(variance.similarities(), colour, "fixed class", (-1, 1)),
        histogram(variance.similarities(own_class=True), None, "own top class", (-1, 1)),
    ]
    spreads = list(variance.by_layer.values())
    low, high = zip(*(spread.interval for spread in spreads), strict=True)
    means = [spread.mean_r for spread in spreads]
    layers = Series(shape="points", x=list(variance.by_layer), y=means, low=list(low), high=list(high), colour=colour)
    weights = variance.channel_weights[:, np.argsort(variance.channel_weights.mean(0))]
    step = math.ceil(weights.shape[1] / _MOST_CHANNELS_CHARTED)
    weights = weights[:, ::step]
    ranges = Series(
        shape="points",
        x=np.linspace(0, 100, weights.shape[1]).tolist(),
        y=weights.mean(0).tolist(),
        low=weights.min(0).tolist(),
        high=weights.max(0).tolist(),
        colour=colour,
    )
    flips = f"Channel weights: {variance.sign_flips} of {variance.channels} flip sign"
    by_layer = "By layer" if METHODS[diagnosis.method].formula else "By layer, with Grad-CAM"
    charts = [
        Chart(title="Similarity of pairs of runs", x_title="similarity", y_title="pairs", series=pairs),
        Chart(title=by_layer, y_title="mean similarity", series=[layers], y_range=(min(-0.1, *low), 1.05)),
    ]
    if variance.mixes_channels:
        charts.append(Chart(title=flips, x_title="channels, by percentile", y_title="mean and range", series=[ranges]))
    meaning = "Similarity is Pearson's correlation. A stable map has 1 in every pair and layer, and no flips."
    covers = f"{_coverage(diagnosis)} unless a legend says otherwise."
    return Charts(charts=list(charts), per_row=3, help=f"{covers} {meaning}")


def variance_sentences(variance: Variance, has_names: bool) -> list[str]:
    """Sentences on how far the maps differ. There are none if the map repeats."""
    if not (variance.fixed_class.visible or variance.own_class.visible):
        return []
    said = [f"For one fixed {'class' if variance.top_classes else 'target'}, the runs give {variance.fixed_class}."]
    if (classes := len(set(variance.top_classes))) > 1:
        chances = [run.natural.top_probability for run in variance.runs]
        span = f", at {min(chances):.1%} to {max(chances):.1%}" if has_names else ""  # else they may be no classes
        said.append(
            f"The top class changes too: {classes} different ones in {len(variance.runs)} runs{span}. "
            f"For each run's own top class, they give {variance.own_class}."
        )
    if variance.mixes_channels and variance.same_features and _is_remixed(variance):
        said.append(
            f"The layer's feature maps have an effective rank of {variance.effective_rank:.1f}. Random mixes of so few "
            f"should scatter in similarity by {variance.effective_rank**-0.5:.2f} before their negative parts are cut "
            f"off, and these scatter by {variance.similarities(signed=True).std():.2f}."
        )
    return said


def variance_details(diagnosis: Diagnosis, style: Style, colour: int) -> list[Block]:
    """All that is shown of how the runs vary: sentences, pictures, charts and a table."""
    variance = diagnosis.variance
    tops = Counter(map(diagnosis.labels.title, variance.top_classes)).most_common()
    changed = [f"{name} ({runs})" for name, runs in variance.changed_modules.items()]
    rows: list[Row] = [
        ["Top classes (runs)", listed((f"{label} ({runs})" for label, runs in tops), 16) or "needs a classifier"],
        ["Weights that differed from run 1 (runs)", listed(changed, 40) or "none"],
    ]
    return [
        *(Text(text=said) for said in variance_sentences(variance, bool(diagnosis.labels.source))),
        runs_grid(diagnosis, style),
        spread_maps(diagnosis, style),
        variance_charts(diagnosis, colour),
        Table(columns=["Across the runs", ""], rows=rows),
    ]
