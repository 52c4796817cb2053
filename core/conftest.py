"""The examples in the package's docstrings run as tests. Each gets an empty folder and an empty cache."""

import pytest


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAMBOARD_CACHE", str(tmp_path / ".cache"))
