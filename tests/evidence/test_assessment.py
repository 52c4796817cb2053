"""The verdicts on maps: which are endorsed, flagged or left untested."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import camboard
from camboard.evidence.faithfulness import Faithfulness
from camboard.evidence.verdict import CellEvidence
from camboard.report.sections.evidence import findings
from camboard.samples import sample
from tests.helpers.nets import RESNET, settled, tiny, to_tensor
from tests.helpers.paths import recipe
from tests.helpers.recipes import Step


def test_on_real_weights_the_right_map_passes_and_a_class_blind_one_is_flagged(photo):
    evidence = camboard.assess(photo, [RESNET], layers=["layer1", "layer4"], methods=["gradcam", "eigencam"])
    by_cell = {(found.cell.layer, found.cell.method): found for found in evidence.ranked}
    best = by_cell["layer4", "gradcam"]
    assert evidence.ranked[0] is best
    assert best.flags == []
    assert best.faithfulness.score > best.centre.score > best.random.score
    assert list(best.randomised) == ["head", "layer4", "layer3", "layer2", "layer1"]
    eigen = by_cell["layer4", "eigencam"]
    assert (eigen.other_class, eigen.randomised["head"]) == pytest.approx((1, 1))
    assert "ignores the class" in eigen.sentence
    assert by_cell["layer1", "gradcam"].checks["centre"].mark == "fail"
    assert evidence.recommended == {best.cell.model: best}


def test_an_absent_class_and_an_untrained_head_are_never_endorsed_or_ranked_first():
    cat = sample("cat").image
    evidence = camboard.assess(cat, RESNET, layers="last", classes=["school bus", "Egyptian cat"])
    assert [(group[0].cell.label, len(group)) for group in evidence.groups] == [("Egyptian cat", 1), ("school bus", 1)]
    assert evidence.ranked[1].sentence.startswith("Cannot tell. The model does not see “school bus”")
    torch.manual_seed(0)
    untrained = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    untrained.reset_classifier(1000)
    evidence = camboard.assess(cat, untrained, layers="last")
    assert (evidence.ranked, evidence.to_diagnose) == ([], ["resnet18"])
    assert "The last layer of resnet18 (fc) is untrained" in findings(evidence)[0]


def test_a_second_object_is_tested_and_an_absent_one_is_not(photo):
    evidence = camboard.assess(photo, RESNET, layers="last", classes=["espresso", "Egyptian cat", "zebra"])
    by_label = {found.cell.label: found for found in evidence.ranked}
    assert by_label["Egyptian cat"].cell.probability < 0.1
    assert (by_label["Egyptian cat"].verdict, by_label["zebra"].verdict) == ("endorsed", "cannot tell")
    assert all(f"“{label}”" in said for label, said in zip(by_label, findings(evidence), strict=False))


def spot_finder(gain):
    """Two classes: "spot" grows with the light in the image, and an empty image is "spot" at 73% already."""
    model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.ReLU(), nn.AvgPool2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.append(nn.Linear(2, 2))
    model[0].weight.data, model[0].bias.data = torch.tensor([[1.0] * 3, [-1.0] * 3]).view(2, 3, 1, 1), torch.zeros(2)
    model[5].weight.data, model[5].bias.data = torch.tensor([[0.0, 0], [gain, 0]]), torch.tensor([0.0, 1])
    return camboard.model((model, to_tensor), labels=["nothing", "spot"])


def test_two_classes_are_judged_although_their_probability_is_saturated():
    image = Image.new("RGB", (32, 32))
    image.paste("white", (2, 2, 10, 10))
    [found] = camboard.assess(image, spot_finder(200), layers="2").ranked
    assert found.cell.probability > 0.9999
    assert {found.checks[name].mark for name in ("random", "centre", "road")} == {"pass"}
    assert found.faithfulness.deletion[0] == pytest.approx(1, abs=0.05)


def test_a_model_that_was_left_in_training_mode_is_said_to_be(photo):
    model, preprocess = tiny()
    said = findings(camboard.assess(photo, lambda: (model.train(), preprocess), layers="last"))
    assert "left in training mode, and camboard has run it in eval mode" in said[0]


@pytest.mark.parametrize(
    ("score", "random", "luck", "centre", "road", "verdict"),
    [
        (0.6, 0.1, 0.1, 0.4, 0.5, "endorsed"),
        (0.001, 0, 0, 0, 0.5, "cannot tell"),
        (0.3, 0.1, 0.25, 0, 0.5, "cannot tell"),
        (0.6, 0.1, 0.1, 0.6, 0.5, "cannot tell"),
        (0.6, 0.1, 0.1, 0.4, 0.01, "cannot tell"),
        (0.3, 0.1, 0.1, 0.6, 0.5, "fails"),
    ],
)
def test_only_a_real_lead_is_endorsed(photo, score, random, luck, centre, road, verdict):
    def scoring(value):
        return Faithfulness(np.zeros(11), np.full(11, value), 0, 0, 0)

    cell = camboard.compare(photo, RESNET, "last").cell()
    found = CellEvidence(
        cell, scoring(score), scoring(random), scoring(centre), luck, road, {"head": 0}, 0, {"flip": 1}
    )
    assert found.verdict == verdict
    assert (not found.flags) == (verdict == "endorsed")


@pytest.mark.parametrize("crop", [False, True])
def test_moved_maps_are_moved_back(crop):
    """A model that looks at each pixel alone follows any shift or flip exactly, and no shuffle changes its map."""
    pooled = Step(lambda x: x.mean((2, 3)))
    model = nn.Sequential(nn.Conv2d(3, 1, 1, bias=False), pooled, nn.Linear(1, 1))
    for weight in model.parameters():
        nn.init.constant_(weight, 2)  # which no initialiser draws
    pixels = np.zeros((200, 300, 3), np.uint8)
    pixels[40:52, 110:122] = 255
    [found] = camboard.assess(
        Image.fromarray(pixels), [camboard.model(model, preprocess="unit,size=100")], classes=1, crop=crop
    ).ranked
    assert list(found.sensitivity) == ["JPEG", "noise", "shift", "flip", "resize filter"]
    assert min(found.sensitivity.values()) > 0.97
    assert "stays the same with random weights" in found.sentence


def test_run_to_run_variance_is_kept_apart(photo):
    models = [recipe("functional_dropout"), recipe("unseedable_input"), (settled(tiny()[0]), to_tensor)]
    evidence = camboard.assess(photo, models, classes="own-top")
    assert {found.cell.model for found in evidence.ranked} == {"Tiny"}
    assert sum("differently on each run" in why for why in evidence.untested.values()) == 2
