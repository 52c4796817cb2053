"""A diagnosis in words, pictures and charts."""

from collections import Counter

import numpy as np

from camboard.methods import METHODS
from camboard.report.blocks import Block, Chain, Chart, Charts, Grid, Row, Section, Series, Table, Text, Tile, heading
from camboard.report.blocks import warning as caution
from camboard.report.render.arrangement import percent
from camboard.report.sections.charts import histogram
from camboard.report.sections.comparison import image_facts
from camboard.report.sections.tiles import legend, map_tile, tiled
from camboard.report.style import Style
from camboard.stability.conclusion import Conclusion
from camboard.stability.findings import FACTORS, Finding
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.reruns import PICTURED_RUNS, Run
from camboard.stability.recipe.variance import Variance
from camboard.util.arrays import Array
from camboard.util.text import listed

ALIKE = 0.5  # the r above which two maps look alike
_SIDE = 240
_PER_ROW = 6
_TITLES = FACTORS | {"untrained": "Seeded but untrained", "batch-statistics": "BatchNorm in training mode"}


def finding_blocks(finding: Finding) -> list[Block]:
    shown = "proved by experiment" if finding.proved else "observed, not proved"
    return [
        heading(f"{_TITLES[finding.kind]} ({shown})"),
        Text(text=f"Where: {listed([*finding.where, *finding.lines], 12)}. {finding.evidence}"),
        Text(text=finding.fix, tone="code"),
    ]


def findings_blocks(conclusion: Conclusion) -> list[Block]:
    found = [block for finding in conclusion.causes + conclusion.warnings for block in finding_blocks(finding)]
    return [*found, *map(caution, conclusion.notes)]


def _run_tile(diagnosis: Diagnosis, run: Run, style: Style, own_class: bool, index: int) -> Tile:
    outcome = run.natural
    backdrop = (run.picture, diagnosis.window) if run.picture else diagnosis.backdrop
    lines = [f"run {index + 1}" + " · new process" * run.fresh_process]
    if own_class:
        lines.append(f"{diagnosis.labels.title(outcome.top_class)} {percent(outcome.top_probability)}")
    return map_tile(outcome.own_map if own_class else outcome.map, backdrop, style, lines, side=_SIDE)


def runs_grid(diagnosis: Diagnosis, style: Style, own_class: bool = True, most: int = 12) -> Grid:
    runs = diagnosis.variance.runs[: min(most, PICTURED_RUNS)]
    tiles = [_run_tile(diagnosis, run, style, own_class, at) for at, run in enumerate(runs)]
    return Grid(rows=tiled(tiles, _PER_ROW), legend=legend(style))


def before_and_after(diagnosis: Diagnosis, style: Style) -> list[Block]:
    """At the fixed class. With no cause there is no after, and the runs stand alone."""
    variance, label = diagnosis.variance, diagnosis.labels.title(diagnosis.class_index)
    count = min(_PER_ROW, len(variance.runs))
    # The last runs are the fresh processes, and may be the only ones that differ.
    chosen = [*range(count - 1), len(variance.runs) - 1]
    runs = [at for at in chosen if at < PICTURED_RUNS or not variance.runs[at].input_alone]
    before = [_run_tile(diagnosis, variance.runs[at], style, False, at) for at in runs]
    rows = tiled(before, _PER_ROW, f"As given: {variance.fixed_class}")
    if diagnosis.remaining:
        after = [map_tile(values, diagnosis.backdrop, style, [], side=_SIDE) for values in diagnosis.after[:count]]
        rows += tiled(after, _PER_ROW, f"With every cause held: {diagnosis.remaining}")
    what = f"{METHODS[diagnosis.method].title} for “{label}” at {diagnosis.layer}."
    held = " Holding a cause proves it. Only the fix makes the map mean something." * bool(diagnosis.remaining)
    return [Grid(rows=rows), Text(text=what + held, tone="help")]


def spread_maps(diagnosis: Diagnosis, style: Style) -> Grid:
    deviation, plain = diagnosis.variance.deviation_map, style.model_copy(update={"signed": False})

    def tile(values: Array, lines: list[str], scale: float) -> Tile:
        return map_tile(values, diagnosis.backdrop, plain, lines, scale)

    mean = tile(diagnosis.variance.mean_map, ["Mean of the runs", "each over its own peak; 0 to 1"], 1)
    spread = tile(deviation, ["Deviation per pixel", f"0 to 0.5; largest {deviation.max():.2g}; 0 is good"], 0.5)
    return Grid(rows=tiled([mean, spread], 3))


