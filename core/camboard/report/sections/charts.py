"""Turns numbers into series for charts."""

import numpy as np

from camboard.report.blocks import Series
from camboard.util.arrays import Array


def histogram(
    values: Array, colour: int | None, name: str = "", span: tuple[float, float] | None = None, bins: int = 30
) -> Series:
    """A histogram of the finite values, as bars. Without a `span` it is centred on zero, so that both signs show."""
    values = values[np.isfinite(values)].astype(np.float64)
    reach = float(np.abs(values).max(initial=0)) or 1.0
    counts, edges = np.histogram(values, bins, span or (-reach, reach))
    return Series(name=name, x=((edges[:-1] + edges[1:]) / 2).tolist(), y=counts.tolist(), colour=colour)
