"""Answers from the cache without a built model, which must never be stale."""

import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch

import camboard
from camboard import tasks
from camboard.data.images import load_photo
from camboard.errors import InputError
from camboard.explain.study import Question, Study
from camboard.models.loading import remembered
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.report.formats.data_files import evidence_json
from tests.helpers.nets import RESNET, assert_close, settled


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(remembered, "recipe_ran_since", lambda _: False)


@pytest.fixture
def builds(monkeypatch):
    counted, load = [], remembered.load_deployed
    monkeypatch.setattr(remembered, "load_deployed", lambda *given: counted.append(1) or load(*given))
    return counted


def checkpoint(path, sign=1):
    state = settled(timm.create_model("test_resnet", num_classes=4)).state_dict()
    state["fc.weight"][1] = -state["fc.weight"][0]  # tied, as training ties a head's rows
    torch.save(state | {"fc.weight": sign * state["fc.weight"]}, path)
    return f"timm:test_resnet@{path}"


def maps(photo, spec, load=Recipe.recall, index=1):
    study = Study((load_photo(photo),), (Recipe.of(spec),), Question(("last",), classes=(index,)))
    return tasks.compare(study, load=load).cell().map


def test_the_command_imports_no_framework_the_second_time(photo_file, tmp_path, cli):
    arguments = ["compare", str(photo_file), "-m", RESNET, "--out"]
    _, first = cli(*arguments, tmp_path / "first")
    code = "import sys; from camboard.cli import main; main(); print({'torch', 'keras'} & set(sys.modules))"
    again = subprocess.run([sys.executable, "-c", code, *arguments, tmp_path / "again"], capture_output=True, text=True)
    assert (again.stdout.replace("again", "first"), again.stderr) == (first + "set()\n", "")
    assert (tmp_path / "again/result.json").read_text() == (tmp_path / "first/result.json").read_text()


def test_a_new_question_builds_the_model_and_an_old_one_does_not(photo, tmp_path, builds):
    spec = checkpoint(tmp_path / "w.pt")
    assert np.array_equal(maps(photo, spec), maps(photo, spec))
    assert len(builds) == 1
    assert_close(maps(photo, spec, index=2), camboard.compare(photo, spec, "last", classes=2, cache=False).cell().map)
    assert len(builds) == 2


def test_other_weights_under_the_same_name_size_and_date_are_noticed(photo, tmp_path):
    spec = checkpoint(file := tmp_path / "w.pt")
    first, before = maps(photo, spec), file.stat()
    checkpoint(file, -1)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert_close(maps(photo, spec), -first)
    file.unlink()
    with pytest.raises(InputError, match="There is no file"):
        maps(photo, spec)


def test_the_same_name_in_another_folder_is_another_model(photo, tmp_path, monkeypatch):
    found = []
    for sign in (1, -1):
        (folder := tmp_path / str(sign)).mkdir()
        monkeypatch.chdir(folder)
        found.append(maps(photo, checkpoint("w.pt", sign)))
    assert_close(found[1], -found[0])


def test_a_file_that_is_replaced_before_the_late_build_is_never_mixed_with_the_old(photo, tmp_path):
    spec = checkpoint(file := tmp_path / "w.pt")
    first, described, pool = maps(photo, spec), Recipe.of(spec).recall(), ModelPool(remembers=True)
    pool.load(Recipe.of(spec))
    checkpoint(file, -1)
    with pytest.raises(InputError, match="changed while it was in use"):
        maps(photo, spec, lambda _: described, index=2)
    assert_close(maps(photo, spec, pool.load), -first)


def test_nothing_is_recalled_after_a_recipe_or_under_other_versions(photo, tmp_path, builds, monkeypatch):
    spec = checkpoint(tmp_path / "w.pt")
    maps(photo, spec)
    with monkeypatch.context() as patch:
        patch.setattr(remembered, "recipe_ran_since", lambda _: True)
        maps(photo, spec)
    monkeypatch.setattr(remembered, "versions_of", lambda _: {"torch": "99"})
    maps(photo, spec)
    assert len(builds) == 3


def test_a_keras_file_is_recalled(photo, tmp_path, builds):
    import keras

    layers = keras.layers
    parts = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3), layers.GlobalAveragePooling2D(), layers.Dense(3)]
    keras.Sequential([keras.Input((16, 16, 3)), *parts]).save(file := tmp_path / "model.keras")
    assert np.array_equal(maps(photo, file), maps(photo, file))
    assert len(builds) == 1


def test_verdicts_come_deepest_first_and_the_evidence_is_cached(photo, tmp_path, passes):
    model = camboard.model(checkpoint(tmp_path / "w.pt"), preprocess="symmetric,size=48")
    study, early = Study((load_photo(photo),), (model,)), []
    first = tasks.assess(study, on_verdict=early.append)
    assert [one.cell.depth for one in early] == sorted(one.cell.depth for one in first.ranked)
    assert {one.cell: one.sentence for one in early} == {one.cell: one.sentence for one in first.ranked}
    assert np.isfinite(first.ranked[0].centre.occlusion)
    passes.clear()
    assert evidence_json(tasks.assess(study)) == evidence_json(first)
    assert passes == []
    other = Study(study.photos, study.recipes, Question(methods=("layercam",)))
    assert evidence_json(tasks.assess(other)) == evidence_json(tasks.assess(other, cache=False))
