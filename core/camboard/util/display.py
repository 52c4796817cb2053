"""What results need in a notebook: to show themselves, although a higher layer draws them, and to give a table."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@functools.singledispatch
def notebook_html(value: object) -> str | None:
    """A value as HTML for a notebook, or None to show it as text. `report/notebook.py` registers each kind."""
    return None


class ShowsItself:
    """The base of each result that Jupyter draws when it ends a cell."""

    def _repr_html_(self) -> str | None:
        return notebook_html(self)


def dataframe(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    """The rows as a DataFrame. pandas takes a second to import, so that waits until one is asked for."""
    import pandas as pd

    return pd.DataFrame(rows)
