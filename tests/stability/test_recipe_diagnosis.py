"""Diagnosing recipes and live models, against faults that were planted in them."""

import json
import random

import numpy as np
import pytest
import torch

import camboard
from camboard import InputError
from camboard.report.sections.variance import alike_blocks, variance_sentences
from camboard.report.style import Style
from camboard.stability.recipe import reruns
from camboard.ui.stability.gallery import GALLERY
from tests.helpers import recipes
from tests.helpers.nets import Wrapped, tiny, to_tensor
from tests.helpers.paths import TESTS, recipe


@pytest.fixture
def in_process(monkeypatch):
    """Fresh processes take seconds each, and are tested on their own."""
    monkeypatch.setattr(reruns, "FRESH_PROCESSES", 0)


def found(diagnosis):
    return {finding.kind: list(finding.where) for finding in diagnosis.causes + diagnosis.warnings}


def check(diagnosis, expected):
    assert found(diagnosis) == expected
    assert diagnosis.stable == (not expected.keys() - {"untrained", "batch-statistics"})
    assert not diagnosis.warnings or {"cause", "fault"} & {stage.status for stage in diagnosis.stages}
    assert [stage.stage for stage in diagnosis.stages if stage.status == "cause"] == [c.kind for c in diagnosis.causes]
    for cause in diagnosis.causes:
        assert cause.proved
        assert cause.spread.visible
        assert cause.spread.interval[0] <= cause.spread.mean_r <= cause.spread.interval[1]
        assert cause.where[0] in diagnosis.verdict


@pytest.mark.parametrize(("name", "expected"), (recipes.EXPECTED | recipes.EXPECTED_KERAS).items())
def test_each_planted_fault_is_found_where_it_is(photo, in_process, name, expected):
    diagnosis = camboard.diagnose(photo, recipe(name), 6)
    check(diagnosis, expected)
    assert diagnosis.stable or not diagnosis.remaining.visible


@pytest.mark.parametrize(("name", "expected"), recipes.EXPECTED_BETWEEN_LAUNCHES.items())
def test_what_differs_only_between_processes_is_found(photo, name, expected):
    diagnosis = camboard.diagnose(photo, recipe(name), 6)
    check(diagnosis, expected)
    assert "each time that Python is started" in diagnosis.causes[0].what
    assert diagnosis.remaining.visible == ("forward" in expected) == any("unexplained" in n for n in diagnosis.notes)


@pytest.mark.parametrize("name", ["healthy", "unseedable_noise_and_new_head", "keras_healthy"])
def test_fresh_processes_add_no_false_cause(photo, name):
    diagnosis = camboard.diagnose(photo, getattr(recipes, name), 4)
    check(diagnosis, (recipes.EXPECTED | recipes.EXPECTED_KERAS)[name])
    assert [run.fresh_process for run in diagnosis.variance.runs] == [False, False, True, True]


@pytest.mark.parametrize("example", GALLERY, ids=lambda example: example.kind)
def test_each_example_of_the_gallery_shows_its_own_fault(photo, in_process, example):
    diagnosis = camboard.diagnose(photo, example.model, 4, method=example.method, layer=example.layers)
    repeats_here = example.kind == "kernels" and not torch.cuda.is_available()
    assert list(found(diagnosis)) == ([] if repeats_here else [example.kind])


def test_the_tutorial_is_explained_from_measurements(photo, in_process):
    diagnosis = camboard.diagnose(photo, "example:tutorial", 10)
    variance = diagnosis.variance
    assert variance.changed_modules == {"head.3": 9, "head.6": 9}
    assert len(set(variance.top_classes)) >= 8
    assert variance.similarities(signed=True).std() == pytest.approx(variance.effective_rank**-0.5, rel=0.35)
    assert "The last two layers (Linear: head.3 and head.6) are untrained." in diagnosis.headline
    assert f"effective rank of {variance.effective_rank:.1f}" in variance_sentences(variance, True)[-1]
    title, why, grid, _ = alike_blocks(diagnosis, Style())
    maps = [np.maximum(run.natural.own_map, 0).ravel() for run in variance.runs]
    pairs = np.corrcoef(maps)[np.triu_indices(10, 1)]
    assert grid.columns[1::2] == [f"Most alike: {pairs.max():.2f}", f"Least alike: {pairs.min():.2f}"]
    assert title.text == "Why some look alike"
    assert f"only about {variance.effective_rank:.0f}" in why.text
    assert camboard.diagnose(photo, "example:trained_head", 3).variance.fixed_class.largest == 0


def test_rounding_is_reported_as_harmless_with_its_size(photo, in_process):
    diagnosis = camboard.diagnose(photo, recipe("rounding_noise"), 4)
    assert 0 < diagnosis.variance.fixed_class.largest < 1e-5
    assert "harmless rounding (at most" in diagnosis.verdict


