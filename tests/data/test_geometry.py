"""Laying a map or a mask over an image."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy import stats
from torch import nn
from torchvision import transforms

import camboard
from camboard.data.geometry import WHOLE, Frame, project
from camboard.data.masks import Masks
from camboard.report.render.heatmap import draw, palette
from camboard.report.sections.tiles import cell_tile
from camboard.report.style import Style
from camboard.similarity import agreement, concentration, overlap, rank_correlation
from tests.helpers.nets import tiny, to_tensor

DOT = (20, 52)  # x, y


def dot_finder():
    """Its one feature map is the brightness."""
    model = nn.Sequential(nn.Conv2d(3, 1, 2, 2, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 1))
    for weight in model.parameters():
        nn.init.ones_(weight)
    return model


def steps(*chain):
    return dot_finder(), transforms.Compose([*chain, transforms.ToTensor()])


def standardised(image):
    x = transforms.ToTensor()(image.resize((64, 64)))
    return (x - x.mean()) / (x.std() + 1e-6)


@pytest.mark.parametrize(
    ("model", "crop"),
    [
        (camboard.model(dot_finder(), preprocess="unit,size=64"), False),
        (camboard.model(dot_finder(), preprocess="unit,size=64"), True),
        (steps(transforms.Resize((64, 64))), False),
        (steps(transforms.Resize(72), transforms.CenterCrop(64)), False),
        (steps(lambda image: ImageOps.pad(image, (96, 96))), False),
        (steps(lambda image: image.crop((4, 30, 60, 90))), False),
        ((dot_finder(), standardised), False),
    ],
)
def test_an_off_centre_dot_gets_the_peak(model, crop):
    image = Image.new("RGB", (64, 128))
    image.paste("white", (DOT[0] - 2, DOT[1] - 2, DOT[0] + 2, DOT[1] + 2))
    cell = camboard.compare(image, [model], classes=1, crop=crop).cell()
    drawn = np.asarray(camboard.picture(cell, 128, view="heatmap"), int)
    heat = np.abs(drawn[:, :, None] - palette("inferno")).sum(3).argmin(2) * (np.ptp(drawn, axis=2) > 0)
    hottest = np.argwhere(heat > 0.7 * heat.max())
    assert drawn.shape == (128, 64, 3)
    assert hottest.mean(0)[::-1] + 0.5 == pytest.approx(DOT, abs=1.1)


def test_what_a_crop_leaves_out_is_not_drawn_as_cold(photo):
    cell = camboard.compare(photo, [camboard.model(tiny()[0], preprocess="unit,size=32")], crop=True).cell()
    edge = np.asarray(camboard.picture(cell, 600))[:, :160]
    assert cell.frame.box(photo.size) == pytest.approx((168.75, 18.75, 431.25, 281.25))
    assert edge.min() >= 170
    assert np.ptp(edge, axis=2).max() == 0


@pytest.mark.parametrize(
    "change", [ImageOps.mirror, lambda image: image.rotate(90), transforms.RandomResizedCrop(64, (0.1, 0.3))]
)
def test_hidden_geometry_is_drawn_on_the_input_and_left_out_of_agreement(photo, change):
    model = tiny()[0]
    result = camboard.compare(photo, [(model, to_tensor), (model, lambda image: to_tensor(change(image)))], "deep")
    plain, hidden = result.cells
    assert (plain.frame, hidden.frame, hidden.backdrop[0].size) == (WHOLE, None, (32, 32))
    assert agreement(result.cells).left_out == [hidden]
    assert "model's input" in cell_tile(hidden, Style()).note


@given(st.integers(2, 9), st.integers(2, 9), st.data())
def test_a_hot_cell_lands_on_its_own_place(rows, columns, data):
    row, column = data.draw(st.integers(0, rows - 1)), data.draw(st.integers(0, columns - 1))
    left, top, right, bottom = (data.draw(st.integers(0, 30)) / 100 for _ in range(4))
    values = np.zeros((rows, columns), np.float32)
    values[row, column] = 1
    laid = project(values, Frame(left, top, 1 - right, 1 - bottom), (300, 200), smooth=False)
    middle = (
        (top + (row + 0.5) / rows * (1 - top - bottom)) * 200,
        (left + (column + 0.5) / columns * (1 - left - right)) * 300,
    )
    assert np.argwhere(laid == 1).mean(0) + 0.5 == pytest.approx(middle, abs=0.8)
    assert np.isfinite(laid).mean() == pytest.approx((1 - left - right) * (1 - top - bottom), abs=0.01)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(10, 60), st.integers(10, 60))
def test_enlarging_equals_torchs_bilinear(rows, columns, width, height):
    values = np.random.default_rng(0).random((rows, columns), np.float32)
    expected = nn.functional.interpolate(torch.tensor(values)[None, None], (height, width), mode="bilinear")[0, 0]
    np.testing.assert_allclose(project(values, WHOLE, (width, height)), expected, atol=1e-5)


@given(st.integers(2, 30), st.integers(2, 30), st.lists(st.integers(-20, 30), min_size=4, max_size=4))
def test_coarse_masks_equal_masks_enlarged_first(rows, columns, margins):
    left, top, right, bottom = (margin / 100 for margin in margins)
    window, cells = Frame(left, top, 1 - right, 1 - bottom), np.random.default_rng(0).normal(size=(3, rows, columns))
    masked = Masks.over(cells.astype(np.float32), window, 53, 64).stretched().applied(np.ones((1, 53, 64), np.float32))
    for [ours], values in zip(masked, cells, strict=True):
        enlarged = np.nan_to_num(project(values - values.min(), window, (64, 53)))
        np.testing.assert_allclose(ours, (enlarged - enlarged.min()) / np.ptp(enlarged), atol=1e-5)


def test_views():
    grey = Image.new("RGB", (2, 1), (100, 100, 100)), WHOLE
    values = np.array([[-4.0, 2.0]])

    def pixels(scale=None, **style):
        return np.asarray(draw(values, grey, Style(**style), scale, side=2))[0].tolist()

    assert pixels(view="matrix", colour_map="jet") == [[0, 0, 127], [127, 0, 0]]
    assert pixels(view="added", colour_map="jet", opacity=0.5) == [[100, 100, 164], [164, 100, 100]]
    assert pixels(4, view="heatmap")[1] == palette("inferno")[128].tolist()
    against, in_favour = pixels(view="heatmap", signed=True)
    assert against[2] > against[0]
    assert in_favour[0] > in_favour[2]


def test_similarity_measures():
    first, second = np.maximum(np.random.default_rng(0).standard_normal((2, 10, 10)), 0)
    assert rank_correlation(first, second) == pytest.approx(stats.spearmanr(first.ravel(), second.ravel())[0])
    assert np.isnan(rank_correlation(first, np.zeros_like(first)))
    ramp = np.arange(100.0)
    assert overlap(ramp, np.roll(ramp, -10)) == pytest.approx(10 / 30)
    assert concentration(np.ones(100)) == pytest.approx(0.2)
