"""Seeded properties: a workspace holds what was put into it, and nothing gets out of its folder."""

import contextlib
import io
import json
import math
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from PIL import Image

from camboard import InputError
from camboard.data.geometry import Frame
from camboard.data.images import decode_photo, png_bytes
from camboard.data.label_files import parse_labels
from camboard.data.preprocessing import parse_preprocess
from camboard.data.windowing import Window, parse_window
from camboard.explain.asked import parse_region
from camboard.methods import METHODS
from camboard.models.observer.notebook import code_cells
from camboard.report.blocks import Section, Text
from camboard.report.formats.parts import Part
from camboard.report.render.figure_options import FigureOptions
from camboard.report.style import Style
from camboard.ui.address import address_of, view_at
from camboard.ui.view import View
from camboard.workspace import folders, images, parts
from camboard.workspace.models import Models
from camboard.workspace.store import Workspace
from tests.helpers.strategies import mask_from, saved, some_text, typed, with_one_value_changed


@settings(max_examples=300)
@given(typed)
def test_typed_text_is_read_soundly_or_refused(text):
    with contextlib.suppress(InputError):
        low, high = parse_window(text)
        assert 0 < high - low < math.inf
    with contextlib.suppress(InputError):
        region = parse_region(text)
        assert 0 <= region.left < region.right <= 1
    with contextlib.suppress(InputError):
        assert 1 <= (FigureOptions.of(text).inches or 1) < 100
    with contextlib.suppress(InputError):
        found = parse_preprocess(text)
        assert all(0 < abs(value) < math.inf for value in (*found.get("std", ()), *found.get("size", ())))
    for suffix in ("txt", "csv", "json", "yaml"):
        with contextlib.suppress(InputError):
            assert all(name.strip() for name in parse_labels(text.encode(), f"labels.{suffix}"))
    for name in ("a.txt", "a.xml"):
        with contextlib.suppress(InputError):
            assert mask_from(name, text)[0].dtype == bool


@given(
    st.lists(
        st.from_regex(r"[a-zé]{2,6}( [a-z]{3})?", fullmatch=True).map("c{}".format), min_size=3, max_size=6, unique=True
    )
)
def test_labels_come_back_in_order_from_every_form(names):
    forms = {
        "a.txt": "\r\n".join(names),
        "b.txt": repr(dict(enumerate(names))),
        "a.json": json.dumps({name: at for at, name in reversed(list(enumerate(names)))}),
        "a.yaml": "names:\n" + "".join(f"  {at}: {name}\n" for at, name in enumerate(names)),
        "a.csv": "index,name\n" + "".join(f"{at},{name}\n" for at, name in enumerate(names)),
    }
    for file, text in forms.items():
        assert parse_labels(text.encode("utf-8-sig"), file) == tuple(names)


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


def image_file(kind):
    values = np.arange(48 * 48, dtype=np.uint16).reshape(48, 48)
    buffer = io.BytesIO()
    np.save(buffer, values) if kind == "npy" else Image.fromarray(values).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["tiff", "png", "npy"])
@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 160), st.integers(0, 255), st.integers(0, 5000))
def test_a_damaged_deep_image_is_read_or_refused(kind, place, value, length):
    content = bytearray(image_file(kind))
    content[place % len(content)] = value
    for damaged in (content, content[:length]):
        with contextlib.suppress(InputError):
            assert decode_photo(bytes(damaged), f"a.{kind}").image.mode == "RGB"


