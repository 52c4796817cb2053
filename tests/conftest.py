"""Fixtures that tests in several folders use."""

import os
import subprocess
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its latest version

import pytest

pytest.register_assert_rewrite("tests.helpers")

import numpy as np
from hypothesis import settings

from camboard.cli import main
from camboard.models.backends.base import Backend
from camboard.options import name_options_by
from camboard.samples import sample
from tests.helpers.batches import fill
from tests.helpers.processes import environment_with_helpers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache") / "camboard"
    monkeypatch.setenv("CAMBOARD_CACHE", str(folder))
    monkeypatch.setenv("CAMBOARD_HOME", str(folder.with_name("home")))
    return folder


@pytest.fixture(autouse=True)
def options_by_their_flags():
    """A page that an earlier test drew in this process has named the options by its controls."""
    name_options_by({})


@pytest.fixture(scope="session")
def photo():
    return sample("cat-and-coffee").image


@pytest.fixture
def photo_file(photo, tmp_path):
    photo.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def cli(capsys):
    """Runs the command in this process; gives its exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert "Traceback" not in printed.err
        return status, printed.out + printed.err

    return run


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one with every forward pass of any model."""
    import camboard.models.backends.pytorch.backend  # noqa: F401

    counted = []

    def counting(run):
        def counted_run(self, batch, *args, **kwargs):
            counted.append(len(batch))
            return run(self, batch, *args, **kwargs)

        return counted_run

    for kind in Backend.__subclasses__():
        monkeypatch.setattr(kind, "run", counting(kind.run))
    return counted


@pytest.fixture
def spawn():
    """Starts `python -m ...` in the background, and kills it after the test."""
    started = []

    def start(*arguments):
        environment = environment_with_helpers() | {"OMP_NUM_THREADS": "1"}
        started.append(subprocess.Popen([sys.executable, "-m", *map(str, arguments)], env=environment))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def colour(photo):
    pixels = np.array(photo.resize((80, 40)))
    pixels[0, :2] = [[0] * 3, [255] * 3]  # so that the values' own range is the whole range
    return pixels


@pytest.fixture(scope="module")
def gray(colour):
    return colour[..., 1]


@pytest.fixture
def folder(photo, tmp_path):
    """Four images, in a folder for each of two labels."""
    return fill(tmp_path / "images", photo, 4)


@pytest.fixture
def photos(photo):
    return [photo.rotate(70 * at) for at in range(5)]


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
