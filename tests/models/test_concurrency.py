"""One visitor's slow work must not hold up another's, nor change what the other gets.

Each test parks one thread at a known point, and waits for the other to finish meanwhile. Nothing is timed.
"""

import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import timm
import torch
import torchvision

import camboard
from camboard import InputError
from camboard.evidence import redraw
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.ui.view import STARTERS
from tests.helpers.nets import RESNET, VIT, Wrapped, assert_close, gradcam_by_hand, tiny, to_tensor
from tests.helpers.paths import recipe

PATIENCE = 120
SLOW_RECIPE = """
import torch
from gate import wait_here
from tests.helpers.recipes import new_head

def load():
    torch.manual_seed(3)
    wait_here()
    return new_head()
"""


class Gate:
    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def wait_here(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.opened.wait(2 * PATIENCE)

    @contextmanager
    def parked(self, slow_work):
        """Starts the slow work. Gives a function that does other work in a third thread, and the slow work's future."""
        with ThreadPoolExecutor(2) as threads:
            slow = threads.submit(slow_work)
            try:
                assert self.reached.wait(PATIENCE)
                yield lambda work: threads.submit(work).result(PATIENCE), slow
            finally:
                self.opened.set()


@pytest.fixture
def gate(monkeypatch):
    gate = Gate()
    monkeypatch.setitem(sys.modules, "gate", types.SimpleNamespace(wait_here=gate.wait_here))
    return gate


def drawn(photo, model):
    cell = camboard.compare(photo, [model], classes=1).cell()
    camboard.picture(cell)
    return cell


def test_a_slow_recipe_holds_up_nobody_and_keeps_its_seed(photo, gate, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_RECIPE)
    torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), tmp_path / "w.pt")
    recipe, live = Recipe.of(f"{tmp_path}/slow.py:load"), tiny()
    with gate.parked(lambda: ModelPool().load(recipe)) as (meanwhile, slow):
        assert_close(meanwhile(lambda: drawn(photo, live)).map, gradcam_by_hand(live[0], to_tensor(photo), 1))
        for spec in (RESNET, VIT, f"timm:resnet10t@{tmp_path}/w.pt"):
            assert meanwhile(lambda spec=spec: drawn(photo, spec)).model == spec.replace(f"{tmp_path}/", "")
    assert slow.result().weights_digest == recipe.build().weights_digest


def test_a_recipe_whose_neighbour_is_slow_to_import_holds_up_nobody(photo, gate, tmp_path):
    (tmp_path / "slow_net.py").write_text(
        "import gate\nfrom tests.helpers import nets\ngate.wait_here()\nmodel = nets.tiny()"
    )
    (tmp_path / "slow.py").write_text("from slow_net import model\ndef load(): return model")
    with gate.parked(Recipe.of(f"{tmp_path}/slow.py:load").build) as (meanwhile, slow):
        assert meanwhile(lambda: drawn(photo, RESNET)).model == RESNET
    assert slow.result().name == "slow.py:load"


def test_a_recipe_sees_what_it_adds_to_builtins(tmp_path):
    lines = ["from tests.helpers import nets", "from unittest import mock", "def load():"]
    lines += ["    with mock.patch('builtins.made', nets.tiny, create=True): return made()"]
    (tmp_path / "patched.py").write_text("\n".join(lines))
    assert Recipe.of(f"{tmp_path}/patched.py:load").build().weights_digest == Recipe.of(tiny).build().weights_digest


def test_evidence_holds_up_nobody_and_never_lends_them_its_shuffled_weights(photo, gate, monkeypatch):
    model = tiny()
    cells = redraw.cells_of

    def parked_while_shuffled(explainer, *arguments):
        for cell in cells(explainer, *arguments):
            if explainer.model._passes.interventions:
                gate.wait_here()
            yield cell

    monkeypatch.setattr(redraw, "cells_of", parked_while_shuffled)
    with gate.parked(lambda: camboard.assess(photo, [model])) as (meanwhile, _):
        assert_close(meanwhile(lambda: drawn(photo, model)).map, gradcam_by_hand(model[0], to_tensor(photo), 1))


def test_drawing_a_cell_holds_up_nobody(photo, gate):
    def preprocess(image):
        if image.tobytes() != photo.tobytes():  # a test pattern, by which the map is placed on the photo
            gate.wait_here()
        return to_tensor(image)

    cell = camboard.compare(photo, [(tiny()[0], preprocess)], cache=False).cell()
    other = tiny()
    with gate.parked(lambda: camboard.picture(cell)) as (meanwhile, _):
        assert_close(meanwhile(lambda: drawn(photo, other)).map, gradcam_by_hand(other[0], to_tensor(photo), 1))


def test_a_pass_whose_precision_a_recipe_changed_gives_no_map(photo, gate):
    def fast_recipe():
        torch.set_float32_matmul_precision("high")
        return tiny()

    model = Wrapped(lambda logits, _: gate.wait_here() or logits), to_tensor
    try:
        with gate.parked(lambda: camboard.compare(photo, [model])) as (meanwhile, slow):
            meanwhile(Recipe.of(fast_recipe).build)
        with pytest.raises(InputError, match="changed PyTorch's precision"):
            slow.result()
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("library", "name"),
    [("timm", "convnext_atto"), ("timm", "swin_tiny_patch4_window7_224"), ("torchvision", "efficientnet_b0")],
)
def test_loading_a_checkpoint_draws_nothing_from_the_global_generators(tmp_path, library, name):
    create = timm.create_model if library == "timm" else torchvision.models.get_model
    torch.save(create(name, num_classes=2).state_dict(), tmp_path / "w.pt")
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    Recipe.of(f"{library}:{name}@{tmp_path}/w.pt").build()
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])


def test_visitors_who_share_the_pool_and_cache_get_the_maps_they_get_alone(photo):
    from camboard.data.images import load_photo
    from camboard.explain.comparison import run_study
    from camboard.explain.study import Question, Study
    from camboard.util.cache import default_cache

    specs = [*STARTERS, recipe("seeded_head")]
    studies = [
        Study(
            (load_photo(photo.rotate(20 * at)),),
            (Recipe.of(specs[at % 4]), Recipe.of(specs[at // 4])),
            Question(classes=(at % 5,)),
        )
        for at in range(8)
    ]
    pool = ModelPool(3)
    with ThreadPoolExecutor(8) as visitors:
        together = list(visitors.map(lambda study: run_study(study, default_cache(), pool.load), studies))
    for study, result in zip(studies, together, strict=True):
        for ours, alone in zip(result.cells, run_study(study, None).cells, strict=True):
            assert np.array_equal(ours.map, alone.map)
