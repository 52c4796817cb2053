"""Users' own model files: checkpoints, pickles and exported models."""

import argparse
import collections
import importlib
import os
import pathlib
import sys
import urllib.error

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import camboard
from camboard import InputError
from camboard.models.loading.spec import parse_spec
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from tests.helpers.nets import Tiny, assert_close, gradcam_by_hand, prefixed, settled, tiny, to_tensor
from tests.helpers.paths import recipe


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
def test_checkpoint_forms(photo, tmp_path, tuned, name):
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
def test_torchscript_is_refused(photo, tmp_path):
    scripted = torch.jit.trace(tiny()[0], torch.zeros(1, 3, 8, 8))
    scripted.save(tmp_path / "s.pt")
    for model in ((scripted, to_tensor), f"timm:resnet18@{tmp_path}/s.pt"):
        with pytest.raises(InputError, match=r"(?s)TorchScript.*def load"):
            camboard.compare(photo, [model])


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors", "w.pt2"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"<html>"])
def test_broken_files(photo, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        camboard.compare(photo, [f"{'timm:resnet18@' * (name != 'w.pt2')}{tmp_path / name}"])


@pytest.mark.parametrize("examples", [1, 2])
def test_an_exported_model(photo, tmp_path, examples):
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


def project_with(folder, classes):
    (folder / "core").mkdir(parents=True, exist_ok=True)
    (folder / "core/__init__.py").touch()
    (folder / "core/config.py").write_text(f"CLASSES = {classes}")
    source = "from core.config import CLASSES\nfrom tests.helpers.nets import tiny\n\n"
    source += "def load():\n    return tiny(classes=CLASSES)\n"
    (folder / "net.py").exists() or (folder / "net.py").write_text(source)
    return f"{folder}/net.py:load"


def test_recipes_import_their_own_neighbours(photo, tmp_path):
    result = camboard.compare(photo, [project_with(tmp_path / "a", 3), project_with(tmp_path / "b", 4)])
    assert [len(run.labels) for run in result.runs.values()] == [3, 4]


def test_the_pool_is_bounded_and_sees_an_edited_neighbour(photo, tmp_path):
    pool, mine = ModelPool(2), Recipe.of(project_with(tmp_path / "a", 3))
    first = pool.load(mine)._loaded
    assert pool.load(mine)._loaded is first
    project_with(tmp_path / "a", 7)
    assert pool.load(mine)._loaded.backend.network.head.out_features == 7
    for name in "bcd":
        pool.load(Recipe.of(project_with(tmp_path / name, 2)))
    assert len(pool) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def load():\n    return helper()\ndef helper():\n    return {}['key']",
            r"(?s)line 2, in load.*line 4, in helper.*KeyError",
        ),
        ("def load(:", "SyntaxError"),
        ("def lode(): pass", "no function 'load'. Did you mean 'lode'"),
        ("def load(): return 3", "must return a torch or Keras model"),
        ("import sys; sys.exit(4)", "SystemExit"),
        ("from tests.helpers.nets import Tiny\ndef load(): return Tiny()", "--preprocess"),
        ("from tests.helpers.nets import Tiny\ndef load(): return Tiny(), lambda image: 3", "must return one image"),
    ],
)
def test_a_recipes_error_is_its_own(photo, tmp_path, source, message):
    (tmp_path / "r.py").write_text(source)
    with pytest.raises(InputError, match=message) as error:
        camboard.compare(photo, [f"{tmp_path}/r.py:load"])
    assert "recipe_file" not in str(error.value)


def test_a_failed_download_says_what_to_do(photo, monkeypatch):
    def offline(*_, **__):
        raise OSError("Name or service not known")

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", offline)
    monkeypatch.setattr("camboard.models.backends.pytorch.library.hf_hub_download", offline)
    for spec in ("torchvision:alexnet", "timm:resnet101.a1_in1k"):
        with pytest.raises(InputError, match=f"download the weights of {spec}.*not known.*Check the connection"):
            camboard.compare(photo, [spec])


