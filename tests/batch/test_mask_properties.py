"""Seeded properties: an annotation gives its mask back, and a changed file is read or refused."""

import contextlib
import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from camboard import InputError
from camboard.models.observer.notebook import code_cells
from tests.helpers.strategies import mask_from, saved, with_one_value_changed


def coco(width, height, **shape):
    image = {"id": 1, "file_name": "a.jpg", "width": width, "height": height}
    return {"images": [image], "annotations": [{"image_id": 1, **shape}]}


edges = st.lists(st.integers(0, 16), min_size=2, max_size=2, unique=True).map(sorted)


@settings(max_examples=25)
@given(edges, edges, st.integers(1, 90), st.integers(1, 90))
def test_a_box_is_the_same_place_in_every_format(across, down, x_step, y_step):
    (left, right), (top, bottom) = across, down
    expected = np.zeros((16, 16), bool)
    expected[top:bottom, left:right] = True
    x, y, width, height = left * x_step, top * y_step, (right - left) * x_step, (bottom - top) * y_step
    size = f"<size><width>{16 * x_step}</width><height>{16 * y_step}</height></size>"
    box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
    forms = {
        "a.txt": f"0 {(left + right) / 32} {(top + bottom) / 32} {(right - left) / 16} {(bottom - top) / 16}",
        "a.xml": f"<annotation>{size}<object><bndbox>{box}</bndbox></object></annotation>",
        "a.json": json.dumps(coco(16 * x_step, 16 * y_step, bbox=[x, y, width, height])),
    }
    for name, content in forms.items():
        assert np.array_equal(mask_from(name, content)[0][14::28, 14::28], expected)


@given(arrays(bool, (4, 7)))
def test_run_lengths_give_their_mask_back(mask):
    changes = np.flatnonzero(np.diff([False, *mask.T.ravel()]))
    counts = np.diff([0, *changes, mask.size]).tolist()
    [found] = mask_from("a.json", json.dumps(coco(7, 4, segmentation={"size": [4, 7], "counts": counts})))
    assert np.array_equal(found[56::112, 32::64], mask)


@settings(max_examples=200)
@given(st.data())
def test_a_coco_file_or_notebook_with_one_value_changed_is_read_or_refused(data):
    shape = data.draw(st.sampled_from([[[0, 0, 4, 0, 4, 4]], {"size": [2, 2], "counts": [1, 3]}, None]))
    with contextlib.suppress(InputError):
        found = mask_from("a.json", with_one_value_changed(data, coco(8, 8, bbox=[1, 1, 2, 2], segmentation=shape)))
        assert all(mask.shape == (448, 448) for mask in found)
    notebook = with_one_value_changed(data, {"cells": [{"cell_type": "code", "source": ["x = 1"]}]})
    with saved("a.ipynb", notebook) as path, contextlib.suppress(InputError):
        assert all(isinstance(cell, str) for cell in code_cells(path))
