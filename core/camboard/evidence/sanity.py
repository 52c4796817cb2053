"""Does a map depend on what the model learnt, and on the class?"""

from collections.abc import Iterator, Sequence

import numpy as np

from camboard.evidence.redraw import Redraw, likeness
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.models.runtime.inspection import modules_by_stage, swapped
from camboard.util.arrays import Array


def randomisation(explainer: Explainer, cells: Sequence[Cell], redraw: Redraw) -> Iterator[tuple[str, list[float]]]:
    """Shuffles the kernels from the head down, one stage more each time; gives each map's likeness to its old self."""
    model = explainer.model
    stages = [explainer.structure[name] for name in explainer.structure.stages]
    weights, generator = model.backend.weights(), np.random.default_rng(0)
    shuffled: dict[tuple[str, str], Array] = {}
    for name, modules in reversed(modules_by_stage(model, explainer.input.tensor, stages).items()):
        # A shuffle keeps each kernel's scale, so the signal neither dies nor explodes.
        matrices = {key: array for key, array in weights.items() if key[0] in modules and array.ndim > 1}
        if matrices:
            shuffled |= {key: generator.permuted(array) for key, array in matrices.items()}
            with swapped(model.backend, shuffled):
                redrawn = redraw(explainer.input)
            yield name, [likeness(cell.map, new.map) for cell, new in zip(cells, redrawn, strict=True)]


def class_likeness(explainer: Explainer, cells: Sequence[Cell], redraw: Redraw) -> list[float]:
    """Each map's likeness to the map of the least likely other class."""
    order = np.argsort(explainer.prediction.logits).tolist()
    redrawn = redraw(explainer.input, next(c for c in order if c != cells[0].class_index))
    return [likeness(cell.map, new.map) for cell, new in zip(cells, redrawn, strict=True)]
