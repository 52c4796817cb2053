"""How cells are laid out in a grid, and which share a scale."""

import camboard
from camboard.report.render.arrangement import arrange, shared_scales
from camboard.report.sections.tiles import cell_grids
from camboard.report.style import Style
from tests.helpers.nets import RESNET, tiny


def test_the_grid_shows_each_photo_and_names_every_model(photos):
    result = camboard.compare(photos[:2], {f"m{at}": tiny() for at in range(7)}, "last")
    grids = cell_grids(result.cells, Style(), result.short_names)
    assert [grid.columns for grid in grids] == [["Image", "m0", "m1", "m2", "m3"], ["Image", "m4", "m5", "m6"]]
    assert [[row.tiles[0].lines for row in grid.rows] for grid in grids] == [[["image 1"], ["image 2"]]] * 2
    for rows in ("auto", "image", "model", "class"):
        for columns in ("auto", "image", "model", "layer"):
            panels = arrange(result.cells, Style(rows=rows, columns=columns), result.short_names)
            placed = [cell for panel in panels for row in panel.rows for cell in row.cells]
            assert sorted(map(id, placed)) == sorted(map(id, result.cells))


def test_a_scale_is_shared_within_a_method(photos):
    result = camboard.compare(photos[:2], tiny(), "last", ["gradcam", "eigencam"], classes=1)
    peaks = {
        method: max(cell.peak for cell in result.cells if cell.method == method) for method in ("gradcam", "eigencam")
    }
    assert shared_scales(result.cells, Style(shared_scale=True)) == peaks
    assert peaks["eigencam"] > 10 * peaks["gradcam"]


def test_grid_columns_align_from_the_deepest(photo):
    result = camboard.compare(photo, [RESNET, tiny()], methods=["gradcam", "layercam"])
    [panel] = arrange([cell for cell in result.cells if cell.method == "gradcam"], Style(), result.short_names)
    assert [cell and cell.layer for cell in panel.rows[1].cells] == [None, None, "relu(inner)", "deep"]
    [turned] = arrange(result.cells, Style(rows="layer", columns="method"), result.short_names)
    assert [column.text for column in turned.columns] == ["Grad-CAM", "LayerCAM"]
    assert sorted(id(cell) for row in turned.rows for cell in row.cells) == sorted(map(id, result.cells))
