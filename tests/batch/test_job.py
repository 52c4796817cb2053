"""A batch's rows, labels and report, also when a model or an image fails."""

import threading
import warnings

import numpy as np
import pandas as pd
import pytest

import camboard
from camboard import InputError
from camboard.batch.dataset import disagreements, mean_maps, read_dataset
from camboard.data.geometry import project
from camboard.models.loading.loaded import LoadedModel
from camboard.similarity import agreement, as_drawn
from tests.helpers.batches import assert_same_tables, fill, table_in
from tests.helpers.nets import RESNET, assert_close, tiny, to_tensor
from tests.helpers.paths import recipe


def test_rows_equal_one_image_at_a_time(photo, tmp_path, passes):
    folder, models = fill(tmp_path / "images", photo, 5), [RESNET, "timm:mobilenetv3_large_100.ra_in1k"]
    camboard.run_batch(folder, models, tmp_path / "out")
    assert max(passes) > 3
    table = table_in(tmp_path / "out")
    assert len(table) == 5 * 8
    for name, rows in table.groupby("image"):
        result = camboard.compare(folder / name, models)
        for (_, row), cell in zip(rows.iterrows(), result.cells, strict=True):
            assert (row["model"], row["layer"], row["class"], row["label"]) == (
                cell.model,
                cell.layer,
                cell.class_index,
                name.split("/")[0],
            )
            assert (row["peak"], row["probability"]) == pytest.approx((cell.peak, cell.probability), rel=2e-3)
            assert_close(row["map"].reshape(14, 14), project(as_drawn(cell.map), cell.frame, (14, 14)), 5e-3)
            assert row["correct"] == (row["prediction_label"] == row["label"].replace("_", " "))
        deepest = agreement([cell for cell in result.cells if cell.depth == 0]).rank_correlation[0, 1]
        assert rows["agreement"].iloc[-1] == pytest.approx(deepest, abs=1e-3)
    view = read_dataset(tmp_path / "out").view()
    own = view[(view["label"] == "espresso") & (view["model"] == RESNET)]
    mean, count = mean_maps(view)["espresso", RESNET]
    assert (count, mean.ravel()) == (2, pytest.approx(np.mean(own["map"].tolist(), 0)))
    assert disagreements(view).index[0] == view.sort_values("agreement")["image"].iloc[0]


def test_a_failing_model_or_image_leaves_the_rest(cli, photo, tmp_path):
    folder = fill(tmp_path / "images", photo, 3)
    photo.resize((2, 2)).save(folder / "espresso/speck.png")
    (tmp_path / "r.py").write_text(
        "from tests.helpers.nets import *\n"
        "def load(): return nn.Sequential(nn.AvgPool2d(4), tiny()[0]), lambda image: to_tensor(image, image.size)"
    )
    status, printed = cli(
        "batch", folder, "-m", "timm:nothing", "-m", f"{tmp_path}/r.py:load", "--out", tmp_path / "out"
    )
    assert (status, table_in(tmp_path / "out")["image"].nunique()) == (1, 3)
    assert "timm:nothing failed" in printed
    assert "Skipped espresso/speck.png" in printed


def test_python_writes_the_commands_report(cli, photo, tmp_path):
    folder = fill(tmp_path / "images", photo, 2)
    cli("batch", folder, "-m", recipe("healthy"), "--title", "Mine", "--out", tmp_path / "command")
    camboard.run_batch(folder, [recipe("healthy")], tmp_path / "python", title="Mine")
    report = (tmp_path / "python/report.html").read_text()
    assert "2 images from images" in report
    assert report == (tmp_path / "command/report.html").read_text()


def test_a_batch_in_which_every_image_fails_still_gives_its_summary(photo, tmp_path):
    def works_only_in_the_trial(image):
        calls.append(image)
        return to_tensor(image) if len(calls) <= 9 else 1 / 0

    calls = []
    model = tiny()[0], works_only_in_the_trial
    summary = camboard.run_batch(fill(tmp_path / "images", photo, 2), [model], tmp_path / "out", methods="gradcam")
    assert (summary.rows, len(summary.skipped)) == (0, 2)


def test_each_image_explains_its_own_label(photo, tmp_path):
    folder = fill(tmp_path / "images", photo, 4)
    photo.save(folder / "loose.png")
    summary = camboard.run_batch(folder, RESNET, tmp_path / "out", layers="last", classes="label")
    assert set(zip(*(table_in(tmp_path / "out")[name] for name in ("label", "class")), strict=True)) == {
        ("Egyptian_cat", 285),
        ("espresso", 967),
    }
    assert list(summary.skipped) == ["loose.png"]
    with pytest.raises(InputError, match="No image's label is a class of recipes"):
        camboard.run_batch(folder, recipe("healthy"), tmp_path / "other", classes="label")


def test_synset_ids_as_folder_names(photo, tmp_path):
    for synset in ("n07920052", "n02124075"):  # espresso, and Egyptian cat
        (tmp_path / "images" / synset).mkdir(parents=True)
        photo.save(tmp_path / "images" / synset / "a.png")
    table = pd.read_parquet(camboard.run_batch(tmp_path / "images", [RESNET], tmp_path / "out", layers="layer4").table)
    assert dict(zip(table["label"], table["correct"], strict=True)) == {"n07920052": True, "n02124075": False}


def test_a_report_that_was_edited_is_kept_and_one_that_was_not_is_replaced(folder, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        camboard.run_batch(folder, [tiny()], out, layers="last")
    assert [file.name for file in out.glob("*.html")] == ["report.html"]
    (out / "report.html").write_text(edited := (out / "report.html").read_text().replace("<h1>", "<h1>Mine: "))
    assert "kept as report-edited-1.html" in camboard.run_batch(folder, [tiny()], out, layers="last").notices[-1]
    assert (out / "report-edited-1.html").read_text() == edited
    (out / "report.html").write_text(edited := (out / "report.html").read_text().replace("<h1>", "<h1>Again: "))
    camboard.run_batch(folder, [tiny()], out, layers="last", force=True)
    assert (out / "report-edited-2.html").read_text() == edited


def test_a_users_own_preprocess_runs_on_the_callers_thread(photo, tmp_path):
    threads = set()

    def preprocess(image):
        threads.add(threading.get_ident())
        return to_tensor(image)

    filters = list(warnings.filters)
    camboard.run_batch(fill(tmp_path / "images", photo, 20), [(tiny()[0], preprocess)], tmp_path / "out")
    assert threads == {threading.get_ident()}
    assert ("ignore", None, Warning, None, 0) not in [one for one in warnings.filters if one not in filters]


def test_a_gpu_gets_large_batches_and_gives_the_same_rows(photo, tmp_path, passes, monkeypatch):
    folder, model = fill(tmp_path / "images", photo, 70), tiny()
    camboard.run_batch(folder, [model], tmp_path / "cpu")
    assert max(passes) == 8
    monkeypatch.setattr(LoadedModel, "device", "cuda")
    camboard.run_batch(folder, [model], tmp_path / "gpu")
    assert max(passes) == 64
    assert_same_tables(table_in(tmp_path / "gpu"), table_in(tmp_path / "cpu"))
