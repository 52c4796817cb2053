"""Which files a command may replace, and what it leaves when it cannot write."""

import pytest

from tests.helpers.explaining import cells_in
from tests.helpers.paths import recipe


def test_earlier_work_is_overwritten_only_when_asked(cli, photo_file, tmp_path):
    command = ["compare", photo_file, "-m", recipe("healthy"), "--out", tmp_path / "out"]
    cli(*command, "--class", "0")
    status, printed = cli(*command, "--class", "1")
    assert status == 2
    assert cells_in(tmp_path / "out")[0]["class"] == 0
    assert "--force" in printed
    assert (cli(*command, "--class", "1", "--force")[0], cells_in(tmp_path / "out")[0]["class"]) == (0, 1)
    assert cli(*command[:-1], photo_file)[0] == 2


def test_overwriting_leaves_nothing_of_the_old_result_to_mislead(cli, photo_file, tmp_path):
    options = [photo_file, "-m", recipe("healthy"), "--layer", "deep", "--out"]
    cli("compare", *options, tmp_path / "clean")
    cli("evidence", *options, tmp_path / "used", "--tensors")
    cli("replay", tmp_path / "used", "-m", recipe("healthy"), "--out", tmp_path / "used", "--force")
    assert (tmp_path / "used/replay.json").exists()
    cli("evidence", *options, tmp_path / "used", "--tensors", "--force")
    (tmp_path / "used/notes.txt").write_text("mine")
    cli("compare", *options, tmp_path / "used", "--force")
    clean, used = ({path.name for path in (tmp_path / name).iterdir()} for name in ("clean", "used"))
    assert used == clean | {"notes.txt"}


def test_a_full_disk_leaves_earlier_work_whole(cli, photo_file, tmp_path, monkeypatch):
    command = ["compare", photo_file, "-m", recipe("healthy"), "--out", tmp_path / "out", "--force"]
    cli(*command)
    before, calls = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}, []

    def filling(descriptor):
        calls.append(descriptor)
        if len(calls) > 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", filling)
    status, printed = cli(*command, "--class", "3")
    assert status == 2
    assert "No space left" in printed
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("name", ["report.html", "figure.png", "result.json", "cells.csv"])
def test_a_users_file_with_one_of_camboards_names_is_never_replaced(cli, photo_file, tmp_path, passes, name):
    (tmp_path / name).write_text("{}")
    status, printed = cli("compare", photo_file, "-m", recipe("healthy"), "--out", tmp_path, "--force")
    assert status == 2
    assert name in printed
    assert (tmp_path / name).read_text() == "{}"
    assert passes == []


def test_force_removes_all_of_camboards_earlier_files_and_no_others(cli, folder, photo_file, tmp_path):
    (out := tmp_path / "out").mkdir()
    theirs = {"evidence.csv", "tensors.npz", "diagnosis.json", ".thesis.partial"}
    for name in theirs:
        (out / name).write_text("{}")
    for at, command in enumerate([["compare", photo_file], ["batch", folder], ["compare", photo_file]]):
        cli(*command, "-m", recipe("healthy"), "--out", clean := tmp_path / str(at))
        assert cli(*command, "-m", recipe("healthy"), "--out", out, "--force")[0] == 0
        assert {path.name for path in out.iterdir()} == theirs | {path.name for path in clean.iterdir()}


@pytest.mark.parametrize("command", ["compare", "evidence", "diagnose", "batch"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(cli, folder, photo_file, passes, command):
    target = folder if command == "batch" else photo_file
    status, printed = cli(command, target, "-m", recipe("healthy"), "--out", photo_file / "inside")
    assert status == 2
    assert "is not a folder" in printed
    assert passes == []
