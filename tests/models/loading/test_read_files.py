"""A recipe's files that change while it builds."""

import threading
from pathlib import Path

import pytest
import torch

from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe

RECIPE = """
import os, sys, torch, safetensors.torch
from pathlib import Path

def load():
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1))
    net.load_state_dict(torch.load(Path("runs") / "model.pt"))
    {more}
    return net
"""


def save(bias):
    torch.save({"0.weight": torch.ones(2, 3, 1, 1), "0.bias": torch.full((2,), float(bias))}, "runs/model.pt")


def save_from_elsewhere(bias):
    (thread := threading.Thread(target=save, args=(bias,))).start()
    thread.join()


def recipe_with(more):
    Path("runs").mkdir()
    save(1)
    Path("recipe.py").write_text(RECIPE.format(more=more))
    return Recipe.of("recipe.py:load")


def bias_of(model):
    return model.inspector.weights()["0", "bias"][0]


def test_weights_that_are_saved_during_a_build_are_loaded_next_and_still_watched(in_own_folder):
    pool = ModelPool()
    recipe = recipe_with(f"net[0].bias[0] == 1 and sys.modules[{__name__!r}].save_from_elsewhere(2)")
    assert (bias_of(pool.load(recipe)), pool.is_outdated(recipe)) == (1, True)
    assert (bias_of(pool.load(recipe)), pool.is_outdated(recipe)) == (2, False)
    save(3)
    assert bias_of(pool.load(recipe)) == 3


@pytest.mark.parametrize(
    "more",
    [
        "torch.save(net.state_dict(), 'copy.pt'); torch.load('copy.pt')",
        "safetensors.torch.save_file(net.state_dict(), 'copy.safetensors')",
        "Path('a.tmp').write_text('a'); os.replace('a.tmp', 'a.pt'); Path('a.pt').read_text()",
        "os.listdir('runs'); Path('runs/log.txt').write_text('built')",
    ],
)
def test_a_recipes_own_output_does_not_outdate_it(in_own_folder, more):
    pool, recipe = ModelPool(), recipe_with(more)
    pool.load(recipe)
    assert not pool.is_outdated(recipe)


@pytest.mark.skipif(not Path("/proc/thread-self").exists(), reason="It needs Linux.")
def test_a_look_at_the_systems_state_does_not_outdate_a_recipe(in_own_folder):
    looks = "import time; time.sleep(0.02); Path('/proc/thread-self/mountinfo').read_text()"
    pool, recipe = (
        ModelPool(),
        recipe_with(looks),
    )
    # A new thread's files are made as they are first looked at, and so carry the time of the build.
    (thread := threading.Thread(target=pool.load, args=(recipe,))).start()
    thread.join()
    assert not pool.is_outdated(recipe)


def test_a_folder_that_a_recipe_asks_for_or_reaches_by_a_link_is_watched(in_own_folder):
    pool, recipe = ModelPool(), recipe_with("os.path.exists('runs/final'); Path('latest').resolve()")
    Path("latest").symlink_to("runs")
    Path("other").mkdir()
    for change in (lambda: (Path("latest").unlink(), Path("latest").symlink_to("other")), Path("runs/final").mkdir):
        pool.load(recipe)
        assert not pool.is_outdated(recipe)
        change()
        assert pool.is_outdated(recipe)
