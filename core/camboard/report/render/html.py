"""Renders a report as one HTML file, with no script and nothing to fetch. Pages use parts of the same templates."""

import functools
import math
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from camboard.report.blocks import Block, Report
from camboard.report.render.heatmap import palette
from camboard.report.render.static import chart_svg, matrix_svg
from camboard.report.style import Colours, colour_of
from camboard.stability.findings import FACTORS
from camboard.version import __version__

_CHART_ROW_INCHES = 9.6  # the width that the charts in one row share


@functools.cache
def _environment() -> jinja2.Environment:
    """The Jinja environment for templates/, which escapes all text, with the functions that the templates call."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("camboard.report.render"), autoescape=True, trim_blocks=True
    )
    environment.globals |= {
        # The SVG can be trusted as markup, since matplotlib escapes the text in it.
        "chart_svg": lambda chart, per_row: Markup(chart_svg(chart, _CHART_ROW_INCHES / per_row)),
        "matrix_svg": lambda matrix: Markup(matrix_svg(matrix)),
        "colour_of": colour_of,
        "gradient": _gradient,
        "number": _number,
        "factor_titles": FACTORS,
        "version": __version__,
    }
    return environment


def report_html(report: Report) -> str:
    """The whole report as an HTML page. A fact or a model that several sections share is listed once."""
    facts = {(name, value): None for section in report.sections for name, value in section.facts.items()}
    models = {repr(model): model for section in report.sections for model in section.models}
    return _environment().get_template("report.html").render(report=report, facts=facts, models=models.values())


def blocks_html(blocks: Sequence[Block]) -> str:
    """The blocks with their styles, to stand within another program's page, such as a notebook."""
    return f'{fragment("styles")}<div class="cb-blocks cb-inline">{fragment("blocks", blocks)}</div>'


def fragment(macro: str, *arguments: object) -> str:
    """The HTML of one macro in templates/parts.html, so that a page can show a part just as the report does."""
    return str(getattr(_environment().get_template("parts.html").module, macro)(*arguments))


def _gradient(colour_map: str | Colours) -> str:
    """A CSS gradient through 16 of the colour map's colours, for a legend."""
    stops = (f"rgb({red} {green} {blue})" for red, green, blue in palette(colour_map)[::17])
    return f"linear-gradient(90deg, {', '.join(stops)})"


def _number(value: object, decimals: int) -> object:
    """A table's entry as it is shown: a float is rounded, and a missing or non-finite value becomes a dash."""
    if isinstance(value, float):
        return f"{value:z.{decimals}f}" if math.isfinite(value) else "–"
    return "–" if value is None else value
