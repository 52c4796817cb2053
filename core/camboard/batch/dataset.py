"""Reads a finished batch back from its folder, and summarises its table."""

import base64
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from camboard.batch.concepts.choices import with_names
from camboard.batch.image_set import ImageSet
from camboard.batch.listing import list_folder, unreadable
from camboard.batch.rows import file_hash
from camboard.batch.schema import MAP_SIDE, BatchLog, BatchSettings, Experiments
from camboard.batch.shortcuts.answers import read_answers
from camboard.batch.splits import ALL, held_out
from camboard.batch.store import BatchStore, read_experiments, read_log, read_settings, read_table
from camboard.data.images import MAX_BYTES, Photo, decode_photo, load_photo
from camboard.models.names import short_names
from camboard.util.arrays import Array
from camboard.util.files import read_bytes
from camboard.util.lazy import cached_property
from camboard.util.text import listed

_SAME_AREA = 1.03  # a ratio


@dataclass(frozen=True, eq=False)
class Dataset:
    """A finished batch: its settings, its table with one row per map, and the paths of its images."""

    settings: BatchSettings
    table: pd.DataFrame
    paths: dict[str, Path]  # by image name; empty when the images are not on this machine
    log: BatchLog
    experiments: Experiments
    source: ImageSet | None = None  # where the images came from, while the program that ran the batch still has it
    photos: dict[str, Photo] = field(default_factory=dict)  # by name, if they are kept in memory
    out: Path | None = None  # the folder that it was read from
    shown_split: str | None = None  # one that a page looks at, which is not thereby said to be held out
    history: pd.DataFrame | None = None  # in a recording of a training, the rows of all steps; `table` has one step's

    def __repr__(self) -> str:
        return f"<Dataset {self.settings.folder}: {len(self.table)} rows of {listed(self.models)}>"

    @property
    def models(self) -> list[str]:
        """The names of the batch's models, in the order in which they were given."""
        return [model.name for model in self.settings.models]

    @cached_property
    def short_names(self) -> dict[str, str]:
        """Each model's short name by its full one, in order."""
        if self.steps:
            return {model: f"{model} at step {self.step}" for model in self.models}
        return short_names(self.models)

    @cached_property
    def steps(self) -> list[int]:
        """The steps of a recording, in order. Any other batch has none."""
        return [] if self.history is None else sorted(map(int, self.history["step"].unique()))

    @property
    def step(self) -> int:
        """The step of a recording that its `table` is of."""
        return int(self.table["step"].iloc[0])

    def at_step(self, step: int) -> "Dataset":
        """The same recording, with the table of one of its `steps`."""
        assert self.history is not None
        return replace(self, table=self.history[self.history["step"] == step])

    def has_changed(self, name: str) -> bool:
        """Whether an image's file is no longer the one that its rows were made of, as far as that is known."""
        stored = list(self.table.loc[self.table["image"] == name, "file_hash"].dropna())
        return bool(stored) and name in self.paths and file_hash(read_bytes(self.paths[name], MAX_BYTES)) not in stored

    def photo(self, name: str) -> Photo:
        """One of the batch's images, under the window that the batch gave it. Raises KeyError if it is not at hand."""
        if name in self.photos:
            return self.photos[name]
        if name in self.log.photos:
            return decode_photo(base64.b64decode(self.log.photos[name]), name)
        if self.source and (item := next(self.source.read([name], {}), None)):
            return item.photo()
        photo = load_photo(self.paths[name])
        if not photo.raw or not self.log.window:
            return photo
        return photo.with_window(self.settings.window or photo.raw.value_range.window_beside(self.log.window))

    @cached_property
    def leading_method(self) -> str | None:
        """The method that the summary is about. See `Question.leading_method`."""
        drawn = self.table.loc[self.table["note"].isna(), ["method", "model"]].drop_duplicates()
        return self.settings.question.leading_method(drawn.itertuples(index=False))

    @cached_property
    def splits(self) -> list[str]:
        """The names of its images' splits, if they have any."""
        return list(self.table["split"].dropna().unique())

    @cached_property
    def split(self) -> str | None:
        """The split that its figures are about: the user's choice, or else the held-out one. None means all images."""
        if chosen := next((one for one in (self.shown_split, self.settings.split) if one in (ALL, *self.splits)), None):
            return chosen if chosen in self.splits else None
        # A competition's test images have no labels, or lie in one folder such as "unknown".
        classes = self.table.groupby("split")["label"].nunique()
        labelled = list(classes.index[classes >= min(2, classes.max())])
        return held_out(labelled) or next(iter(labelled), None)

    @property
    def lost(self) -> dict[str, str]:
        """The images of the `split` that could not be read or run, each with its reason."""
        splits, skipped = self.log.skipped_splits, unreadable(self.log.skipped)
        return {name: why for name, why in skipped.items() if splits.get(name, self.split) == self.split}

    def with_followed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Adds the map to follow from one version of a model to the next, as `followed` and `followed_label`.

        Where a model errs it is that of the true class, so that a new answer does not pass for a new explanation.
        """
        of_label = rows["label_map"].notna() & (not self.settings.question.asked)
        return rows.assign(
            followed=rows["map"].mask(of_label, rows["label_map"]),
            followed_label=rows["class_label"].mask(of_label, rows["label_title"]),
        )

    def with_split(self, split: str, is_held_out: bool) -> "Dataset":
        """The same batch, by another of its `splits`."""
        settings = self.settings.model_copy(update={"split": split if is_held_out else None})
        return replace(self, settings=settings, shown_split=split)

    def view(self, depth: int = 0, method: str | None = None, class_slot: int = 0, whole: bool = False) -> pd.DataFrame:
        """The table's rows for one depth, method and class, which leaves one row per image and model.

        By default those are each model's deepest layer, the `leading_method` and the first class. Only the images of
        the `split` are in it, unless the `whole` folder is asked for.
        """
        table, method = self.table, method or self.leading_method
        kept = (table["depth"] == depth) & (table["class_slot"] == class_slot)
        kept &= table["method"] == method if method else True
        return table[kept & (table["split"] == self.split) if self.split and not whole else kept]


def on_equal_terms(dataset: Dataset, view: pd.DataFrame) -> pd.DataFrame:
    """Blanks the scores against masks wherever they would favour one model.

    That is so for an image that the models crop differently. It is so too in a batch of an earlier release, in which
    all models explain the first one's top class: a model with another answer has a map of a class that it does not see.
    """
    unequal = cropped_unlike(view)
    if not dataset.settings.question.classes:
        follows_another = view["prediction"].notna() & view["class"].ne(view["prediction"])
        unequal |= follows_another.groupby(view["image"]).transform("any")
    return view.assign(**{column: view[column].mask(unequal) for column in ("on_object", "pointing")})


def cropped_unlike(view: pd.DataFrame) -> "pd.Series[bool]":
    """For each row, whether the object fills more of what one model saw than of another's, which raises its share."""
    areas = view["object_area"].astype(float).groupby(view["image"])
    return areas.transform("max") > _SAME_AREA * areas.transform("min")


