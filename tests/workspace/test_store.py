"""A workspace on disk: who can read it, what survives a kill, and the links that lead to it."""

import io
import json
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch

import camboard
from camboard import InputError
from camboard.data.images import png_bytes
from camboard.report.blocks import Report, Section
from camboard.report.formats.bundle import read_bundle, uploaded_bundle
from camboard.report.formats.exports import zip_bytes
from camboard.report.formats.parts import Part, array_files, study_files
from camboard.report.render.heatmap import picture
from camboard.report.render.html import report_html
from camboard.report.sections.comparison import comparison_section
from camboard.report.sections.stability import diagnosis_section
from camboard.report.style import Style
from camboard.workspace import home, images, outcomes, parts
from camboard.workspace.folders import places_of
from camboard.workspace.models import Models
from camboard.workspace.state import DiagnosisRequest, SavedSettings
from camboard.workspace.store import Workspace
from tests.helpers.apptest import button, cells, control, pick, pictures, reopened, turn_to, visit, words
from tests.helpers.image_files import encoded
from tests.helpers.nets import RESNET, assert_close, embedder, tiny, to_tensor
from tests.helpers.paths import FIXTURES, recipe
from tests.helpers.recipes import jittered
from tests.helpers.workspaces import shown_parts


@pytest.fixture
def workspace():
    return home.workspace_at(home.new_key())


def part_of(result):
    return Part.of(comparison_section(result, Style()), result, Style())


def sent(workspace):
    shown = shown_parts(workspace)
    return zip_bytes(study_files(shown, parts.report_of(workspace, shown)))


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
    assert all(text in html for text in ("Cup or cat?", "A. Author", "1. First", "my note"))
    assert [len(part.drawable()[0]) for part in shown_parts(workspace)] == [2]
    assert "tensors.npz" in parts.read_part(workspace, state.parts[1]).data()
    made, opened = state.diagnoses
    assert [cause.kind for cause in outcomes.read_opened_diagnosis(workspace, opened).causes] == ["input"]
    [diagnosis], _ = outcomes.read_diagnosis(workspace, made)
    assert [cause.kind for cause in diagnosis.causes] == ["input"]
    assert diagnosis.causes[0].advice in report_html(Report(sections=[diagnosis_section(diagnosis, Style())]))
    pictures, masks = places_of(workspace, *state.folders)
    assert camboard.run_batch(pictures, recipe("healthy"), tmp_path / "out", masks=masks).images == 1
    assert (state.running.runs, workspace.last_view["sample"]) == (4, ["cat"])


def test_a_format_2_study_opens_whole_and_replays():
    stored = read_bundle(FIXTURES / "study-format-2").content
    assert json.loads(stored.model_dump_json(exclude_unset=True)) == json.loads(
        (FIXTURES / "study-format-2/study.json").read_text()
    )
    replay = camboard.replay(FIXTURES / "study-format-2", [recipe("healthy")])
    assert (replay.matches, len(replay.checks), replay.unchecked) == (True, 4, {})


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
    assert (models.own, 10_000 < workspace.size() < 12_000) == ({second: "tuned"}, True)


def test_a_kept_diagnosis_and_evidence_read_as_they_were(workspace, photo):
    diagnosis = camboard.diagnose(photo, (tiny()[0], jittered), 4)
    outcomes.keep_diagnosis(workspace, DiagnosisRequest(id="0" * 16, view={}, runs=4), [diagnosis])
    [kept], _ = outcomes.read_diagnosis(workspace, "0" * 16)
    assert (diagnosis_section(kept, Style()), kept.as_json()) == (
        diagnosis_section(diagnosis, Style()),
        diagnosis.as_json(),
    )

    evidence = camboard.assess(photo, tiny(), classes=1)
    outcomes.keep_evidence(workspace, evidence)
    assert (
        outcomes.read_evidence(workspace, camboard.compare(photo, tiny(), classes=1))
        .to_dataframe()
        .equals(evidence.to_dataframe())
    )
    edited = tiny()
    edited[0].head.register_forward_hook(lambda _, __, output: output * 2)
    assert outcomes.read_evidence(workspace, camboard.compare(photo, edited, classes=1)) is None


def test_a_stored_part_draws_the_same_pictures_without_its_model(workspace, photo):
    flipped = tiny()[0], lambda image: to_tensor(image).flip(2)
    results = [
        camboard.compare([photo, photo.rotate(40)], [recipe("detector"), flipped]),
        camboard.compare(photo, RESNET, "last", crop=True),
    ]
    for result in results:
        parts.add_part(workspace, part_of(result))
    for part, result in zip(shown_parts(workspace), results, strict=True):
        for stored, cell in zip(part.drawable()[0], result.cells, strict=True):
            assert picture(stored, Style()) == picture(cell, Style())
    parts.add_part(workspace, part_of(camboard.compare(photo, (embedder(), to_tensor), like="sample:cat")))
    assert shown_parts(workspace)[2].drawable()[0][0].marks.inset.size == (160, 106)


