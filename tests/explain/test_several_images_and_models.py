"""Several images in one comparison, and the names of its models and layers."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import camboard
from camboard import InputError
from camboard.report.sections.comparison import findings
from camboard.samples import sample
from camboard.similarity import agreement
from tests.helpers.nets import MOBILENET, RESNET, VIT, assert_close, tiny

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


def test_too_many_images_are_refused_before_any_is_read():
    with pytest.raises(InputError, match="up to 256 images"):
        camboard.compare(["missing.png"] * 257, RESNET)
