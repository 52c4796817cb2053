"""Puts a batch's findings, pictures and tables together, for the Dataset page and the report.

Each `view` here comes from `Dataset.view`. It has a row per image and model, for one layer, method and class.
"""

import pandas as pd

from camboard.batch.dataset import Dataset, disagreements, image_changes, same_prediction_share
from camboard.batch.listing import NOT_AN_IMAGE
from camboard.batch.measures import AGREEMENT, ERROR, VALUE, measures_in
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import OWN_LABEL, OWN_TOP
from camboard.methods import METHODS, titles_of
from camboard.options import option
from camboard.report.blocks import Block, Chart, Charts, Row, Section, Table, Text, heading, warning
from camboard.report.sections import changes, choice, concepts, gallery, mistakes, repairs, series, shortcuts, training
from camboard.report.sections.charts import histogram
from camboard.report.style import Style
from camboard.util.files import csv_bytes
from camboard.util.intervals import Estimate
from camboard.util.text import counted, listed

STATISTICS = "More statistics"
DISAGREEMENTS = "Where the models disagree most"
_MOST_LISTED = 30
_MOST_LINES = 6  # in one chart; a longer series has charts of its own
_CLASS_NAMES = {OWN_LABEL: "each image's own label", OWN_TOP: "each model's own top class"}


def target_names(dataset: Dataset) -> list[str]:
    """What each of the batch's class slots explains."""
    table, asked = dataset.table, dataset.settings.question.classes
    names = []
    for slot, titles in table.groupby("class_slot")["class_label"].unique().items():
        own = asked[int(str(slot))] if int(str(slot)) < len(asked) else None
        if own in _CLASS_NAMES:
            names.append(_CLASS_NAMES[str(own)])
        elif len(titles) == 1:
            names.append(f"“{titles[0]}”")
        elif own is not None:
            names.append(str(own))
        else:
            rows = table[table["class_slot"] == slot]
            is_own = (rows["prediction"].isna() | rows["class"].eq(rows["prediction"])).all()
            names.append("each model's own answer" if is_own else "the first model's top answer")
    return names


def question_in_words(dataset: Dataset, view: pd.DataFrame) -> str:
    """Which method, layers and class the view's maps are of."""
    if view.empty:
        return "no maps"
    by_method = []
    for method, rows in view.groupby("method", sort=False):
        layers = rows.groupby("model", sort=False)["layer"].unique()
        pairs = [f"{' or '.join(own)} of {dataset.short_names[str(model)]}" for model, own in layers.items()]
        by_method.append(
            METHODS[str(method)].at(rows["layer"].iloc[0] if rows["layer"].nunique() == 1 else listed(pairs))
        )
    return f"{'; '.join(by_method)}, for {target_names(dataset)[view['class_slot'].iloc[0]]}"


def headline(dataset: Dataset) -> list[str]:
    """The answer: the strongest shortcut and its repair, how good each model is, and which to keep."""
    return [
        *changes.gate_sentences(dataset),
        *shortcuts.proved_sentences(dataset)[:1],
        *repairs.repair_sentences(dataset),
        *training.training_sentences(dataset),
        *mistakes.accuracy_sentences(dataset),
        *choice.choose(dataset).sentences[:1],
    ]


def conclusions(dataset: Dataset) -> list[str]:
    """The `headline`, and then all else that was found. No filter changes these."""
    view = dataset.view()
    return [
        *headline(dataset),
        *changes.change_sentences(dataset),
        *shortcuts.proved_sentences(dataset)[1:],
        *shortcuts.shortcut_sentences(dataset),
        *concepts.sentences(dataset),
        *mistakes.group_sentences(dataset),
        *series.group_sentences(dataset, view),
        *choice.choose(dataset).sentences[1:],
        *choice.object_sentences(dataset, view),
    ]


def leading(dataset: Dataset) -> int:
    """Which of the `conclusions` stands out: the choice among several models, unless there is a gate, or the first."""
    return len(headline(dataset)) - 1 if len(dataset.models) > 1 and dataset.settings.min_agreement is None else 0


