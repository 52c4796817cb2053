"""A study file opens or is refused, and its replay says what differs."""

import base64
import json
import shutil

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import camboard
from camboard import InputError
from camboard.report.formats.bundle import read_bundle
from camboard.report.formats.study_file import StudyFile, parse_study
from camboard.report.render.html import report_html
from tests.helpers.explaining import explain
from tests.helpers.nets import regressor, tiny, to_tensor
from tests.helpers.paths import FIXTURES, STUDY_FORMAT_1, recipe


def test_a_format_1_study_opens_whole_and_replays():
    stored = parse_study((STUDY_FORMAT_1 / "study.json").read_bytes())
    added = {"id": True, "question": {"like", "texts", "region", "functions"}, "records": {"__all__": {"spec"}}}
    in_report = {"sections": {"__all__": {"models": {"__all__": {"spec"}}}}}
    kept = json.loads(stored.model_dump_json(exclude_unset=True, exclude={"studies": {0: added}, "report": in_report}))
    [study] = kept["studies"]
    for model in study["models"]:  # what that format left unsaid
        assert model.pop("task") == "classification"
        assert model.pop("transform_input") is True
    study |= {"format": 1, "image": study.pop("images")[0], "report": kept["report"]}
    assert study == json.loads((STUDY_FORMAT_1 / "study.json").read_text())
    assert {block.kind for section in stored.report.sections for block in section.blocks} == {
        "text",
        "grid",
        "table",
        "charts",
        "matrix",
        "chain",
    }
    assert "猫" in report_html(stored.report)
    replay = camboard.replay(STUDY_FORMAT_1)
    assert replay.matches
    assert len(replay.checks) == 4


@pytest.fixture
def sent(cli, photo_file, tmp_path):
    """A study of a checkpoint, copied to another folder without its original image."""
    torch.manual_seed(0)
    state = timm.create_model("resnet10t", num_classes=3).state_dict()
    torch.save(state, tmp_path / "best.pt")
    spec = f"timm:resnet10t@{tmp_path}/best.pt"
    cli("compare", photo_file, "-m", spec, "--preprocess", "unit,size=64", "--class", "1", "--out", tmp_path / "made")
    (tmp_path / "sent").mkdir()
    for name in ("study.json", "study-image.png"):
        shutil.copy(tmp_path / "made" / name, tmp_path / "sent")
    shutil.rmtree(tmp_path / "made")
    photo_file.unlink()
    return lambda *more: cli(
        "replay", tmp_path / "sent/study.json", "-m", spec, *more, "--out", tmp_path / "again", "--force"
    )


def test_a_replay_says_what_differs(sent, tmp_path):
    status, printed = sent()
    assert (status, printed.count("identical")) == (0, 4)
    status, printed = sent("--preprocess", "symmetric,size=64")
    assert status == 1
    assert "preprocessing differs" in printed
    assert "weights" not in printed
    state = torch.load(tmp_path / "best.pt")
    torch.save(state | {"fc.weight": -state["fc.weight"]}, tmp_path / "best.pt")
    status, printed = sent()
    assert status == 1
    assert printed.count("DIFFERS") == 4
    assert "weights differ" in printed
    assert "image" not in printed
    torch.save(state, tmp_path / "best.pt")
    Image.open(tmp_path / "sent/study-image.png").rotate(5).save(tmp_path / "sent/study-image.png")
    study = tmp_path / "sent/study.json"
    study.write_text(study.read_text().replace(f'"timm": "{timm.__version__}"', '"timm": "0.1"'))
    status, printed = sent()
    assert status == 1
    assert "image differs" in printed
    assert "timm 0.1 →" in printed


def edited(tmp_path, change):
    shutil.copytree(STUDY_FORMAT_1, tmp_path / "study")
    content = json.loads((STUDY_FORMAT_1 / "study.json").read_text())
    change(content)
    (tmp_path / "study/study.json").write_text(json.dumps(content))
    return tmp_path / "study/study.json"


