"""Seeded properties: a workspace holds what was put into it, and nothing gets out of its folder."""

import contextlib
import io
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from PIL import Image

from camboard import InputError
from camboard.data.images import png_bytes
from camboard.report.blocks import Section, Text
from camboard.report.formats.parts import Part
from camboard.workspace import folders, images, items, parts
from camboard.workspace.store import Workspace
from tests.helpers.strategies import some_text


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
            inside, *_ = folders.places_of(workspace, folders.add_folder(workspace, {"a.zip": buffer.getvalue()}, {}))
        files = [path for path in Path(home).rglob("*") if path.is_file() and path.parent != workspace.folder]
        assert all(inside and path.is_relative_to(inside) for path in files)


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
            items.rename_item(self.open[tab], "images", own_id, name)
        else:
            items.delete_item(self.open[tab], "images", own_id)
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