def remarks(dataset: Dataset, view: pd.DataFrame) -> list[str]:
    """Sentences to follow the conclusions: the images, the models' agreement, and what was blank or left out."""
    log, said = dataset.log, [_agreement_finding(dataset, view)]
    for (model, method), notes in dataset.table.groupby(["model", "method"], sort=False)["note"]:
        if notes.notna().all():
            title, name = METHODS[str(method)].title, dataset.short_names[str(model)]
            said.append(f"All {title} maps of {name} are blank. {notes.mode()[0]}")
    if others := [f"“{one}”" for one in dataset.splits if dataset.split not in (None, one)]:
        said.append(f"The images in {listed(others)} are not in these figures. {option('split')} chooses others.")
    if dataset.split and (rest := dataset.table.loc[dataset.table["split"].isna(), "image"].nunique()):
        said.append(f"These figures leave out {counted(rest, 'image')} in no split.")
    if log.failures:
        said.append(f"{listed(log.failures)} could not be run.")
    if log.skipped:
        total = len(log.skipped) + dataset.table["image"].nunique()
        said.append(f"Left out: {len(log.skipped)} of the {total} files. skipped.csv gives each one's reason.")
    return [*filter(None, said), *log.notices]


def findings(dataset: Dataset, view: pd.DataFrame) -> list[str]:
    """The conclusions, what the concepts' pictures say, and then the remarks."""
    return [*conclusions(dataset), *concepts.all_sentences(dataset), *remarks(dataset, view)]


def _agreement_finding(dataset: Dataset, view: pd.DataFrame) -> str:
    """How often the models predict the same class, and how far their maps agree."""
    said = f"{counted(view['image'].nunique(), 'image')} from {dataset.settings.folder}"
    if not (found := AGREEMENT.estimate(disagreements(view))):
        return "" if mistakes.scored_models(dataset) else f"These are the results for {said}."
    share = same_prediction_share(view)
    same = "the" if share is None else f"the models predict the same class for {share:.0%}, and their"
    placed = view[view["agreement"].notna()]
    method, differ = titles_of(placed["method"]), (placed.groupby("image")["class_label"].nunique() > 1).any()
    if differ and share is not None and not dataset.settings.question.asked:
        return f"Over {said}, {same} {method} maps of the first model's answer agree {_so_far(found)}."
    mixed = " They do not all explain the same class or target, so they need not agree." if differ else ""
    return f"Over {said}, {same} {method} maps agree {_so_far(found)}.{mixed}"


def _so_far(found: Estimate) -> str:
    return f"with a mean rank correlation of {found.mean:z.2f} (95% interval {found.low:z.2f} to {found.high:z.2f})"


def distributions(dataset: Dataset, view: pd.DataFrame) -> list[Block]:
    """A histogram of each measure over the images. Several models are drawn as lines, so that none hides another."""
    charts: list[Chart | None] = []
    bins = 10 if len(view) < 300 else 20
    for measure in (one for one in measures_in(view) if not one.is_share and one not in (VALUE, ERROR)):
        own = [
            histogram(view.loc[view["model"] == model, measure.column].to_numpy(float), at, name, measure.span, bins)
            for at, (model, name) in enumerate(dataset.short_names.items())
        ]
        lines = [one.model_copy(update={"shape": "line"}) for one in own] if len(own) > 1 else own
        charts.append(Chart(title=measure.title, y_title="images", series=lines))
    return [Charts(charts=charts, per_row=3)] if charts and len(dataset.models) <= _MOST_LINES else []


