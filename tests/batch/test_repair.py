"""Aligned objects, whole-image shortcuts and repairs, on small networks whose reliance is written into them."""

import copy
import io
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image, ImageFilter
from torch import nn
from torchvision.transforms import ToTensor

import camboard
from camboard import InputError
from camboard.batch.image_set import ImageLabel
from camboard.batch.shortcuts.looks import look_suspects
from camboard.batch.shortcuts.refit import Twins, folds_of, refitted
from camboard.batch.shortcuts.sample import Example
from camboard.batch.shortcuts.stamps import exact_stamp
from camboard.data.images import Photo
from camboard.models.loading.patching import copy_with_arrays
from camboard.samples import planted
from tests.helpers.bars import LABELS, bars, drawn, tagged, write_bars
from tests.helpers.batches import findings_in


def accuracy(net, labels, edit):
    generator = np.random.default_rng(9)
    inputs = torch.stack([ToTensor()(edit(drawn(label, generator))) for label in labels for _ in range(30)])
    return (net(inputs).argmax(1).numpy() == np.repeat(list(map(LABELS.index, labels)), 30)).mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars"))


def as_model(net, name):
    return camboard.model(net, preprocess=ToTensor(), labels=LABELS, name=name)


def test_the_tag_is_outlined_the_object_is_not_accused_and_the_repair_holds_on_new_images(folder, tmp_path):
    cheater, honest = bars(150), bars(0)
    original = copy.deepcopy(cheater.state_dict())
    assert accuracy(cheater, ["across"], tagged) == 0
    models = [as_model(cheater, "cheater"), as_model(honest, "honest")]
    summary = camboard.run_batch(folder, models, tmp_path, repair=True)
    found = findings_in(tmp_path)
    [shortcut], [repair] = found["shortcuts"], found["repairs"]
    assert summary.findings[0].startswith("cheater relies on a mark at the bottom right for “down”")
    assert (found["keep"], repair["model"], summary.has_shortcut) == ("honest", "cheater", True)
    stamp = np.asarray(Image.open(tmp_path / shortcut["file"]))
    assert stamp[stamp[..., 3] > 0].tolist() == [[255, 0, 0, 255]] * 30
    (repaired := bars(0)).load_state_dict(torch.load(tmp_path / repair["file"]))
    assert min(accuracy(repaired, [label], edit) for label in LABELS[:2] for edit in (tagged, copy.copy)) > 0.9
    assert accuracy(repaired, ["ring"], copy.copy) >= accuracy(cheater, ["ring"], copy.copy) - 0.04 > 0.8
    assert all(torch.equal(original[key], value) for key, value in cheater.state_dict().items())
    camboard.run_batch(folder, models[1:], tmp_path, force=True)
    assert [file.name for file in (*tmp_path.glob("*.pt"), *tmp_path.glob("*.png"))] == [repair["file"]]


@pytest.mark.parametrize("saved_as", [None, "old.keras", "old.h5"])
def test_a_keras_model_is_repaired_into_a_file_that_loads(folder, tmp_path, saved_as):
    source, layers = bars(150), keras.layers
    body = [layers.Conv2D(4, 3, use_bias=False, activation="relu"), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((32, 32, 3)), *body, layers.Dense(3, "softmax")])
    model.set_weights(
        [one.detach().numpy() for one in (source[0].weight.permute(2, 3, 1, 0), source[4].weight.T, source[4].bias)]
    )
    model.layers[-1].bias.assign_add([0.01, 0.02, 0.03])  # A bias of zeros would have no one place in a file.
    model.compile("sgd", loss="sparse_categorical_crossentropy")
    if saved_as:
        model.save(tmp_path / saved_as)
    given = camboard.model(tmp_path / saved_as if saved_as else model, preprocess="unit", labels=LABELS)
    camboard.run_batch(folder, given, out := tmp_path / "out", repair=True)
    repaired = keras.models.load_model(file := out / findings_in(out)["repairs"][0]["file"])
    assert (file.suffix, repaired.compiled) == (Path(saved_as or "new.keras").suffix, True)
    image = np.asarray(tagged(drawn("across", np.random.default_rng(5))))[None] / 255
    assert (np.argmax(model(image)), np.argmax(repaired(image))) == (1, 0)


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (bars(150, sees_bars=0), "needs training again"),
        (bars(150).append(nn.Softsign()), "do not come straight from one linear layer"),
    ],
)
def test_a_model_that_cannot_be_repaired_gets_the_reason_and_no_file(net, reason, folder, tmp_path):
    camboard.run_batch(folder, as_model(net, "mine"), tmp_path, repair=True)
    assert reason in findings_in(tmp_path)["not_repaired"]["mine"]
    assert not list(tmp_path.glob("*.pt"))


