"""Fine-tuned models, saved as tutorials and trainers save them. The live model's logits are the right answer."""

import argparse
import functools
import pickle
import re
import shutil
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download
from torch import nn

import camboard
from camboard import InputError
from camboard.data.images import load_photo
from camboard.models.backends.pytorch.checkpoints.reading import read_checkpoint
from camboard.models.backends.pytorch.library import load
from camboard.models.loading.spec import parse_spec
from camboard.report.sections.comparison import findings
from tests.helpers.nets import SWIN, assert_close, lively, prefixed


@pytest.fixture(autouse=True)
def seeded_in_own_folder(in_own_folder):
    torch.manual_seed(0)


def loaded_logits(photo, spec, live, **options):
    """Gives the loaded model's run, having checked its logits against the live model's on the same input."""
    model = camboard.model(spec, **options).build()
    given = model.prepare(load_photo(photo))
    with torch.no_grad():
        assert_close(model.predict(given.values).logits, live(torch.tensor(given.tensor)[None])[0].numpy(), 1e-3)
    return given


def resnet(head=None, name="resnet10t", **options):
    model = timm.create_model(name, **options)
    model.fc = head or model.fc
    return lively(model)


HEADS = {
    "dropout": (lambda: nn.Sequential(nn.Dropout(), nn.Linear(512, 3)), None),
    "alone": (lambda: nn.Sequential(nn.Linear(512, 3)), None),
    "neighbours": (lambda: nn.Sequential(nn.Linear(512, 8), nn.Linear(8, 3)), None),
    "norm first": (lambda: nn.Sequential(nn.BatchNorm1d(512), nn.Linear(512, 3)), None),
    "norm and relu": (lambda: nn.Sequential(nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 3)), "relu"),
    "relu": (lambda: nn.Sequential(nn.Linear(512, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3)), "relu"),
    "only dropout": (lambda: nn.Sequential(nn.Linear(512, 16), nn.Dropout(), nn.Linear(16, 3)), "none"),
    "named": (lambda: nn.Sequential(OrderedDict(a=nn.Linear(512, 16), b=nn.GELU(), c=nn.Linear(16, 3))), "gelu"),
    "norm between": (
        lambda: nn.Sequential(nn.Linear(512, 16), nn.ReLU(), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 3)),
        "relu-before-norm",
    ),
}


@pytest.mark.parametrize("name", HEADS)
def test_the_heads_that_tutorials_make_are_rebuilt_or_asked_about(photo, name):
    head, answer = HEADS[name]
    torch.save((model := resnet(head())).state_dict(), "w.pt")
    if answer:
        with pytest.raises(InputError, match=r"between fc\.\w and fc\.\w\. Give --head-activation"):
            camboard.compare(photo, ["timm:resnet10t@w.pt"])
    loaded_logits(photo, "timm:resnet10t@w.pt", model, head_activation=answer)


def test_each_answer_has_its_own_map_and_is_kept_in_the_study(cli, photo_file, tmp_path):
    torch.save(resnet(HEADS["relu"][0]()).state_dict(), "w.pt")
    for answer in ("relu", "tanh"):
        cli("compare", photo_file, "-m", "timm:resnet10t@w.pt", "--head-activation", answer, "--out", answer)
    assert (tmp_path / "relu/maps.npz").read_bytes() != (tmp_path / "tanh/maps.npz").read_bytes()
    assert camboard.replay("tanh", ["timm:resnet10t@w.pt"]).matches


def test_a_whole_classifier_may_be_replaced(photo):
    model = torchvision.models.mobilenet_v3_small()
    model.classifier = nn.Linear(576, 4)
    torch.save(lively(model).state_dict(), "w.pt")
    loaded_logits(photo, "torchvision:mobilenet_v3_small@w.pt", model)


def test_an_answer_counts_where_the_new_head_has_the_old_ones_shapes(photo):
    model = torchvision.models.mobilenet_v3_small(num_classes=3)
    model.classifier[1] = nn.ReLU()
    torch.save(lively(model).state_dict(), "w.pt")
    loaded_logits(photo, "torchvision:mobilenet_v3_small@w.pt", model, head_activation="relu")


def test_a_wrappers_temperature_is_not_dropped(photo):
    torch.save(prefixed("model.", resnet().state_dict()) | {"temperature": torch.tensor([2.5])}, "w.pt")
    with pytest.raises(InputError, match="no place for temperature"):
        camboard.compare(photo, ["timm:resnet10t@w.pt"])


def test_a_norm_that_could_be_another_is_named_as_assumed(photo):
    torch.save(resnet(nn.Sequential(nn.GroupNorm(32, 512), nn.Linear(512, 3))).state_dict(), "w.pt")
    assert "assumed that fc.0 is a LayerNorm" in " ".join(camboard.compare(photo, ["timm:resnet10t@w.pt"]).notices)


