"""Shows one model at a glance: what it is given, what it predicts, and its layers. Each `result` here has one model."""

from camboard.data.images import png_bytes
from camboard.explain.result import Result
from camboard.report.blocks import Block, Grid, Row, Section, Table, Tile, warning
from camboard.report.sections.comparison import input_caveats, preprocessing, section_of
from camboard.report.sections.predictions import prediction_sentences, top_classes
from camboard.report.sections.tiles import cell_tile, tiled
from camboard.report.style import Style


def trial(result: Result, style: Style) -> list[Block]:
    """Blocks that show whether a model is set up rightly: its input, one map, its top classes and its preprocessing."""
    cell = result.cell()
    shape = " × ".join(map(str, cell.input.tensor.shape))
    seen = Tile(image=png_bytes(cell.input.picture), lines=["What the model is given", shape])
    return [
        Grid(rows=tiled([seen, cell_tile(cell, style)], 3)),
        top_classes(result),
        *map(warning, input_caveats(result)),
        preprocessing(result),
    ]


def layer_table(result: Result, stages_only: bool = False) -> Table:
    """The layers that a map can be drawn at, with the shapes of their outputs and with the stages marked."""
    structure = next(iter(result.runs.values())).structure
    rows: list[Row] = [
        [layer.name, layer.kind, *layer.shape, "stage" if layer.name in structure.stages else ""]
        for layer in structure.layers
        if layer.name in structure.stages or not stages_only
    ]
    meaning = "Only outputs that are laid out over the image are listed. Stages are what Compare shows by default."
    return Table(columns=["Layer", "Kind", "Channels", "Height", "Width", "Default"], rows=rows, help=meaning)


def model_section(result: Result, style: Style) -> Section:
    """The report's section on one model: its trial and its stages."""
    blocks = [*trial(result, style), layer_table(result, stages_only=True)]
    return section_of(result, f"The model {result.cells[0].model}", [], blocks, " ".join(prediction_sentences(result)))
