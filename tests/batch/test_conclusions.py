"""What a batch concludes: which model to keep, how groups differ and which layers match."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats

import camboard
from camboard.batch.dataset import read_dataset
from camboard.batch.groups import group_difference
from camboard.batch.layer_similarity import layer_similarities
from camboard.report.sections import choice
from camboard.report.sections.dataset import findings
from tests.helpers.batches import fill
from tests.helpers.nets import RESNET, tiny


@pytest.fixture(scope="module")
def dataset(photo, tmp_path_factory):
    home = tmp_path_factory.mktemp("deciding")
    fill(home / "images", photo, 12)
    photo.save(home / "images/loose.png")
    camboard.run_batch(home / "images", {"a": RESNET, "b": "timm:mobilenetv3_large_100.ra_in1k"}, home / "out")
    return read_dataset(home / "out")


def test_one_statistic_has_one_interval(dataset):
    table = choice.summary(dataset, dataset.view())
    [entry] = {row[table.columns.index("Agreement")] for row in table.rows}
    mean, low, high = entry.translate(str.maketrans("", "", "[],")).split()
    assert f"correlation of {mean} (95% interval {low} to {high})" in " ".join(findings(dataset, dataset.view()))


def unbiased_cka(first, second):
    def hsic(a, b):
        count, (k, m) = len(a), (x @ x.T - np.diag((x * x).sum(1)) for x in (a, b))
        return (k * m).sum() + k.sum() * m.sum() / (count - 1) / (count - 2) - 2 * (k @ m).sum() / (count - 2)

    return hsic(first, second) / np.sqrt(hsic(first, first) * hsic(second, second))


def test_cka_equals_the_formula_on_all_images_at_once(dataset):
    result = camboard.compare(list(dataset.paths.values()), {"a": RESNET, "b": dataset.settings.models[1].spec})
    [found] = dataset.experiments.layers

    def features(model, layer):
        own = (cell for cell in result.cells if (cell.model, cell.layer) == (model, layer))
        return np.array([cell.activation.mean((1, 2)) for cell in own], np.float64)

    expected = [
        [unbiased_cka(features("a", row), features("b", column)) for column in found.columns] for row in found.rows
    ]
    assert (found.images, np.shape(expected)) == (13, (4, 4))
    np.testing.assert_allclose(found.values, expected, atol=2e-3)


def test_cka_of_unrelated_wide_layers_is_near_zero_and_ignores_a_rotation():
    ours, theirs = np.random.default_rng(0).standard_normal((2, 40, 300)) + 5
    layers = {
        ("a", "x"): ours,
        ("b", "turned"): ours @ stats.ortho_group.rvs(300, random_state=0),
        ("b", "other"): theirs,
    }
    [found] = layer_similarities(
        lambda: ({key: x[at : at + 7] for key, x in layers.items()} for at in range(0, 40, 7)), "ab"
    )
    assert found.values[0] == pytest.approx([1, 0], abs=0.1)


@pytest.mark.parametrize(("apart", "is_found"), [(1, True), (0, False)])
def test_two_groups_differ_only_if_by_more_than_their_seeds(apart, is_found):
    generator = np.random.default_rng(0)
    shared, of_group = generator.random((6, 196)), generator.random((2, 6, 196))
    rows = [
        {"image": image, "model": f"{group}{seed}", "followed_label": "x", "note": None}
        | {"followed": shared[image] + apart * of_group[group, image] + generator.random(196)}
        for image, group, seed in np.ndindex(6, 2, 4)
    ]
    found = group_difference(pd.DataFrame(rows), {group: [group + seed for seed in "0123"] for group in "01"})
    assert found.splits == 35
    assert (found.chance <= 0.05) == is_found
    assert (found.within, found.between) == pytest.approx(((1 + apart) / (2 + apart), 1 / (2 + apart)), abs=0.04)


def test_the_order_of_the_models_does_not_decide(photo, tmp_path):
    first, second = tiny(), tiny()
    images, masks = tmp_path / "images", tmp_path / "masks"
    for folder in (images, masks):
        folder.mkdir()
    for at in range(12):
        photo.point(lambda value, at=at: value * (at + 3) // 14).save(images / f"{at}.png")
        Image.fromarray(np.tile(np.arange(600) >= 300, (300, 1))).save(masks / f"{at}.png")
    # The second gives another answer for the darker half of the images.
    logits = torch.cat([first[0](first[1](Image.open(path))[None]) for path in images.iterdir()]).detach()
    top, runner_up = logits[0].topk(2).indices
    second[0].head.bias.data[runner_up] += (logits[:, top] - logits[:, runner_up]).quantile(0.5)
    second[0].inner.weight.data *= 1.001
    found = []
    for order in ({"a": first, "b": second}, {"b": second, "a": first}):
        camboard.run_batch(images, order, tmp_path / "out", layers="last", masks=masks, force=True)
        batch = read_dataset(tmp_path / "out")
        [on_object, _] = choice.all_differences(batch, batch.view())
        found.append((on_object.better, on_object.estimate.count, pytest.approx(on_object.estimate.mean, abs=1e-6)))
    assert found[0] == found[1]
    assert found[0][1] == 12


def test_a_model_without_class_names_is_asked_for_them_and_not_said_to_disagree(photo, tmp_path):
    for label in "ab":
        (tmp_path / "images" / label).mkdir(parents=True)
        photo.rotate(ord(label)).save(tmp_path / f"images/{label}/1.png")
    models = {"named": camboard.model(tiny(), labels=list("abcde")), "bare": tiny()}
    said = " ".join(camboard.run_batch(tmp_path / "images", models, tmp_path / "out", methods="eigencam").findings)
    assert "The classes of bare have no names" in said
    assert "maps agree" in said
    assert "predict the same class" not in said
