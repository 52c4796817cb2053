"""Sets the models' maps of one image against one another, for the table."""

import itertools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from camboard.explain.cell import NO_EVIDENCE, Cell
from camboard.similarity import COMMON_SIZE, correlation, rank_correlation
from camboard.util.arrays import Array

ROUNDING = 0.05  # of a map's peak; half precision moves a map by less, and the eye does not see it


class Compared(NamedTuple):
    """The map that stands for one row when the models are compared."""

    question: Hashable  # what it answers; only maps that answer the same are compared
    cell: Cell
    values: Array | None  # on the photo; None if it is blank or has no place there
    names_classes: bool  # whether its model does


def agreement_columns(compared: Mapping[Cell, Compared]) -> dict[Cell, dict[str, float]]:
    """For each row's cell, its agreement with the other models, and its agreement with the first and its gap to it."""
    columns: dict[Cell, dict[str, float]] = {cell: {} for cell in compared}
    alike: dict[Cell, list[float]] = {}
    for (cell, ours), (other, theirs) in itertools.combinations(compared.items(), 2):
        if cell.model == other.model or ours.question != theirs.question:
            continue
        found = np.nan if ours.values is None or theirs.values is None else rank_correlation(ours.values, theirs.values)
        for one in (cell, other) if np.isfinite(found) else ():
            alike.setdefault(one, []).append(found)
        if cell.model == next(iter(compared)).model and (gap := _gap(ours, theirs)) is not None:
            # A blank or flat map has no ranks. It agrees fully with its like, and not at all with any other.
            agreement = float(gap <= ROUNDING)
            if np.isfinite(found):  # Ranks hardly notice a small new hot spot, such as one on a tag.
                assert ours.values is not None
                assert theirs.values is not None
                agreement = min(found, correlation(ours.values, theirs.values))
            columns[other] = {"agreement_with_first": agreement, "gap_to_first": gap}
    return {
        cell: own | ({"agreement": float(np.mean(alike[cell]))} if cell in alike else {})
        for cell, own in columns.items()
    }


def _gap(ours: Compared, theirs: Compared) -> float | None:
    """The largest difference between the two maps as drawn. It is None unless they share method and target."""
    by_index = not (ours.names_classes and theirs.names_classes) and ours.cell.class_index is not None
    targets = {one.cell.class_index if by_index else one.cell.label for one in (ours, theirs)}
    # Any other blank, such as one for want of a gradient, says nothing about where the model looks.
    blank = np.zeros(COMMON_SIZE)
    first, second = (blank if one.cell.note == NO_EVIDENCE else one.values for one in (ours, theirs))
    if first is None or second is None or len(targets) > 1 or ours.cell.method != theirs.cell.method:
        return None
    return float(np.nan_to_num(np.abs(first - second)).max())