class TwoParts(nn.Module):
    def __init__(self, trunk, head, head_name="head"):
        super().__init__()
        self.trunk, self.head_name = trunk, head_name
        self.add_module(head_name, head)

    def forward(self, x):
        return getattr(self, self.head_name)(self.trunk(x).flatten(1))


def without_last(model):
    return list(model.children())[:-1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: nn.Sequential(*without_last(net), nn.Flatten(), nn.Linear(512, 3)),
        lambda net: TwoParts(nn.Sequential(*without_last(net)), nn.Linear(512, 3)),
        lambda net: TwoParts(setattr(net, "fc", nn.Identity()) or net, nn.Linear(512, 3), "edema_head"),
    ],
)
def test_a_trunk_with_its_head_beside_it(photo, wrap):
    torch.save((model := lively(wrap(torchvision.models.resnet18()))).state_dict(), "w.pt")
    loaded_logits(photo, "torchvision:resnet18@w.pt", model)


def test_a_trunk_that_kept_its_own_classifier_is_not_explained_in_place_of_the_head(photo):
    torch.save(TwoParts(resnet(), nn.Linear(1000, 2), "edema_head").state_dict(), "w.pt")
    with pytest.raises(InputError, match=r"no place for edema_head\.weight"):
        camboard.compare(photo, ["timm:resnet10t@w.pt"])


def timm_checkpoint(model, **given):
    unset = dict.fromkeys(("gp", "img_size", "input_size", "mean", "std", "crop_pct"))
    arguments = argparse.Namespace(model="resnet10t", interpolation="", **unset | given)
    return {"arch": "resnet10t", "state_dict": model.state_dict(), "args": arguments}


def test_what_timms_training_script_recorded_is_used(photo):
    model = resnet(num_classes=2, global_pool="max")
    torch.save(timm_checkpoint(model, gp="max", img_size=128, mean=[0.5], std=[0.25]), "w.pth.tar")
    given = loaded_logits(photo, "timm:auto@w.pth.tar", model)
    resized = np.asarray(photo.resize((128, 128), 3), np.float32).transpose(2, 0, 1)
    np.testing.assert_allclose(given.tensor, (resized / 255 - 0.5) / 0.25, atol=1e-5)
    assert given.caveats("it") == []


def test_class_names_are_used_and_what_is_assumed_stands_beside_the_prediction(photo):
    torch.save({"model": resnet(num_classes=2).state_dict(), "class_to_idx": {"sick": 1, "well": 0}}, "w.pt")
    result = camboard.compare(photo, ["timm:resnet10t@w.pt"], classes="sick")
    assert result.cell().class_index == 1
    assert findings(result)[1] == "For w.pt this may be wrong: see the note on what was assumed."
    assert "assumed a size of 176 × 176 and the scaling" in result.notices[0]
    told = camboard.compare(photo, [camboard.model("timm:resnet10t@w.pt", preprocess="imagenet,size=128")])
    assert "assumed" not in " ".join(findings(told))


@pytest.mark.parametrize("transform_input", [True, False])
def test_googlenet_is_asked_about(photo, transform_input):
    model = torchvision.models.googlenet(num_classes=3, init_weights=False, transform_input=transform_input)
    torch.save(lively(model).state_dict(), "w.pt")
    with pytest.raises(InputError, match="--transform-input yes"):
        camboard.compare(photo, ["torchvision:googlenet@w.pt"])
    loaded_logits(photo, "torchvision:googlenet@w.pt", model, transform_input=transform_input)


def test_mnasnet_loads_from_safetensors(photo):
    safetensors.torch.save_file((model := lively(torchvision.models.mnasnet0_5())).state_dict(), "w.safetensors")
    loaded_logits(photo, "torchvision:mnasnet0_5@w.safetensors", model)


def test_swin_loads_from_its_own_file_on_the_hub(photo):
    name = SWIN.removeprefix("timm:")
    shutil.copy(hf_hub_download(f"timm/{name}", "model.safetensors"), "w.safetensors")
    loaded_logits(photo, f"{SWIN}@w.safetensors", timm.create_model(name, pretrained=True).eval())


def test_densenet_loads_under_its_old_key_names(photo):
    model = lively(torchvision.models.densenet121(num_classes=3))
    old = {re.sub(r"(layer\d+\.(?:norm|conv))([12])", r"\1.\2", key): one for key, one in model.state_dict().items()}
    assert "features.denseblock1.denselayer1.norm.1.weight" in old
    torch.save(old, "w.pth")
    loaded_logits(photo, "torchvision:densenet121@w.pth", model)


