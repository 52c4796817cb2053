"""Versions of one model: a recipe with many weights, groups, and whether the explanation has changed."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image

import camboard
from tests.helpers.batches import findings_in, plant, reader
from tests.helpers.nets import RESNET, assert_close, gradcam_by_hand, prefixed, pretrained, tiny, to_tensor
from tests.helpers.paths import recipe
from tests.helpers.squares import BLUE, GREEN, RED, colour_layers, colour_net, squares

RECIPE = """
from torchvision.transforms import ToTensor
from tests.helpers.squares import GREEN, colour_layers

def build():
    return colour_layers(GREEN), ToTensor()
"""


@pytest.fixture
def images(tmp_path):
    squares(tmp_path / "images", 8)
    return tmp_path / "images"


def test_a_recipe_takes_the_weights_of_each_file_however_they_were_saved(photo, tmp_path):
    networks = [tiny()[0] for _ in range(3)]
    for at, network in enumerate(networks):
        network.head.weight.data = network.head.weight.data.roll(at, 0)
    torch.save(networks[0].state_dict(), tmp_path / "epoch1.pt")
    torch.save({"model": prefixed("module.", networks[1].state_dict()), "epoch": 2}, tmp_path / "epoch2.pt")
    torch.save({"state_dict": prefixed("net.", networks[2].state_dict())}, tmp_path / "epoch10.pt")
    cells = camboard.compare(photo, f"{recipe('healthy')}@{tmp_path}/epoch*.pt", layers="deep", classes=1).cells
    for cell, network in zip(cells, networks, strict=True):
        assert_close(cell.map, gradcam_by_hand(network, to_tensor(photo), 1))


def test_a_file_that_fits_a_recipe_only_in_part_is_refused(photo, tmp_path):
    torch.save({key: one for key, one in tiny()[0].state_dict().items() if key != "head.bias"}, tmp_path / "w.pt")
    with pytest.raises(camboard.InputError, match=r"does not fit the recipe's Tiny: it lacks head\.bias"):
        camboard.compare(photo, f"{recipe('healthy')}@{tmp_path}/w.pt")


def test_a_keras_recipe_takes_a_weights_file(photo, tmp_path):
    from tests.helpers.recipes import keras_healthy

    network = keras_healthy()
    network.layers[-1].kernel.assign(-network.layers[-1].kernel)
    network.save_weights(tmp_path / "a.weights.h5")
    models = [f"{recipe('keras_healthy')}@{tmp_path}/a.weights.h5", network, recipe("keras_healthy")]
    loaded, live, plain = (cell.capture.prediction.logits for cell in camboard.compare(photo, models).cells)
    assert_close(loaded, live)
    assert abs(loaded - plain).max() > 0.01


def test_a_head_that_has_begun_to_cheat_fails_the_gate_on_its_class(cli, images, tmp_path):
    (tmp_path / "net.py").write_text(RECIPE)
    (tmp_path / "labels.txt").write_text("cat\ndog")
    torch.save(colour_layers(RED).state_dict(), tmp_path / "honest.pt")
    torch.save(colour_layers(BLUE).state_dict(), tmp_path / "cheat.pt")

    def gate(second):
        models = [
            part for name in ("honest", second) for part in ("-m", f"{tmp_path}/net.py:build@{tmp_path}/{name}.pt")
        ]
        labels = "--labels", tmp_path / "labels.txt"
        return cli("batch", images, *models, *labels, "--min-agreement", 0.9, "--out", tmp_path / second)

    status, said = gate("cheat")
    assert status == 1
    assert "The check fails" in said
    [change] = findings_in(tmp_path / "cheat")["changes"]
    assert [(one["label"], one["extent"]) for one in change["classes"]] == [("cat", "changed"), ("dog", "rounding")]
    torch.save(colour_layers(RED).half().state_dict(), tmp_path / "half.pt")
    assert gate("half")[0] == 0


def test_a_round_trip_through_half_precision_passes_the_gate(folder, tmp_path):
    network = pretrained(RESNET)
    models = {"full": network, "half": copy.deepcopy(network).half().float()}
    done = camboard.run_batch(folder, models, tmp_path / "out", min_agreement=0.99)
    assert not done.too_different
    assert "The maps of half differ from those of full by no more than rounding would." in " ".join(done.findings)
    assert 0 < findings_in(tmp_path / "out")["changes"][0]["gap"] < 0.01


def test_the_gate_fails_if_a_model_could_not_run(images, tmp_path):
    models = [colour_net(RED, "a"), colour_net(RED, "b"), "missing.onnx"]
    assert camboard.run_batch(images, models, tmp_path / "out", min_agreement=0.5).too_different


def mixed(share):
    """It finds a cat by the red square, and to this share by the blue one."""
    model = colour_net(RED, "")
    model.source[4].weight.data[0, BLUE] = 96 * share
    return model


@pytest.mark.parametrize(
    ("other", "extent"), [(lambda: mixed(0.3), "as seeds"), (lambda: colour_net(BLUE, ""), "beyond seeds")]
)
def test_a_change_is_measured_against_the_seeds(images, tmp_path, other, extent):
    models = {"seeds": [mixed(share) for share in (0, 0.2, 0.5)], "new": other()}
    camboard.run_batch(images, models, tmp_path / "out")
    assert findings_in(tmp_path / "out")["changes"][-1]["extent"] == extent


@pytest.mark.parametrize(
    ("wrong", "verdict"), [(16, "On average, good (100% over 2 models) is right more often"), (1, "cannot tell")]
)
def test_groups_are_compared_as_groups(tmp_path, wrong, verdict):
    answers = {f"{'ab'[at % 2]}/{at}.png": (at % 2, (at + (at < wrong)) % 2) for at in range(40)}
    models = {
        name: [reader("", channel, ["a", "b"]) for _ in range(2)] for channel, name in enumerate(["good", "poor"])
    }
    done = camboard.run_batch(plant(tmp_path / "images", answers), models, tmp_path / "out")
    assert verdict in " ".join(done.findings)
    assert findings_in(tmp_path / "out")["keep"] is None


def test_a_notice_that_holds_for_all_members_is_said_once(photo):
    scripts = [(torch.jit.trace(tiny()[0], torch.zeros(1, 3, 32, 32)), to_tensor) for _ in range(3)]
    notices = [one for one in camboard.compare(photo, {"seeds": scripts}).notices if "no Grad-CAM" in one]
    assert [one.split(" shows")[0] for one in notices] == ["Each model of seeds"]


def test_the_gate_fails_if_images_were_left_out(images, tmp_path):
    for path in (images / "cat").iterdir():
        path.write_bytes(path.read_bytes()[:20])
    done = camboard.run_batch(
        images, [colour_net(RED, "a"), colour_net(BLUE, "b")], tmp_path / "out", min_agreement=0.9
    )
    assert done.too_different
    assert done.findings[0].startswith("The check fails, since it had to leave out 8 images.")


def test_the_gate_checks_each_class_that_was_asked_for(images, tmp_path):
    models = [colour_net(RED, "a"), colour_net(BLUE, "b")]
    done = camboard.run_batch(images, models, tmp_path / "two", classes=["dog", "cat"], min_agreement=0.9)
    assert done.too_different
    assert "“cat, explained as cat” (-0." in done.findings[0]


def test_the_maps_of_groups_are_compared_where_their_answers_differ_too(images, tmp_path):
    """The one group sees no cat at all, so the groups agree only on the half of the images that show dogs."""
    blind = [colour_net(GREEN, "") for _ in range(2)]
    for model in blind:
        model.source[4].weight.data[0] = torch.tensor([0.0, 0, -96])
    camboard.run_batch(images, {"good": [colour_net(RED, "") for _ in range(2)], "blind": blind}, tmp_path / "out")
    [found] = findings_in(tmp_path / "out")["groups"]
    assert (found["within"], found["between"]) == pytest.approx((1, 0.5), abs=0.01)


def test_epochs_are_no_seeds(images, tmp_path):
    models = {"epochs": [mixed(share) for share in (0, 0.2, 0.5)], "new": mixed(0.3)}
    done = camboard.run_batch(images, models, tmp_path / "out")
    assert findings_in(tmp_path / "out")["changes"][-1]["extent"] == "changed"
    assert "are steps of one training" in " ".join(done.findings)


def test_a_small_new_hot_spot_fails_the_gate(tmp_path):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[..., RED], pixels[:8, :8, BLUE] = np.linspace(50, 250, 96), 255
    (tmp_path / "in").mkdir()
    Image.fromarray(pixels).save(tmp_path / "in/a.png")
    assert camboard.run_batch(tmp_path / "in", [mixed(0), mixed(8)], tmp_path / "out", min_agreement=0.8).too_different


def test_a_change_that_the_maps_do_not_show_is_said(images, tmp_path):
    (hotter := colour_net(RED, "b")).source[4].weight.data *= 2
    said = " ".join(camboard.run_batch(images, [colour_net(RED, "a"), hotter], tmp_path / "out").findings)
    assert "Yet its score differs on 16 images" in said


def test_a_model_that_gives_nan_is_right_on_nothing(images, tmp_path):
    (broken := colour_net(RED, "a")).source[4].weight.data[:] = torch.nan
    assert camboard.run_batch(images, broken, tmp_path / "out").findings[0].startswith("a is right on 0%")
