"""The charts of a report, as SVG."""

import re

import pytest

from camboard.report.blocks import Chart, Charts, Matrix, Series
from camboard.report.render.charts import plot_of
from camboard.report.render.html import blocks_html


def test_a_charts_marks_stand_at_their_values():
    line = Series(shape="line", x=[0.0, 5.0, 10.0], y=[0.0, float("nan"), 1.0], name="<b>")
    plot = plot_of(Chart(title="", series=[line], y_range=(0, 1)), 300)
    ticks = {text: at for at, text in plot.x.ticks}
    assert plot.path(line) == f"M{ticks['0']} {plot.y.start}L{ticks['10']} {plot.y.end}"
    assert ticks["5"] == pytest.approx((ticks["0"] + ticks["10"]) / 2, abs=0.1)
    odd = [Series(x=[], y=[]), Series(x=[1.0], y=[float("inf")]), Series(x=["<i>"], y=[0.0], low=[0.0], high=[0.0])]
    charts = Charts(charts=[Chart(title="", series=[one, line]) for one in odd])
    html = blocks_html([charts, Matrix(title="", labels=["<u>"], values=[[float("nan")]])])
    assert not re.search("<[biu]>|nan", html.split("</style>")[1])
