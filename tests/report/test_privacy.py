"""What is sent to others holds no path, no folder's name and no metadata of an image."""

import re

import pytest
from PIL import Image

from tests.helpers.image_files import deep, dicom
from tests.helpers.paths import recipe


def test_no_dicom_tag_reaches_an_output(cli, gray, tmp_path):
    (tmp_path / "scans").mkdir()
    (scan := tmp_path / "scans/IM0001").write_bytes(dicom(deep(gray)))
    printed = cli("compare", scan, "-m", recipe("healthy"), "--out", tmp_path / "out/one")[1]
    printed += cli("batch", scan.parent, "-m", recipe("healthy"), "--out", tmp_path / "out/all")[1]
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*.*") if path.is_file()]
    assert "for 1 image" in printed
    assert b"Confidential" in scan.read_bytes()
    assert not any(b"Confidential" in data for data in [printed.encode(), *written])


@pytest.mark.parametrize("name", ["Secret, Ann", "Secret's runs", "Secret: 2024", 'the "Secret" one'])
def test_no_folder_name_leaks_when_a_model_fails(cli, folder, photo_file, tmp_path, name):
    (home := tmp_path / name / "Secret too").mkdir(parents=True)
    (home / "r.py").write_text("def load(): open(__file__ + '.weights')")
    models = ["-m", recipe("healthy"), "-m", f"{home}/r.py:load", "-m", f"timm:resnet18@{home}/none.pt"]
    for command, target in (("compare", photo_file), ("batch", folder)):
        assert cli(command, target, *models, "--out", out := tmp_path / command)[0] == 1
        assert "r.py.weights" in (out / "report.html").read_text()
        assert [path.name for path in out.iterdir() if path.is_file() and b"Secret" in path.read_bytes()] == []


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
