"""A comparison from the cache runs no model, and is never stale or damaged."""

import errno
import os
from pathlib import Path

import pytest
import torch

import camboard
from camboard.data.images import load_photo
from camboard.explain.comparison import run_study
from camboard.explain.study import Question, Study
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.util import cache as cache_module
from camboard.util.cache import default_cache
from tests.helpers.nets import RESNET, assert_close, gradcam_by_hand, pretrained, tiny, to_tensor
from tests.helpers.paths import recipe


def restart():
    cache_module._shared_cache.cache_clear()


def maps(result):
    return [cell.map.tolist() for cell in result.cells]


def test_asking_again_runs_no_model_even_after_a_restart(photo, passes, cache_folder):
    first = camboard.compare(photo, [RESNET], "layer4", ["gradcam", "ablationcam"])
    restart()
    passes.clear()
    again = camboard.compare(photo, [RESNET], "layer4", ["gradcam", "ablationcam", "layercam", "eigencam"])
    assert passes == []
    assert maps(again)[:2] == maps(first)
    assert default_cache().usage().hits > 0
    assert cache_folder.stat().st_mode & 0o077 == default_cache().folder.stat().st_mode & 0o077 == 0


def test_no_change_gives_a_stale_map(photo, tmp_path):
    state, spec = pretrained(RESNET).state_dict(), f"timm:resnet18@{tmp_path}/w.pt"
    torch.save(state, tmp_path / "w.pt")
    seen = [maps(camboard.compare(photo, [spec]))]

    def check(image=photo, model=spec, **options):
        cached = maps(camboard.compare(image, [model], **options))
        assert cached == maps(camboard.compare(image, [model], cache=False, **options))
        assert cached not in seen
        seen.append(cached)

    edited = photo.copy()
    edited.putpixel((400, 100), (0, 255, 0))
    check(edited)
    check(classes=3)
    check(score="probability")
    check(model=camboard.model(spec, multi_label=True), score="probability")
    check(crop=True)
    check(model=camboard.model(spec, preprocess="symmetric"))
    state["layer2.0.bn1.running_mean"][0] += 1
    torch.save(state, tmp_path / "w.pt")
    check()


def test_an_edited_forward_with_the_same_weights_gives_a_new_map(photo, tmp_path):
    source = "from tests.helpers.nets import *\ndef load(): return Wrapped(lambda z, _: {} * z), to_tensor"
    expected = gradcam_by_hand(tiny()[0], to_tensor(photo), 1)
    live = tiny()[0]
    for factor in (1, 2):
        (tmp_path / "r.py").write_text(source.format(factor))
        live.forward = lambda x, factor=factor: factor * live.head(live.features(x))
        for model in (f"{tmp_path}/r.py:load", (live, to_tensor)):
            assert_close(camboard.compare(photo, [model], classes=1).cell().map, factor * expected)
    assert default_cache().usage().disk_bytes == 0


def test_a_call_under_autocast_is_exact_and_leaves_the_cache_so(photo):
    with torch.autocast("cpu"):
        inside = maps(camboard.compare(photo, [RESNET], "layer3"))
    restart()
    assert inside == maps(camboard.compare(photo, [RESNET], "layer3"))
    assert inside == maps(camboard.compare(photo, [RESNET], "layer3", cache=False))


def test_a_live_model_whose_stride_was_changed_gives_a_new_map(photo):
    model = tiny()
    assert camboard.compare(photo, [model], classes=1).cell().map.shape == (8, 8)
    model[0].stem[0].stride = (1, 1)
    cell = camboard.compare(photo, [model], "deep", classes=1).cell()
    assert_close(cell.map, gradcam_by_hand(model[0], to_tensor(photo), 1))


def test_a_recipes_captures_last_as_long_as_its_build_unless_its_pass_varies(photo, passes):
    pool = ModelPool()

    def run(name):
        study = Study((load_photo(photo),), (Recipe.of(recipe(name)),), Question(classes=(1,)))
        return run_study(study, default_cache(), pool.load)

    first = run("new_head")
    passes.clear()
    assert maps(run("new_head")) == maps(first)
    assert passes == []
    varying = run("functional_dropout")
    assert "differently on each pass" in varying.notices[0]
    assert len({str(maps(run("functional_dropout"))) for _ in range(5)}) > 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-90] + b"\x7f" * 9 + data[-81:], lambda data: b""]
)
def test_a_damaged_entry_is_computed_again(photo, damage):
    expected = maps(camboard.compare(photo, [RESNET]))
    for path in default_cache().folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    restart()
    assert maps(camboard.compare(photo, [RESNET])) == expected
    assert default_cache().usage().hits == 0


@pytest.mark.parametrize("failure", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_the_cache(photo, monkeypatch, failure):
    def refuse(self, target):
        raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(Path, "replace", refuse)
    assert maps(camboard.compare(photo, [RESNET])) == maps(camboard.compare(photo, [RESNET], cache=False))
    assert list(default_cache().folder.iterdir()) == []
