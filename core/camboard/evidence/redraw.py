"""The same cells again, under other conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from camboard.data.targets import Target
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.models.inputs import ModelInput
from camboard.models.interventions import OtherWeights, Weights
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

    def __call__(
        self, model_input: ModelInput | None = None, target: Target | None = None, weights: Weights | None = None
    ) -> list[Cell]:
        """The cells in the same order, for another input, target or set of weights."""
        layers = list(dict.fromkeys(cell.layer for cell in self.cells))
        methods = list(dict.fromkeys(cell.method for cell in self.cells))
        model = self.explainer.model.under(OtherWeights(weights)) if weights else self.explainer.model
        explainer = Explainer(model, model_input or self.explainer.input)
        return list(explainer.cells(layers, methods, [target or self.cells[0].target], self.seed, self.progress))


def likeness(first: Array, second: Array) -> float:
    """r between two maps as they are drawn; 0 when one has gone blank."""
    return float(np.nan_to_num(correlation(np.maximum(first, 0), np.maximum(second, 0))))
