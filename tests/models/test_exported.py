"""Models that give only their scores: ONNX files, TorchScript and int8."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import camboard
from camboard import InputError
from camboard.models.loading.spec import uploaded_spec
from camboard.models.recipe import Recipe
from tests.helpers.batches import findings_in, table_in
from tests.helpers.nets import assert_close, tiny, to_tensor
from tests.helpers.squares import BLUE, RED, colour_layers, colour_net, squares

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
EXAMPLE = torch.zeros(1, 3, 32, 32)


def as_onnx(network, path, example=EXAMPLE, **options):
    torch.onnx.export(network.eval(), (example,), path, dynamo=False, input_names=["x"], **options)
    return str(path)


def in_int8(network, calibration):
    quantization = torch.ao.quantization
    model = nn.Sequential(quantization.QuantStub(), *network, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.get_default_qconfig()
    quantization.prepare(model, inplace=True)(calibration)
    return quantization.convert(model)


EXPORTS = {
    "onnx with a fixed batch": lambda network, folder: as_onnx(network, folder / "m.onnx"),
    "onnx": lambda network, folder: as_onnx(network, folder / "m.onnx", dynamic_axes={"x": [0]}),
    "onnx with a softmax": lambda network, folder: as_onnx(nn.Sequential(network, nn.Softmax(1)), folder / "m.onnx"),
    "traced": lambda network, _: torch.jit.trace(network, EXAMPLE),
    "frozen": lambda network, _: torch.jit.freeze(torch.jit.trace(network, EXAMPLE)),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_exported_model_gets_the_occlusion_map_of_its_original(photo, tmp_path, export):
    network = tiny()[0]
    result = camboard.compare(photo, camboard.model(EXPORTS[export](network, tmp_path), preprocess=to_tensor))
    [cell], [original] = result.cells, camboard.compare(photo, (network, to_tensor), methods="occlusion").cells
    assert (cell.method, cell.class_index) == ("occlusion", original.class_index)
    assert_close(cell.map, original.map, 1e-3)
    assert "so it has no Grad-CAM" in " ".join(result.notices)


@pytest.mark.parametrize("export", ["onnx", "frozen"])
def test_two_exports_with_other_weights_do_not_share_cached_maps(photo, tmp_path, export):
    maps = []
    for sign in (1, -1):
        network = tiny()[0]
        network.head.weight.data *= sign
        model = camboard.model(EXPORTS[export](network, tmp_path), preprocess=to_tensor)
        maps.append(camboard.compare(photo, model, classes=1).cells[0].map)
    assert not np.allclose(*maps, atol=1e-6)


def test_a_method_that_needs_layers_says_why_its_map_is_blank(photo, tmp_path):
    model = camboard.model(as_onnx(tiny()[0], tmp_path / "m.onnx"), preprocess=to_tensor)
    assert "shows no layer" in camboard.compare(photo, model, methods="gradcam").cells[0].note
    with pytest.raises(InputError, match="use the model before its export"):
        camboard.diagnose(photo, model)


def test_an_int8_model_is_explained_but_never_endorsed(tmp_path):
    centres = squares(tmp_path, 1)
    model = camboard.model(
        in_int8(colour_layers(RED), torch.rand(8, 3, 64, 96).round()),
        preprocess=lambda image: to_tensor(image, (96, 64)),
        labels=["cat", "dog"],
    )
    assessment = camboard.assess(tmp_path / "cat/0.png", model)
    assert not assessment.untested
    [evidence] = assessment.ranked
    heat = evidence.cell.heatmap
    rows, columns = np.nonzero(heat > 0.8 * heat.max())
    place = columns.mean() / heat.shape[1], rows.mean() / heat.shape[0]
    assert place == pytest.approx(centres["cat/0.png", "red"], abs=0.12)
    assert evidence.checks["weights"].mark == "unsure"


@pytest.mark.parametrize(("for_cat", "passes"), [(RED, True), (BLUE, False)])
def test_an_onnx_file_is_scored_and_compared_with_its_original(tmp_path, for_cat, passes):
    squares(tmp_path / "images", 4)
    path = as_onnx(colour_layers(for_cat), tmp_path / "m.onnx", torch.zeros(1, 3, 64, 96), dynamic_axes={"x": [0]})
    exported = camboard.model(path, preprocess="unit", labels=["cat", "dog"])
    done = camboard.run_batch(tmp_path / "images", [colour_net(RED, "a"), exported], tmp_path / "o", min_agreement=0.9)
    table = table_in(tmp_path / "o")
    assert table["correct"].all()
    assert set(table["method"]) == {"occlusion"}
    assert findings_in(tmp_path / "o")["passes"] is passes is not done.too_different


def test_weights_beside_an_onnx_file_are_read_from_a_path_but_never_for_an_upload(photo, tmp_path):
    whole = as_onnx(tiny()[0], tmp_path / "whole.onnx")
    onnx.save(onnx.load(whole), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    models = [camboard.model(path, preprocess=to_tensor) for path in (whole, str(tmp_path / "m.onnx"))]
    assert_close(*(cell.map for cell in camboard.compare(photo, models).cells))
    with pytest.raises(InputError, match="points to other files"):
        camboard.compare(photo, Recipe("upload", uploaded_spec(tmp_path / "m.onnx", "")))


def test_a_damaged_onnx_file_is_named(photo, tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"m\.onnx cannot be loaded as an ONNX model"):
        camboard.compare(photo, str(tmp_path / "m.onnx"))