def test_torchvisions_vit_at_another_size_and_under_its_old_key_names(photo):
    model = torchvision.models.vit_b_32(num_classes=3, image_size=96).eval()
    nn.init.normal_(model.heads.head.weight)
    state = model.state_dict()
    torch.save({k.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): state[k] for k in state}, "w.pth")
    assert loaded_logits(photo, "torchvision:vit_b_32@w.pth", model).tensor.shape == (3, 96, 96)


def test_lightning_with_weight_averaging_and_a_loss_among_its_hyperparameters(photo):
    """Its WeightAveraging puts the average under `state_dict`, and the plain weights aside."""
    average, plain = resnet(num_classes=3), resnet(num_classes=3)
    settings = {"loss": nn.CrossEntropyLoss(torch.ones(3)), "optimiser": functools.partial(torch.optim.SGD, lr=0.1)}
    content = {
        "state_dict": prefixed("net.", average.state_dict()) | {"loss.weight": torch.ones(3)},
        "current_model_state": prefixed("net.", plain.state_dict()),
        "averaging_state": {"n_averaged": torch.tensor(4)},
        "hyper_parameters": settings,
    }
    torch.save(content, "w.ckpt")
    loaded_logits(photo, "timm:resnet10t@w.ckpt", average)


def printed_recipe(photo, spec):
    with pytest.raises(InputError) as refusal:
        camboard.compare(photo, [spec])
    return "# recipe.py" + str(refusal.value).split("# recipe.py")[1]


@pytest.mark.parametrize(
    ("name", "spec", "save"),
    [
        ("w.pt", "timm:resnet10t@w.pt", lambda model: {"model": prefixed("module.", model.state_dict()), "epoch": 1}),
        ("w.safetensors", "timm:resnet10t@w.safetensors", lambda model: prefixed("net.", model.state_dict())),
        ("w.pt", "timm:resnet10t@w.pt", lambda model: {"net": model, "epoch": 1}),
        ("w.pt", "timm:resnet10t@w.pt", lambda model: {"state_dict": model.state_dict(), "pattern": re.compile("a")}),
    ],
)
def test_each_printed_recipe_runs_once_its_gap_is_filled(photo, tmp_path, name, spec, save):
    model = timm.create_model("resnet10t", num_classes=3)
    model.act1 = nn.PReLU()
    (safetensors.torch.save_file if name.endswith("safetensors") else torch.save)(save(lively(model)), name)
    change = "model.act1 = torch.nn.PReLU()"
    text = printed_recipe(photo, spec).replace("# your changes", change)
    text = text.replace("MyNet()", f"timm.create_model('resnet10t', num_classes=3); {change}")
    (tmp_path / "recipe.py").write_text(f"import timm, torch\n{text}")
    loaded_logits(photo, "recipe.py:load", model)


@pytest.mark.parametrize(("name", "save"), [("w.pt", torch.save), ("w.safetensors", safetensors.torch.save_file)])
def test_bare_weights_load_in_the_way_that_their_refusal_names(photo, tmp_path, name, save):
    model = lively(timm.create_model("resnet10t", num_classes=3))
    save(model.state_dict(), name)
    with pytest.raises(InputError) as refusal:
        camboard.compare(photo, [name])
    (tmp_path / "net.py").write_text("import timm\nbuild = lambda: timm.create_model('resnet10t', num_classes=3)")
    loaded_logits(photo, re.search(r"(net\.py\S+)\.$", str(refusal.value))[1], model)


def test_an_error_quotes_the_files_own_keys(photo):
    state = prefixed("module.net.", resnet().state_dict() | {"bn1.bias": torch.ones(2)})
    torch.save({"state_dict": state}, "w.pt")
    with pytest.raises(InputError, match=r"wrong shape in module\.net\.bn1\.bias"):
        camboard.compare(photo, ["timm:resnet10t@w.pt"])


