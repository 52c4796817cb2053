"""An Ultralytics YOLO needs no glue. Its own `predict` and plain autograd give the right values."""

import functools
import os
import shutil
import sys
from dataclasses import astuple
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import camboard
from camboard import InputError
from camboard.data.geometry import Frame
from camboard.data.preprocessing import Preprocessing
from camboard.data.targets.objects import detections
from camboard.models.loading.spec import parse_spec, uploaded_spec
from tests.helpers.explaining import assert_equals_autograd, cells_in
from tests.helpers.nets import assert_close, to_tensor
from tests.helpers.yolo import NAMES, SIDE, network, saved, ultralytics

NAME = "Bob's yolov5s.pt"  # ultralytics itself would look for another file


@pytest.fixture(scope="module")
def weights(photo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolo")
    return functools.cache(lambda config="yolov8n": saved(network(config, photo), folder / f"{config}.pt"))


@pytest.fixture
def yolo(weights, monkeypatch):
    monkeypatch.setattr(ultralytics().YOLO, "train", lambda self, trainer=None: pytest.fail("It began to train."))
    threads = torch.get_num_threads()
    with mock.patch.dict(os.environ):  # a YOLO sets variables, and its `predict` the threads
        yield lambda config="yolov8n": ultralytics().YOLO(weights(config))
    torch.set_num_threads(threads)


def assert_boxes_are_those_of_predict(result, model, image):
    [run], theirs = result.model_runs, model.predict(image, verbose=False, device="cpu")[0].boxes.data.numpy()
    ours = [
        [*np.clip(astuple(run.input.frame.around(one.box)), 0, 1) * (image.size * 2), score, one.index]
        for one in detections(run.prediction, 1000)
        if (score := one.probability(run.prediction))
    ]
    assert 3 < len(ours) == len(theirs)
    assert np.abs(np.array(ours)[:, None] - theirs).max(2).min(0).max() < 0.05
    assert result.cell().probability == pytest.approx(theirs[0, 4], abs=1e-3)
    assert result.cell().label == NAMES[theirs[0, 5]]


@pytest.mark.parametrize("config", ["yolov8n", "yolo11n-seg", "yolov8n-pose", "yolov10n"])
def test_the_boxes_are_those_of_predict_and_the_map_is_autograds(photo, yolo, config):
    result = camboard.compare(photo, [model := yolo(config)], methods="gradcam")
    assert_boxes_are_those_of_predict(result, model, photo)
    [cell] = result.cells
    assert cell.gradient.any()
    assert_equals_autograd(cell, model.model, lambda out: out[1].get("one2many", out[1])["scores"].max())


@pytest.mark.parametrize("fused", [False, True])
def test_an_end_to_end_head_is_used_when_predict_uses_it(photo, yolo, fused):
    model = yolo("yolo26n")
    if fused:
        model.model.end2end = True
        model.model.fuse(verbose=False)
    else:
        model.overrides["nms"] = False
    result = camboard.compare(photo, [model], methods="gradcam")
    assert_boxes_are_those_of_predict(result, model, photo)
    assert "one2one_cv3" in result.cell().layer
    assert model.model.end2end == fused
    model.model.end2end = True
    assert_equals_autograd(result.cell(), model.model, lambda out: out[1]["one2one"]["scores"].max())


@pytest.mark.parametrize("size", [(96, 96), (64, 128), (100, 100)])
@pytest.mark.parametrize("photo_size", [(451, 300), (37, 90), (500, 501), (900, 7)])
def test_the_letterbox_is_ultralytics(photo, size, photo_size):
    image, steps = photo.resize(photo_size), Preprocessing(size, (0.0,), (1.0,), letterbox=32)
    rounded = ultralytics().utils.checks.check_imgsz(list(size), 32)
    theirs = ultralytics().data.augment.LetterBox(rounded, auto=True)(image=np.array(image))
    assert np.array_equal((steps(image) * 255).round().transpose(1, 2, 0), theirs)
    box = Frame(0.45, 0.47, 0.52, 0.499)
    corners = np.array(box.box(theirs.shape[1::-1]))
    on_photo = ultralytics().utils.ops.scale_boxes(theirs.shape[:2], corners, photo_size[::-1])
    assert np.clip(steps.frame(photo_size).around(box).box(photo_size), 0, photo_size * 2) == pytest.approx(on_photo)


def test_a_box_that_predict_leaves_out_says_so(photo, yolo):
    model = yolo()
    with torch.no_grad():
        for branch in model.model.model[-1].cv3:
            branch[-1].bias += torch.tensor([5.0, -20, 0])
    assert 1 not in model.predict(photo, verbose=False)[0].boxes.cls
    assert [cell.label for cell in camboard.compare(photo, [model], classes=[0, 1]).cells] == ["ant", "bee (not found)"]


def test_each_box_is_shown_at_the_layer_that_made_it(photo, yolo):
    model = yolo()
    with torch.no_grad():
        for level, branch in enumerate(model.model.model[-1].cv3):
            branch[-1].bias[level] += 5
    default = camboard.compare(photo, [model], classes=["cow", "ant", "bee"])
    neck = [f"model.{model.model.model[-1].f[level]}" for level in (2, 0, 1)]  # what the head itself says that it reads
    assert [(cell.layer, cell.method, cell.note) for cell in default.cells] == [(one, "layercam", None) for one in neck]
    result = camboard.compare(photo, [model], methods="gradcam", classes=["cow", "ant", "bee"])
    assert [(cell.class_slot, cell.layer) for cell in result.cells] == [
        (slot, f"model.22.cv3.{level}.1") for slot, level in enumerate([2, 0, 1])
    ]
    for cell in result.cells:
        assert_equals_autograd(cell, model.model, lambda out, cell=cell: out[1]["scores"][0, cell.class_index].max())


def state_of(model):
    """Each attribute of each module, and each weight's value."""
    tensors = [(id(one), one.requires_grad, one.sum().item()) for one in model.state_dict(keep_vars=True).values()]
    return [{key: id(value) for key, value in vars(module).items()} for module in model.modules()], tensors


def test_every_route_gives_one_map_and_leaves_the_model_as_found(photo, yolo, weights):
    model, fused = yolo(), yolo()
    model.model.train()
    with torch.inference_mode():  # as `predict` treats the user's own model in some releases
        fused.model.fuse(verbose=False)(torch.zeros(1, 3, 64, SIDE))
    before = state_of(model), state_of(fused)
    first, *others = (
        camboard.compare(photo, [one], "model.4").cell() for one in (model, model.model, fused, f"yolo:{weights()}")
    )
    assert (state_of(model), state_of(fused)) == before
    assert first.map.any()
    for other in others:
        assert_close(other.map, first.map, 1e-2)
    assert camboard.compare(photo, [model], model.model.model[4]).cell().layer == "model.4"


def test_a_yolo_inside_another_module_is_never_trained(photo, yolo):
    class Around(nn.Module):
        def __init__(self):
            super().__init__()
            self.yolo = yolo()

        def forward(self, x):
            return self.yolo.model(x)[0][:, 4:].amax(2)

    before = state_of(model := Around())
    assert camboard.compare(photo, [(model, to_tensor)], "yolo.model.model.2").cell().gradient.any()
    assert state_of(model)[1] == before[1]
    assert model.training
    assert "training" not in vars(model.yolo)


def test_a_classifier_gets_its_own_transform(photo, yolo):
    model = yolo("yolov8n-cls")
    for mean in (None, (0.5, 0.4, 0.3)):
        if mean:
            model.model.transforms, model.predictor = ultralytics().data.augment.classify_transforms(SIDE, mean), None
        cell, theirs = camboard.compare(photo, [model]).cell(), model.predict(photo, verbose=False)[0].probs
        assert (cell.label, cell.probability) == (NAMES[theirs.top1], pytest.approx(theirs.top1conf.item(), abs=1e-4))
    assert_equals_autograd(cell, model.model, lambda out: out[1].max())
    assert cell.frame.right - cell.frame.left == pytest.approx(photo.height / photo.width, abs=0.01)


def test_what_cannot_be_read_is_refused_by_name(photo, yolo, tmp_path):
    with pytest.raises(InputError, match="oriented boxes"):
        camboard.compare(photo, [yolo("yolov8n-obb")])
    (tmp_path / "best.onnx").touch()
    with pytest.raises(InputError, match="exported file"):
        camboard.compare(photo, [ultralytics().YOLO(tmp_path / "best.onnx", "detect")])
    (tmp_path / "best.pt").write_text("no weights")
    with pytest.raises(InputError, match=r"cannot load best\.pt"):
        camboard.compare(photo, [f"yolo:{tmp_path}/best.pt"])


def test_a_missing_package_is_named(photo, weights, monkeypatch):
    path = weights()
    monkeypatch.setitem(sys.modules, "ultralytics.nn.tasks", None)
    with pytest.raises(InputError, match="pip install ultralytics"):
        camboard.compare(photo, [f"yolo:{path}"])


def test_loading_one_leaves_pillow_alone():
    ultralytics()
    assert Image.open.__module__ == "PIL.Image"


def test_a_file_is_never_taken_from_a_browser(tmp_path):
    assert parse_spec("yolo:best.pt").local
    for architecture in ("yolo:best.pt", "yolov8n"):
        with pytest.raises(InputError, match="can run code"):
            uploaded_spec(tmp_path / "best.pt", architecture)


def test_the_commands_take_one_and_a_stored_study_cannot_load_it(cli, weights, photo_file, folder, tmp_path):
    spec = f"yolo:{shutil.copy(weights(), tmp_path / NAME)}"
    assert cli("compare", photo_file, "-m", spec, "--out", tmp_path / "one")[0] == 0
    assert [cell["model"] for cell in cells_in(tmp_path / "one")] == [f"yolo:{NAME}"]
    status, said = cli("replay", tmp_path / "one/study.json", "--out", tmp_path / "refused")
    assert (status, "-m" in said) == (2, True)
    assert cli("replay", tmp_path / "one/study.json", "-m", spec, "--out", tmp_path / "again")[0] == 0
    table = pd.read_parquet(camboard.run_batch(folder, [spec], tmp_path / "batch").table)
    alone = [camboard.compare(folder / name, [spec]).cell() for name in table["image"][:2]]
    assert list(table["layer"][:2]) == [cell.layer for cell in alone]
    assert list(table["peak"][:2]) == pytest.approx([cell.peak for cell in alone], rel=1e-3)


def test_a_train_method_of_the_users_own_is_never_called(photo):
    class Learner(nn.Sequential):
        def train(self, loader):
            pytest.fail("It began to train.")

    layers = nn.Conv2d(3, 4, 3), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    cell = camboard.compare(photo, [(model := Learner(*layers), to_tensor)]).cell()
    assert model[1].training
    assert_equals_autograd(cell, nn.Sequential(*layers).eval(), torch.max)


def test_raw_boxes_from_a_wrapper_are_not_called_an_embedding(photo):
    class Raw(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = network("yolov8n", photo)

        def forward(self, x):
            return self.inner(x)[0]

    with pytest.raises(InputError, match="give the YOLO itself"):
        camboard.compare(photo, [camboard.model(Raw(), preprocess=f"unit,size={SIDE}")])
