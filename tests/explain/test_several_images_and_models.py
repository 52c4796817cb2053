"""Several images in one comparison, and the names of its models and layers."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import camboard
from camboard import InputError
from camboard.report.render.arrangement import arrange, shared_scales
from camboard.report.sections.comparison import findings
from camboard.report.sections.tiles import cell_grids
from camboard.report.style import Style
from camboard.samples import sample
from camboard.similarity import agreement
from tests.helpers.nets import MOBILENET, RESNET, VIT, assert_close, gradcam_by_hand, tiny, to_tensor
from tests.helpers.paths import recipe

SAMPLES = ["sample:cat", "sample:coffee", "sample:rocket"]


def test_each_image_explains_the_first_models_top_class_in_that_image():
    result = camboard.compare(SAMPLES, [RESNET, MOBILENET], "last")
    assert [cell.label for cell in result.cells] == ["Egyptian cat", "espresso", "drilling platform"] * 2
    assert [cell.layer for cell in result.cells] == ["layer4"] * 3 + ["blocks.6"] * 3
    for at, name in enumerate(SAMPLES):
        alone = camboard.compare(name, [RESNET, MOBILENET], "last", cache=False)
        for ours, expected in zip(result.of_image(at).cells, alone.cells, strict=True):
            assert_close(ours.map, expected.map)
    assert "predict the same class for 3 of 3 images" in findings(result)[1]
    assert [(a, b) for _, a, b in agreement(result.cells).pairs] == [(0, 3), (1, 4), (2, 5)]


def test_images_share_a_pass_and_cached_ones_need_none(passes):
    camboard.compare(SAMPLES, RESNET, "last")
    passes.clear()
    more = [sample("cat").image.rotate(angle) for angle in (10, 20, 30, 40)]
    camboard.compare([*SAMPLES, *more], RESNET, "last")
    assert passes[-1] == max(passes) <= 4
    passes.clear()
    camboard.compare([*more, *SAMPLES], RESNET, "last")
    assert passes == []


def test_the_command_writes_and_replays_several_images(cli, photos, tmp_path):
    files = [tmp_path / name for name in ("cats/1.png", "dogs/1.png", "dogs/2.png")]
    for file, photo in zip(files, photos, strict=False):
        file.parent.mkdir(exist_ok=True)
        photo.save(file)
    arguments = ["-m", recipe("healthy"), "--name", "mine", "--layer", "last", "--class", "2", "--tensors"]
    assert cli("compare", *files, *arguments, "--out", tmp_path / "out")[0] == 0
    cells = json.loads((tmp_path / "out/result.json").read_text())["cells"]
    assert [(cell["image"], cell["model"]) for cell in cells] == [
        (n, "mine") for n in ("cats/1.png", "dogs/1.png", "2.png")
    ]
    maps, tensors = np.load(tmp_path / "out/maps.npz"), np.load(tmp_path / "out/tensors.npz")
    for cell, photo in zip(cells, photos, strict=False):
        assert_close(maps[cell["map"]], gradcam_by_hand(tiny()[0], to_tensor(photo), 2))
        weights = tensors[cell["gradient"]].mean((1, 2), keepdims=True)
        assert_close((weights * tensors[cell["activation"]]).sum(0), maps[cell["map"]])
    status, printed = cli("replay", tmp_path / "out", "-m", recipe("healthy"), "--out", tmp_path / "again")
    assert (status, printed.count("identical")) == (0, 3)
    assert cli("compare", files[0], *arguments, "--out", tmp_path / "out", "--force")[0] == 0
    assert [path.name for path in (tmp_path / "out").glob("study-*")] == ["study-image.png"]


def test_deep_images_in_one_comparison_share_a_window(photo):
    gray = np.asarray(photo.convert("L"), np.uint16)
    result = camboard.compare([Image.fromarray(gray * 4), gray * 16], tiny())
    assert [one.window for one in result.study.photos] == [(0, 4095), (0, 4095)]


def test_checkpoints_of_one_name_are_told_apart_by_the_folder_that_differs(photo, tmp_path):
    for run in "ab":
        (tmp_path / run / "weights").mkdir(parents=True)
        torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), tmp_path / run / "weights/best.pt")
    result = camboard.compare(photo, [f"resnet10t@{tmp_path}/{run}/weights/best.pt" for run in "ab"] + [RESNET], "last")
    assert result.short_names == {
        "timm:resnet10t@a/best.pt": "a/best.pt",
        "timm:resnet10t@b/best.pt": "b/best.pt",
        RESNET: "resnet18",
    }
    assert result.cell("b/best.pt") is result.cells[1]


def test_a_layer_belongs_to_its_model(photo):
    own = camboard.compare(photo, [MOBILENET, VIT], ["mobilenetv3_large_100::blocks.6", f"{VIT}::last"])
    assert [cell.layer for cell in own.cells] == ["blocks.6", "blocks.11.norm1"]
    assert not own.notices
    [notice] = camboard.compare(photo, [MOBILENET, VIT], "blocks.6").notices
    assert f"at the end of stage 4 of 4 in {MOBILENET} and within stage 3 of 4 in {VIT}" in notice
    with pytest.raises(InputError, match="names no model here"):
        camboard.compare(photo, [tiny()], "other::deep")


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


def test_too_many_images_are_refused_before_any_is_read():
    with pytest.raises(InputError, match="up to 256 images"):
        camboard.compare(["missing.png"] * 257, RESNET)
