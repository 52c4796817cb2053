"""Which of timm's pretrained models end in a classifier, and which in an embedding."""

from types import SimpleNamespace

import timm
import torch
from torch import nn

from camboard.models.backends.pytorch.declared_task import _timm, declared_task


def test_every_pretrained_tag_has_its_task():
    """An embedding's width is a multiple of 128, and no data set that timm's models know has such a class count."""
    head = nn.Linear(1, 1)
    for name in timm.list_pretrained():
        config = timm.models.get_pretrained_cfg(name).to_dict() | {"architecture": name.partition(".")[0]}
        if width := config["num_classes"]:
            head.out_features = width
            network = SimpleNamespace(pretrained_cfg=config, num_classes=width, get_classifier=lambda: head)
            assert (_timm(network).task == "embedding") == (width % 128 == 0), name


def test_a_head_that_only_pools_gives_an_embedding():
    with torch.device("meta"):
        assert declared_task(timm.create_model("samvit_base_patch16.sa1b")).task == "embedding"