@pytest.mark.parametrize("shape", [(3, 64, 96), (64, 96, 3), (1, 3, 64, 96), (1, 64, 96, 3), (64, 96)])
def test_an_input_size_may_have_its_channels_at_either_end(photo, shape):
    torch.save({"model": (model := resnet()).state_dict(), "input_size": shape}, "w.pt")
    assert loaded_logits(photo, "timm:resnet10t@w.pt", model).tensor.shape == (3, 64, 96)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_newer_pickle_protocol_gives_the_same_content(protocol):
    state = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)).state_dict()
    extras = {"args": argparse.Namespace(torch="torch"), "text": "é" * 300, "bytes": b"\0\xff", "best": np.float64(0.5)}
    torch.save({"model": state, "mean": np.arange(3.0), **extras}, "w.pt", pickle_protocol=protocol)
    content = dict(read_checkpoint(Path("w.pt")).content)
    torch.testing.assert_close(content.pop("model"), state)
    assert content.pop("mean").tolist() == [0, 1, 2]
    assert content == extras


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda state: torch.save(state | {"f": shutil.rmtree}, "w.pt", pickle_protocol=5), r"shutil\.rmtree"),
        (lambda state: torch.save(state | {"seen": {1, 2}}, "w.pt", pickle_protocol=5), "newer pickle protocol"),
        (lambda state: Path("w.pt").write_bytes(pickle.dumps(state, 5)), "(?s)protocol 5.*pickle.load"),
        (
            lambda state: torch.save(state, "w.pt", pickle_protocol=5, _use_new_zipfile_serialization=False),
            "(?s)protocol 5.*torch.load",
        ),
    ],
)
def test_a_newer_pickle_that_cannot_be_read_safely_is_not_called_damaged(save, message):
    save(nn.Linear(2, 2).state_dict())
    with pytest.raises(InputError, match=message):
        read_checkpoint(Path("w.pt"))


class FastaiList:
    def __init__(self, items):
        self.items = items


class ConcatPool(nn.Module):
    def forward(self, x):
        return torch.cat([x.amax((2, 3), keepdim=True), x.mean((2, 3), keepdim=True)], 1)


class TimmBody(nn.Module):
    def __init__(self, name, method):
        super().__init__()
        self.model, self.method = timm.create_model(name, num_classes=0), method

    def forward(self, x):
        return getattr(self.model, self.method)(x)


@pytest.mark.parametrize(
    ("spec", "body", "width"),
    [
        ("torchvision:resnet18", lambda: nn.Sequential(*without_last(torchvision.models.resnet18())[:-1]), 1024),
        ("torchvision:squeezenet1_1", lambda: nn.Sequential(torchvision.models.squeezenet1_1().features), 1024),
        ("timm:resnet10t", lambda: TimmBody("resnet10t", "forward_features"), 1024),
        ("timm:test_vit", lambda: TimmBody("test_vit", "forward"), 64),
    ],
)
def test_fastais_default_head(photo, spec, body, width):
    """The layers stand where `vision_learner` puts them, and the file is as `Learner.save` writes it."""
    head = nn.Sequential(
        *(() if "vit" in spec else (ConcatPool(), nn.Flatten())),
        *(nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 512, bias=False), nn.ReLU()),
        *(nn.BatchNorm1d(512), nn.Dropout(), nn.Linear(512, 3, bias=False)),
    )
    model = lively(nn.Sequential(body(), head), side=160)
    torch.save({"model": model.state_dict(), "opt": {"hypers": FastaiList([{"lr": 0.1}])}}, "w.pth")
    loaded_logits(photo, f"{spec}@w.pth", model)


def detector(name, **options):
    """As torchvision builds it with these weights, which are not downloaded. Small variances make the eps count."""
    with mock.patch("torchvision.models.WeightsEnum.get_state_dict"), mock.patch("torch.nn.Module.load_state_dict"):
        model = torchvision.models.get_model(name, **options).eval()
    for key, variances in (state := model.state_dict()).items():
        if key.endswith("running_var"):
            variances.fill_(1e-4)
            state[key.replace("running_var", "weight")].fill_(8e-3)
    return model


@pytest.mark.parametrize(
    ("name", "options", "is_assumed"),
    [
        ("ssdlite320_mobilenet_v3_large", {"num_classes": 3}, False),
        ("ssdlite320_mobilenet_v3_large", {"weights": "DEFAULT"}, False),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", {"weights": "DEFAULT"}, False),
        ("fasterrcnn_resnet50_fpn", {"weights": "DEFAULT"}, True),
        ("keypointrcnn_resnet50_fpn", {"weights_backbone": None, "num_keypoints": 5}, False),
        ("retinanet_resnet50_fpn", {"weights": "DEFAULT"}, True),
    ],
)
def test_a_detector_is_rebuilt_as_torchvision_built_it(name, options, is_assumed):
    state = (model := detector(name, **options)).state_dict()
    if "retinanet" in name:  # under the names that torchvision's own file has
        state = {re.sub(r"(_blocks\.\d)\.0", r"\1", key): one for key, one in state.items()}
        state = {re.sub(r"conv\.(\d)\.0", lambda at: f"conv.{2 * int(at[1])}", key): one for key, one in state.items()}
    torch.save(state, "w.pt")
    loaded, image = load(parse_spec(f"torchvision:{name}@w.pt"), "cpu"), torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        expected, found = model.backbone(image), loaded.backend.modules["backbone"](image)
    for level in expected:
        assert_close(found[level].numpy(), expected[level].numpy(), 1e-3)
    assert ("COCO weights" in " ".join(loaded.description.caveats)) == is_assumed
