"""The same cells again, under other conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.models.runtime.inputs import ModelInput
from camboard.similarity import correlation
from camboard.util.arrays import Array
from camboard.util.progress import Progress


@dataclass(frozen=True)
class Redraw:
    """`cells` are all of one model's cells for one class. The cache is never used: the weights may be others."""

    explainer: Explainer
    cells: Sequence[Cell]
    seed: int
    progress: Progress

    def __call__(self, model_input: ModelInput, class_index: int | None = None) -> list[Cell]:
        layers = list(dict.fromkeys(cell.layer for cell in self.cells))
        methods = list(dict.fromkeys(cell.method for cell in self.cells))
        classes = [self.cells[0].class_index if class_index is None else class_index]
        explainer = Explainer(self.explainer.model, model_input, self.explainer.score)
        return list(explainer.cells(layers, methods, classes, self.seed, self.progress))


def likeness(first: Array, second: Array) -> float:
    """r between two maps as they are drawn; 0 when one has gone blank."""
    return float(np.nan_to_num(correlation(np.maximum(first, 0), np.maximum(second, 0))))