def log_blocks(dataset: Dataset) -> list[Block]:
    """The models that failed, the files that were left out, and what was done to the images on reading."""
    blocks: list[Block] = [warning(f"{model} failed. {why}") for model, why in dataset.log.failures.items()]
    if skipped := dataset.log.skipped:
        # Images that could not be read matter more than other files, so they come first.
        rows: list[Row] = [[name, skipped[name]] for name in sorted(skipped, key=lambda n: skipped[n] == NOT_AN_IMAGE)]
        more = f"The first {_MOST_LISTED} of {len(rows)} are shown." if len(rows) > _MOST_LISTED else ""
        blocks.append(Table(title="Files left out", columns=["File", "Why"], rows=rows[:_MOST_LISTED], help=more))
    if changes := image_changes(dataset.table):
        rows = [[change, count] for change, count in changes.most_common(_MOST_LISTED)]
        blocks.append(Table(title="Done to the images on reading", columns=["What", "Images"], rows=rows))
    return blocks


def detail_blocks(dataset: Dataset, view: pd.DataFrame, style: Style) -> list[Block]:
    """What follows the mistakes: the metadata's groups, the masks, the series and the log."""
    return [
        *changes.change_blocks(dataset),
        *mistakes.group_tables(dataset, view, gallery.drawn_models(dataset)),
        *gallery.mask_blocks(dataset),
        *gallery.wrong_reason_blocks(dataset, view, style),
        *series.series_blocks(dataset, view, style),
        *log_blocks(dataset),
    ]


def statistics_blocks(dataset: Dataset, view: pd.DataFrame, style: Style) -> list[Block]:
    """What is folded away: each measure with its interval, the histograms, the mean maps and the layers' likeness."""
    return [
        choice.summary(dataset, view),
        *choice.difference_blocks(dataset, choice.all_differences(dataset, dataset.view())),
        *distributions(dataset, view),
        *gallery.class_maps(dataset, view, style),
        *series.layer_blocks(dataset),
        *(concepts.importance_table(own, dataset.short_names[own.model]) for own in concepts.drawn_concepts(dataset)),
    ]


def rows_csv(view: pd.DataFrame) -> bytes:
    """The view's rows for a spreadsheet, without their maps and without the columns that are empty."""
    kept = view.drop(columns=["map", "prediction_map", "label_map"]).dropna(axis=1, how="all").astype(object)
    return csv_bytes([list(kept.columns), *kept.where(kept.notna(), None).itertuples(index=False)])


def dataset_section(dataset: Dataset, view: pd.DataFrame, style: Style, narrowing: str = "") -> Section:
    """The report's section on a batch. `narrowing` says which of its images the view has, if not all."""
    _, grid = gallery.disagreement_grid(dataset, view, style)
    blocks: list[Block] = [warning(narrowing)] if narrowing else []
    blocks += [*training.strip_blocks(dataset, view, style), *training.chart_blocks(dataset)]
    blocks += [block for _, own in shortcuts.shown_suspects(dataset) for block in own]
    blocks += [*repairs.repair_blocks(dataset, style), *mistakes.mistake_blocks(dataset, view, style)]
    blocks += concepts.report_blocks(dataset)
    blocks += [heading(DISAGREEMENTS), grid] if grid else []
    blocks += [*detail_blocks(dataset, view, style), *(Text(text=one, tone="help") for one in remarks(dataset, view))]
    blocks += [Text(text=STATISTICS, tone="fold"), *statistics_blocks(dataset, view, style)]
    settings = dataset.settings
    made = zip(settings.models, settings.weights, settings.preprocessing, strict=True)
    # A batch does not record its labels, its device or the libraries' versions.
    records = [ModelRecord(model.name, weights, None, how, "", "", {}, model.spec) for model, weights, how in made]
    said, models = conclusions(dataset), listed(dataset.short_names.values(), 8)
    images = counted(view["image"].nunique(), "image")
    ran = f"camboard ran {models} on {images} from {settings.folder}."
    return Section(
        title=f"The images in “{settings.folder}”",
        subject=f"{models} on {images}. The maps are {question_in_words(dataset, view)}.",
        summary="\n".join(headline(dataset) or said[:1]) or ran,
        findings=said,
        blocks=blocks,
        models=records,
    )