def test_a_study_never_runs_a_file_by_itself(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evil.py").write_text("open('ran', 'w')")
    study = edited(tmp_path, lambda content: content["models"][0].update(spec=f"{tmp_path}/evil.py:load"))
    status, printed = cli("replay", study, "--out", "out")
    assert status == 1
    assert "with -m" in printed
    assert "The replay is incomplete" in printed
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(format=3), "format 3, newer"),
        (lambda content: content.pop("format"), "no format number"),
        (lambda content: content["image"].update(file="../photo.png"), "images.0.file"),
        (lambda content: content["image"].update(file="/etc/a.png"), "images.0.file"),
        (lambda content: content["models"][0].update(spec="timm:local-dir:/tmp"), "registered"),
        (lambda content: content["question"].update(methods=["eval"]), "no method 'eval'"),
        (lambda content: content["maps"][0].update(values=base64.b64encode(b"1234").decode()), "maps.0"),
    ],
)
def test_a_bad_study_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        camboard.replay(edited(tmp_path, change))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_saved_by_a_windows_editor(encoding):
    text = (STUDY_FORMAT_1 / "study.json").read_text()
    assert parse_study(text.replace("\n", "\r\n").encode(encoding)) == parse_study(text.encode())


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5), lambda inner: st.lists(inner, max_size=2)
)


@given(st.data())
def test_a_study_with_any_one_value_changed_opens_or_is_refused(data):
    content = place = json.loads((STUDY_FORMAT_1 / "study.json").read_text())
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], dict | list) and place[key]) or data.draw(st.integers(0, 5)) == 0:
            break
        place = place[key]
    place[key] = data.draw(values)
    try:
        stored = parse_study(json.dumps(content).encode())
    except InputError:
        return
    assert StudyFile.model_validate_json(stored.model_dump_json()).studies[0].question == stored.studies[0].question


def test_a_live_models_study_is_replayed_with_the_model(photo, tmp_path):
    camboard.save(camboard.compare(photo, [tiny()]), tmp_path)
    assert camboard.replay(tmp_path, [tiny()]).matches
    assert camboard.replay(tmp_path, [recipe("new_head")]).differences == [
        "Tiny: the weights differ from those of the model that was given for it."
    ]


def test_a_study_with_more_maps_than_fit_still_replays(photo, tmp_path, monkeypatch):
    monkeypatch.setattr("camboard.report.formats.stored_maps._ROOM_FOR_MAPS", 2000)
    model = tiny()
    camboard.save(camboard.compare(photo, [model], methods=["gradcam", "guided-gradcam"]), tmp_path)
    maps = json.loads((tmp_path / "study.json").read_text())["studies"][0]["maps"]
    assert sum(len(one["values"]) for one in maps) < 2500
    assert camboard.replay(tmp_path, [model]).matches
    model[0].head.weight.data = model[0].head.weight.data.flip(1)
    assert not camboard.replay(tmp_path, [model]).matches


def test_a_study_from_before_tasks_replays_as_it_was_made(photo, tmp_path):
    camboard.save(explain(photo, model := regressor(-30), task="classification"), tmp_path)
    [study] = json.loads((tmp_path / "study.json").read_text())["studies"]
    del study["models"][0]["task"]
    (tmp_path / "study.json").write_text(json.dumps(study | {"format": 1, "image": study["images"][0]}))
    assert camboard.replay(tmp_path, [(model, to_tensor)]).matches


def test_a_format_2_study_opens_whole_and_replays():
    stored = read_bundle(FIXTURES / "study-format-2").content
    assert json.loads(stored.model_dump_json(exclude_unset=True)) == json.loads(
        (FIXTURES / "study-format-2/study.json").read_text()
    )
    replay = camboard.replay(FIXTURES / "study-format-2", [recipe("healthy")])
    assert replay.matches
    assert len(replay.checks) == 4
    assert replay.unchecked == {}


def test_checkpoints_are_matched_by_their_weights(photo, tmp_path):
    for run in "ab":
        (tmp_path / run).mkdir()
        torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), tmp_path / run / "best.pt")
    specs = [f"timm:resnet10t@{tmp_path}/{run}/best.pt" for run in "ab"]
    camboard.save(camboard.compare(photo, specs), tmp_path / "out")
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        (tmp_path / old).rename(tmp_path / new)
    for order in (specs, specs[::-1]):
        again = camboard.replay(tmp_path / "out", order)
        assert again.matches
        assert len(again.checks) == 8
        assert again.differences == []


def test_a_live_model_with_other_weights_is_said_to_have_them(photo, tmp_path):
    model, preprocess = tiny()
    camboard.save(camboard.compare(photo, (model, preprocess)), tmp_path)
    model.head.weight.data *= 2
    assert camboard.replay(tmp_path, (model, preprocess)).differences == [
        "Tiny: the weights differ from those of the model that was given for it."
    ]
