"""The verdicts on maps: which are endorsed, flagged or left untested."""

import html
import json

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import stats
from torch import nn

import camboard
from camboard.data.images import load_photo
from camboard.data.targets import ClassTarget
from camboard.evidence.faithfulness import Faithfulness, FaithfulnessTest
from camboard.evidence.imputation import imputed
from camboard.evidence.verdict import CellEvidence
from camboard.explain.explainer import Explainer
from camboard.report.sections.evidence import findings
from camboard.samples import sample
from tests.helpers.nets import RESNET, settled, tiny, to_tensor
from tests.helpers.paths import recipe
from tests.helpers.recipes import Step


def test_faithfulness_against_a_plain_loop(photo):
    model, size = tiny()[0], (28, 28)
    built = camboard.model((model, lambda image: to_tensor(image, size))).build()
    values = np.random.default_rng(0).random(size, np.float32)
    found = FaithfulnessTest(Explainer(built, built.prepare(load_photo(photo))), ClassTarget(2)).measure(values)

    def chance(input_tensor):
        return model(torch.tensor(input_tensor)[None]).softmax(1)[0, 2].item()

    x = to_tensor(photo, size).numpy()
    grey = np.ones_like(x) * x.mean((1, 2), keepdims=True)
    blurred = np.stack([cv2.GaussianBlur(np.ascontiguousarray(plane), (0, 0), 28 / 22) for plane in x])
    order = np.argsort(-values.ravel())
    for step in range(11):
        deleted, inserted = x.copy(), blurred.copy()
        for row, column in (divmod(at, 28) for at in order[: int(np.ceil(78.4 * step - 1e-9))]):
            deleted[:, row, column], inserted[:, row, column] = grey[:, row, column], x[:, row, column]
        assert (found.deletion[step], found.insertion[step]) == pytest.approx(
            (chance(deleted), chance(inserted)), rel=1e-4
        )
    weighted = chance(grey + values / values.max() * (x - grey))
    assert (found.drop, found.increase) == pytest.approx(
        (max(0, 1 - weighted / chance(x)), float(weighted > chance(x))), abs=1e-4
    )
    costs = []
    for row, column in np.ndindex(7, 7):
        hidden, square = x.copy(), np.s_[:, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
        hidden[square] = grey[square]
        costs.append(chance(x) - chance(hidden))
    assert found.occlusion == pytest.approx(
        stats.spearmanr(costs, values.reshape(7, 4, 7, 4).mean((1, 3)).ravel())[0], abs=0.01
    )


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
    assert (found.verdict, not found.flags) == (verdict, verdict == "endorsed")


def test_imputation_equals_grad_cams_road(photo):
    from pytorch_grad_cam.metrics.road import NoisyLinearImputer

    image = to_tensor(photo, (40, 56))
    hidden = cv2.resize(np.random.default_rng(0).random((5, 7)), image.shape[:0:-1]) > 0.45
    theirs = NoisyLinearImputer(noise=0)(image, torch.tensor(~hidden)).numpy()
    assert np.abs(theirs - image.numpy()).max() > 0.2
    assert np.abs(imputed(image.numpy(), hidden, noise=0) - theirs).max() < 3e-3
    assert (imputed(image.numpy(), hidden) - theirs)[:, hidden].std() == pytest.approx(
        NoisyLinearImputer().noise, rel=0.1
    )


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


def test_the_command(cli, photo_file, tmp_path):
    status, printed = cli("evidence", photo_file, "-m", recipe("healthy"), "--out", tmp_path / "out")
    expected = camboard.assess(photo_file, [recipe("healthy")]).ranked[0]
    first = json.loads((tmp_path / "out/evidence.json").read_text())["cells"][0]
    assert (status, first["faithfulness"]["score"]) == (0, expected.faithfulness.score)
    assert "For recipes.py:healthy, " in printed
    assert expected.sentence in html.unescape((tmp_path / "out/report.html").read_text())
