"""What Windows and Apple's GPU do differently, by simulation."""

import os
from pathlib import Path

import pytest
import torch

import camboard
from camboard import InputError
from camboard.models.backends.pytorch.generators import Unseeded
from camboard.models.randomness import seeded
from camboard.workspace import home
from tests.helpers.nets import tiny


@pytest.fixture
def held_open(monkeypatch):
    """As on Windows, a file with one of these names cannot be renamed or replaced, for so many tries."""
    tries, replace = {}, os.replace

    def refusing(source, target):
        for name in {Path(source).name, Path(target).name} & tries.keys():
            tries[name] -= 1
            if tries[name] >= 0:
                raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    return tries


def test_a_note_is_stored_although_another_tab_is_reading(held_open):
    workspace = home.workspace_at(home.new_key())
    workspace.update(name="before")
    held_open["workspace.json"] = 3
    workspace.update(name="after")
    assert workspace.state.name == "after"


def test_an_open_spreadsheet_leaves_all_the_old_files(held_open, photo, tmp_path):
    camboard.save(camboard.compare(photo, tiny(), classes=0), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    held_open["cells.csv"] = 1000
    with pytest.raises(InputError, match=r"cells\.csv is open in another program"):
        camboard.save(camboard.compare(photo, tiny(), classes=1), tmp_path, force=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_apple_gpus_generator_is_seeded_and_put_back(monkeypatch):
    state = {"now": "the user's"}
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda: state["now"])
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda value: state.update(now=value))
    monkeypatch.setattr(torch.mps, "manual_seed", lambda seed: state.update(now=seed))
    with seeded(7):
        assert state["now"] == 7
        with Unseeded(1):
            torch.rand(1)
        assert state["now"] != 7
    assert state["now"] == "the user's"
