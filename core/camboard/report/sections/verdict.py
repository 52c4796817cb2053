"""Shows a conclusion about a recipe or a script: what is wrong, what to do, and what was tested."""

from camboard.data.images import png_bytes
from camboard.report.blocks import Block, Chain, Grid, Section, Text, Tile, heading, warning
from camboard.report.sections.tiles import tiled
from camboard.stability.conclusion import Conclusion
from camboard.stability.script.diagnosis import ScriptDiagnosis

_PER_ROW = 4


def fix_blocks(conclusion: Conclusion, shared: bool = True) -> list[Block]:
    """What follows the headline: for each finding, why it moves the map, and then its fix. A report is `shared`."""
    findings = conclusion.causes + conclusion.warnings
    blocks: list[Block] = []
    for number, finding in enumerate(findings, 1):
        if len(findings) > 1:  # the headline has only counted them
            blocks.append(heading(f"{number}. {finding.what}"))
        blocks += [Text(text=finding.why), heading("What to do")]
        blocks += [Text(text=finding.advice)] if finding.advice else []
        blocks.append(Text(text=finding.shared_fix if shared else finding.fix, tone="code"))
    return blocks


def tested_blocks(conclusion: Conclusion) -> list[Block]:
    """The status of each step of a run, how each finding was shown, and what could not be tested."""
    shown = [
        Text(text=f"{'Proved by experiment' if one.proved else 'Observed, not proved'}: {one.evidence}", tone="help")
        for one in conclusion.causes + conclusion.warnings
    ]
    meaning = Text(text="Each box is one step of a run, judged while the other steps stay the same.", tone="help")
    chain = Chain(stages=conclusion.stages)
    return [heading("What was tested"), chain, meaning, *shown, *map(warning, conclusion.notes)]


def script_blocks(diagnosis: ScriptDiagnosis) -> list[Block]:
    """All that follows the headline of a script's diagnosis, with the heatmap of each launch if one was seen."""
    tiles = [Tile(image=png_bytes(one.image), lines=[f"launch {one.launch}", one.source]) for one in diagnosis.pictures]
    pictures: list[Block] = [heading("The heatmap of each launch"), Grid(rows=tiled(tiles, _PER_ROW))] if tiles else []
    return [*fix_blocks(diagnosis), *pictures, *tested_blocks(diagnosis)]


def script_section(diagnosis: ScriptDiagnosis) -> Section:
    """The report's section on a script's diagnosis."""
    return Section(
        title=f"Does the heatmap of {diagnosis.name} repeat?",
        subject=diagnosis.name,
        summary=f"{diagnosis.name} was run several times. {diagnosis.summary}",
        findings=[diagnosis.headline],
        blocks=script_blocks(diagnosis),
    )
