"""A batch in other processes and on a Dask cluster, also when one of them is killed."""

import shutil

import pytest

import camboard
from camboard.batch import workers
from camboard.batch.dataset import read_dataset
from tests.helpers.batches import assert_same_tables, fill, table_in
from tests.helpers.paths import recipe
from tests.helpers.processes import DASK_ON_LOOPBACK, start_scheduler, wait_until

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
    assert read_dataset(there[0]).experiments.search.images == 96
    builds = (home / "builds").read_text().split()
    assert [builds.count(str(worker.pid)) for worker in workers] == [1, 1]


def test_a_cluster_without_workers_ends_the_batch_with_its_reason(cli, folder, spawn, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_WORKER_SECONDS", 1)
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 120)
    options = ["-m", recipe("healthy"), "--scheduler", start_scheduler(spawn), "--out", tmp_path / "out"]
    status, printed = cli("batch", folder, *options)
    assert status == 2
    assert "no worker" in printed


def test_a_scheduler_without_camboard_is_named(cli, folder, spawn, tmp_path):
    (hide := tmp_path / "hide.py").write_text("import sys\nsys.modules['camboard'] = None\n")
    address = start_scheduler(spawn, "--preload", hide)
    status, printed = cli("batch", folder, "-m", recipe("healthy"), "--scheduler", address, "--out", tmp_path / "out")
    assert status == 2
    assert "camboard is not installed on the scheduler" in printed
