"""Shows a batch's results: the distributions of its measures, mean maps, and the images that models disagree on.

Each `view` here comes from `Dataset.view`. It has a row per image and model, for one layer, method and class.
"""

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from camboard.batch.dataset import (
    MEASURES,
    Dataset,
    disagreements,
    image_changes,
    mean_interval,
    mean_maps,
    same_prediction_share,
)
from camboard.batch.listing import NOT_AN_IMAGE
from camboard.data.geometry import WHOLE
from camboard.data.images import png_bytes
from camboard.errors import InputError
from camboard.explain.provenance import ModelRecord
from camboard.models.names import short_names
from camboard.report.blocks import (
    Block,
    Chart,
    Charts,
    Grid,
    GridRow,
    Legend,
    Row,
    Section,
    Table,
    Text,
    Tile,
    heading,
    warning,
)
from camboard.report.render.arrangement import MOST_COLUMNS
from camboard.report.sections.charts import histogram
from camboard.report.sections.tiles import map_tile, tiled
from camboard.report.style import Style
from camboard.util.text import listed

PER_ROW = MOST_COLUMNS  # of the images and of the classes that are shown
_MOST_LISTED = 30
MEAN_HELP = "A hot corner or edge that all of a class share points to a watermark or another shortcut."
MEASURE_HELP = (
    "Agreement is the rank correlation with the other models' maps; 1 is the same places. Concentration is the share "
    "of a map in its hottest fifth; 0.2 is even, and higher is more focused. Probability is the explained class's. "
    "Faithfulness, when asked for, is better when higher. Brackets hold 95% bootstrap intervals over the images."
)


def _measures(view: pd.DataFrame) -> list[str]:
    """The names of the measures that have a value for at least one image."""
    return [name for name in MEASURES if view[name].notna().any()]


def summary(dataset: Dataset, view: pd.DataFrame) -> Table:
    """A row per model, with its numbers of images and blank maps, and each measure's mean and 95% interval."""
    names = [*_measures(view), *(name for name in ("correct", "drop", "increase") if view[name].notna().any())]
    if "value" in view and view["probability"].isna().any():
        names.append("value")
    rows: list[Row] = []
    for model in dataset.models:
        own = view[view["model"] == model]
        found = [mean_interval(own[name].to_numpy(float, na_value=np.nan)) for name in names]
        texts = [f"{mean:.2f} [{low:.2f}, {high:.2f}]" if np.isfinite(mean) else None for mean, low, high in found]
        # A mean may cover fewer images than the row has, as when only some are in labelled folders.
        counts = [int(own[name].notna().sum()) for name in names]
        texts = [f"{text} of {n}" if text and n < len(own) else text for text, n in zip(texts, counts, strict=True)]
        rows.append([model, len(own), int(own["note"].notna().sum()), *texts])
    return Table(columns=["Model", "Images", "Blank", *map(str.capitalize, names)], rows=rows, help=MEASURE_HELP)


def distributions(dataset: Dataset, view: pd.DataFrame) -> Charts:
    """A histogram of each measure over the images. Several models are drawn as lines, so that none hides another."""
    charts: list[Chart | None] = []
    bins = 10 if len(view) < 300 else 20
    for name in _measures(view):
        span = (-1 if name in ("agreement", "faithfulness") else 0, 1)
        series = [
            histogram(view.loc[view["model"] == model, name].to_numpy(float), at, model, span, bins)
            for at, model in enumerate(dataset.models)
        ]
        lines = [one.model_copy(update={"shape": "line"}) for one in series] if len(series) > 1 else series
        charts.append(Chart(title=name.capitalize(), y_title="images", series=lines))
    return Charts(charts=charts, per_row=max(2, len(charts)))


