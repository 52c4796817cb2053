"""Short ways to ask camboard for a map, and to check one against plain autograd."""

import json

import numpy as np
import pytest
import torch

import camboard
from tests.helpers.nets import assert_close, to_tensor


def one_map(photo, model, layer="net.deep", classes=1, preprocess=to_tensor, **options):
    return camboard.compare(photo, [(model, preprocess)], layer, classes=classes, **options).cell()


def by_autograd(model, layer, x, score, method="gradcam"):
    """Grad-CAM or LayerCAM of `score(output)` at a module, by a plain hook."""
    kept = []

    def keep(_, __, output):
        kept.append(output.clone())
        return kept[-1].clone()

    with model.get_submodule(layer).register_forward_hook(keep):
        value = score(model(torch.as_tensor(np.array(x))[None].requires_grad_()))
    [gradient] = torch.autograd.grad(value, kept[0])
    weights = {"gradcam": gradient.mean((2, 3), keepdim=True), "layercam": gradient.relu()}[method]
    return (weights * kept[0]).sum(1)[0].detach().numpy(), value.item()


def assert_equals_autograd(cell, model, score):
    expected, value = by_autograd(model, cell.layer, cell.input.tensor, score, cell.method)
    assert_close(cell.map, expected, 1e-3)
    assert cell.value == pytest.approx(value, rel=1e-3, abs=1e-5)


def explain(photo, model, **options):
    settings = {key: options.pop(key) for key in ("task", "output", "labels") if key in options}
    return camboard.compare(photo, [camboard.model((model, to_tensor), **settings)], **options)


def cells_in(folder):
    return json.loads((folder / "result.json").read_text())["cells"]
