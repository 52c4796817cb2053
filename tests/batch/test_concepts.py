"""Concepts over a folder, against planted truth and against plain PyTorch."""

import json
import shutil

import keras
import numpy as np
import pytest
import torch
from scipy.optimize import nnls
from torch import nn
from torchvision.transforms import ToTensor

import camboard
from camboard import InputError
from camboard.batch.concepts.factorising import factorised
from camboard.batch.concepts.matching import correlations
from camboard.batch.concepts.results import Match
from camboard.batch.dataset import read_dataset
from camboard.report.sections.concepts import concepts_of, pair_findings
from camboard.samples.planted import LABELS, write_planted_folder
from tests.helpers.batches import findings_in
from tests.helpers.nets import VIT, pretrained
from tests.helpers.squares import BLUE, COLOURS, RED, colour_net, squares


def colour_of(concept, centres):
    """The one colour that all of a concept's patches hold."""

    def holds(one, colour):
        x, y = centres.get((one["image"], colour), (-1, -1))
        return one["box"][0] < x < one["box"][2] and one["box"][1] < y < one["box"][3]

    [colour] = (colour for colour in COLOURS if all(holds(one, colour) for one in concept["examples"]))
    return colour


@pytest.mark.parametrize("offset", [0, -1])
def test_planted_patterns_are_found_and_strengths_are_the_least_squares_ones(offset):
    generator = np.random.default_rng(0)
    patterns = np.kron(np.eye(4), np.ones(8)) * generator.uniform(1, 2, (4, 32)) * ([[1], [1], [1], [1 + 2 * offset]])
    strengths = generator.exponential(size=(2000, 4)) * (generator.random((2000, 4)) < 0.2)
    positions = (strengths @ patterns + 5 * offset).astype(np.float32)
    basis, kept = factorised(positions, 4, seed=0)
    assert kept == pytest.approx(1, abs=1e-3)
    assert correlations(patterns.T, basis.directions.T).max(1).min() > 0.999
    if not offset:
        noisy = positions[:20] + generator.random((20, 32), np.float32)
        np.testing.assert_allclose(basis.strengths(noisy), [nnls(basis.patterns.T, one)[0] for one in noisy], atol=1e-3)


def test_each_model_is_shown_to_use_its_own_colour(tmp_path):
    centres, out = squares(tmp_path / "in", mistakes=2), tmp_path / "out"
    models = [colour_net(RED, "honest"), colour_net(BLUE, "cheat", order=(2, 0, 1))]
    summary = camboard.run_batch(tmp_path / "in", models, out, concepts=True)
    found = {(one["model"], colour_of(one, centres)): one for one in findings_in(out)["concepts"]}
    assert len(found) == 6
    # A square adds 4 to one of two logits, and so 2 to that logit less their mean.
    assert found["honest", "red"]["importance"] == pytest.approx({"cat": 2, "dog": 0}, abs=1e-3)
    assert found["cheat", "blue"]["importance"] == pytest.approx({"cat": 2, "dog": -2 * 2 / 14}, abs=1e-3)
    assert [found["honest", colour]["counts_for"] for colour in COLOURS] == [["cat"], ["dog"], []]
    assert all(one["repeats"] for one in found.values())
    number = {key: one["number"] for key, one in found.items()}
    assert all(found["honest", one]["matches"]["cheat"]["number"] == number["cheat", one] for one in COLOURS)
    said = " ".join(summary.findings)
    assert f"Used by both honest and cheat: concept {number['honest', 'green']} of honest." in said
    assert f"Used by honest, and far less or not by cheat: concept {number['honest', 'red']}." in said
    assert f"Used by cheat, and far less or not by honest: concept {number['cheat', 'blue']}." in said
    blame = (
        f"“dog” taken for “cat”: of the 2 surest such mistakes&#39; maps, concept {number['cheat', 'blue']} makes 100%."
    )
    assert blame in (out / "report.html").read_text()


