"""Opening a finished batch, also one of an earlier release or without its photos."""

import shutil

import pandas as pd

import camboard
from camboard.batch.dataset import mean_maps, read_dataset
from camboard.report.sections.dataset import dataset_section
from camboard.report.style import Style
from tests.helpers.nets import RESNET, tiny
from tests.helpers.paths import FIXTURES


def test_a_format_1_batch_opens_whole():
    dataset = read_dataset(FIXTURES / "batch-format-1")
    assert (len(dataset.table), dataset.models[0], dataset.view()["correct"].tolist()[:1]) == (16, RESNET, [True])
    assert len(mean_maps(dataset.view())) == 4


def test_a_format_1_table_gets_its_findings():
    old = read_dataset(str(FIXTURES / "batch-format-1"))
    stored = pd.read_parquet(FIXTURES / "batch-format-1/table.parquet")
    pd.testing.assert_frame_equal(old.table[stored.columns], stored)
    assert "on_object" not in stored
    assert old.table["on_object"].isna().all()
    assert dataset_section(old, old.view(), Style()).findings[0] == "resnet18 is right on all of the 2 images."


def test_a_batch_opens_without_its_photos(folder, tmp_path):
    camboard.run_batch(folder, [tiny()], tmp_path / "out")
    for label in folder.iterdir():
        shutil.rmtree(label)
    assert read_dataset(tmp_path / "out").table["image"].nunique() == 4
    folder.rmdir()
    assert read_dataset(tmp_path / "out").table["image"].nunique() == 4
