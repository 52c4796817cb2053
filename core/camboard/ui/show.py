"""Draws text and blocks on a page. Users' text goes through the report's escaping templates, never Markdown."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import streamlit as st

from camboard.report.blocks import Block, Chain, Charts, Grid, Matrix, Table, Text, Tile
from camboard.report.render.html import fragment
from camboard.report.render.interactive import chart_figure, matrix_figure
from camboard.ui.session import current_session

PLOT_CONFIG = {"displayModeBar": False}
_MOST_UNSCROLLED = 12  # rows of a table
_MARK_STYLES = {"pass": "background-color: #00997733", "fail": "background-color: #cc331144; font-weight: bold"}


def text(words: str, tone: str = "plain") -> None:
    """Draws plain text in one of the tones of parts.css. A recipe at its end is set as code, to be copied."""
    message, marker, code = words.partition("\n\n# recipe.py")
    st.html(fragment("text", message, tone))
    if marker:
        st.code(marker.strip() + code)


def messages(place: str) -> None:
    """Draws what callbacks have left for this place."""
    with st.container():
        for at, words, tone in dict.fromkeys(current_session().messages):
            if at == place:
                text(words, tone)


def title(words: str, colour: int | None = None) -> None:
    """Draws a small title. `colour` is a model's place in the study, and adds a dot in that model's colour."""
    st.html(fragment("title", words, colour))


def literal(words: str) -> str:
    """The text with all its punctuation escaped, for the few places where Streamlit takes only Markdown."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", words)


def tile(shown: Tile) -> None:
    """Draws one picture with its caption."""
    st.image(shown.image, width="stretch", output_format="PNG", alt=", ".join(shown.lines) or "heatmap")
    st.html(fragment("caption", shown))


def grid(block: Grid, openers: Mapping[tuple[int, int], Callable[[], None]] | None = None, key: str = "") -> None:
    """Draws a grid of pictures. Each of the `openers`, by row and column, is called by a button on that picture.

    `key` must differ between the grids on one page that have openers.
    """
    with st.container(gap="xxsmall"):
        if block.columns or block.legend:
            st.html(fragment("grid_head", block, block.width))
        for at, row in enumerate(block.rows):
            if row.title:
                st.html(fragment("title", row.title, row.colour, row.model))
            for place, (column, shown) in enumerate(
                zip(st.columns(block.width, gap="xsmall"), row.tiles, strict=False)
            ):
                if shown:
                    opener, name = (openers or {}).get((at, place)), f"{key}{at}-{place}"
                    with column.container(gap="xxsmall", key=f"tile-{name}" if opener else None):
                        if opener and st.button(":material/open_in_full:", key=f"open-{name}", help="Open"):
                            opener()
                        tile(shown)
            st.space("xxsmall")


def blocks(shown: Iterable[Block], key: str) -> None:
    """Draws the blocks in order. `key` must differ between the calls on one page, since two charts may be equal."""
    for at, block in enumerate(shown):
        if isinstance(block, Text):
            if block.tone == "code":
                st.code(block.text, wrap_lines=True)
            else:
                text(block.text, block.tone)
        elif isinstance(block, Grid):
            grid(block)
        elif isinstance(block, Chain):
            st.html(fragment("chain", block.stages))
        else:
            _figure(block, f"{key}-{at}")


def _figure(block: Table | Charts | Matrix, key: str) -> None:
    """Draws a table, a matrix or a set of charts, with its title and its help."""
    if not isinstance(block, Charts) and block.title:
        title(block.title)
    if isinstance(block, Table):
        st.html(fragment("table", block))
    elif isinstance(block, Matrix):
        st.plotly_chart(matrix_figure(block), key=key, config=PLOT_CONFIG)
    else:
        if block.shared_key[1:]:
            st.html(fragment("key", block.shared_key))
        for at, chart in enumerate(block.charts):
            if at % block.per_row == 0:
                columns = st.columns(block.per_row, gap="medium")
            if chart:
                with columns[at % block.per_row].container(gap="xxsmall"):
                    text(chart.title, "column")
                    st.plotly_chart(chart_figure(chart), key=f"{key}-{at}", config=PLOT_CONFIG)
                    if chart.series[1:] and not block.shared_key:
                        st.html(fragment("key", chart.series))
    if block.help:
        text(block.help, "help")


def sortable(table: Table, key: str, **selecting: Any) -> None:
    """Draws a table that scrolls and sorts. `selecting` are `st.dataframe`'s arguments for ticking rows."""
    data = {name: [row[at] for row in table.rows] for at, name in enumerate(table.columns)}
    formats = {name: st.column_config.NumberColumn(format="%.3g") for name in data if isinstance(data[name][0], float)}
    shown: Any = data
    if table.marks:
        import pandas as pd  # only here, since the first page would wait for the import

        colours = [[_MARK_STYLES.get(own.get(name, ""), "color: #8888") for name in data] for own in table.marks]
        styles = pd.DataFrame(colours, columns=table.columns).assign(**{table.columns[0]: ""})
        shown = pd.DataFrame(data).style.apply(lambda _: styles, axis=None)
    height: Any = "content" if len(table.rows) <= _MOST_UNSCROLLED else 330
    st.dataframe(shown, height=height, hide_index=True, column_config=formats, key=key, **selecting)
    if table.help:
        text(table.help, "help")
