"""What a batch may resume from, and what makes it refuse or do an image again."""

import errno
import json
import shutil
from pathlib import Path

import pytest

import camboard
from camboard import InputError
from camboard.batch import workers
from camboard.batch.dataset import read_dataset
from tests.helpers.batches import fill, table_in
from tests.helpers.nets import tiny
from tests.helpers.paths import recipe
from tests.helpers.processes import start_scheduler

EDITABLE = """
from tests.helpers.nets import *
def load(): return Wrapped(lambda z, _: {factor} * z), lambda image: to_tensor(image) + {shift}
"""


def images_in(out):
    return set(table_in(out)["image"])


def test_every_file_is_in_the_table_or_listed_with_its_reason(cli, folder, photo, tmp_path):
    (folder / "linked").symlink_to(fill(tmp_path / "elsewhere", photo, 1) / "Egyptian_cat")
    (folder / "espresso/loop").symlink_to(folder)
    (folder / "espresso/gone.png").symlink_to(tmp_path / "nothing")
    photo.save(folder / "espresso/download.jpg_large", "JPEG")
    (folder / "espresso/notes.txt").write_text("no image")
    cli("batch", folder, "-m", recipe("healthy"), "-m", "timm:nothing", "--out", tmp_path / "out")
    assert {"linked/000 猫.png", "espresso/download.jpg_large"} < images_in(tmp_path / "out")
    left_out = ["espresso/gone.png", "espresso/loop", "espresso/notes.txt"]
    assert list(read_dataset(tmp_path / "out").log.skipped) == left_out
    report = (tmp_path / "out/report.html").read_text()
    assert all(text in report for text in [*left_out, "timm:nothing could not be run", "3 of the 9 files"])


@pytest.mark.parametrize("out", [".", "espresso", "espresso/results"])
def test_the_output_may_lie_among_the_images(cli, folder, monkeypatch, out):
    monkeypatch.chdir(folder)
    expected = {path.as_posix() for path in Path().rglob("*.png")}
    cli("compare", "espresso/001 猫.png", "-m", recipe("healthy"), "--out", "Egyptian_cat")
    assert Path("Egyptian_cat/figure.png").exists()
    for _ in range(2):
        status, printed = cli("batch", ".", "-m", recipe("healthy"), "--out", out)
        assert (status, images_in(Path(out)), read_dataset(out).log.skipped) == (0, expected, {})
    assert "(4 done earlier)" in printed


def test_a_batch_opens_without_its_photos(folder, tmp_path):
    camboard.run_batch(folder, [tiny()], tmp_path / "out")
    for label in folder.iterdir():
        shutil.rmtree(label)
    assert read_dataset(tmp_path / "out").table["image"].nunique() == 4
    folder.rmdir()
    assert read_dataset(tmp_path / "out").table["image"].nunique() == 4


@pytest.mark.parametrize("edit", [{"factor": 2}, {"shift": 0.5}])
@pytest.mark.parametrize("live", [True, False])
def test_a_batch_never_resumes_across_edited_code(folder, photo, tmp_path, edit, live):
    def model(**values):
        source = EDITABLE.format(**{"factor": 1, "shift": 0} | values)
        (tmp_path / "r.py").write_text(source)
        exec(compile(source, "r.py", "exec"), names := {})
        return names["load"]() if live else f"{tmp_path}/r.py:load"

    camboard.run_batch(folder, [model()], out := tmp_path / "out")
    photo.save(folder / "espresso/new.png")
    with pytest.raises(InputError, match=r"code.*--force"):
        camboard.run_batch(folder, [model(**edit)], out)
    assert camboard.run_batch(folder, [model()], out).resumed == 4


def test_an_edit_that_changes_no_stored_image_is_noticed_too(folder, tmp_path):
    camboard.run_batch(folder, [tiny()], tmp_path / "out")
    turning = tiny()[0], lambda image: tiny()[1](image.rotate(90) if image.height > image.width else image)
    with pytest.raises(InputError, match="code"):
        camboard.run_batch(folder, [turning], tmp_path / "out")


def test_another_folder_of_the_same_name_is_refused_and_a_moved_one_is_not(folder, photo, tmp_path):
    camboard.run_batch(folder, [tiny()], out := tmp_path / "out")
    before = (out / "table.parquet").read_bytes()
    with pytest.raises(InputError, match="other images"):
        camboard.run_batch(fill(tmp_path / "test/images", photo.rotate(180), 4), [tiny()], out)
    assert (out / "table.parquet").read_bytes() == before
    assert camboard.run_batch(folder.rename(tmp_path / "moved"), [tiny()], out).resumed == 4


@pytest.mark.parametrize("name", ["report.html", "figure.png", "result.json", "cells.csv"])
def test_a_users_file_with_one_of_camboards_names_is_never_replaced(cli, photo_file, tmp_path, passes, name):
    (tmp_path / name).write_text("{}")
    status, printed = cli("compare", photo_file, "-m", recipe("healthy"), "--out", tmp_path, "--force")
    assert (status, name in printed, (tmp_path / name).read_text(), passes) == (2, True, "{}", [])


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
    assert (status, "is not a folder" in printed, passes) == (2, True, [])


@pytest.mark.parametrize("name", ["Secret, Ann", "Secret's runs", "Secret: 2024", 'the "Secret" one'])
def test_no_folder_name_leaks_when_a_model_fails(cli, folder, photo_file, tmp_path, name):
    (home := tmp_path / name / "Secret too").mkdir(parents=True)
    (home / "r.py").write_text("def load(): open(__file__ + '.weights')")
    models = ["-m", recipe("healthy"), "-m", f"{home}/r.py:load", "-m", f"timm:resnet18@{home}/none.pt"]
    for command, target in (("compare", photo_file), ("batch", folder)):
        assert cli(command, target, *models, "--out", out := tmp_path / command)[0] == 1
        assert "r.py.weights" in (out / "report.html").read_text()
        assert [path.name for path in out.iterdir() if path.is_file() and b"Secret" in path.read_bytes()] == []


def test_a_study_with_more_maps_than_fit_still_replays(photo, tmp_path, monkeypatch):
    monkeypatch.setattr("camboard.report.formats.stored_maps._ROOM_FOR_MAPS", 2000)
    model = tiny()
    camboard.save(camboard.compare(photo, [model], methods=["gradcam", "guided-gradcam"]), tmp_path)
    maps = json.loads((tmp_path / "study.json").read_text())["studies"][0]["maps"]
    assert sum(len(one["values"]) for one in maps) < 2500
    assert camboard.replay(tmp_path, [model]).matches
    model[0].head.weight.data = model[0].head.weight.data.flip(1)
    assert not camboard.replay(tmp_path, [model]).matches


def test_a_full_disk_at_the_report_loses_no_rows(cli, folder, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = ["batch", folder, "-m", recipe("healthy"), "--out", tmp_path / "out"]
    with monkeypatch.context() as patch:
        patch.setattr("camboard.tasks.write_atomically", full)
        status, printed = cli(*command)
    assert (status, "No space left" in printed) == (2, True)
    assert "(4 done earlier)" in cli(*command)[1]


def test_a_cluster_without_workers_ends_the_batch_with_its_reason(cli, folder, spawn, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_WORKER_SECONDS", 1)
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 120)
    options = ["-m", recipe("healthy"), "--scheduler", start_scheduler(spawn), "--out", tmp_path / "out"]
    status, printed = cli("batch", folder, *options)
    assert (status, "no worker" in printed) == (2, True)