@pytest.mark.parametrize(("status", "advice"), [(403, "gated"), (404, "no such model")])
def test_a_refused_download_does_not_blame_the_connection(photo, monkeypatch, status, advice):
    def refuse(url, *_, **__):
        raise urllib.error.HTTPError(url, status, "refused", None, None)

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", refuse)
    with pytest.raises(InputError, match=advice):
        camboard.compare(photo, ["torchvision:alexnet"])


def test_a_downloaded_model_needs_no_network(photo, monkeypatch):
    timm.create_model("resnet18.a1_in1k", pretrained=True)
    attempts = []
    monkeypatch.setattr("socket.socket.connect", lambda *arguments: attempts.append(arguments) or 1 / 0)
    monkeypatch.setattr("socket.socket.send", lambda *arguments: attempts.append(arguments) or 1 / 0)
    assert camboard.compare(photo, ["timm:resnet18.a1_in1k"]).cell().label == "espresso"
    assert attempts == []


@pytest.mark.parametrize(
    "text", ["timm:local-dir:/etc", "timm:hf-hub:a/b", "timm:../x", "keras:VGG16@w.h5", "example:os"]
)
def test_a_name_cannot_point_elsewhere(text):
    with pytest.raises(InputError):
        parse_spec(text)


@pytest.mark.parametrize("name", ["keras:imagenet_utils", "torchvision:get_model"])
def test_only_registered_models_are_built(photo, name):
    with pytest.raises(InputError, match="has no"):
        camboard.compare(photo, [name])


pieces = [
    "timm:",
    "keras:",
    "example:",
    "VGG16",
    "resnet18",
    "@",
    "/",
    "..",
    "\\",
    "a b",
    ".py",
    ":",
    "f",
    ".pt2",
    ".h5",
    "\0",
]


@given(st.one_of(st.text(), st.lists(st.sampled_from(pieces), max_size=7).map("".join)))
def test_any_text_parses_or_is_refused(text):
    try:
        spec = parse_spec(text)
    except InputError:
        return
    assert parse_spec(str(spec)) == spec
    assert spec.local or spec.kind in ("library", "ported", "example")
    assert "/" not in spec.name
    assert "\\" not in spec.name


def test_no_recipe_module_outlives_its_folder(tmp_path, photo):
    camboard.compare(photo, [project_with(tmp_path / "a", 3)])
    camboard.compare(photo, [recipe("healthy")])
    assert "core.config" not in sys.modules


def test_the_callers_own_modules_survive_a_recipe_beside_them(photo, tmp_path, monkeypatch):
    (tmp_path / "own_net.py").write_text("from tests.helpers.recipes import healthy, new_head")
    (tmp_path / "r.py").write_text("from own_net import healthy, new_head")
    monkeypatch.syspath_prepend(tmp_path)
    before = importlib.import_module("own_net")
    for name in ("healthy", "new_head"):
        camboard.compare(photo, [f"{tmp_path}/r.py:{name}"])
    assert sys.modules.pop("own_net") is before


@pytest.mark.parametrize(
    "reading", ["torch.load(Path(__file__).with_suffix('.pt'))", "load_file(HERE / 'w.safetensors')"]
)
def test_the_pool_sees_new_weights_in_a_file_that_a_recipe_reads(photo, tmp_path, reading):
    from safetensors.torch import save_file

    (tmp_path / "mine.py").write_text(
        "import torch\nfrom pathlib import Path\nfrom safetensors.torch import load_file\n"
        "from tests.helpers.nets import tiny\nHERE = Path(__file__).parent\n"
        "def load():\n    model, preprocess = tiny()\n"
        f"    model.load_state_dict({reading})\n    return model, preprocess\n"
    )
    pool, mine, state, digests = ModelPool(), Recipe.of(f"{tmp_path}/mine.py:load"), tiny()[0].state_dict(), []
    for _ in range(2):
        state["head.bias"] += 1
        torch.save(state, tmp_path / "mine.pt")
        save_file(state, tmp_path / "w.safetensors")
        first = pool.load(mine)
        assert pool.load(mine).inspector.shares_network_with(first.inspector)
        digests.append(first.weights_digest)
    assert digests[0] != digests[1]
