"""What comes out of a study: its cells, and what each model saw and predicted."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from camboard.data.labels import Labels
from camboard.data.prediction import Prediction
from camboard.data.targets.objects import detections, segments
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import LAST, Study
from camboard.models.inputs.model_input import ModelInput
from camboard.models.names import short_names
from camboard.models.tracing.structure import ModelStructure
from camboard.util.arrays import Array, digest
from camboard.util.display import ShowsItself, dataframe
from camboard.util.text import counted, listed

if TYPE_CHECKING:
    import pandas as pd


def eval_mode_notice(name: str) -> str:
    """What to say of a model that was left in training mode."""
    return (
        f"{name} was left in training mode, and camboard has run it in eval mode. Your own code gets the same maps "
        "only if it calls model.eval()."
    )


def untrained_notice(name: str, layer: str) -> str:
    """What to say of a model whose last layer was never trained."""
    return (
        f"The last layer of {name} ({layer}) is untrained: it still has the random weights that it was created with. "
        "So its answers and heatmaps are random too, unless the layers before it were trained to suit it."
    )


@dataclass(frozen=True, eq=False)
class ModelRun:
    """What one model was given of one image and what it predicted, which all of those cells share."""

    name: str
    input: ModelInput
    structure: ModelStructure
    labels: Labels
    prediction: Prediction
    record: ModelRecord
    guesses_classes: bool = False  # see `Model.guesses_classes`
    untrained_head: str | None = None  # the name of its last layer, if that was never trained
    left_in_training_mode: bool = False

    def __repr__(self) -> str:
        top = listed(f"{label} {number:.3g}" for label, number in self.top(3))
        return f"<ModelRun of {self.name} on {self.image}: {top or self.prediction.task}>"

    @property
    def image(self) -> str:
        """The name of the image that this run is of, as in `Result.images`."""
        return self.input.photo.name

    def top(self, count: int = 5, as_classes: bool = False) -> list[tuple[str, float]]:
        """The first `count` things in the output, each with its number. An embedding has none.

        They are the likeliest classes or boxes with their probabilities, the largest segments with their shares of the
        input, or a regression's values. Outputs that are not known to be classes are given as they are, unless they are
        to be read `as_classes`.
        """
        prediction, title = self.prediction, self.labels.title
        match prediction.task:
            case "classification":
                numbers = prediction.outputs if self.guesses_classes and not as_classes else prediction.probabilities
                return [(title(index), float(numbers[index])) for index in prediction.top(count)]
            case "detection":
                return [(box.title(self.labels), box.probability(prediction)) for box in detections(prediction, count)]
            case "segmentation":
                return [(title(index), share) for index, share in self.areas()[:count]]
            case "regression":
                return [(title(index), float(value)) for index, value in enumerate(prediction.vector[:count])]
        return []

    def areas(self) -> list[tuple[int, float]]:
        """Each class that a segmenter found, with its share of the input, the largest first."""
        shares = enumerate(segments(self.prediction).mean((1, 2)).tolist())
        return sorted(((index, share) for index, share in shares if share), key=lambda pair: -pair[1])


@dataclass(eq=False, repr=False)
class Result(ShowsItself):
    """The heatmaps of a study, as `camboard.compare` returns them. `cell` picks one out.

    `cells` are ordered by model, then image, then class, then layer from shallow to deep, and then method.
    """

    study: Study
    cells: list[Cell] = field(default_factory=list)
    model_runs: list[ModelRun] = field(default_factory=list)  # for each model that worked, one per image
    failures: dict[str, str] = field(default_factory=dict)  # by model name, why it has no cells
    notices: list[str] = field(default_factory=list)  # what a reader must know to compare the cells fairly

    def __repr__(self) -> str:
        lines = [f"<Result: {counted(len(self.cells), 'map')} of {listed(self.images)}>"]
        lines.append(f"  models: {listed(self.short_names[name] for name in self.runs)}")
        for axis, field_name in {"layers": "layer", "methods": "method", "targets": "label"}.items():
            lines.append(f"  {axis}: {listed(dict.fromkeys(getattr(cell, field_name) for cell in self.cells))}")
        if self.failures:
            lines.append(f"  failed: {listed(self.failures)}; see .failures")
        if self.notices:
            more = f" ({len(self.notices) - 1} more in .notices)" if len(self.notices) > 1 else ""
            lines.append(f"  {self.notices[0]}{more}")
        return "\n".join(lines)

    @property
    def images(self) -> list[str]:
        """The names of the images, in order."""
        return [photo.name for photo in self.study.photos]

    @property
    def short_names(self) -> dict[str, str]:
        """Each model's short name by its full one. They are in the study's order, with those that failed."""
        return short_names(recipe.name for recipe in self.study.recipes)

    @property
    def runs(self) -> dict[str, ModelRun]:
        """What each working model made of the first image, by the model's name. `of_image` leads to the others."""
        return {run.name: run for run in self.model_runs if run.image == self.study.photos[0].name}

    @property
    def records(self) -> list[ModelRecord]:
        """What each working model's cells were made from."""
        records = []
        for name, first in self.runs.items():
            inputs = [run.record.input for run in self.model_runs if run.name == name]
            records.append(replace(first.record, input=digest(inputs)) if inputs[1:] and inputs[0] else first.record)
        return records

    @property
    def heatmaps(self) -> Array:
        """Every cell's `heatmap` as (cells, height, width). Raises InputError if the images differ in size."""
        if len({photo.image.size for photo in self.study.photos}) > 1:
            raise InputError("The images differ in size, so their maps make no one array. Use each cell's `heatmap`.")
        return np.stack([cell.heatmap for cell in self.cells])

    def of_image(self, image: str | int) -> "Result":
        """The part of the result that is about one image, given by its name or its index."""
        at = self._index_of(image)
        name = self.study.photos[at].name
        cells, runs = [c for c in self.cells if c.image == name], [r for r in self.model_runs if r.image == name]
        return replace(self, study=self.study.of_image(at), cells=cells, model_runs=runs)

    def cell(
        self,
        model: str | None = None,
        layer: Any = None,
        method: str | None = None,
        class_index: int | None = None,
        image: str | int | None = None,
    ) -> Cell:
        """Finds the cell with this model, layer, method, class and image. Raises InputError if there is none.

        A model may go by its short name, a layer by its module or "last", and an image by its index. Whatever is left
        out matches anything. If several cells fit, it gives the first model's, for the first image, at its deepest
        layer.
        """
        full_name = next((name for name, short in self.short_names.items() if short == model), model)
        is_last = layer == LAST and all(cell.layer != LAST for cell in self.cells)
        if layer is not None and not isinstance(layer, str):
            owners = {recipe.name: name for recipe in self.study.recipes if (name := recipe.name_of(layer))}
            full_name = full_name or next(iter(owners), None)
            layer = owners.get(full_name or "", f"a {type(layer).__name__}")
        wanted: dict[str, object] = {
            "model": full_name,
            "layer": None if is_last else layer,
            "method": method,
            "class_index": class_index,
        }
        wanted["image"] = None if image is None else self.images[self._index_of(image)]
        given = {key: value for key, value in wanted.items() if value is not None}
        found = [cell for cell in self.cells if all(getattr(cell, key) == value for key, value in given.items())]
        if not found:
            raise InputError(f"No cell has {', '.join(f'{key}={value!r}' for key, value in given.items())}.")
        return min((cell for cell in found if cell.input is found[0].input), key=lambda cell: cell.depth)

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each cell, in the order of `cells`, with the columns of cells.csv."""
        return dataframe([cell.as_row() for cell in self.cells])

    def _index_of(self, image: str | int) -> int:
        names = self.images
        if isinstance(image, Integral) and -len(names) <= image < len(names):
            return int(image)
        parts = PurePath(str(image)).parts  # It may be the path that was given.
        for name in (str(image), "/".join(parts[-2:]), *parts[-1:]):
            if name in names:
                return names.index(name)
        raise InputError(f"There is no image {image!r}. The images are {listed(names)}.")
