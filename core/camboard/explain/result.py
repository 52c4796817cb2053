"""What came out of a study."""

from dataclasses import dataclass, field

from camboard.data.labels import Labels
from camboard.data.prediction import Prediction
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import Study
from camboard.models.inputs import ModelInput
from camboard.models.tracing.structure import ModelStructure


@dataclass(frozen=True, eq=False)
class ModelRun:
    name: str
    input: ModelInput
    structure: ModelStructure
    labels: Labels
    prediction: Prediction
    record: ModelRecord

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        chances = self.prediction.probabilities
        return [(self.labels.title(index), float(chances[index])) for index in self.prediction.top(count)]


@dataclass(eq=False)
class Result:
    study: Study
    cells: list[Cell] = field(default_factory=list)
    runs: dict[str, ModelRun] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # model -> why it has no cells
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
        """The cell that fits; where several do, the first model's, at its deepest layer."""
        wanted = {"model": model, "layer": layer, "method": method, "class_index": class_index}
        found = [c for c in self.cells if all(v is None or getattr(c, key) == v for key, v in wanted.items())]
        if not found:
            raise InputError(f"No cell has {', '.join(f'{k}={v!r}' for k, v in wanted.items() if v is not None)}.")
        return min((cell for cell in found if cell.model == found[0].model), key=lambda cell: cell.depth)
