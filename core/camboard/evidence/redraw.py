"""Makes the same cells again with one thing changed, which is how the sanity and sensitivity tests work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from camboard.data.targets import Target
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.explain.method_cells import cells_of
from camboard.models.inputs.model_input import ModelInput
from camboard.models.interventions import OtherWeights, Weights
from camboard.similarity import correlation
from camboard.util.arrays import Array
from camboard.util.progress import Progress


@dataclass(frozen=True)
class Redraw:
    """Makes one model's cells again when it is called, for another input, target or set of weights.

    `cells` must be all of that model's cells for one class. The cache is never used, since the weights may not be the
    model's own.
    """

    explainer: Explainer
    cells: Sequence[Cell]
    seed: int
    progress: Progress

    def __call__(
        self, model_input: ModelInput | None = None, target: Target | None = None, weights: Weights | None = None
    ) -> list[Cell]:
        """The new cells, in the order of `cells`. Whatever is not given stays as it was."""
        layers = list(self.cells[0].capture.activations or self.explainer.structure.stages)
        methods = list(dict.fromkeys(cell.method for cell in self.cells))
        model = self.explainer.model.under(OtherWeights(weights)) if weights else self.explainer.model
        explainer = Explainer(model, model_input or self.explainer.input)
        return list(cells_of(explainer, layers, methods, [target or self.cells[0].target], self.seed, self.progress))


def likeness(first: Array, second: Array) -> float:
    """How alike two maps of one shape look: the correlation of their positive parts, from -1 to 1.

    It is 0 if either is blank or flat, so a map that vanishes counts as having changed.
    """
    return float(np.nan_to_num(correlation(np.maximum(first, 0), np.maximum(second, 0))))
