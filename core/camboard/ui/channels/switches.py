"""The Channels page's controls for leaving channels out of a map."""

from camboard.explain.cell import Cell
from camboard.report.blocks import Table
from camboard.ui import show
from camboard.ui.session import current_session
from camboard.ui.widgets import tied
from camboard.workspace.store import new_id


def ticked_channels(cell: Cell, table: Table) -> list[int]:
    """Draws the table of a cell's channels, and gives the numbers of those that are ticked.

    The ticks belong to the channels of that model's layer, so they stay when another image or class reorders the rows.
    """
    session = current_session()
    model = next(model for model, name in session.names.items() if name == cell.model)
    name, channels = f"channels.off-{new_id(model, cell.layer)[:6]}", [str(row[0]) for row in table.rows]
    ticked = set((session.picked(name) or "").split(","))
    rows = [at for at, channel in enumerate(channels) if channel in ticked]

    def store(new_rows: list[int]) -> None:
        session.pick(name, [",".join(channels[at] for at in new_rows)] if new_rows else [])

    ties = tied(name, rows, store, channels, lambda event: sorted(event["selection"]["rows"]))
    show.sortable(table, ties["key"], on_select=ties["on_change"], selection_default={"selection": {"rows": rows}})
    return [int(channels[at]) for at in rows]
