"""A workspace on disk: who can read it, what survives a kill, and the links that lead to it."""

import json
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import camboard
from camboard import InputError
from camboard.data.images import png_bytes
from camboard.report.blocks import Report
from camboard.report.render.html import report_html
from camboard.report.sections.stability import diagnosis_section
from camboard.report.style import Style
from camboard.workspace import home, images, items, outcomes, parts
from camboard.workspace.folders import places_of
from camboard.workspace.models import Models
from camboard.workspace.state import SavedSettings
from camboard.workspace.store import Workspace
from tests.helpers.nets import RESNET
from tests.helpers.paths import FIXTURES, recipe
from tests.helpers.workspaces import shown_parts


def test_a_format_1_workspace_opens_whole(tmp_path):
    workspace = Workspace(shutil.copytree(FIXTURES / "workspace-format-1", tmp_path / "copy"))
    state, models = workspace.state, Models(workspace, {})
    assert json.loads(state.model_dump_json(exclude_unset=True)) == json.loads(
        (workspace.folder / "workspace.json").read_text()
    )
    uploaded, deep = (images.photo_of(workspace, f"own:{image}") for image in state.images)
    assert [(uploaded.name, uploaded.image.size), (deep.name, deep.window)] == [
        ("猫.png", (64, 32)),
        ("image", (0, 4095)),
    ]
    [model] = state.models
    assert camboard.compare(uploaded, models.recipe(model)).cell().label.startswith("name ")
    assert models.recipe(RESNET).settings.preprocess == "size=64"
    html = report_html(parts.report_of(workspace, shown_parts(workspace)))
    assert all(text in html for text in ("Cup or cat?", "A. Author", "<h2>First", "my note"))
    assert [len(part.drawable()[0]) for part in shown_parts(workspace)] == [2]
    assert "tensors.npz" in parts.read_part(workspace, state.parts[1]).data()
    made, opened = state.diagnoses
    assert [cause.kind for cause in outcomes.read_opened_diagnosis(workspace, opened).causes] == ["input"]
    [diagnosis], _ = outcomes.read_diagnosis(workspace, made)
    assert [cause.kind for cause in diagnosis.causes] == ["input"]
    assert diagnosis.causes[0].advice in report_html(Report(sections=[diagnosis_section(diagnosis, Style())]))
    pictures, masks, _ = places_of(workspace, *state.folders)
    assert camboard.run_batch(pictures, recipe("healthy"), tmp_path / "out", masks=masks).images == 1
    assert (state.running.runs, workspace.last_view["sample"]) == (4, ["cat"])


def test_only_its_owner_can_read_a_workspace(workspace, photo):
    images.add_upload(workspace, png_bytes(photo), "a.png")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (workspace.folder, workspace.folder.parent)} == {0o700}


@pytest.mark.parametrize(("content", "message"), [("{", "not valid JSON"), ('{"format": 2}', "newer than")])
def test_a_workspace_that_cannot_be_read_is_never_overwritten(workspace, content, message):
    workspace.update(name="mine")
    (workspace.folder / "workspace.json").write_text(content)
    with pytest.raises(InputError, match=message):
        workspace.update(name="other")
    assert (workspace.folder / "workspace.json").read_text() == content


def test_changes_at_one_time_all_arrive(workspace, photo):
    def upload(at):
        images.add_upload(Workspace(workspace.folder), png_bytes(photo.resize((20, 10 + at // 2))), "a.png")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(upload, range(24)))
    assert sorted(images.photo_of(workspace, f"own:{one}").image.height for one in workspace.state.images) == [
        *range(10, 22)
    ]


def test_a_kill_at_any_moment_leaves_all_that_was_listed(workspace):
    code = f"""
import pathlib, os
from PIL import Image
from camboard.data.images import png_bytes
from camboard.workspace import images, store
workspace = store.Workspace(pathlib.Path({str(workspace.folder)!r}))
while True:
    noise = png_bytes(Image.frombytes("L", (99, 99), os.urandom(99 * 99)))
    print(images.add_upload(workspace, noise, "a.png"), flush=True)
"""
    confirmed = []
    for pause in (0.003, 0.011, 0.029):
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
            confirmed.append(process.stdout.readline().strip())
            time.sleep(pause)
            process.kill()
            confirmed += process.stdout.read().split()
    listed = [f"own:{one}" for one in workspace.state.images]
    assert set(confirmed) <= set(listed)
    assert {images.photo_of(workspace, one).image.size for one in listed} == {(99, 99)}


def test_the_printed_link_leads_to_its_owners_work_and_a_guess_to_none(photo):
    owner, visitor, lost = (home.new_key() for _ in range(3))
    assert home.workspace_for_link(home.owner_key(), owner) == owner
    for key in (visitor, owner):
        images.add_upload(home.workspace_at(key), png_bytes(photo), "a.png")
    assert home.workspace_for_link(home.owner_key(), lost) == owner
    assert [home.workspace_for_link(key, lost) for key in (visitor, home.new_key(), "../x")] == [visitor, None, None]


def test_a_model_that_fails_leaves_nothing_and_a_deleted_one_frees_its_room(workspace):
    def fails(_):
        raise InputError("no")

    models = Models(workspace, {})
    with pytest.raises(InputError):
        models.add_upload(b"x" * 10_000, "best.pt", "resnet18", "", SavedSettings(), fails)
    assert workspace.size() < 1000
    first, second = (
        models.add_upload(data * 10_000, "best.pt", "resnet18", "", SavedSettings(), print) for data in (b"a", b"b")
    )
    models.rename(second, "tuned")
    models.delete(first)
    assert models.own == {second: "tuned"}
    assert 10_000 < workspace.size() < 12_000


def test_deleting_one_of_two_namesakes_does_not_rename_the_other(workspace, photo):
    first, second = (images.add_upload(workspace, png_bytes(photo.rotate(turn)), "a.png") for turn in (10, 20))
    items.delete_item(workspace, "images", first.removeprefix("own:"))
    assert images.image_names(workspace)[second] == images.photo_of(workspace, second).name == "a.png (2)"
    models = Models(workspace, {})
    first, second = (
        models.add_upload(data, "best.pt", "resnet18", "best", SavedSettings(), print) for data in (b"1", b"2")
    )
    models.delete(first)
    assert models.own == {second: "best (2)"}


def test_an_emptied_file_is_damaged_and_stays_as_it_is(workspace):
    workspace.update(name="mine")
    (file := workspace.folder / "workspace.json").write_bytes(b"")
    with pytest.raises(InputError, match=r"workspace\.json"):
        Workspace(workspace.folder).update(name="new")
    assert file.read_bytes() == b""
