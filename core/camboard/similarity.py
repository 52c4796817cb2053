"""How alike two maps are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from camboard.data.geometry import project
from camboard.explain.cell import Cell
from camboard.util.arrays import Array

COMMON_SIZE = (56, 56)
HOTTEST_SHARE = 0.2


def displayed(values: Array) -> Array:
    """The map as it is drawn: its positive part over its peak."""
    positive = np.maximum(values, 0)
    return positive / (np.nanmax(positive) or 1)


def correlation(first: Array, second: Array) -> float:
    """Pearson's r where both are defined; NaN if either is flat there."""
    both = np.isfinite(first) & np.isfinite(second)
    a, b = first[both].astype(np.float64), second[both].astype(np.float64)
    if a.size < 2 or np.ptp(a) <= 1e-6 * np.abs(a).max() or np.ptp(b) <= 1e-6 * np.abs(b).max():
        return float("nan")
    a, b = a - a.mean(), b - b.mean()
    return float(np.clip((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum()), -1, 1))


def rank_correlation(first: Array, second: Array) -> float:
    both = np.isfinite(first) & np.isfinite(second)
    if np.isnan(correlation(first, second)):
        return float("nan")
    return correlation(_ranks(first[both]), _ranks(second[both]))


def _ranks(values: Array) -> Array:
    """Ties share their mean rank, which matters: much of a map is exactly zero."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[group]


def overlap(first: Array, second: Array) -> float:
    """Intersection over union of the two maps' hottest fifths."""
    both = np.isfinite(first) & np.isfinite(second)
    if not both.any():
        return float("nan")
    a, b = ((v >= np.quantile(v, 1 - HOTTEST_SHARE)) & (v > 0) for v in (first[both], second[both]))
    return float((a & b).sum() / (a | b).sum()) if a.any() and b.any() else float("nan")


def concentration(values: Array) -> float:
    """The share of a map's positive mass in its hottest fifth: 0.2 for an even map, 1 for a tight one."""
    ordered = np.sort(np.maximum(values[np.isfinite(values)], 0))[::-1]
    return (
        float(ordered[: round(len(ordered) * HOTTEST_SHARE)].sum() / ordered.sum()) if ordered.any() else float("nan")
    )


def on_photo(cell: Cell, size: tuple[int, int] = COMMON_SIZE) -> Array | None:
    """The cell's map in the frame that all models share; None if it is blank or cannot be placed."""
    return None if cell.note or cell.frame is None else project(displayed(cell.map), cell.frame, size)


@dataclass(frozen=True)
class Agreement:
    cells: list[Cell]
    rank_correlation: Array
    overlap: Array
    left_out: list[Cell]

    @property
    def pairs(self) -> list[tuple[float, int, int]]:
        """The rank correlation of each pair that has one, with the positions of its two cells."""
        return [(r, a, b) for (a, b), r in np.ndenumerate(self.rank_correlation) if a < b and np.isfinite(r)]


def agreement(cells: Sequence[Cell]) -> Agreement:
    placed = {cell: values for cell in cells if (values := on_photo(cell)) is not None}
    maps = list(placed.values())
    matrices = np.ones((2, len(maps), len(maps)))
    for row, column in zip(*np.triu_indices(len(maps), 1), strict=True):
        pair = maps[row], maps[column]
        matrices[:, row, column] = matrices[:, column, row] = rank_correlation(*pair), overlap(*pair)
    return Agreement(list(placed), matrices[0], matrices[1], [cell for cell in cells if cell not in placed])
