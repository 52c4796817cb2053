"""A study file opens or is refused, and its replay says what differs."""

import base64
import csv
import io
import json
import re
import shutil
from html.parser import HTMLParser

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import camboard
from camboard import InputError
from camboard.report.blocks import Report
from camboard.report.formats.study_file import StudyFile, parse_study
from camboard.report.render.arrangement import arrange
from camboard.report.render.html import report_html
from camboard.report.sections.comparison import comparison_section, findings
from camboard.report.style import Style
from camboard.util.text import without_folders
from tests.helpers.nets import MOBILENET, RESNET, tiny
from tests.helpers.paths import STUDY_FORMAT_1, recipe
from tests.helpers.recipes import jittered
from tests.helpers.texts import NASTY


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text.append(data)


def test_users_text_stays_text(photo, tmp_path):
    models = [camboard.model(tiny(), labels=NASTY, name=name) for name in (NASTY[0], NASTY[3])]
    camboard.save(camboard.compare(photo, models, classes=range(5)), tmp_path, title=NASTY[4], notes=NASTY[0])
    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert all(words in "".join(page.text) for words in NASTY)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "cells.csv").read_text("utf-8-sig"))))
    assert {row["label"] for row in rows} == {"'" * words.startswith("=") + words for words in NASTY}
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_agreement_is_stated_with_the_class_that_was_explained(photo):
    """Models that predict different things still agree on where one class is."""
    models = [tiny(), tiny()]
    for at, (model, _) in enumerate(models):
        model.head.bias.data[at] = 50
        model.head.weight.data.abs_()
    shared, own = (camboard.compare(photo, models, classes=wanted) for wanted in (None, "own-top"))
    assert findings(shared)[1].startswith("By Grad-CAM for “class 0”, the models look at much the same places")
    assert findings(own)[1].startswith("By Grad-CAM for different classes,")


def test_nothing_sent_holds_a_path_or_photo_metadata(cli, photo, tmp_path):
    home = tmp_path / "secret folder"
    home.mkdir()
    exif = Image.Exif()
    exif[0x010F], exif[0x8825] = "SecretCamera", {2: (51.0, 30.0, 0.0)}
    photo.save(home / "holiday.jpg", exif=exif, comment="SecretComment")
    (home / "r.py").write_text(
        "from tests.helpers.nets import tiny\ndef good(): return tiny()\ndef bad(): open(__file__ + 'x')"
    )
    models = [f"--model={home}/{name}" for name in ("r.py:good", "r.py:bad", "gone.keras")]
    assert cli("compare", home / "holiday.jpg", *models, "--tensors", "--out", tmp_path / "out")[0] == 1
    for path in (tmp_path / "out").iterdir():
        assert not re.search(rb"(?i)secret|pytest-of", path.read_bytes()), path.name
    copy = Image.open(tmp_path / "out/study-image.png")
    assert (dict(copy.getexif()), copy.tobytes()) == ({}, Image.open(home / "holiday.jpg").tobytes())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"No such file: 'C:\\Users\\Ann Lee\\w.pt'", "No such file: 'w.pt'"),
        ("open(~/runs/a/w.pt) and ../b/x.py", "open(w.pt) and x.py"),
        ("mean 0.5/0.5, base/conv, 1 / 2, R/G/B", "mean 0.5/0.5, base/conv, 1 / 2, R/G/B"),
    ],
)
def test_paths_are_cut_to_base_names(text, expected):
    assert without_folders(text) == expected


def test_grid_columns_align_from_the_deepest(photo):
    result = camboard.compare(photo, [RESNET, tiny()], methods=["gradcam", "layercam"])
    [panel] = arrange([cell for cell in result.cells if cell.method == "gradcam"], Style(), result.short_names)
    assert [cell and cell.layer for cell in panel.rows[1].cells] == [None, None, "relu(inner)", "deep"]
    [turned] = arrange(result.cells, Style(rows="layer", columns="method"), result.short_names)
    assert [column.text for column in turned.columns] == ["Grad-CAM", "LayerCAM"]
    assert sorted(id(cell) for row in turned.rows for cell in row.cells) == sorted(map(id, result.cells))


def test_a_full_report_is_small_enough_to_mail_and_leads_with_its_findings():
    from camboard.report.sections.channels import channels_section
    from camboard.report.sections.stability import diagnosis_section
    from camboard.samples import sample

    photo = sample("coffee").image.resize((1500, 1500))
    result = camboard.compare(photo, [RESNET, MOBILENET, "timm:efficientnet_b0.ra_in1k", "example:dropout"])
    diagnosis = camboard.diagnose(photo, (tiny()[0], jittered))
    sections = [
        comparison_section(result, Style()),
        channels_section(result, result.cell()),
        diagnosis_section(diagnosis, Style()),
    ]
    html = report_html(Report(sections=sections))
    assert len(result.cells) == 16
    assert len(html.encode()) < 5_000_000
    assert html.index(diagnosis.headline) < html.index("<img") < html.index("<svg") < html.index("Provenance")
    assert html.index(result.runs[RESNET].record.weights) > html.index("Provenance")


def test_a_format_1_study_opens_whole_and_replays():
    stored = parse_study((STUDY_FORMAT_1 / "study.json").read_bytes())
    added = {"id": True, "question": {"like", "texts", "region", "functions"}, "records": {"__all__": {"spec"}}}
    in_report = {"sections": {"__all__": {"models": {"__all__": {"spec"}}}}}
    kept = json.loads(stored.model_dump_json(exclude_unset=True, exclude={"studies": {0: added}, "report": in_report}))
    [study] = kept["studies"]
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
    assert (replay.matches, len(replay.checks)) == (True, 4)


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
    assert (status, "preprocessing differs" in printed, "weights" in printed) == (1, True, False)
    state = torch.load(tmp_path / "best.pt")
    torch.save(state | {"fc.weight": -state["fc.weight"]}, tmp_path / "best.pt")
    status, printed = sent()
    assert (status, printed.count("DIFFERS"), "weights differ" in printed, "image" in printed) == (1, 4, True, False)
    torch.save(state, tmp_path / "best.pt")
    Image.open(tmp_path / "sent/study-image.png").rotate(5).save(tmp_path / "sent/study-image.png")
    study = tmp_path / "sent/study.json"
    study.write_text(study.read_text().replace(f'"timm": "{timm.__version__}"', '"timm": "0.1"'))
    status, printed = sent()
    assert (status, "image differs" in printed, "timm 0.1 →" in printed) == (1, True, True)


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
    assert (status, "with -m" in printed, (tmp_path / "ran").exists()) == (2, True, False)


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
    assert camboard.replay(tmp_path, [recipe("new_head")]).differences == ["Tiny: the weights differ."]
