"""What each kind of result shows of itself in a notebook. Importing this module is what turns that on."""

from collections.abc import Sequence

from camboard.channel_meaning import ChannelMeaning
from camboard.evidence.assessment import Evidence
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.blocks import Block, Grid, Text
from camboard.report.formats.replay import Replay, replay_section
from camboard.report.render.html import blocks_html
from camboard.report.sections import channels, comparison, evidence, stability, tiles, verdict
from camboard.report.style import Style
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.script.diagnosis import ScriptDiagnosis
from camboard.util.display import notebook_html

_MOST_CELLS = 48  # a notebook stores its outputs, so a larger result shows only its first images


def _html(sentences: Sequence[str], blocks: Sequence[Block]) -> str:
    return blocks_html([Text(text=" ".join(sentences)), *blocks])


@notebook_html.register
def _result(result: Result) -> str:
    images = result.images[: max(1, _MOST_CELLS * len(result.images) // len(result.cells))]
    cells = sorted((cell for cell in result.cells if cell.image in images), key=lambda cell: cell.depth)[:_MOST_CELLS]
    shown = [cell for cell in result.cells if cell in cells]
    blocks = [*tiles.cell_grids(shown, Style(), result.short_names), *comparison.cautions(result)]
    if len(shown) < len(result.cells):
        rest = f"These are {len(shown)} of the {len(result.cells)} maps. camboard.figure and camboard.save give all."
        blocks.append(Text(text=rest, tone="help"))
    return _html(comparison.findings(result), blocks)


@notebook_html.register
def _cell(cell: Cell) -> str:
    pictures = [tiles.photo_tile(cell.photo), tiles.cell_tile(cell, Style(), name_method=True)]
    return blocks_html([Grid(rows=tiles.tiled(pictures, 3, cell.model), legend=tiles.legend(Style()))])


@notebook_html.register
def _channel(channel: ChannelMeaning) -> str:
    return _html([channels.meaning_sentence(channel)], channels.meaning_blocks(channel, Style(), "that were given"))


@notebook_html.register
def _evidence(found: Evidence) -> str:
    ranked: list[Block] = (
        [evidence.best_maps(found, Style()), *evidence.rankings(found, Style())] if found.ranked else []
    )
    return _html(evidence.findings(found), [*ranked, *evidence.untested(found)])


@notebook_html.register
def _diagnosis(diagnosis: Diagnosis) -> str:
    return _html([diagnosis.headline], stability.diagnosis_blocks(diagnosis, Style()))


@notebook_html.register
def _script_diagnosis(diagnosis: ScriptDiagnosis) -> str:
    return _html([diagnosis.headline], verdict.script_blocks(diagnosis))


@notebook_html.register
def _replay(replay: Replay) -> str:
    section = replay_section(replay)
    return _html(section.findings, section.blocks)
