"""What comes out of a study: its cells, and what each model saw and predicted."""

from dataclasses import dataclass, field

from camboard.data.labels import Labels
from camboard.data.prediction import Prediction
from camboard.data.targets.objects import detections, segments
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import Study
from camboard.models.inputs import ModelInput
from camboard.models.tracing.structure import ModelStructure


@dataclass(frozen=True, eq=False)
class ModelRun:
    """What one model was given and what it predicted, which all of its cells share."""

    name: str
    input: ModelInput
    structure: ModelStructure
    labels: Labels
    prediction: Prediction
    record: ModelRecord

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The first `count` things in the output, each with its number. An embedding has none.

        They are the likeliest classes or boxes with their probabilities, the largest segments with their shares of the
        input, or a regression's values.
        """
        prediction, title = self.prediction, self.labels.title
        match prediction.task:
            case "classification":
                chances = prediction.probabilities
                return [(title(index), float(chances[index])) for index in prediction.top(count)]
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


@dataclass(eq=False)
class Result:
    """The heatmaps of a study, as `camboard.compare` returns them. `cell` picks one out.

    `cells` are ordered by model, then class, then layer from shallow to deep, and then method.
    """

    study: Study
    cells: list[Cell] = field(default_factory=list)
    runs: dict[str, ModelRun] = field(default_factory=dict)  # by name, for each model that worked
    failures: dict[str, str] = field(default_factory=dict)  # by model name, why it has no cells
    notices: list[str] = field(default_factory=list)  # what a reader must know to compare the cells fairly

    @property
    def records(self) -> list[ModelRecord]:
        """What each working model's cells were made from."""
        return [run.record for run in self.runs.values()]

    def cell(
        self,
        model: str | None = None,
        layer: str | None = None,
        method: str | None = None,
        class_index: int | None = None,
    ) -> Cell:
        """Finds the cell with this model, layer, method and class. Raises InputError if there is none.

        Whatever is left out matches anything. If several cells fit, it gives the first model's, at its deepest layer.
        """
        wanted = {"model": model, "layer": layer, "method": method, "class_index": class_index}
        given = {key: value for key, value in wanted.items() if value is not None}
        found = [cell for cell in self.cells if all(getattr(cell, key) == value for key, value in given.items())]
        if not found:
            raise InputError(f"No cell has {', '.join(f'{key}={value!r}' for key, value in given.items())}.")
        return min((cell for cell in found if cell.model == found[0].model), key=lambda cell: cell.depth)
