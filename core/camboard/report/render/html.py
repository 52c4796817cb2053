"""A report as one HTML file, with no script and nothing to fetch."""

import functools
import math

import jinja2
from markupsafe import Markup

from camboard.report.blocks import Report
from camboard.report.render.heatmap import palette
from camboard.report.render.static import chart_svg, matrix_svg
from camboard.report.style import colour_of
from camboard.stability.findings import FACTORS
from camboard.version import __version__


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("camboard.report.render"), autoescape=True, trim_blocks=True
    )
    environment.globals |= {
        "chart_svg": lambda chart, per_row: Markup(chart_svg(chart, 9.6 / per_row)),  # matplotlib escapes its text
        "matrix_svg": lambda matrix: Markup(matrix_svg(matrix)),
        "colour_of": colour_of,
        "gradient": _gradient,
        "number": _number,
        "stage_titles": FACTORS,
        "version": __version__,
    }
    return environment


def report_html(report: Report) -> str:
    facts = {(name, value): None for section in report.sections for name, value in section.facts.items()}
    models = {repr(model): model for section in report.sections for model in section.models}
    return _environment().get_template("report.html").render(report=report, facts=facts, models=models.values())


def fragment(macro: str, *arguments: object) -> str:
    """One of the report's parts, for a page to show the same."""
    return str(getattr(_environment().get_template("parts.html").module, macro)(*arguments))


def _gradient(colour_map: str) -> str:
    stops = (f"rgb({red} {green} {blue})" for red, green, blue in palette(colour_map)[::17])
    return f"linear-gradient(90deg, {', '.join(stops)})"


def _number(value: object, decimals: int) -> object:
    if isinstance(value, float):
        return f"{value:z.{decimals}f}" if math.isfinite(value) else "–"
    return "–" if value is None else value
