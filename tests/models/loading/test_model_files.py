"""Users' own model files: checkpoints, pickles and exported models."""

import argparse
import collections
import os
import pathlib

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

import camboard
from camboard import InputError
from tests.helpers.nets import Tiny, assert_close, gradcam_by_hand, prefixed, settled, tiny, to_tensor


@pytest.fixture(scope="module")
def tuned():
    torch.manual_seed(0)
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=3).eval()


def cam_by_hand(model, cell):
    features = model.forward_features(torch.tensor(cell.input.tensor)[None])[0]
    return torch.einsum("c,chw->hw", model.fc.weight[cell.class_index], features).detach().numpy() / 49


def training_checkpoint(state):
    optimiser = torch.optim.Adam([weight := nn.Parameter(torch.ones(2))])
    weight.sum().backward()
    optimiser.step()
    extras = {"epoch": 3, "best": np.float64(0.9), "history": np.arange(3), "folder": pathlib.Path("runs")}
    average = {key: value * 0 for key, value in state.items()}
    return {
        "model_ema": average,
        "model": state,
        "optimizer": optimiser.state_dict(),
        "log": collections.defaultdict(list),
        **extras,
    }


FORMS = {
    "plain.pt": lambda state: state,
    "parallel.pth": lambda state: prefixed("module.", state),
    "compiled.pt": lambda state: prefixed("_orig_mod.module.", state),
    "lightning.ckpt": lambda state: {
        "state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(3)},
        "hyper_parameters": argparse.Namespace(rate=0.1),
    },
    "training.pth.tar": training_checkpoint,
    "half.pt": lambda state: {
        key: value.half() if value.is_floating_point() else value for key, value in state.items()
    },
    "model.safetensors": lambda state: state,
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_checkpoint_gives_the_live_models_map(photo, tmp_path, tuned, name):
    save = safetensors.torch.save_file if name.endswith("safetensors") else torch.save
    save(FORMS[name](tuned.state_dict()), tmp_path / name)
    result = camboard.compare(photo, [f"timm:resnet18@{tmp_path / name}"])
    [run] = result.runs.values()
    assert (run.name, len(run.labels)) == (f"timm:resnet18@{name}", 3)
    assert "assumed" in run.record.preprocessing
    assert_close(result.cell().map, cam_by_hand(tuned, result.cell()), 0.02 if name == "half.pt" else 1e-4)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_classes_and_channels_are_read_from_the_weights(photo, tmp_path, library):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=1, in_chans=1).eval()
    torch.save(model.state_dict(), tmp_path / "xray.pt")
    cell = camboard.compare(photo, [f"{library}:resnet18@{tmp_path}/xray.pt"], classes=1).cell()
    assert cell.input.tensor.shape == (1, 224, 224)
    assert cell.capture.prediction.logits[1] == pytest.approx(
        model(torch.tensor(cell.input.tensor)[None]).item(), abs=1e-4
    )


def test_a_transformers_input_size_is_read_from_the_weights(photo, tmp_path):
    torch.save(timm.create_model("vit_tiny_patch16_224", img_size=64, num_classes=2).state_dict(), tmp_path / "v.pt")
    assert camboard.compare(photo, [f"timm:vit_tiny_patch16_224@{tmp_path}/v.pt"]).cell().map.shape == (4, 4)


