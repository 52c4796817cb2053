"""One model at a glance: what it is given, what it predicts, and its layers."""

from camboard.data.images import png_bytes
from camboard.explain.result import Result
from camboard.report.blocks import Block, Grid, Row, Section, Table, Tile
from camboard.report.sections.comparison import preprocessing, section_of, top_classes
from camboard.report.sections.tiles import cell_tile, tiled
from camboard.report.style import Style


def trial(result: Result, style: Style) -> list[Block]:
    """For a result of one model."""
    cell = result.cell()
    shape = " × ".join(map(str, cell.input.tensor.shape))
    seen = Tile(image=png_bytes(cell.input.picture), lines=["What the model is given", shape])
    return [Grid(rows=tiled([seen, cell_tile(cell, style)], 3)), top_classes(result), preprocessing(result)]


def layer_table(result: Result, stages_only: bool = False) -> Table:
    structure = next(iter(result.runs.values())).structure
    rows: list[Row] = [
        [layer.name, layer.kind, *layer.shape, "stage" * (layer.name in structure.stages)]
        for layer in structure.layers
        if layer.name in structure.stages or not stages_only
    ]
    meaning = "Only outputs that are laid out over the image are listed. Stages are what Compare shows by default."
    return Table(columns=["Layer", "Kind", "Channels", "Height", "Width", "Default"], rows=rows, help=meaning)


def model_section(result: Result, style: Style) -> Section:
    blocks = [*trial(result, style), layer_table(result, stages_only=True)]
    return section_of(result, f"The model {result.cells[0].model}", [], blocks)
