"""A page's address carries its view, and can name nothing else."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camboard import InputError
from camboard.data.geometry import Frame
from camboard.data.windowing import Window
from camboard.methods import METHODS
from camboard.report.style import Style
from camboard.ui.shell.address import address_of, view_at
from camboard.ui.view import View
from camboard.workspace.models import Models
from camboard.workspace.state import SavedSettings
from camboard.workspace.store import Workspace
from tests.helpers.apptest import cells, control, pick, pictures, reopened, turn_to, visit, words
from tests.helpers.image_files import encoded
from tests.helpers.nets import RESNET
from tests.helpers.strategies import some_text, typed


def test_choices_follow_across_pages_and_into_the_address():
    app = visit("compare", model=RESNET)
    control(app, "images").set_value(["sample:rocket"]).run()
    control(app, "classes").set_value(["label:missile"]).run()
    control(app, "colour_map").select("viridis").run()
    assert "against “missile”" in words(turn_to(app, "channels"))
    turn_to(turn_to(app, "report"), "compare")
    assert pictures(visit("compare", **app.query_params)) == pictures(app)
    assert set(app.query_params) == {"model", "sample", "class", "colour_map"}


@pytest.mark.parametrize(
    "query", [{"model": "RECIPE"}, {"model": "timm:resnet18@RECIPE"}, {"sample": "../x"}, {"opacity": "7"}]
)
def test_a_link_cannot_name_a_path(launch, tmp_path, query):
    launch("healthy")
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    app = visit("compare", **{key: value.replace("RECIPE", f"{tmp_path}/evil.py:load") for key, value in query.items()})
    assert "were not used" in words(app, "cb-error")
    assert {cell.model for cell in cells(app)} == {"recipes.py:healthy"}
    assert "evil" not in str(app.query_params)
    assert not (tmp_path / "ran").exists()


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


def test_a_link_carries_the_whole_view_or_says_what_it_could_not(photo, monkeypatch):
    app = visit("channels", model=RESNET, layer=[f"{RESNET}::layer3", "last"], **{"class": "label:espresso"})
    control(app, "upload").set_value(("mine.png", encoded(photo.rotate(5), "PNG"), "image/png")).run()
    app.session_state["session"].models.set_settings(RESNET, SavedSettings(preprocess="size=160"))
    control(app.run(), "channels.map").select_index(0).run()
    assert "0 off" in words(pick(app, "channels.tab", "Switch channels off"))
    stranger = visit("channels", **app.query_params)
    assert pictures(stranger) == []
    assert "1 uploaded image" in words(stranger, "cb-warning")
    assert "other preprocessing or labels" in words(stranger, "cb-warning")
    own = reopened(app, "channels", monkeypatch)
    assert (pictures(own), words(own)) == (pictures(app), words(app))
