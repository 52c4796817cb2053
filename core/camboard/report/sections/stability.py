"""Shows a diagnosis in words, pictures and charts.

The "fixed class" is the one that every run explains. A run's "own class" is the one that it ranks first. A "twin" is
the diagnosis of a healthy relative of a gallery example, which is shown beside it.
"""

import math
from collections import Counter

import numpy as np

from camboard.methods import METHODS
from camboard.report.blocks import Block, Chain, Chart, Charts, Grid, Row, Section, Series, Table, Text, Tile, heading
from camboard.report.blocks import warning as caution
from camboard.report.sections.charts import histogram
from camboard.report.sections.comparison import image_facts
from camboard.report.sections.tiles import legend, map_tile, photo_tile, tiled
from camboard.report.style import Style
from camboard.stability.conclusion import Conclusion
from camboard.stability.findings import FACTORS, Finding
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.reruns import PICTURED_RUNS, Run
from camboard.stability.recipe.variance import Variance
from camboard.util.arrays import Array
from camboard.util.text import listed, percent

ALIKE = 0.5  # the r above which two maps look alike
_SIDE = 240  # pixels along the longer side of a run's picture
_MOST_CHANNELS_CHARTED = 200  # a wider layer is sampled
_PER_ROW = 6
_TITLES = FACTORS | {"untrained": "Seeded but untrained", "batch-statistics": "BatchNorm in training mode"}


def one_finding_blocks(finding: Finding) -> list[Block]:
    """One cause or warning: what it is, where it lies and how that was shown, and the code that fixes it."""
    shown = "proved by experiment" if finding.proved else "observed, not proved"
    return [
        heading(f"{_TITLES[finding.kind]} ({shown})"),
        Text(text=f"Where: {listed([*finding.where, *finding.lines], 12)}. {finding.evidence}"),
        Text(text=finding.fix, tone="code"),
    ]


def findings_and_notes(conclusion: Conclusion) -> list[Block]:
    """All of a conclusion's causes and warnings, followed by its notes."""
    found = [block for finding in conclusion.causes + conclusion.warnings for block in one_finding_blocks(finding)]
    return [*found, *map(caution, conclusion.notes)]


def _run_tile(diagnosis: Diagnosis, run: Run, style: Style, own_class: bool, index: int) -> Tile:
    outcome = run.natural
    backdrop = (run.picture, diagnosis.window) if run.picture else diagnosis.backdrop
    lines = [f"run {index + 1} · new process" if run.fresh_process else f"run {index + 1}"]
    if own_class and outcome.top_class is not None:
        lines.append(f"{diagnosis.labels.title(outcome.top_class)} {percent(outcome.top_probability)}")
    return map_tile(outcome.own_map if own_class else outcome.map, backdrop, style, lines, side=_SIDE)


def runs_grid(diagnosis: Diagnosis, style: Style, own_class: bool = True, most: int = 12) -> Grid:
    """Pictures of the first `most` runs, each at its own top class or, without `own_class`, at the fixed class."""
    runs = diagnosis.variance.runs[: min(most, PICTURED_RUNS)]
    tiles = [_run_tile(diagnosis, run, style, own_class, at) for at, run in enumerate(runs)]
    return Grid(rows=tiled(tiles, _PER_ROW), legend=legend(style))