def test_a_name_follows_its_concept_when_more_images_come(tmp_path):
    squares(tmp_path / "in")
    run = tmp_path / "in", colour_net(RED, "mine"), tmp_path / "out"
    summary = camboard.run_batch(*run, concepts=True)
    summary.name_concept(summary.concepts().of_class("cat")[0].number, " <b>red</b>  fur")
    shutil.rmtree(tmp_path / "in")
    squares(tmp_path / "in", 15)
    again = camboard.run_batch(*run, concepts=True, force=True).concepts()
    assert (again.images, [one.name for one in again.concepts].count("")) == (30, 2)
    assert again.of_class("cat")[0].name == "<b>red</b> fur"
    assert "&lt;b&gt;red&lt;/b&gt; fur" in (tmp_path / "out/report.html").read_text()
    assert "(&lt;b&gt;red&lt;/b&gt; fur) counts most for “cat”" in again._repr_html_()
    with pytest.raises(InputError, match="numbers 1 to 3"):
        summary.name_concept(4, "more")


def test_a_suspected_concept_is_tried_and_the_user_is_asked(tmp_path):
    squares(tmp_path / "in", 20)
    run = tmp_path / "in", colour_net(BLUE, "mine"), tmp_path / "out"
    summary = camboard.run_batch(*run, concepts=True, shortcuts=True)
    summary.suspect_concept(number := summary.concepts().of_class("cat")[0].number)
    assert any(f"No search has tried concept {number}" in one for one in camboard.run_batch(*run).findings)
    camboard.run_batch(*run, shortcuts=True)
    [tried] = (
        one
        for one in json.loads((tmp_path / "out/experiments.json").read_text())["search"]["suspects"]
        if one["kind"] == "concept"
    )
    assert (tried["label"], tried["nature"], len(tried["trials"]["mine"]["pasted"]["changed"]) > 0) == (
        "cat",
        "unclear",
        True,
    )
    with pytest.raises(InputError, match="counts for no class"):
        summary.suspect_concept(3)


def test_the_first_concept_of_a_cheating_head_is_its_tag(tmp_path):
    write_planted_folder(tmp_path / "in")
    models = {name: camboard.model(f"example:{name}_head", labels=LABELS) for name in ("tag", "honest")}
    summary = camboard.run_batch(tmp_path / "in", models, tmp_path / "out", layers="last", concepts=True)

    def on_the_tag(model):
        return [
            min(one.box.right, one.box.bottom) > 0.86 for one in summary.concepts(model).of_class("cat")[0].examples
        ]

    assert (sum(on_the_tag("tag")) >= 5, any(on_the_tag("honest"))) == (True, False)


def test_in_a_transformer_removal_and_parts_are_those_of_plain_pytorch(tmp_path):
    write_planted_folder(folder := tmp_path / "in")
    for path in folder.glob("*/1?.png"):
        path.unlink()
    found = camboard.run_batch(folder, VIT, tmp_path / "out", layers="last", concepts=True).concepts()
    concept, network = found.concepts[0], pretrained(VIT)
    patterns, medians = np.array([one.pattern for one in found.concepts]), np.array(found.medians)

    def removed(module, given, output):
        centred = output[0, 1:].numpy() - medians
        strength = np.array([nnls(patterns.T, one)[0][0] for one in np.hstack([centred, -centred]).clip(0)])
        output[0, 1:] -= torch.tensor(np.outer(strength, patterns[0, :192] - patterns[0, 192:]))

    result, drops = camboard.compare(list(folder.glob("cat/*")), VIT, "last", "gradcam"), []
    for cell in result.cells:
        with torch.no_grad():
            before = network(tensor := torch.tensor(cell.input.tensor)[None])[0]
            with network.get_submodule(found.layer).register_forward_hook(removed):
                after = network(tensor)[0]
        drops.append(((before - before.mean()) - (after - after.mean()))[before.argmax()])
    assert found.groups["cat"].title == "its answers in “cat”"
    assert concept.importance["cat"] == pytest.approx(np.mean(drops), abs=0.01)
    split = found.take_apart(result, image=1)
    np.testing.assert_allclose(split.parts.sum(0) + split.remainder, result.cells[1].map, atol=1e-9)
    assert np.abs(split.remainder - split.remainder.mean()).sum() < np.abs(split.whole - split.whole.mean()).sum()
    with pytest.raises(InputError, match="No cell has"):
        found.take_apart(camboard.compare(folder / "cat/1.png", VIT, "last", "layercam"))
    with torch.no_grad():
        network.patch_embed.proj.weight.neg_()
    with pytest.raises(InputError, match="known to have its weights"):
        found.take_apart(camboard.compare(folder / "cat/1.png", {found.model: network}, found.layer, "gradcam"))


