"""Draws charts as interactive Plotly figures, for pages. `charts` lays out the same charts for files."""

import html
import math

import numpy as np
import plotly.graph_objects as go

from camboard.explain.cell import Cell
from camboard.report.blocks import Chart, Matrix, Series
from camboard.report.render.heatmap import picture
from camboard.report.style import Style, colour_of

_MOST_HOVER_POSITIONS = 256  # along each side; a map of higher resolution is sampled
_MOST_ROWS_WITH_NUMBERS = 20  # a larger matrix has no room to print its values
_LARGE_SIDE = 1200  # pixels


def _escaped(text: str) -> str:
    """Text that Plotly will show as it is. Plotly would otherwise read HTML tags in any label."""
    return html.escape(text, quote=False)


def _trace(series: Series) -> go.Bar | go.Scatter:
    colour = colour_of(series.colour)
    places = [_escaped(x) if isinstance(x, str) else x for x in series.x]
    common = {"x": places, "y": series.y, "name": _escaped(series.name)}
    if series.low and series.high:
        above, below = np.subtract(series.high, series.y), np.subtract(series.y, series.low)
        common["error_y"] = {"array": above, "arrayminus": below, "thickness": 1, "width": 0, "color": colour}
    if series.shape == "bars":
        return go.Bar(**common, marker={"color": colour, "line": {"width": 0}})
    line = {"color": colour, "dash": "dot" if series.shape == "dashes" else "solid"}
    return go.Scatter(**common, mode="markers" if series.shape == "points" else "lines", line=line)


def chart_figure(chart: Chart) -> go.Figure:
    """A chart as a Plotly figure. Its title and legend are left out, since long names would crowd out the plot."""
    bars = sum(series.shape == "bars" for series in chart.series)
    categories = any(isinstance(x, str) for series in chart.series for x in series.x[:1])
    numeric_ticks = 4 if bars else 6
    layout = {
        "height": 250 if categories else 200,
        "margin": {"l": 0, "r": 6, "t": 6, "b": 0},
        "xaxis": {
            "title": _escaped(chart.x_title),
            "exponentformat": "e",
            "nticks": 0 if categories else numeric_ticks,  # 0 lets Plotly choose
            "type": "category" if categories else "linear",
        },
        "yaxis": {"title": _escaped(chart.y_title), "range": chart.y_range, "exponentformat": "e"},
        "showlegend": False,
        "barmode": "overlay",
        "bargap": 0.05,
    }
    figure = go.Figure([_trace(series) for series in chart.series], layout)
    return figure.update_traces(opacity=0.65) if bars > 1 else figure


def matrix_figure(matrix: Matrix) -> go.Figure:
    """A matrix as a Plotly figure of coloured squares. Its columns show only the number that each row's label has."""
    count = len(matrix.labels)
    labels = [f"{_escaped(label)} [{at + 1}]" for at, label in enumerate(matrix.labels)]
    heatmap = go.Heatmap(
        z=matrix.values,
        x=[f"[{at + 1}]" for at in range(count)],
        y=labels,
        zmin=matrix.lowest,
        zmax=1,
        colorscale="PRGn" if matrix.lowest < 0 else "Greens",
        texttemplate="%{z:.2f}" if count <= _MOST_ROWS_WITH_NUMBERS else None,
        hovertemplate="%{y} and %{x}: %{z:.2f}<extra></extra>",
        xgap=1,
        ygap=1,
    )
    axes = {"xaxis": {"type": "category"}, "yaxis": {"autorange": "reversed", "type": "category"}}
    size = {"height": min(900, 120 + 30 * count), "margin": {"l": 0, "r": 0, "t": 6, "b": 0}}
    return go.Figure(heatmap, {**size, **axes})


def cell_figure(cell: Cell, style: Style, scale: float | None) -> go.Figure:
    """A cell's picture, large, which shows the map's raw value at the position under the pointer."""
    image = picture(cell, style, scale, _LARGE_SIDE)
    left, top, right, bottom = cell.backdrop[1].grid.box(image.size)
    step = math.ceil(max(cell.map.shape) / _MOST_HOVER_POSITIONS)
    rows, columns = (np.arange(0, side, step) for side in cell.map.shape)
    # An invisible heatmap lies over the picture, only to answer the pointer.
    hover = go.Heatmap(
        z=cell.map[::step, ::step],
        x=left + (columns + 0.5) * (right - left) / cell.map.shape[1],
        y=top + (rows + 0.5) * (bottom - top) / cell.map.shape[0],
        text=[[f"row {row}, column {column}" for column in columns] for row in rows],
        hovertemplate="%{text}<br>%{z:.4g}<extra></extra>",
        opacity=0,
        showscale=False,
    )
    placed = {"source": image, "xref": "x", "yref": "y", "x": 0, "y": 0, "sizex": image.width, "sizey": image.height}
    layout = {
        "images": [placed | {"layer": "below", "sizing": "stretch"}],
        "xaxis": {"visible": False, "range": [0, image.width], "constrain": "domain"},
        "yaxis": {"visible": False, "range": [image.height, 0], "scaleanchor": "x", "constrain": "domain"},
        "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
    }
    return go.Figure(hover, layout)