@pytest.mark.parametrize(
    ("architecture", "change", "message"),
    [
        (
            "resnet18",
            lambda s: {k: v for k, v in s.items() if k != "layer3.0.conv1.weight"},
            "lacks layer3.0.conv1.weight",
        ),
        ("resnet18", lambda s: {k: v for k, v in s.items() if not k.startswith("fc")}, "lacks fc.weight and fc.bias"),
        ("resnet34", lambda s: s, "lacks layer1.2.conv1.weight"),
        ("resnet18", lambda s: s | {"layer5.weight": torch.ones(2)}, "no place for layer5.weight"),
        ("resnet18", lambda s: s | {"bn1.bias": torch.ones(2)}, r"wrong shape in bn1.bias \(\(2,\), not \(64,\)\)"),
        ("resnet18", lambda s: prefixed("net.", s) | {"head.weight": torch.ones(2, 3)}, "no place for head.weight"),
        (
            "resnet18",
            lambda s: prefixed("a.", s) | prefixed("b.", {k: v + 1 for k, v in s.items()}),
            "several different",
        ),
        ("resnet18", lambda s: {"epoch": 1}, "holds no weights"),
        ("resnet81", lambda s: s, "Did you mean 'resnet18"),
    ],
)
def test_a_misfit_is_named(photo, tmp_path, tuned, architecture, change, message):
    torch.save(change(tuned.state_dict()), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        camboard.compare(photo, [f"timm:{architecture}@{tmp_path}/w.pt"])


def test_two_checkpoints_of_one_name_stay_apart(photo, tmp_path, tuned):
    for folder, sign in (("before", 1), ("after", -1)):
        (tmp_path / folder).mkdir()
        torch.save(tuned.state_dict() | {"fc.weight": sign * tuned.fc.weight}, tmp_path / folder / "best.pt")
    result = camboard.compare(photo, [f"timm:resnet18@{tmp_path}/{f}/best.pt" for f in ("before", "after")], "layer4")
    assert list(result.runs) == ["timm:resnet18@before/best.pt", "timm:resnet18@after/best.pt"]
    assert_close(result.cells[1].map, -result.cells[0].map)


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_runs_no_code(photo, tmp_path, tuned, zipped):
    content = {"model": tuned.state_dict(), "extra": Payload(tmp_path / "ran")}
    torch.save(content, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="could run code"):
        camboard.compare(photo, [f"timm:resnet18@{tmp_path}/w.pt"])
    assert not (tmp_path / "ran").exists()


def test_a_pickled_module_is_refused_with_a_recipe_that_loads_it(photo, tmp_path, tuned, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(tuned, "whole.pt")
    with pytest.raises(InputError, match="could run code") as refusal:
        camboard.compare(photo, ["timm:resnet18@whole.pt"])
    (tmp_path / "recipe.py").write_text(str(refusal.value).split("recipe:", 1)[1])
    cell = camboard.compare(photo, ["recipe.py:load"]).cell()
    assert_close(cell.map, cam_by_hand(tuned, cell))


@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_file_is_not_opened_but_gets_a_recipe(photo, tmp_path):
    torch.jit.trace(tiny()[0], torch.zeros(1, 3, 8, 8)).save(tmp_path / "s.pt")
    with pytest.raises(InputError, match=r"(?s)TorchScript.*def load"):
        camboard.compare(photo, [f"timm:resnet18@{tmp_path}/s.pt"])


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors", "w.pt2"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"<html>"])
def test_a_broken_file_is_said_to_be_damaged(photo, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        camboard.compare(photo, [f"{'timm:resnet18@' * (name != 'w.pt2')}{tmp_path / name}"])


@pytest.mark.parametrize("examples", [1, 2])
def test_an_exported_model_asks_for_its_preprocessing_and_gives_the_right_map(photo, tmp_path, examples):
    model = nn.Sequential(tiny()[0], nn.Softmax(1)).eval()
    torch.export.save(torch.export.export(model, (torch.zeros(examples, 3, 32, 32),)), path := tmp_path / "m.pt2")
    with pytest.raises(InputError, match="--preprocess"):
        camboard.compare(photo, [path])
    result = camboard.compare(photo, [camboard.model(path, preprocess="symmetric,bicubic")], classes=1)
    assert result.cell().layer == "0.deep"
    assert_close(result.cell().map, gradcam_by_hand(model[0], to_tensor(photo), 1))


def test_a_model_exported_in_training_mode_is_refused(photo, tmp_path):
    torch.export.save(torch.export.export(settled(Tiny()).train(), (torch.zeros(1, 3, 32, 32),)), tmp_path / "m.pt2")
    with pytest.raises(InputError, match="training mode"):
        camboard.compare(photo, [camboard.model(tmp_path / "m.pt2", preprocess="unit")])
