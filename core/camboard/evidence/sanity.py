"""Does a map depend on what the model learnt, and on the class?"""

from collections.abc import Iterator, Sequence

import numpy as np

from camboard.evidence.redraw import Redraw, likeness
from camboard.explain.cell import Cell
from camboard.explain.explainer import Subject
from camboard.models.runtime.inspection import modules_by_stage, swapped
from camboard.util.arrays import Array


def randomisation(subject: Subject, cells: Sequence[Cell], redraw: Redraw) -> Iterator[tuple[str, list[float]]]:
    """Shuffles the kernels from the head down, one stage more each time; gives each map's likeness to its old self."""
    backbone = subject.backbone
    stages = [subject.survey[name] for name in subject.survey.stages]
    weights, generator = backbone.runner.weights(), np.random.default_rng(0)
    shuffled: dict[tuple[str, str], Array] = {}
    for name, modules in reversed(modules_by_stage(backbone, subject.input.planes, stages).items()):
        # A shuffle keeps each kernel's scale, so the signal neither dies nor explodes.
        kernels = {key: array for key, array in weights.items() if key[0] in modules and array.ndim > 1}
        if kernels:
            shuffled |= {key: generator.permuted(array) for key, array in kernels.items()}
            with swapped(backbone.runner, shuffled):
                redrawn = redraw(subject.input)
            yield name, [likeness(cell.map, new.map) for cell, new in zip(cells, redrawn, strict=True)]


def class_likeness(subject: Subject, cells: Sequence[Cell], redraw: Redraw) -> list[float]:
    """Each map's likeness to the map of the least likely other class."""
    order = np.argsort(subject.prediction.logits).tolist()
    redrawn = redraw(subject.input, next(c for c in order if c != cells[0].class_index))
    return [likeness(cell.map, new.map) for cell, new in zip(cells, redrawn, strict=True)]
