"""The tensor cache by itself: its bounds, its files, and processes that share it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from camboard.util.arrays import digest
from camboard.util.cache import TensorCache


def test_clearing_touches_only_its_own_files(tmp_path):
    cache = TensorCache(tmp_path)
    cache.put(digest(1), {"a": np.ones(3)})
    (cache.folder / "model.safetensors").write_text("mine")
    cache.clear()
    assert cache.get(digest(1)) is None
    assert [path.name for path in cache.folder.iterdir()] == ["model.safetensors"]


def entry_for(number):
    return {"a": np.arange(60 * (number + 1), dtype=np.float32).reshape(6, -1).T + number}


@given(st.lists(st.tuples(st.sampled_from(["put", "get", "restart"]), st.integers(0, 9)), max_size=40))
def test_the_cache_gives_what_was_put_or_nothing_and_keeps_its_bounds(steps):
    with tempfile.TemporaryDirectory() as folder:
        cache, last = TensorCache(Path(folder), 4000, 6000), None
        for action, number in steps:
            if action == "put":
                cache.put(digest(last := number), entry_for(number))
            elif action == "restart":
                cache, last = TensorCache(Path(folder), 4000, 6000), None
            elif (found := cache.get(digest(number))) or number == last:
                assert np.array_equal(found["a"], entry_for(number)["a"])
                last = number
            assert cache.usage().memory_bytes <= 4000
            assert cache.usage().disk_bytes <= 6000


WRITER = """
import sys, itertools, pathlib, numpy as np
from camboard.util.arrays import digest
from camboard.util.cache import TensorCache
cache = TensorCache(pathlib.Path(sys.argv[1]), 0, 30_000_000)
for turn in range(5000):
    cache.put(digest(turn % 12), {"a": np.full(1_000_000, turn % 12, np.float32)})
"""


def test_processes_share_a_folder_and_may_be_killed_while_writing(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path]) for _ in range(2)]
    cache, hits, deadline = TensorCache(tmp_path, 0), 0, time.monotonic() + 60

    def read_all():
        found = {number: cache.get(digest(number)) for number in range(12)}
        assert all((entry["a"] == number).all() for number, entry in found.items() if entry)
        return sum(map(bool, found.values()))

    try:
        while hits < 60 and time.monotonic() < deadline:
            hits += read_all()
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    assert hits >= 60
    assert read_all() == len(list(cache.folder.glob("*.safetensors")))
