"""The methods that change the input, against Captum and plain loops, and their cells in the rest of camboard."""

import json

import captum.attr
import cv2
import numpy as np
import pytest
import torch
from torch import nn

import camboard
from camboard.errors import InputError
from camboard.methods import at_the_input
from camboard.report.render.arrangement import arrange
from camboard.report.style import Style
from tests.helpers.nets import RESNET, Wrapped, assert_close, pretrained, settled, tiny, to_tensor
from tests.helpers.paths import recipe

CLASS = 1
AT_THE_INPUT = ["integrated-gradients", "smoothgrad", "occlusion", "rise"]


def cell_of(photo, method, model=None, **options):
    return camboard.compare(photo, [model or tiny()], methods=method, classes=CLASS, **options).cell()


@pytest.fixture
def few_masks(monkeypatch):
    monkeypatch.setattr(at_the_input, "RISE_MASKS", 60)


@pytest.mark.parametrize("score", ["logit", "probability"])
def test_integrated_gradients_equal_captums(photo, score):
    model, x = tiny()[0], to_tensor(photo)[None]
    forward = model if score == "logit" else lambda x: model(x).softmax(1)
    theirs = captum.attr.IntegratedGradients(forward).attribute(x, target=CLASS, n_steps=500)
    cell = cell_of(photo, "integrated-gradients", score=score)
    assert_close(cell.map, theirs[0].sum(0).numpy(), 0.05)
    assert cell.caveat is None


def test_integrated_gradients_sum_to_the_change_on_real_weights(photo):
    model = pretrained(RESNET)
    cell = camboard.compare(
        photo, [(model, lambda image: to_tensor(image, (96, 96)))], "last", "integrated-gradients"
    ).cell()
    x = torch.tensor(cell.input.tensor)[None]
    change = (model(x) - model(x * 0))[0, cell.class_index].item()
    assert cell.map.sum() == pytest.approx(change, rel=0.05)


def test_integrated_gradients_take_more_steps_when_they_must(photo, passes):
    def wavy(logits, _):
        return logits + torch.sin(400 * logits) / 40

    model, x = Wrapped(wavy), to_tensor(photo)[None]
    cell = cell_of(photo, "integrated-gradients", (model, to_tensor))
    assert cell.map.sum() == pytest.approx((model(x) - model(x * 0))[0, CLASS].item(), rel=0.05)
    assert sum(passes) > 2 * at_the_input.FIRST_STEPS