def variance_charts(diagnosis: Diagnosis, colour: int) -> Charts:
    variance = diagnosis.variance
    pairs = [
        histogram(variance.similarities(), colour, "fixed class", (-1, 1)),
        histogram(variance.similarities(own_class=True), None, "own top class", (-1, 1)),
    ]
    moves = list(variance.by_layer.values())
    low, high = zip(*(move.interval for move in moves), strict=True)
    layers = Series(
        shape="points",
        x=list(variance.by_layer),
        y=[m.mean_r for m in moves],
        low=list(low),
        high=list(high),
        colour=colour,
    )
    weights = variance.channel_weights[:, np.argsort(variance.channel_weights.mean(0))]
    weights = weights[:, :: -(-weights.shape[1] // 200)]
    spread = Series(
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
        Chart(title=flips, x_title="channels, by percentile", y_title="mean and range", series=[spread]),
    ]
    return Charts(charts=list(charts), per_row=3, help="A stable map has r = 1 in every pair and layer, and no flips.")


def variance_sentences(variance: Variance) -> list[str]:
    """How far the maps differ, and why some of them look alike. Empty for a map that repeats."""
    if not (variance.fixed_class.visible or variance.own_class.visible):
        return []
    said = [f"At one fixed class: {variance.fixed_class}."]
    if (classes := len(set(variance.top_classes))) > 1:
        low, high = (f(run.natural.top_probability for run in variance.runs) for f in (min, max))
        said.append(
            f"The top class flips too: {classes} different ones in {len(variance.runs)} runs, at {low:.1%} to "
            f"{high:.1%}. At each run's own top class: {variance.own_class}."
        )
    if variance.same_features and variance.sign_flips > variance.channels / 2 and variance.fixed_class.mean_r < ALIKE:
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
    variance = diagnosis.variance
    tops = Counter(map(diagnosis.labels.title, variance.top_classes)).most_common()
    changed = [f"{name} ({runs})" for name, runs in variance.changed_modules.items()]
    rows: list[Row] = [
        ["Top classes (runs)", listed((f"{label} ({runs})" for label, runs in tops), 16)],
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
    pictures = before_and_after(diagnosis, style) + (twin_blocks(twin, style) if twin else [])
    return [Chain(stages=diagnosis.stages), *pictures, *findings_blocks(diagnosis)]


def diagnosis_section(diagnosis: Diagnosis, style: Style, colour: int = 0, twin: Diagnosis | None = None) -> Section:
    variance = diagnosis.variance
    blocks = proof_blocks(diagnosis, style, twin)
    if not diagnosis.stable:
        blocks += [heading("The runs, each at its own top class"), *variance_details(diagnosis, style, colour)]
    question = diagnosis.study.question
    facts = {
        "Score": question.score,
        f"Diagnosis of {diagnosis.name}": f"{len(variance.runs)} runs, seed {question.seed}",
    }
    return Section(
        title=f"Does the heatmap of {diagnosis.name} repeat?",
        findings=[f"Model {diagnosis.name}. {diagnosis.verdict}", *_proof(diagnosis)],
        blocks=blocks,
        facts=image_facts(diagnosis.study.photo) | facts,
        models=[found.record for found in (diagnosis, twin) if found],
    )


def _proof(diagnosis: Diagnosis) -> list[str]:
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
    blocks: list[Block] = [Chain(stages=conclusion.stages), *findings_blocks(conclusion)]
    return Section(title=f"Does {conclusion.name} repeat?", findings=[conclusion.verdict], blocks=blocks)


def twin_blocks(twin: Diagnosis, style: Style) -> list[Block]:
    """A healthy relative's runs, to set beside an example's."""
    tiles = [_run_tile(twin, run, style, True, at) for at, run in enumerate(twin.variance.runs[:_PER_ROW])]
    return [Grid(rows=tiled(tiles, _PER_ROW, f"The same trunk with its trained head: {twin.variance.own_class}"))]
