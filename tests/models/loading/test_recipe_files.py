"""Recipe files: their neighbours, their errors, and when the pool builds them again."""

import importlib
import sys

import h5py
import pytest
import torch
from safetensors.torch import save_file

import camboard
from camboard import InputError
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from tests.helpers.nets import tiny
from tests.helpers.paths import recipe


def project_with(folder, classes):
    (folder / "core").mkdir(parents=True, exist_ok=True)
    (folder / "core/__init__.py").touch()
    (folder / "core/config.py").write_text(f"CLASSES = {classes}")
    source = "from core.config import CLASSES\nfrom tests.helpers.nets import tiny\n\n"
    source += "def load():\n    return tiny(classes=CLASSES)\n"
    (folder / "net.py").exists() or (folder / "net.py").write_text(source)
    return f"{folder}/net.py:load"


def test_recipes_import_their_own_neighbours(photo, tmp_path):
    result = camboard.compare(photo, [project_with(tmp_path / "a", 3), project_with(tmp_path / "b", 4)])
    assert [len(run.labels) for run in result.runs.values()] == [3, 4]


def test_the_pool_is_bounded_and_sees_an_edited_neighbour(photo, tmp_path):
    pool, mine = ModelPool(2), Recipe.of(project_with(tmp_path / "a", 3))
    first = pool.load(mine)._loaded
    assert pool.load(mine)._loaded is first
    project_with(tmp_path / "a", 7)
    assert pool.load(mine)._loaded.backend.network.head.out_features == 7
    for name in "bcd":
        pool.load(Recipe.of(project_with(tmp_path / name, 2)))
    assert len(pool) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def load():\n    return helper()\ndef helper():\n    return {}['key']",
            r"(?s)line 2, in load.*line 4, in helper.*KeyError",
        ),
        ("def load(:", "SyntaxError"),
        ("def lode(): pass", "no function 'load'. Did you mean 'lode'"),
        ("def load(): return 3", "must return a torch or Keras model"),
        ("import sys; sys.exit(4)", "SystemExit"),
        ("from tests.helpers.nets import Tiny\ndef load(): return Tiny()", "--preprocess"),
        ("from tests.helpers.nets import Tiny\ndef load(): return Tiny(), lambda image: 3", "must return one image"),
    ],
)
def test_a_recipes_error_is_its_own(photo, tmp_path, source, message):
    (tmp_path / "r.py").write_text(source)
    with pytest.raises(InputError, match=message) as error:
        camboard.compare(photo, [f"{tmp_path}/r.py:load"])
    assert "recipe_file" not in str(error.value)


def test_no_recipe_module_outlives_its_folder(tmp_path, photo):
    camboard.compare(photo, [project_with(tmp_path / "a", 3)])
    camboard.compare(photo, [recipe("healthy")])
    assert "core.config" not in sys.modules


def test_the_callers_own_modules_survive_a_recipe_beside_them(photo, tmp_path, monkeypatch):
    (tmp_path / "own_net.py").write_text("from tests.helpers.recipes import healthy, new_head")
    (tmp_path / "r.py").write_text("from own_net import healthy, new_head")
    monkeypatch.syspath_prepend(tmp_path)
    before = importlib.import_module("own_net")
    for name in ("healthy", "new_head"):
        camboard.compare(photo, [f"{tmp_path}/r.py:{name}"])
    assert sys.modules.pop("own_net") is before


READER = """
import os, h5py, torch
from pathlib import Path
from safetensors import safe_open
from safetensors.torch import load_file
from tests.helpers.nets import tiny

def load():
    model, preprocess = tiny()
    runs = os.environ["RUNS"]
    model.head.bias.data = torch.as_tensor({})
    return model, preprocess
"""


@pytest.mark.parametrize(
    "reading",
    [
        "torch.load(Path('runs') / 'w.pt')['bias']",
        "load_file(Path('runs') / 'w.safetensors')['bias']",
        "load_file(f'{runs}/w.safetensors')['bias']",
        "safe_open(f'{runs}/w.safetensors', 'pt').get_tensor('bias').clone()",
        "h5py.File(os.path.join(runs, 'w.h5'))['bias'][:]",
        "torch.load(max(Path(runs).glob('epoch*.pt')))['bias']",
    ],
)
def test_the_pool_sees_new_weights_in_a_file_that_a_recipe_reads(tmp_path, monkeypatch, in_own_folder, reading):
    (runs := tmp_path / "runs").mkdir()
    monkeypatch.setenv("RUNS", str(runs))
    (tmp_path / "mine.py").write_text(READER.format(reading))
    pool, mine = ModelPool(), Recipe.of(f"{tmp_path}/mine.py:load")
    for epoch in range(2):
        bias = torch.full_like(tiny()[0].head.bias, epoch).detach()
        for name in ("w.pt", f"epoch{epoch}.pt"):
            torch.save({"bias": bias}, runs / name)
        save_file({"bias": bias}, runs / "w.safetensors")
        with h5py.File(runs / "w.h5", "w") as file:
            file["bias"] = bias
        (tmp_path / "notes.txt").write_text("before")
        first = pool.load(mine)
        assert torch.equal(first._loaded.backend.modules["head"].bias, bias)
        (tmp_path / "notes.txt").write_text("a file that the recipe does not read")
        assert pool.load(mine).inspector.shares_network_with(first.inspector)
