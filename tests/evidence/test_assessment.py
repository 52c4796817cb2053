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
    assert [found.verdict for found in evidence.ranked] == ["cannot tell"]
    assert findings(evidence)[0].startswith("For resnet18, camboard cannot tell.")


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
        nn.init.ones_(weight)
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