@given(
    st.lists(
        st.lists(st.sampled_from(["..", ".", "", "a", "b.png", "C:", "\\", "é.png"]), min_size=1, max_size=4),
        max_size=4,
    )
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_stays_in_its_folder_or_leaves_nothing(paths):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in paths:
            assume(name := "/".join(path))
            archive.writestr(name, png_bytes(Image.new("RGB", (8, 8))))
    with tempfile.TemporaryDirectory() as home:
        workspace, inside = Workspace(Path(home, "a/b/workspace")), None
        with contextlib.suppress(InputError):
            inside, _ = folders.places_of(workspace, folders.add_folder(workspace, {"a.zip": buffer.getvalue()}, {}))
        files = [path for path in Path(home).rglob("*") if path.is_file() and path.parent != workspace.folder]
        assert all(inside and path.is_relative_to(inside) for path in files)


def some(values, most=3):
    return st.lists(values, min_size=1, max_size=most, unique=True).map(tuple)


views = st.builds(
    View,
    images=some(st.sampled_from(["sample:cat", "sample:rocket", "own:0123456789abcdef"])),
    window=st.none() | st.builds(Window, st.floats(-1e6, 0), st.floats(1e-3, 1e6)),
    methods=some(st.sampled_from(list(METHODS))),
    layers=some(some_text),
    classes=some(some_text.map("label:{}".format)),
    region=st.none() | st.builds(Frame, st.floats(0, 0.4), st.floats(0, 0.4), st.floats(0.5, 1), st.floats(0.5, 1)),
    crop=st.booleans(),
    seed=st.integers(0, 2**31),
    style=st.builds(Style, opacity=st.floats(0, 1), signed=st.booleans(), rows=st.sampled_from(["auto", "layer"])),
    picks=st.dictionaries(st.sampled_from(["compare.tab", "figure.captions"]), some(some_text)),
)


@given(views, typed, st.data())
def test_a_link_gives_its_view_back_and_a_changed_one_opens_or_is_refused(view, text, data):
    models = Models(Workspace(Path("nowhere")), {})
    address = address_of(view, models)
    assert view_at(address, View(), models) == (view, [])
    with contextlib.suppress(InputError):
        changed, _ = view_at(address | {data.draw(st.sampled_from(sorted(address))): [text]}, View(), models)
        assert view_at(address_of(changed, models), View(), models)[0] == changed


class TwoTabs(RuleBasedStateMachine):
    """Two tabs change one workspace in any order. After each step, a restarted server finds what plain lists say."""

    tabs, items = st.integers(0, 1), st.integers(0, 3)

    def __init__(self):
        super().__init__()
        self.home = tempfile.TemporaryDirectory()
        self.folder = Path(self.home.name, "workspace")
        self.open = [Workspace(self.folder), Workspace(self.folder)]
        self.images, self.parts, self.ids = {}, {}, {}  # each shade's id; each text's title and whether it is removed

    def teardown(self):
        self.home.cleanup()

    @rule(tab=tabs, shade=items)
    def upload(self, tab, shade):
        content = png_bytes(Image.new("RGB", (8, 8), (shade, 0, 0)))
        self.images[shade] = images.add_upload(self.open[tab], content, "same.png")

    @rule(tab=tabs, shade=items, name=st.sampled_from([None, "same.png", "other"]))
    def rename_or_delete_image(self, tab, shade, name):
        own_id = self.images.get(shade, "0" * 16).removeprefix(images.OWN)
        if name:
            images.rename_image(self.open[tab], own_id, name)
        else:
            images.delete_image(self.open[tab], own_id)
            self.images.pop(shade, None)

    @rule(tab=tabs, text=items)
    def add_part(self, tab, text):
        parts.add_part(self.open[tab], Part.of(Section(title="new", blocks=[Text(text=str(text))])))
        self.ids.setdefault(text, self.open[tab].state.parts[-1].id)
        self.parts[text] = self.parts.get(text, ("new",))[0], False

    @rule(tab=tabs, text=items, title=some_text, removed=st.booleans())
    def edit_part(self, tab, text, title, removed):
        parts.edit_part(self.open[tab], self.ids.get(text, ""), title=title, removed=removed)
        if text in self.parts:
            self.parts[text] = title, removed

    @rule(tab=tabs, text=items)
    def delete_part(self, tab, text):
        parts.delete_part(self.open[tab], self.ids.get(text, "0" * 16))
        self.parts.pop(text, None)

    @invariant()
    def all_is_there_and_nothing_else(self):
        workspace = Workspace(self.folder)
        state = workspace.state
        assert len({image.name for image in state.images.values()}) == len(self.images)
        for shade, image_id in self.images.items():
            assert images.photo_of(workspace, image_id).image.getpixel((0, 0)) == (shade, 0, 0)
        found = [(parts.read_part(workspace, one).section, one.removed) for one in state.parts]
        assert [(int(one.blocks[0].text), (one.title, removed)) for one, removed in found] == list(self.parts.items())
        on_disk = {path.name for kind in ("images", "parts") for path in self.folder.glob(f"{kind}/*")}
        assert on_disk == {*state.images, *(one.id for one in state.parts)}


TestTwoTabs = TwoTabs.TestCase
TestTwoTabs.settings = settings(settings.default, max_examples=15, stateful_step_count=20)