def test_opening_a_study_keeps_the_visitors_texts_and_edits(workspace, photo):
    result = camboard.compare(photo, tiny())
    assert [parts.add_part(workspace, part_of(result), "Sent") for _ in range(2)] == [(1, True), (1, False)]
    for key in ("title", "notes"):
        parts.set_text(workspace, key, f"old {key}")
    study = uploaded_bundle({"study.zip": sent(workspace)})
    parts.edit_part(workspace, workspace.state.parts[0].id, title="Edited", notes="since")
    parts.set_text(workspace, "title", "new title")
    assert parts.add_bundle(workspace, study) == (0, 1)
    assert [(part.title, part.notes) for part in workspace.state.parts] == [("Edited", "since")]
    assert workspace.state.texts["title"] == "new title"

    colleague = home.workspace_at(home.new_key())
    assert (parts.add_bundle(colleague, study), colleague.state.texts["title"]) == ((1, 0), "old title")
    assert_close(
        np.load(io.BytesIO(array_files(shown_parts(colleague))["1-sent/maps.npz"]))["map1"], result.cells[1].map
    )


def test_a_replay_checks_every_part_and_names_those_that_it_cannot(workspace, photo, tmp_path, cli):
    parts.add_part(workspace, part_of(camboard.compare(photo, RESNET, "last")), "Library")
    parts.add_part(workspace, part_of(camboard.compare(photo.rotate(9), recipe("healthy"))), "Own")
    parts.add_part(workspace, Part.of(Section(title="Folder", findings=["The maps agree."])))
    (tmp_path / "study.zip").write_bytes(sent(workspace))
    status, printed = cli("replay", tmp_path / "study.zip", "--out", tmp_path / "a")
    assert (status, "Not checked: part 2, “Own”; part 3, “Folder”" in printed) == (1, True)
    whole = camboard.replay(tmp_path / "study.zip", recipe("healthy"))
    assert (whole.matches, len(whole.checks), list(whole.unchecked)) == (True, 3, ["part 3, “Folder”"])
    other = camboard.replay(tmp_path / "study.zip", recipe("new_head"))
    assert {check.what[:6] for check in other.checks if not check.matches} == {"part 2"}


def test_checkpoints_are_matched_by_their_weights(photo, tmp_path):
    for run in "ab":
        (tmp_path / run).mkdir()
        torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), tmp_path / run / "best.pt")
    specs = [f"timm:resnet10t@{tmp_path}/{run}/best.pt" for run in "ab"]
    camboard.save(camboard.compare(photo, specs), tmp_path / "out")
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        (tmp_path / old).rename(tmp_path / new)
    for given in (specs, specs[::-1]):
        again = camboard.replay(tmp_path / "out", given)
        assert (again.matches, len(again.checks), again.differences) == (True, 8, [])


def test_a_report_reads_as_a_document(photo):
    first, second = (camboard.compare({name: photo}, RESNET, "last") for name in ("a.png", "b.png"))
    html = report_html(
        Report(author="A. Author", sections=[comparison_section(one, Style()) for one in (first, second)])
    )
    order = ["A. Author · ", "Part 1: The image a.png looks like “espresso” to resnet18", "Part 2: The image b.png"]
    order += ["Contents", "How to read this", "<h2>1. ", "<h2>2. ", "Provenance"]
    assert sorted(order, key=html.index) == order
    assert html.count(first.records[0].weights) == 1
    assert "Part 1:" not in report_html(Report(summary="Mine.", sections=[comparison_section(first, Style())] * 2))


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


def test_ticks_follow_the_channel(photo):
    app = visit("channels", model=RESNET, **{"channels.tab": "Switch channels off", "channels.strongest": "0"})
    strongest = int(app.dataframe[0].value["Channel"][0])
    [name] = (name for name in app.session_state["session"].shown if name.startswith("channels.off"))
    assert f"Channel {strongest} alone" in words(pick(app, name, str(strongest)))
    control(turn_to(app, "compare"), "classes").set_value(["label:Egyptian cat"]).run()
    assert f"Channel {strongest} alone" in words(turn_to(app, "channels"))
    assert app.dataframe[0].value["Channel"][0] != strongest


def test_an_example_and_an_opened_study_leave_a_models_settings(tmp_path):
    camboard.save(
        camboard.compare("sample:cat", camboard.model(RESNET, labels=map(str, range(1000))), "last"), tmp_path
    )
    app, mine = visit("compare", model=RESNET), SavedSettings(preprocess="size=160")
    models = app.session_state["session"].models
    models.set_settings(RESNET, mine)
    button(app, "Six methods").click().run()
    assert cells(app)[0].input.tensor.shape == (3, 160, 160)
    control(turn_to(app, "report"), "study-files").set_value([("bad.zip", b"no", "application/zip")]).run()
    assert "bad.zip is damaged" in words(app, "cb-error")
    for name in ("study.json", "study-image.png"):
        control(app, "study-files").set_value([(name, (tmp_path / name).read_bytes(), "text/plain")]).run()
    assert "1 of 1 check came out the same" in words(app)
    assert (cells(turn_to(app, "compare"))[0].label, models.settings(RESNET)) == ("285", mine)


def test_deleting_one_of_two_namesakes_does_not_rename_the_other(workspace, photo):
    first, second = (images.add_upload(workspace, png_bytes(photo.rotate(turn)), "a.png") for turn in (10, 20))
    images.delete_image(workspace, first.removeprefix("own:"))
    assert images.image_names(workspace)[second] == images.photo_of(workspace, second).name == "a.png (2)"
    models = Models(workspace, {})
    first, second = (
        models.add_upload(data, "best.pt", "resnet18", "best", SavedSettings(), print) for data in (b"1", b"2")
    )
    models.delete(first)
    assert models.own == {second: "best (2)"}