def test_integrated_gradients_say_when_they_do_not_converge(photo, tmp_path):
    class Jumps(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = tiny()[0]

        def forward(self, x):
            return self.net(x) + 50 * (x.abs().mean((1, 2, 3)) > 0.1)[:, None]

    model = camboard.model((Jumps(), to_tensor))
    for _ in range(2):  # the second time from the cache
        result = camboard.compare(photo, [model], methods="integrated-gradients", classes=CLASS)
        assert "did not converge in 512 steps" in result.cell().caveat
    assert any("did not converge" in notice for notice in result.notices)
    camboard.save(result, tmp_path)
    assert "did not converge" in json.loads((tmp_path / "result.json").read_text())["cells"][0]["caveat"]
    for name in ("report.html", "study.json"):
        assert "did not converge" in (tmp_path / name).read_text()


def test_smoothgrad_is_the_mean_gradient_of_noisy_copies(photo):
    model, x, generator = tiny()[0], to_tensor(photo), np.random.default_rng(3)
    gradients = []
    for _ in range(50):
        noisy = x + torch.tensor(generator.standard_normal(x.shape, np.float32)) * 0.15 * (x.max() - x.min())
        gradients.append(captum.attr.Saliency(model).attribute(noisy[None].requires_grad_(), CLASS, abs=False)[0])
    assert_close(cell_of(photo, "smoothgrad", seed=3).map, torch.stack(gradients).mean(0).abs().sum(0).numpy(), 1e-3)


def test_occlusion_equals_captums(photo):
    model, prepare = tiny()[0], lambda image: to_tensor(image, (56, 28))
    theirs = captum.attr.Occlusion(model).attribute(prepare(photo)[None], (3, 6, 12), (3, 2, 4), target=CLASS)
    assert_close(cell_of(photo, "occlusion", (model, prepare)).map, theirs[0, 0].numpy(), 1e-3)


def test_rise_is_the_masks_weighted_by_their_scores(photo, few_masks):
    model, prepare, generator = tiny()[0], lambda image: to_tensor(image, (28, 28)), np.random.default_rng(2)
    masks = []
    for _ in range(3):
        kept = generator.random((10, 7, 7)) < 0.5
        left, top = generator.random(2) * 4  # up to one square, in pixels
        rows, columns = np.mgrid[:28, :28].astype(np.float32)
        places = [
            ((axis + 0.5 + shift) * 7 / 32 - 0.5).astype(np.float32) for axis, shift in ((columns, left), (rows, top))
        ]
        for coarse in (*kept, *~kept):
            masks.append(
                cv2.remap(coarse.astype(np.float32), *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            )
    scores = np.array([model((prepare(photo) * torch.tensor(mask))[None])[0, CLASS].item() for mask in masks])
    expected = sum((score - scores.mean()) * mask for score, mask in zip(scores, masks, strict=True)) / (0.5 * 60)
    assert_close(cell_of(photo, "rise", (model, prepare), seed=2).map, expected, 0.03)  # remap rounds to 1/32


@pytest.mark.parametrize("method", AT_THE_INPUT)
def test_each_finds_the_only_place_that_the_model_reads(method):
    class Corner(nn.Module):
        def __init__(self):
            super().__init__()
            self.filter = nn.Conv2d(3, 2, 1, bias=False)
            nn.init.ones_(self.filter.weight)

        def forward(self, x):
            return self.filter(x)[:, :, 4:12, 28:36].mean((2, 3)) * torch.tensor([-1, 1])

    values = camboard.compare(torch.ones(3, 28, 42), [Corner()], methods=method, classes=1).cell().map
    row, column = np.unravel_index(values.argmax(), values.shape)
    assert values.shape == (28, 42)
    assert 4 <= row < 12
    assert 28 <= column < 36


def test_a_model_that_mixes_a_batch_gets_its_inputs_one_by_one(photo):
    mixing = Wrapped(lambda logits, _: logits + logits.roll(1, 0))
    assert_close(cell_of(photo, "smoothgrad", (mixing, to_tensor)).map, 2 * cell_of(photo, "smoothgrad").map, 1e-3)


def test_they_run_once_per_model_and_stand_apart_from_the_layers(photo, few_masks, passes):
    result = camboard.compare(photo, [tiny()], methods=["occlusion", "gradcam", "rise"])
    assert [(cell.method, cell.has_layer) for cell in result.cells] == [
        ("gradcam", True),
        ("gradcam", True),
        ("occlusion", False),
        ("rise", False),
    ]
    layers, whole = arrange(result.cells, Style(), result.short_names)
    assert [column.text for column in whole.columns] == ["Occlusion", "RISE"]
    assert [row.heading.text.count("Grad-CAM") for row in layers.rows] == [1]
    with pytest.raises(InputError, match="no one layer"):
        result.cell(method="rise").activation  # noqa: B018
    assert passes.count(145) == 1  # occlusion's windows, once for both layers


def test_they_are_saved_replayed_assessed_and_batched(photo_file, tmp_path, cli, few_masks):
    model = ["-m", recipe("healthy"), "--method", "occlusion", "--method", "smoothgrad"]
    assert cli("evidence", photo_file, *model, "--out", tmp_path / "out")[0] == 0
    assert len(json.loads((tmp_path / "out/evidence.json").read_text())["cells"]) == 2
    assert cli("replay", tmp_path / "out/study.json", *model[:2], "--out", tmp_path / "again")[0] == 0
    (tmp_path / "images").mkdir()
    photo_file.rename(tmp_path / "images/photo.png")
    assert cli("batch", tmp_path / "images", *model, "--out", tmp_path / "batch")[0] == 0
    assert "Occlusion, for" in (tmp_path / "batch/report.html").read_text()


def test_a_diagnosis_blames_their_sampling_and_speaks_of_no_channels(photo):
    diagnosis = camboard.diagnose(photo, (settled(tiny()[0]), to_tensor), 4, method="smoothgrad")
    assert [cause.kind for cause in diagnosis.causes] == ["method"]
    assert not diagnosis.variance.mixes_channels