def before_and_after(diagnosis: Diagnosis, style: Style) -> list[Block]:
    """A row of runs as they came, and under it a row with every cause held, both at the fixed class.

    If no cause was found, there is only the first row.
    """
    variance, label = diagnosis.variance, diagnosis.label
    count = min(_PER_ROW, len(variance.runs))
    # The last runs are the fresh processes, and may be the only ones that differ.
    chosen = [*range(count - 1), len(variance.runs) - 1]
    # A run with an input of its own can be drawn only if that input was kept as a picture.
    runs = [at for at in chosen if at < PICTURED_RUNS or not variance.runs[at].input_alone]
    before = [_run_tile(diagnosis, variance.runs[at], style, False, at) for at in runs]
    photo = photo_tile(diagnosis.study.photo, _SIDE)
    rows = tiled([photo, *before], _PER_ROW + 1, f"As given: {variance.fixed_class}")
    if diagnosis.remaining:
        after = [map_tile(values, diagnosis.backdrop, style, [], side=_SIDE) for values in diagnosis.after[:count]]
        rows += tiled([photo, *after], _PER_ROW + 1, f"With every cause held: {diagnosis.remaining}")
    what = f"{METHODS[diagnosis.method].title} for “{label}” at {diagnosis.layer}."
    held = " Holding a cause proves it. Only the fix makes the map mean something." if diagnosis.remaining else ""
    return [Grid(rows=rows), Text(text=what + held, tone="help")]


def spread_maps(diagnosis: Diagnosis, style: Style) -> Grid:
    """Pictures of the runs' mean map, and of the standard deviation at each position."""
    deviation, plain = diagnosis.variance.deviation_map, style.model_copy(update={"signed": False})

    def tile(values: Array, lines: list[str], scale: float) -> Tile:
        return map_tile(values, diagnosis.backdrop, plain, lines, scale)

    mean = tile(diagnosis.variance.mean_map, ["Mean of the runs", "each over its own peak; 0 to 1"], 1)
    spread = tile(deviation, ["Deviation per pixel", f"0 to 0.5; largest {deviation.max():.2g}; 0 is good"], 0.5)
    return Grid(rows=tiled([mean, spread], 3))


def variance_charts(diagnosis: Diagnosis, colour: int) -> Charts:
    """Three charts: how alike the pairs of runs are, the same by layer, and the range of each channel's weight."""
    variance = diagnosis.variance
    pairs = [
        histogram(variance.similarities(), colour, "fixed class", (-1, 1)),
        histogram(variance.similarities(own_class=True), None, "own top class", (-1, 1)),
    ]
    spreads = list(variance.by_layer.values())
    low, high = zip(*(spread.interval for spread in spreads), strict=True)
    layers = Series(
        shape="points",
        x=list(variance.by_layer),
        y=[spread.mean_r for spread in spreads],
        low=list(low),
        high=list(high),
        colour=colour,
    )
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
    charts = [
        Chart(title="Similarity of pairs of runs", x_title="r", y_title="pairs", series=pairs),
        Chart(title="By layer", y_title="mean r", series=[layers], y_range=(min(-0.1, *low), 1.05)),
        Chart(title=flips, x_title="channels, by percentile", y_title="mean and range", series=[ranges]),
    ]
    return Charts(charts=list(charts), per_row=3, help="A stable map has r = 1 in every pair and layer, and no flips.")


def variance_sentences(variance: Variance) -> list[str]:
    """Sentences on how far the maps differ, and why some of them look alike. There are none if the map repeats."""
    if not (variance.fixed_class.visible or variance.own_class.visible):
        return []
    said = [f"At one fixed {'class' if variance.top_classes else 'target'}: {variance.fixed_class}."]
    if (classes := len(set(variance.top_classes))) > 1:
        chances = [run.natural.top_probability for run in variance.runs]
        low, high = min(chances), max(chances)
        said.append(
            f"The top class flips too: {classes} different ones in {len(variance.runs)} runs, at {low:.1%} to "
            f"{high:.1%}. At each run's own top class: {variance.own_class}."
        )
    if (
        variance.top_classes
        and variance.same_features
        and variance.sign_flips > variance.channels / 2
        and variance.fixed_class.mean_r < ALIKE
    ):
        signed = variance.similarities(signed=True)
        said.append(
            f"Why some look alike: every run mixes the same feature maps with new weights ({variance.sign_flips} of "
            f"{variance.channels} channels change sign), and those maps span only about {variance.effective_rank:.0f} "
            f"directions. Random mixes of so few should spread in r by {variance.effective_rank**-0.5:.2f}; these "
            f"spread by {signed.std():.2f}. Taking the top class also favours the features that are present, so "
            f"{(variance.similarities(own_class=True) > ALIKE).mean():.0%} of pairs then pass r = {ALIKE} by chance."
        )
    elif variance.same_features:
        said.append("The feature maps are the same in every run. Only the weights that mix them change.")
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
        *(Text(text=said) for said in variance_sentences(variance)),
        runs_grid(diagnosis, style),
        spread_maps(diagnosis, style),
        variance_charts(diagnosis, colour),
        Table(columns=["Across the runs", ""], rows=rows),
    ]


