"""Very small YOLOs with random weights, whose scores are spread so that `predict` reports some of their boxes."""

import functools
import os
import tempfile
from unittest import mock

import numpy as np
import torch
from torch import nn

from camboard.models.backends.pytorch.yolo_file import import_ultralytics

SIDE = 96
NAMES = {0: "ant", 1: "bee", 2: "cow"}


@functools.cache
def ultralytics():
    """The package, imported offline, with its settings outside the home folder and Pillow left unpatched."""
    settings = tempfile.TemporaryDirectory()
    with mock.patch.dict(os.environ, YOLO_CONFIG_DIR=settings.name):
        import_ultralytics()
    import ultralytics

    ultralytics.folder_of_the_tests = settings  # so that it lasts as long as the process
    return ultralytics


def network(config, photo):
    tasks = ultralytics().nn.tasks
    kinds = {"seg": tasks.SegmentationModel, "pose": tasks.PoseModel, "cls": tasks.ClassificationModel}
    kind = (kinds | {"obb": tasks.OBBModel}).get(config.rpartition("-")[2], tasks.DetectionModel)
    torch.manual_seed(0)
    layers = tasks.yaml_model_load(f"{config}.yaml") | {"scales": {"n": [0.33, 0.125, 1024]}, "nc": len(NAMES)}
    net = kind(layers, verbose=False)
    net.names, net.task = NAMES, tasks.guess_model_task(layers)
    for name, module in net.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            module.bias.data.fill_(1)  # which keeps it near linear, so that rounding errors do not grow
        elif isinstance(module, nn.Conv2d) and module.bias is not None and "cv3." in name:
            module.bias.data.fill_(-2)
            module.weight.data -= module.weight.data.mean(1, keepdim=True)
        elif isinstance(module, nn.Conv2d) and module.bias is not None and "cv2." in name:
            bins = module.out_channels // 4
            module.bias.data = (2 - 0.5 * torch.arange(bins)).repeat(4)  # boxes that are a few cells wide
        elif isinstance(module, nn.Conv2d) and module.bias is not None and "cv4." in name:
            module.bias.data.fill_(2)  # since `predict` drops a box whose mask is empty
    images = np.stack([photo.rotate(40 * turn).resize((SIDE, SIDE)) for turn in range(8)])
    with torch.no_grad():
        net.train()(torch.tensor(images).permute(0, 3, 1, 2).contiguous() / 255)
    return net.eval()


def saved(net, path, size=SIDE):
    torch.save({"model": net, "train_args": {"imgsz": size}}, path)
    return path
