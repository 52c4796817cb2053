"""A batch's rows, labels and report, also when a model or an image fails."""

import shutil

import numpy as np
import pytest

import camboard
from camboard import InputError
from camboard.batch.dataset import disagreements, mean_maps, read_dataset
from camboard.data.geometry import project
from camboard.data.images import load_photo
from camboard.data.targets import TopClass
from camboard.similarity import agreement, as_drawn
from tests.helpers.batches import assert_same_tables, fill, table_in
from tests.helpers.nets import RESNET, MixesTheBatch, assert_close, settled, tiny, to_tensor
from tests.helpers.paths import FIXTURES, recipe
from tests.helpers.processes import DASK_ON_LOOPBACK, start_scheduler, wait_until
from tests.helpers.recipes import Untidy

SLOW = """
import os, time
from tests.helpers.nets import tiny, to_tensor

def preprocess(image):
    time.sleep(0.004)
    return to_tensor(image)

def load():
    with open(os.path.join(os.path.dirname(__file__), "builds"), "a") as log:
        print(os.getpid(), file=log)
    return tiny()[0], preprocess
"""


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


@pytest.mark.parametrize("build", [MixesTheBatch, lambda: Untidy(MixesTheBatch())])
def test_models_that_cannot_take_a_batch_go_one_at_a_time(photo, build):
    model = camboard.model((settled(build()), to_tensor)).build()
    batch = np.stack([model.prepare(load_photo(photo.rotate(angle))).tensor for angle in (0, 40, 80, 120)])
    layer = model.structure(batch[0]).layers[-1]
    for input_tensor, capture in zip(batch, model.capture_batch(batch, [layer], [TopClass()] * 4), strict=True):
        assert np.array_equal(
            capture.gradients[layer.name], model.capture(input_tensor, [layer], [TopClass()])[0].gradients[layer.name]
        )


def test_unreadable_images_are_listed_and_changed_ones_done_again(cli, photo, tmp_path):
    folder = fill(tmp_path / "images", photo, 4)
    (folder / "espresso/=cut.jpg").write_bytes(b"\xff\xd8\xff")
    (folder / "espresso/._shadow.jpg").write_bytes(b"x")
    (folder / "notes.txt").write_text("no image")
    command = ["batch", folder, "-m", recipe("healthy"), "--faithfulness", "--out", tmp_path / "out"]
    status, printed = cli(*command)
    assert (status, table_in(tmp_path / "out")["image"].nunique(), printed.count("Skipped")) == (0, 4, 1)
    assert "espresso/=cut.jpg" in (tmp_path / "out/skipped.csv").read_text()
    best = camboard.assess(folder / "espresso/001 猫.png", [recipe("healthy")]).ranked[0]
    row = table_in(tmp_path / "out").set_index(["image", "layer"]).loc["espresso/001 猫.png", best.cell.layer]
    assert row["faithfulness"] == pytest.approx(best.faithfulness.score, abs=1e-4)
    photo.save(folder / "espresso/001 猫.png")
    (folder / "espresso/003 猫.png").unlink()
    assert "(2 done earlier)" in cli(*command)[1]
    cli(*command[:-1], tmp_path / "fresh")
    assert_same_tables(table_in(tmp_path / "out"), table_in(tmp_path / "fresh"))


def test_other_settings_on_the_same_folder_are_refused(photo, tmp_path):
    folder, out = fill(tmp_path / "images", photo, 2), tmp_path / "out"
    camboard.run_batch(folder, [recipe("new_head")], out)
    before = (out / "table.parquet").read_bytes()
    for options, changed in (({}, r"\(weights\)"), ({"methods": "layercam"}, "methods")):
        with pytest.raises(InputError, match=f"other settings.*{changed}"):
            camboard.run_batch(folder, [recipe("new_head")], out, **options)
    assert (out / "table.parquet").read_bytes() == before
    assert camboard.run_batch(folder, [recipe("healthy")], out, force=True).resumed == 0
    with pytest.raises(InputError, match="Diagnose it first"):
        camboard.run_batch(folder, [recipe("functional_dropout")], tmp_path / "other")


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


def test_a_format_1_batch_opens_whole():
    dataset = read_dataset(FIXTURES / "batch-format-1")
    assert (len(dataset.table), dataset.models[0], dataset.view()["correct"].tolist()[:1]) == (16, RESNET, [True])
    assert len(mean_maps(dataset.view())) == 4


@pytest.fixture(scope="module")
def job(photo, tmp_path_factory):
    """A folder, a slow recipe that logs its builds, and the table of an undisturbed local run."""
    home = tmp_path_factory.mktemp("job")
    (home / "slow.py").write_text(SLOW)
    folder = fill(home / "images", photo, 96)
    camboard.run_batch(folder, [f"{home}/slow.py:load"], home / "plain")
    return home, ["batch", folder, "-m", f"{home}/slow.py:load"], table_in(home / "plain")


def parts_in(out):
    return list((out / ".parts").glob("*.part"))


def test_after_a_kill_the_same_command_resumes(cli, job, spawn, tmp_path):
    _, command, expected = job
    process = spawn("camboard", *command, "--out", tmp_path)
    wait_until(lambda: len(parts_in(tmp_path)) >= 3)
    assert "Another batch" in cli(*command, "--out", tmp_path)[1]
    process.kill()
    process.wait()
    assert not (tmp_path / "table.parquet").exists()
    damaged, doubled, *_ = parts_in(tmp_path)
    damaged.write_bytes(damaged.read_bytes()[:-20])
    shutil.copy(doubled, doubled.with_name("twin.part"))
    assert "done earlier" in cli(*command, "--out", tmp_path)[1]
    assert_same_tables(table_in(tmp_path), expected)


def test_a_two_worker_cluster_gives_the_local_table_also_when_a_worker_is_killed(cli, job, spawn, tmp_path):
    import distributed

    home, command, expected = job
    address = start_scheduler(spawn)
    workers = [
        spawn("dask", "worker", address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0, *DASK_ON_LOOPBACK)
        for _ in range(2)
    ]
    with distributed.Client(address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
    (home / "builds").unlink()
    assert cli(*command, "--scheduler", address, "--out", tmp_path / "whole")[0] == 0
    assert_same_tables(table_in(tmp_path / "whole"), expected)
    process = spawn("camboard", *command, "--scheduler", address, "--out", tmp_path / "killed")
    wait_until(lambda: len(parts_in(tmp_path / "killed")) >= 2)
    workers[0].kill()
    assert len(parts_in(tmp_path / "killed")) < 12
    assert process.wait(120) == 0
    assert_same_tables(table_in(tmp_path / "killed"), expected)
    here, there = (tmp_path / "here", []), (tmp_path / "there", ["--scheduler", address])
    for out, more in (here, there):
        assert cli(*command, "--shortcuts", "--out", out, *more)[0] == 0
    assert read_dataset(there[0]).experiments.search == read_dataset(here[0]).experiments.search
    assert read_dataset(there[0]).experiments.search.images == 80
    builds = (home / "builds").read_text().split()
    assert [builds.count(str(worker.pid)) for worker in workers] == [1, 1]