def test_keras_gives_the_same_importance(tmp_path):
    centres, layers = squares(tmp_path / "in"), keras.layers
    parts = [layers.Rescaling(1 / 255), layers.Conv2D(3, 8, 8, activation="relu", use_bias=False)]
    parts += [layers.GlobalAveragePooling2D(), layers.Dense(2, "softmax", use_bias=False)]
    model = keras.Sequential([keras.Input((64, 96, 3)), *parts])
    model.set_weights([np.broadcast_to(np.eye(3), (8, 8, 3, 3)) / 64, 96 * np.eye(3)[:, :2]])
    camboard.run_batch(tmp_path / "in", camboard.model(model, labels=["cat", "dog"]), tmp_path / "out", concepts=True)
    found = {colour_of(one, centres): one["importance"] for one in findings_in(tmp_path / "out")["concepts"]}
    assert [found["red"]["cat"], found["green"]["dog"], found["blue"]["cat"]] == pytest.approx([2, 2, 0], abs=1e-3)


def test_where_concepts_would_mean_nothing_the_reason_is_given(tmp_path):
    squares(tmp_path / "in")
    torch.manual_seed(0)

    def fresh(outputs, **told):
        net = nn.Sequential(nn.Conv2d(3, 256, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return camboard.model(net.append(nn.Linear(256, outputs)), preprocess=ToTensor(), **told)

    models = {"new": fresh(2, task="classification"), "age": fresh(1, task="regression")}
    summary = camboard.run_batch(tmp_path / "in", models, tmp_path / "out", concepts=True)
    with pytest.raises(InputError, match=r"in new\. Its last layer is untrained.* in age\. It is no classifier"):
        summary.concepts()
    assert findings_in(tmp_path / "out")["concepts"] == []


def test_a_large_layer_gets_fewer_images_of_every_class(tmp_path, monkeypatch):
    squares(tmp_path / "in", 20)
    monkeypatch.setattr("camboard.batch.concepts.finding._MOST_BYTES", 11.5 * 4 * 3 * 8 * 12)
    found = camboard.run_batch(tmp_path / "in", colour_net(RED, "mine"), tmp_path / "out", concepts=True).concepts()
    assert (found.images, [group.images for group in found.groups.values()]) == (12, [6, 6])


def test_a_feature_that_one_model_splits_over_several_concepts_is_not_said_to_be_unused(tmp_path):
    squares(tmp_path / "in")
    camboard.run_batch(tmp_path / "in", [colour_net(RED, "a"), colour_net(RED, "b")], tmp_path / "out", concepts=True)
    dataset = read_dataset(tmp_path / "out")
    first, second = concepts_of(dataset).models.values()
    red, its_red = first.of_class("cat")[0], second.of_class("cat")[0]
    fifth = its_red.effects | {"cat": its_red.effects["cat"].model_copy(update={"drop": 0.4})}
    parts = [its_red.model_copy(update={"number": number, "effects": fifth, "matches": {}}) for number in range(1, 6)]
    for overlapping, is_unused in (([1], True), ([1, 2, 3, 4, 5], False)):
        match = Match(number=1, correlation=0.65, overlapping=overlapping)
        ours = first.model_copy(update={"concepts": [red.model_copy(update={"matches": {"b": match}})]})
        said, _ = pair_findings(dataset, ours, second.model_copy(update={"concepts": parts}))
        assert ("not by b" in said) is is_unused
    assert red.matches["b"].overlapping == [its_red.number]


def test_a_model_whose_concepts_fire_elsewhere_is_not_said_to_ignore_a_mark_that_it_uses(tmp_path):
    """Its layer is so coarse that none of its concepts lies where the square does."""
    squares(tmp_path / "in")
    coarse = colour_net(RED, "coarse")
    coarse.source.insert(2, nn.Conv2d(3, 3, (8, 6), (8, 6), bias=False))
    coarse.source[2].weight.data = torch.eye(3)[..., None, None].expand(3, 3, 8, 6) / 48
    models = [colour_net(RED, "fine"), coarse]
    summary = camboard.run_batch(tmp_path / "in", models, tmp_path / "out", layers="last", concepts=True)
    red = summary.concepts().of_class("cat")[0]
    assert red.matches["coarse"].correlation < 0.6
    assert [red.hidden[name].drop for name in ("fine", "coarse")] == pytest.approx([2, 2], abs=0.5)
    assert "Used by both fine and coarse" in (said := " ".join(summary.findings))
    assert "not by" not in said
