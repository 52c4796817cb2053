"""Laying a map or a mask over an image."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from camboard.data.geometry import WHOLE, Frame, InsetFrame, project
from camboard.data.masks import Masks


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


@given(st.integers(2, 30), st.integers(2, 30), st.lists(st.integers(-20, 30), min_size=4, max_size=4), st.booleans())
def test_coarse_masks_equal_masks_enlarged_first(rows, columns, margins, is_inset):
    left, top, right, bottom = (margin / 100 for margin in margins)
    window, cells = Frame(left, top, 1 - right, 1 - bottom), np.random.default_rng(0).normal(size=(3, rows, columns))
    if is_inset:
        window = InsetFrame(*window.box((1, 1)), spans=(0.6, 0.8), shifts=(-0.05, 0))
    masked = Masks.over(cells.astype(np.float32), window, 53, 64).stretched().applied(np.ones((1, 53, 64), np.float32))
    for [ours], values in zip(masked, cells, strict=True):
        enlarged = np.nan_to_num(project(values - values.min(), window, (64, 53)))
        np.testing.assert_allclose(ours, (enlarged - enlarged.min()) / np.ptp(enlarged), atol=1e-5)
