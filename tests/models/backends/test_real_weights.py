"""Each library's pretrained models give the inputs and gradients that the library itself gives."""

import numpy as np
import pytest
import timm
import torch

import camboard
from tests.helpers.nets import ESPRESSO, RESNET, assert_close, pretrained


def test_input_equals_timms_own_transform(photo):
    model = pretrained(RESNET)
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0, "crop_mode": "squash"}
    cell = camboard.compare(photo, [model]).cell()
    assert_close(cell.input.tensor, timm.data.create_transform(**config)(photo).numpy(), 1e-5)


def test_keras_and_pytorch_vgg16_agree(photo):
    specs = ["keras:VGG16@timm:vgg16.tv_in1k", "timm:vgg16.tv_in1k"]
    for score in ("logit", "probability"):
        result = (
            camboard.compare(photo, specs, score=score)
            if score == "logit"
            else camboard.compare(photo, specs, ["block5_conv3", "features.29"], score=score)
        )
        ours, theirs = ([cell for cell in result.cells if cell.model == spec] for spec in specs)
        assert (ours[-1].layer, theirs[-1].layer) == ("block5_conv3", "features.29")
        assert_close(ours[0].capture.prediction.logits, theirs[0].capture.prediction.logits)
        assert_close(ours[-1].map, theirs[-1].map)


def test_every_resnet_layer_passes_finite_differences(photo):
    """In-place ReLUs and `out += identity` follow many of these 89 layers."""
    model = pretrained(RESNET).double()
    small = camboard.model(model, preprocess="size=64")
    names = [layer.name for layer in next(iter(camboard.compare(photo, [small]).runs.values())).structure.layers]
    cells = camboard.compare(photo, [small], [name for name in names if "(" not in name]).cells
    assert len(cells) == 89
    x, generator = torch.tensor(cells[0].input.tensor)[None].double(), np.random.default_rng(0)

    def score(cell, offset):
        hook = model.get_submodule(cell.layer).register_forward_hook(lambda _, __, out: out + torch.tensor(offset))
        with hook, torch.no_grad():
            return model(x)[0, cell.class_index].item()

    for cell in cells:
        direction = cell.activation * generator.standard_normal(cell.activation.shape)
        slope = (score(cell, 1e-7 * direction) - score(cell, -1e-7 * direction)) / 2e-7
        assert slope != 0
        assert np.sum(cell.gradient * direction) == pytest.approx(slope, rel=1e-3), cell.layer


def test_torchvisions_loader_with_timms_weights(photo, monkeypatch):
    import torchvision

    weights = pretrained(RESNET).state_dict()
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda *_, **__: weights)
    result = camboard.compare(photo, ["torchvision:resnet18", camboard.model(RESNET, preprocess="bilinear")])
    ours, theirs = (result.cell(model) for model in result.runs)
    assert (ours.label, ours.layer) == ("espresso", "layer4")
    assert_close(ours.map, theirs.map)


def test_hugging_face_classifier_brings_its_own_preprocessing_and_labels(photo):
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    cell = camboard.compare(photo, [model], classes="espresso").cell()
    features = model.resnet(torch.tensor(cell.input.tensor)[None]).last_hidden_state[0]
    original = torch.einsum("c,chw->hw", model.classifier[1].weight[ESPRESSO], features).detach().numpy()
    assert_close(cell.map, original / 49)
    assert "ImageNet mean" in str(cell.input.preprocess)