def class_maps(dataset: Dataset, view: pd.DataFrame, style: Style, labels: list[str] | None = None) -> Grid:
    """Each model's mean map for each class in `labels`, by default for the classes with the most images."""
    means = mean_maps(view)
    labels = labels or common_classes(view)[:PER_ROW]
    plain = style.model_copy(update={"view": "heatmap", "signed": False})
    blank = Image.new("RGB", (3, 2)), WHOLE  # a mean map has no photo, so this only gives the picture its proportions

    def tile(label: str, model: str) -> Tile | None:
        values, count = means.get((label, model), (None, 0))
        if values is None:
            return None
        return map_tile(values, blank, plain, [label, f"{count} images"], scale=1, side=240)

    padding = [None] * (PER_ROW - len(labels))
    rows = [
        GridRow(title=model, colour=at, tiles=[*(tile(label, model) for label in labels), *padding])
        for at, model in enumerate(dataset.models)
    ]
    return Grid(rows=rows, legend=Legend(colour_map=plain.colour_map, low="0", high="1"))


def common_classes(view: pd.DataFrame) -> list[str]:
    """The classes, most common first. An image's class is its subfolder's name, or else the class explained."""
    return [str(label) for label in view["label"].fillna(view["class_label"]).value_counts().index]


def disagreement_tiles(dataset: Dataset, view: pd.DataFrame, count: int = PER_ROW) -> dict[str, Tile]:
    """Pictures of the `count` images on which the models' maps agree least, by image name."""
    tiles = {}
    for name, agreement, predictions in disagreements(view).head(count).itertuples():
        try:
            picture, note = dataset.photo(name).preview, None
        except (KeyError, InputError):
            picture, note = Image.new("RGB", (3, 2), "gray"), "The image is not on this machine."
        lines = [name, f"agreement {agreement:.2f}", predictions]
        tiles[name] = Tile(image=png_bytes(ImageOps.pad(picture, (300, 200), color="#8a8f98")), lines=lines, note=note)
    return tiles


def findings(dataset: Dataset, view: pd.DataFrame) -> list[str]:
    """The finding on the whole folder, and then what it leaves out or rests on."""
    log, said = dataset.log, _agreement_finding(dataset, view)
    if log.failures:
        said.append(f"{listed(log.failures)} could not be run.")
    if log.skipped:
        total = len(log.skipped) + dataset.table["image"].nunique()
        said.append(f"Left out: {len(log.skipped)} of the {total} files. skipped.csv gives each one's reason.")
    return [*said, *log.notices]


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


def _agreement_finding(dataset: Dataset, view: pd.DataFrame) -> list[str]:
    """How often the models predict the same class, and how far their maps agree."""
    images = disagreements(view)
    said = f"{view['image'].nunique()} images from {dataset.settings.folder}"
    if images.empty:
        return [f"These are the results for {said}."]
    mean, low, high = mean_interval(images["agreement"].to_numpy(float))
    classifiers = view["prediction_label"].notna().all()
    same = (
        f"the models predict the same class for {same_prediction_share(view):.0%}, and their" if classifiers else "the"
    )
    return [
        f"Over {said}, {same} maps agree with a mean rank "
        f"correlation of {mean:.2f} (95% interval {low:.2f} to {high:.2f})."
    ]


def dataset_section(dataset: Dataset, view: pd.DataFrame, style: Style, labels: list[str] | None = None) -> Section:
    """The report's section on a batch. `labels` are as for `class_maps`."""
    blocks: list[Block] = [summary(dataset, view), distributions(dataset, view)]
    if tiles := disagreement_tiles(dataset, view):
        blocks += [heading("Where the models disagree most"), Grid(rows=tiled(list(tiles.values()), PER_ROW))]
    blocks += [
        heading("Mean map per class"),
        class_maps(dataset, view, style, labels),
        Text(text=MEAN_HELP, tone="help"),
    ]
    blocks += log_blocks(dataset)
    settings = dataset.settings
    made = zip(settings.models, settings.weights, settings.preprocessing, strict=True)
    # A batch does not record its labels, its device or the libraries' versions.
    records = [ModelRecord(model.name, weights, None, how, "", "", {}, model.spec) for model, weights, how in made]
    said, models = findings(dataset, view), listed(short_names(dataset.models).values(), 8)
    return Section(
        title=f"Over {settings.folder}",
        subject=f"{models} on {view['image'].nunique()} images",
        summary=f"For {models}: {said[0]}",
        findings=said,
        blocks=blocks,
        models=records,
    )