def read_dataset(out: str | os.PathLike[str]) -> Dataset:
    """Reads the batch that was written to the folder `out`. Raises InputError if it has no finished table."""
    out = Path(out)
    settings, images = read_settings(out), BatchStore(out).images
    table = read_table(out, settings.groups).to_pandas()
    if search := (experiments := read_experiments(out)).search:
        experiments = experiments.model_copy(update={"search": search.answered(read_answers(out))})
    if concepts := experiments.concepts:
        experiments = experiments.model_copy(update={"concepts": with_names(concepts, out)})
    found = Dataset(settings, table, list_folder(images).images if images else {}, read_log(out), experiments, out=out)
    return replace(found, history=table).at_step(table["step"].max()) if table["step"].notna().any() else found


def classes_of(view: pd.DataFrame) -> "pd.Series[str]":
    """Each row's class: its image's subfolder, or else the class that was explained."""
    return view["label"].fillna(view["class_label"])


def narrowed(view: pd.DataFrame, classes: Collection[str], only_wrong: bool) -> pd.DataFrame:
    """Filters a view by image. No `classes` means all, and `only_wrong` keeps the images that any model gets wrong."""
    kept = view["image"].isin(view.loc[classes_of(view).isin(classes), "image"]) if classes else view["image"].notna()
    if only_wrong:
        kept &= view["image"].isin(view.loc[view["correct"].eq(False), "image"])
    return view[kept]


def mean_maps(view: pd.DataFrame) -> dict[tuple[str, str], tuple[Array, int]]:
    """Where each model looks on average for each class, from the rows of a `Dataset.view`.

    Each (class, model) has its mean map, (MAP_SIDE, MAP_SIDE), and the number of images in that mean. The class is the
    one that the maps explain, whatever the images' labels.
    """
    mapped = view[view["map"].notna()]
    groups = mapped.groupby(["class_label", "model"], sort=False)["map"]
    means = {}
    for (label, model), maps in groups:
        stack = np.stack(maps.tolist())
        seen = np.maximum(1, np.isfinite(stack).sum(0))
        means[str(label), str(model)] = (np.nansum(stack, 0) / seen).reshape(MAP_SIDE, MAP_SIDE), len(stack)
    return means


def disagreements(view: pd.DataFrame) -> pd.DataFrame:
    """A row per image, with the models' mean agreement. Other answers come first, and then the least agreement.

    A model that sees nothing of another's answer has a blank map of it, and so no agreement at all.
    """
    images = view.groupby("image", sort=False).agg(
        agreement=("agreement", "mean"), answers=("prediction_label", "nunique")
    )
    images["differs"] = (images["answers"] > 1) & (same_prediction_share(view) is not None)
    images = images[images["differs"] | images["agreement"].notna()]
    return images.sort_values(["differs", "agreement"], ascending=[False, True], kind="stable", na_position="first")


def without_class_names(view: pd.DataFrame) -> list[str]:
    """The classifiers whose classes are only numbered."""
    given = view[["model", "prediction_label"]].drop_duplicates()
    numbered = (
        given["prediction_label"].fillna("").str.fullmatch(r"class \d+").groupby(given["model"], sort=False).all()
    )
    return [str(model) for model, is_numbered in numbered.items() if is_numbered]


def same_prediction_share(view: pd.DataFrame) -> float | None:
    """The share of the images for which all models predict the same label.

    It is None unless all are classifiers, and either all or none of them have names for their classes.
    """
    if view["prediction_label"].isna().any() or 0 < len(without_class_names(view)) < view["model"].nunique():
        return None
    return float((view.groupby("image")["prediction_label"].nunique() == 1).mean())


def image_changes(table: pd.DataFrame) -> Counter[str]:
    """Each thing that was done to images on reading, with the number of images that it was done to."""
    return Counter(change for said in table.drop_duplicates("image")["changes"].dropna() for change in said.split("; "))
