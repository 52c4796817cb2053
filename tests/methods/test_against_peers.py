"""The methods on real weights, against independent implementations."""

import cv2
import numpy as np
import pytest
import pytorch_grad_cam as peer
import torch
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

import camboard
from tests.helpers.nets import CAT, ESPRESSO, MOBILENET, RESNET, SWIN, VIT, assert_close, pretrained

ORACLES = {
    "gradcam": peer.GradCAM,
    "hirescam": peer.HiResCAM,
    "xgradcam": peer.XGradCAM,
    "layercam": peer.LayerCAM,
    "gradcam-elementwise": peer.GradCAMElementWise,
}


def peers_raw_map(kind, model, cell, **options):
    """grad-cam's map before it clips, resizes and scales."""
    x, targets = torch.tensor(cell.input.tensor)[None], [ClassifierOutputTarget(cell.class_index)]
    layer = model.get_submodule(cell.layer)
    with kind(model, [layer], **options) as cam:
        cam(x, targets)
        seen = cam.activations_and_grads
        return cam.get_cam_image(x, layer, targets, seen.activations[0].numpy(), seen.gradients[0].numpy(), False)[0]


@pytest.mark.parametrize("spec", [RESNET, MOBILENET])
def test_maps_equal_grad_cams(spec, photo):
    model, result = pretrained(spec), camboard.compare(photo, [spec], methods=list(ORACLES))
    assert len(result.cells) == 20
    for cell in result.cells:
        assert_close(cell.map, peers_raw_map(ORACLES[cell.method], model, cell))


@pytest.mark.parametrize(
    ("spec", "layer", "reshape"),
    [
        (VIT, "blocks.11.norm1", lambda t: t[:, 1:].reshape(1, 14, 14, -1).permute(0, 3, 1, 2)),
        (SWIN, "norm", lambda t: t.permute(0, 3, 1, 2)),
    ],
)
def test_transformers_need_no_reshape_function(spec, layer, reshape, photo):
    cell = camboard.compare(photo, [spec], methods="gradcam").cell()
    assert (cell.layer, cell.note) == (layer, None)
    assert_close(cell.map, peers_raw_map(peer.GradCAM, pretrained(spec), cell, reshape_transform=reshape))


@pytest.mark.parametrize("spec", [RESNET, MOBILENET, "timm:efficientnet_b0.ra_in1k"])
def test_each_class_lights_its_own_half(spec, photo):
    result = camboard.compare(photo, [spec], classes=["Egyptian cat", "espresso"])
    cat, coffee = (np.maximum(result.cell(class_index=index).map, 0) for index in (CAT, ESPRESSO))
    assert cat[:, :3].sum() > 3 * cat[:, 4:].sum()
    assert coffee[:, 4:].sum() > 3 * coffee[:, :3].sum()


def test_three_methods_equal_the_original_cam_and_the_user_is_told(photo):
    result = camboard.compare(photo, [RESNET], "layer4", ["gradcam", "xgradcam", "hirescam"], classes=CAT)
    model = pretrained(RESNET)
    features = model.forward_features(torch.tensor(result.cells[0].input.tensor)[None])[0]
    original = torch.einsum("c,chw->hw", model.fc.weight[CAT], features).detach().numpy()
    for cell in result.cells:
        assert_close(cell.map, original / 49)
    assert "are equal" in result.notices[0]


def test_eigengradcam_and_refinecam_equal_grad_cams(photo):
    model = pretrained(RESNET)
    result = camboard.compare(photo, [RESNET], "layer2", ["eigengradcam", "refinecam"], CAT)
    eigen, refined = result.cells
    theirs = peers_raw_map(peer.EigenGradCAM, model, eigen)
    assert_close(eigen.map, theirs * np.sign((theirs * eigen.map).sum()), 1e-3)  # the peer's sign is arbitrary
    assert (eigen.map * (eigen.activation * eigen.gradient).sum(0)).sum() > 0

    x, layers = torch.tensor(refined.input.tensor)[None], [model.layer2, model.layer3, model.layer4]
    theirs = peer.RefineCAM(model, layers)(x, [ClassifierOutputTarget(CAT)])[0]
    # Its Grad-CAM++ has an epsilon, and it multiplies at the input's size.
    assert np.corrcoef(cv2.resize(refined.map, (224, 224)).ravel(), theirs.ravel())[0, 1] > 0.98