def proof_blocks(diagnosis: Diagnosis, style: Style, twin: Diagnosis | None = None) -> list[Block]:
    """The case for a verdict: each factor's status, the runs before and after holding the causes, and the fixes."""
    pictures = before_and_after(diagnosis, style) + (twin_blocks(twin, style) if twin else [])
    return [Chain(stages=diagnosis.stages), *pictures, *findings_and_notes(diagnosis)]


def diagnosis_section(diagnosis: Diagnosis, style: Style, colour: int = 0, twin: Diagnosis | None = None) -> Section:
    """The report's section on a recipe's diagnosis. The runs are shown in detail only if the map is not stable."""
    variance = diagnosis.variance
    blocks = proof_blocks(diagnosis, style, twin)
    if not diagnosis.stable:
        blocks += [heading("The runs, each at its own top class"), *variance_details(diagnosis, style, colour)]
    question, image = diagnosis.study.question, diagnosis.study.photo.name
    facts = {
        "Score": question.score,
        f"Diagnosis of {diagnosis.name}": f"{len(variance.runs)} runs, seed {question.seed}",
    }
    return Section(
        title=f"Does the heatmap of {diagnosis.name} repeat?",
        subject=f"{diagnosis.name} on {image}",
        summary=f"{diagnosis.name} was run {len(variance.runs)} times on {image}. {diagnosis.verdict}",
        findings=[diagnosis.verdict, *_proof_sentences(diagnosis)],
        blocks=blocks,
        facts=image_facts(diagnosis.study.photo) | facts,
        models=[found.record for found in (diagnosis, twin) if found],
    )


def _proof_sentences(diagnosis: Diagnosis) -> list[str]:
    """How alike the maps are before and after holding the causes, in words. Empty if there is no cause."""
    if diagnosis.remaining is None:
        return []
    variance, held = diagnosis.variance, "the causes" if len(diagnosis.causes) > 1 else "the cause"
    before = variance.fixed_class if variance.fixed_class.visible else variance.own_class
    after = f"still differ (r = {diagnosis.remaining.mean_r:.2f})" if diagnosis.remaining.visible else "are the same"
    return [
        f"Over {before.runs} runs on one image, its heatmaps correlate by r = {before.mean_r:.3f} on average, where 1 "
        f"would be identical. With {held} held fixed they {after}."
    ]


def script_section(conclusion: Conclusion) -> Section:
    """The report's section on a script's diagnosis, which has no maps to show."""
    blocks: list[Block] = [Chain(stages=conclusion.stages), *findings_and_notes(conclusion)]
    summary = f"{conclusion.name} was launched several times. {conclusion.verdict}"
    return Section(
        title=f"Does {conclusion.name} repeat?", summary=summary, findings=[conclusion.verdict], blocks=blocks
    )


def twin_blocks(twin: Diagnosis, style: Style) -> list[Block]:
    """Pictures of a healthy twin's runs, to set beside an example's."""
    tiles = [_run_tile(twin, run, style, True, at) for at, run in enumerate(twin.variance.runs[:_PER_ROW])]
    tiles.insert(0, photo_tile(twin.study.photo, _SIDE))
    return [Grid(rows=tiled(tiles, _PER_ROW + 1, f"The same trunk with its trained head: {twin.variance.own_class}"))]
