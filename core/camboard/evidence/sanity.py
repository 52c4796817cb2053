"""Tests whether a map depends on what the model learnt, and on the class. One that does not explains neither.

The test with random weights follows the cascading randomisation of Adebayo et al., "Sanity Checks for Saliency Maps",
2018, arXiv:1810.03292. Here the weights are shuffled, and not drawn afresh.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from camboard.data.targets import ClassTarget
from camboard.evidence.redraw import Redraw, likeness
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.util.arrays import Array


def randomisation(explainer: Explainer, cells: Sequence[Cell], redraw: Redraw) -> Iterator[tuple[str, list[float]]]:
    """Destroys what the model learnt a stage at a time, from the head down, to see whether the maps change.

    After each step it yields the name of the stage, or "head", and each cell's likeness to its original map. Only
    weight matrices and filters are shuffled, and the model itself is left as it was.
    """
    inspector = explainer.model.inspector
    weights, generator = inspector.weights(), np.random.default_rng(0)
    shuffled: dict[tuple[str, str], Array] = {}
    for name, modules in reversed(inspector.modules_by_stage(explainer.input.values).items()):
        # A shuffle keeps the scale of each layer's weights, so the signal neither dies nor explodes.
        matrices = {key: array for key, array in weights.items() if key[0] in modules and array.ndim > 1}
        if matrices:
            shuffled |= {key: generator.permuted(array) for key, array in matrices.items()}
            redrawn = redraw(weights=shuffled)
            yield name, [likeness(cell.map, new.map) for cell, new in zip(cells, redrawn, strict=True)]


def class_likeness(explainer: Explainer, cells: Sequence[Cell], redraw: Redraw) -> list[float | None]:
    """Each cell's likeness to the map of the least likely other class. Near 1, the map ignores the class.

    It is None for a target that is not one of a classifier's classes.
    """
    if not isinstance(own := cells[0].target, ClassTarget):
        return [None] * len(cells)
    order = np.argsort(explainer.prediction.logits).tolist()
    redrawn = redraw(target=replace(own, index=next(index for index in order if index != own.index)))
    return [likeness(cell.map, new.map) for cell, new in zip(cells, redrawn, strict=True)]