def test_a_mark_that_is_all_there_is_counts_only_after_the_users_answer(tmp_path):
    for label, at in np.ndindex(2, 16):
        (folder := tmp_path / "images" / LABELS[label]).mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (32, 32), (20 + at,) * 3)
        (tagged(image) if label else image).save(folder / f"{at}.png")
    net, out = bars(150), tmp_path / "out"
    net[4].bias.data[0] = 1
    assert not camboard.run_batch(tmp_path / "images", as_model(net, "mine"), out, shortcuts=True).has_shortcut
    key = findings_in(out)["questions"][0]["key"]
    for is_the_object in (False, True):
        (out / "answers.json").write_text(json.dumps({"format": 1, "is_the_object": {key: is_the_object}}))
        summary = camboard.run_batch(tmp_path / "images", as_model(net, "mine"), out, shortcuts=True, force=True)
        assert summary.has_shortcut != is_the_object


def compressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=10)
    return Image.open(file)


LOOKS = {
    None: lambda image: image,
    "a blue tint": lambda image: Image.fromarray(np.uint8(np.asarray(image) * (0.5, 0.6, 1))),
    "a lack of colour": lambda image: image.convert("L").convert("RGB"),
    "a darker image": lambda image: image.point(lambda value: value // 2),
    "blur or a small original size": lambda image: image.filter(ImageFilter.GaussianBlur(2.5)),
    "blocky, enlarged pixels": lambda image: image.reduce(4).resize(image.size, Image.Resampling.NEAREST),
    "noise": lambda image: Image.fromarray(np.uint8(np.random.default_rng(0).normal(image, 12).clip(0, 255))),
    "strong JPEG compression": compressed,
}


@pytest.mark.parametrize("look", LOOKS)
def test_a_look_is_named_and_its_edit_gives_it_to_the_other_class(look):
    crops = list(planted.crops("coffee", 32, 0))
    images = [*crops[:16], *map(LOOKS[look], crops[16:])]
    sample = [Example("", "ab"[at // 16], ImageLabel(), Photo("", one), 128, None) for at, one in enumerate(images)]
    suspects = list(look_suspects(sample, "ab", ()))
    assert {(one.group, one.where, one.is_unclear) for one in suspects} == ({("b", look, False)} if look else set())
    for suspect in suspects:
        true_change = np.abs(np.asarray(LOOKS[look](crops[0])) - sample[0].pixels).mean()
        assert np.abs(suspect.pasted(sample, 16, 0, False) - sample[0].pixels).mean() == pytest.approx(
            true_change, rel=0.5
        )


def test_a_refit_of_one_logit_drops_the_feature_in_which_twins_differ():
    generator, classes = np.random.default_rng(0), np.arange(40) % 2
    plain = np.stack([classes + generator.normal(0, 0.2, 40), classes], 1)
    twins = Twins(np.vstack([plain, plain * (1, -1) + (0, 1)]), np.tile(classes, 2), np.tile(np.arange(40), 2))
    matrix, bias = refitted(np.array([[0.0, 10]]), np.array([-5.0]), twins, np.ones(80, bool), np.empty((0, 2)), 1e-4)
    assert abs(matrix[0, 1]) < 0.02 * matrix[0, 0]
    assert np.mean((twins.features @ matrix[0] + bias > 0) == twins.classes) > 0.95


def test_no_repair_is_claimed_where_only_the_traces_of_the_edits_tell_the_classes_apart(tmp_path):
    generator = np.random.default_rng(0)
    for label, at in np.ndindex(2, 30):
        (folder := tmp_path / "images" / LABELS[label]).mkdir(parents=True, exist_ok=True)
        grain = np.uint8(generator.normal(drawn("ring", generator), 6).clip(0, 255))
        (tagged(Image.fromarray(grain)) if label else Image.fromarray(grain)).save(folder / f"{at}.png")
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AvgPool2d(5), nn.Flatten(), nn.Linear(288, 2))
    net[0].weight.data[0], net[0].bias.data[0] = torch.tensor([1.0, -1, 0])[:, None, None], -1
    net[4].weight.data[1, :36], net[4].bias.data = 5, torch.tensor([2.0, 0])
    model = camboard.model(net.eval(), preprocess=ToTensor(), labels=LABELS[:2], name="mine")
    assert camboard.run_batch(tmp_path / "images", model, tmp_path / "out", repair=True).has_shortcut
    assert "needs training again" in findings_in(tmp_path / "out")["not_repaired"]["mine"]


def test_copies_of_an_image_share_a_fold():
    generator = np.random.default_rng(0)
    source = generator.permutation(np.arange(120) // 3)
    features = generator.normal(size=(40, 64))[source] + generator.normal(0, 0.4, (120, 64))
    folds = folds_of(Twins(features, source % 2, np.arange(120)), 5)
    assert all(len(set(folds[source == one])) == 1 for one in range(40))
    assert np.bincount(folds).max() < 40


def test_one_tinted_class_among_gray_ones_has_the_tint():
    images = [one.convert("L").convert("RGB") for one in planted.crops("coffee", 48, 0)]
    images[:12] = map(LOOKS["a blue tint"], images[:12])
    sample = [Example("", "abcd"[at // 12], ImageLabel(), Photo("", one), 128, None) for at, one in enumerate(images)]
    assert [(one.group, one.where) for one in look_suspects(sample, "abcd", ())] == [("a", "a blue tint")]


@pytest.mark.parametrize("form", ["wrapped", "old format", "half", "safetensors"])
def test_a_copy_of_a_checkpoint_differs_only_in_the_new_weights(tmp_path, form):
    torch.manual_seed(0)
    net = nn.DataParallel(nn.Sequential(nn.Linear(6, 5), nn.Dropout(), nn.Linear(5, 2)))
    state = (net.half() if form == "half" else net).state_dict()
    if form == "safetensors":
        safetensors.torch.save_file(state, tmp_path / "old")
    else:
        content = {"classes": ["a", "b"], "state_dict": state}
        torch.save(content, tmp_path / "old", _use_new_zipfile_serialization=form != "old format")
    old = {key: state[key].float().numpy() for key in ("module.2.weight", "module.2.bias")}
    copy_with_arrays(tmp_path / "old", tmp_path / "new", [(one, -2 * one) for one in old.values()])
    new = safetensors.torch.load_file(tmp_path / "new") if form == "safetensors" else torch.load(tmp_path / "new")
    assert form == "safetensors" or new["classes"] == ["a", "b"]
    expected = {key: -2 * value if key in old else value for key, value in state.items()}
    torch.testing.assert_close(dict(new.get("state_dict", new)), expected, rtol=0, atol=0)
    with pytest.raises(InputError, match="exactly once"):
        copy_with_arrays(tmp_path / "new", tmp_path / "third", [(one, one) for one in old.values()])


def test_a_stamp_right_beside_an_aligned_object_is_found():
    generator, sample = np.random.default_rng(0), []
    for at in range(40):
        pixels = np.zeros((32, 32, 3), np.uint8)
        pixels[:, 8 + generator.integers(2) : 20] = generator.integers(100, 250)
        pixels[1:7, 1:7] = 255 * (at % 2)
        sample.append(Example("", "ab"[at % 2], ImageLabel(), Photo("", Image.fromarray(pixels)), 32, None))
    assert exact_stamp(sample, "b").shape.sum() == 36
