"""The window through which a batch sees images of more than 8 bits."""

import numpy as np
import pandas as pd
import pytest

import camboard
from camboard.batch.dataset import read_dataset
from tests.helpers.image_files import deep, dicom, tiff
from tests.helpers.nets import tiny
from tests.helpers.paths import recipe


def test_one_value_is_one_gray_throughout_a_batch(cli, gray, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for top in (3500, 16000, 60000):
        values = deep(gray, top)
        values[5, 5] = 3000
        (folder / f"{top}.tif").write_bytes(tiff(values))
    for options, window, level in (([], (0, 65535), 12), (["--window", "-1000,9200"], (-1000, 9200), 100)):
        out = tmp_path / str(level)
        assert cli("batch", folder, "-m", recipe("healthy"), *options, "--out", out)[0] == 0
        dataset = read_dataset(out)
        assert {dataset.photo(path.name).image.getpixel((5, 5)) for path in folder.iterdir()} == {(level,) * 3}
        alone = camboard.compare(folder / "3500.tif", [recipe("healthy")], window=window).cells[-1]
        assert dataset.table.query("image == '3500.tif'")["peak"].iloc[-1] == pytest.approx(alone.peak, rel=1e-3)
        assert f"values {window[0]} to {window[1]} windowed" in (out / "report.html").read_text()


def test_a_new_image_that_widens_the_window_makes_the_others_be_done_again(gray, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for top in (4095, 65535):
        (folder / f"{top}.tif").write_bytes(tiff(deep(gray, top)))
        assert camboard.run_batch(folder, [tiny()], tmp_path / "out").resumed == 0
    assert set(pd.read_parquet(tmp_path / "out/table.parquet")["changes"]) == {"values 0 to 65535 windowed to 8 bits"}


def test_scans_of_several_depths_keep_the_windows_that_they_state(gray, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for top in (1023, 4095, 65535):
        (folder / f"{top}.dcm").write_bytes(dicom(deep(gray, top), WindowCenter=(top + 1) / 2, WindowWidth=top + 1))
    assert "own window" in camboard.run_batch(folder, [tiny()], tmp_path / "out").notices[0]
    dataset = read_dataset(tmp_path / "out")
    assert np.ptp(dataset.view()["peak"]) < 1e-6
    assert all(np.array_equal(np.asarray(dataset.photo(name).image)[..., 0], gray) for name in dataset.paths)