def test_a_flip_of_the_top_class_is_measured_both_ways(photo, in_process):
    variance = camboard.diagnose(photo, recipe("new_bias_only"), 8).variance
    assert not variance.fixed_class.visible
    assert variance.own_class.visible


def test_a_diagnosis_repeats_and_leaves_the_generators_alone(photo, in_process):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    first = camboard.diagnose(photo, recipe("new_head"), 4).as_json()
    camboard.diagnose(photo, recipe("seeded_head"), 4)
    camboard.compare(photo, [recipe("seeded_head")])
    assert states() == before
    torch.manual_seed(99)
    assert camboard.diagnose(photo, recipe("new_head"), 4).as_json() == first
    assert camboard.diagnose(photo, recipe("new_head"), 4, seed=1).as_json()["top_classes"] != first["top_classes"]


def test_reruns_never_touch_the_cache(photo, in_process, cache_folder):
    from camboard.util.cache import default_cache

    camboard.diagnose(photo, "timm:resnet18.a1_in1k", 2)
    assert vars(default_cache().usage()) == {"memory_bytes": 0, "disk_bytes": 0, "hits": 0, "misses": 0}


def test_a_live_models_weights_are_said_to_be_untested(photo):
    diagnosis = camboard.diagnose(photo, recipes.new_head(), 4)
    assert diagnosis.stable
    assert diagnosis.stages[0].status == "untested"
    assert "It was not built again" in diagnosis.verdict
    assert list(found(camboard.diagnose(photo, recipes.two_dropouts_and_an_idle_one(), 4))) == ["forward"]


def test_a_recipe_that_builds_nothing_is_said_not_to(photo, in_process):
    existing = recipes.new_head()
    diagnosis = camboard.diagnose(photo, lambda: existing, 3)
    assert diagnosis.stages[0].status == "untested"
    assert "It was not built again" in diagnosis.verdict


def test_a_notebooks_recipe_reaches_fresh_processes(photo):
    def local():
        torch.backends.cudnn.benchmark = False
        return tiny()

    assert camboard.diagnose(photo, local, 3).variance.runs[2].fresh_process


def test_a_stateful_pass_is_noted_and_undone(photo):
    model, preprocess = recipes._with_step(lambda x: x - model.deep[2].level.add_(x.detach().mean()))
    model.deep[2].register_buffer("level", torch.zeros(()))
    camboard.compare(photo, [(model, preprocess)])
    assert "deep.2 kept state" in camboard.diagnose(photo, (model, preprocess), 3).notes[-1]
    assert model.deep[2].level == 0


def test_the_fix_depends_on_whether_eval_mode_helps(photo, in_process):
    [added_later] = camboard.diagnose(photo, "example:dropout", 3).causes
    assert "added or switched on after model.eval()" in added_later.advice
    assert "again" in added_later.fix
    assert "0.5, training=False)" in camboard.diagnose(photo, recipe("functional_dropout"), 3).causes[0].fix


def test_blank_maps_do_not_pass_for_stable(photo):
    with pytest.raises(InputError, match="No gradient"):
        camboard.diagnose(photo, (Wrapped(lambda z, _: z.detach()), to_tensor), 3)


@pytest.mark.parametrize("runs", [1, 257])
def test_too_few_or_too_many_runs_are_refused(photo, runs):
    with pytest.raises(InputError, match="2 to 256"):
        camboard.diagnose(photo, tiny(), runs)


def test_the_diagnose_command_writes_its_causes_and_replays(cli, photo_file, tmp_path, in_process):
    status, printed = cli("diagnose", photo_file, "-m", recipe("new_head"), "--runs", 4, "--out", tmp_path / "a")
    written = json.loads((tmp_path / "a/diagnosis.json").read_text())
    assert status == 1
    assert written["format"] == 1
    assert written["stable"] is False
    assert written["warnings"] == []
    assert [(cause["kind"], cause["where"]) for cause in written["causes"]] == [("weights", ["head"])]
    assert written["causes"][0]["fix"].splitlines()[0] in printed
    assert str(TESTS) not in (tmp_path / "a/report.html").read_text()
    assert cli("replay", tmp_path / "a/study.json", "-m", recipe("new_head"), "--out", tmp_path / "b")[0] == 0
    assert cli("replay", tmp_path / "a/study.json", "-m", recipe("healthy"), "--out", tmp_path / "c")[0] == 1
    assert cli("diagnose", photo_file, "-m", recipe("healthy"), "--runs", 2, "--out", tmp_path / "d")[0] == 0
    assert cli("diagnose", photo_file, "-m", recipe("seeded_head"), "--runs", 2, "--out", tmp_path / "e")[0] == 1


def test_stable_is_not_said_alone_of_a_model_that_only_guesses(photo):
    def saved_untrained():
        model, preprocess = tiny()
        model.head.weight.data *= 1e-3
        model.head.bias.data *= 1e-3
        return model, preprocess

    assert "hardly prefers any class" in camboard.diagnose(photo, saved_untrained(), 2).headline
