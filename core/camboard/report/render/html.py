"""Renders a report as one HTML file, with no script and nothing to fetch. Pages use parts of the same templates."""

import datetime
import functools
import math
from collections.abc import Sequence

import jinja2

from camboard.explain.provenance import ModelRecord
from camboard.report.blocks import Block, Report
from camboard.report.render.charts import is_histogram, matrix_colours, plot_of
from camboard.report.render.heatmap import palette
from camboard.report.style import Colours, colour_of
from camboard.stability.findings import FACTORS
from camboard.util.text import listed
from camboard.version import __version__


@functools.cache
def _environment() -> jinja2.Environment:
    """The Jinja environment for templates/, which escapes all text, with the functions that the templates call."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("camboard.report.render"), autoescape=True, trim_blocks=True
    )
    environment.globals |= {
        "plot_of": plot_of,
        "is_histogram": is_histogram,
        "matrix_colours": matrix_colours,
        "colour_of": colour_of,
        "gradient": _gradient,
        "number": _number,
        "factor_titles": FACTORS,
        "version": __version__,
    }
    return environment


def report_html(report: Report) -> str:
    """The whole report as an HTML page. A fact or a model that several sections share is listed once."""
    today = datetime.date.today()
    facts: dict[tuple[str, str], list[int]] = {}
    models: dict[tuple[str, str | None], dict[str, list[int]]] = {}
    for number, section in enumerate(report.sections, 1):
        for fact in section.facts.items():
            facts.setdefault(fact, []).append(number)
        for model in section.models:
            for line in _provenance_lines(model):
                models.setdefault((model.name, model.weights), {}).setdefault(line, []).append(number)

    def in_parts(numbers: list[int], of: int) -> str:
        own = list(map(str, dict.fromkeys(numbers)))
        return "" if len(own) == of else f" ({'parts' if own[1:] else 'part'} {listed(own, len(own))})"

    def model_lines(lines: dict[str, list[int]]) -> list[str]:
        used = {number for numbers in lines.values() for number in numbers}
        where = in_parts(sorted(used), len(report.sections)).strip(" ()")
        return [*([f"In {where}."] if where else []), *(line + in_parts(own, len(used)) for line, own in lines.items())]

    template = _environment().get_template("report.html")
    return template.render(
        report=report,
        date=report.date or f"{today.day} {today:%B %Y}",
        summary=report.summary or report.drafted_summary,
        facts={fact: in_parts(numbers, len(report.sections)) for fact, numbers in facts.items()},
        models={model: model_lines(lines) for model, lines in models.items()},
    )


def _provenance_lines(model: ModelRecord) -> list[str]:
    spec = [model.spec] if model.spec and model.spec != model.name else []
    versions = ", ".join(f"{name} {number}" for name, number in model.versions.items())
    ran = [f"Labels: {model.labels}.", f"Device: {model.device}; {versions}."] if versions else []
    return [*spec, f"Input: {model.preprocessing}.", *ran]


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
