"""Fine-tuned models, saved as tutorials and trainers save them. The live model's logits are the right answer."""

import argparse
import functools
import re
import shutil
from collections import OrderedDict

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
        ("w.pt", "w.pt", lambda model: model.state_dict()),
        ("w.safetensors", "w.safetensors", lambda model: model.state_dict()),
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


def test_an_error_quotes_the_files_own_keys(photo):
    state = prefixed("module.net.", resnet().state_dict() | {"bn1.bias": torch.ones(2)})
    torch.save({"state_dict": state}, "w.pt")
    with pytest.raises(InputError, match=r"wrong shape in module\.net\.bn1\.bias"):
        camboard.compare(photo, ["timm:resnet10t@w.pt"])
