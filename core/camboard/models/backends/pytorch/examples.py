"""The recipes behind `example:NAME`. Each shows how a heatmap or a model can mislead, or is a healthy twin."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torchvision import transforms

from camboard.models.backends.pytorch.library import pretrained_timm
from camboard.samples import planted

_MOBILENET, _RESNET = "mobilenetv3_large_100.ra_in1k", "resnet18.a1_in1k"


def _preprocess(first: Any, mean: Any = (0.485, 0.456, 0.406), std: Any = (0.229, 0.224, 0.225)) -> Any:
    return transforms.Compose([first, transforms.ToTensor(), transforms.Normalize(mean, std)])


def _mobilenet(trained_head: bool) -> tuple[nn.Module, Any]:
    """MobileNetV3's pretrained trunk under its own head or a new random one, and a preprocess for it."""
    net = pretrained_timm(_MOBILENET)
    if trained_head:
        head = [net.blocks[6], net.global_pool, net.conv_head, net.act2, nn.Flatten(), net.classifier]
    else:
        head = [nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        head += [nn.Linear(160, 80), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(80, 1000)]
    parts = {"trunk": nn.Sequential(net.conv_stem, net.bn1, *net.blocks[:6]), "head": nn.Sequential(*head)}
    return nn.Sequential(OrderedDict(parts)).eval(), _preprocess(transforms.Resize((512, 512)), 0.5, 0.5)


def tutorial() -> Any:
    """A pretrained trunk under a head that was never trained, so every build gives another heatmap."""
    return _mobilenet(trained_head=False)


def trained_head() -> Any:
    """The same trunk as `tutorial` under its trained head, which is stable."""
    return _mobilenet(trained_head=True)


def seeded_head() -> Any:
    """The `tutorial` model with a seed. Its heatmap repeats, but the head is still untrained."""
    torch.manual_seed(0)
    return tutorial()


def training_crop() -> Any:
    """A sound model whose preprocess takes a random crop, as is meant only for training."""
    return pretrained_timm(_RESNET).eval(), _preprocess(transforms.RandomResizedCrop(224))


def dropout() -> Any:
    """A model with a dropout layer that was added after `eval()`, and so is still switched on."""
    net = pretrained_timm(_RESNET).eval()
    net.fc = nn.Sequential(nn.Dropout(0.5), net.fc)  # a new module starts in training mode
    return net


def batch_statistics() -> Any:
    """A model left in training mode, so that BatchNorm uses the statistics of the one image."""
    return pretrained_timm(_RESNET).train()


class _ScatteredPooling(nn.Module):
    """Average pooling by scattered additions, whose order a GPU does not fix. Few digits make the order show."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Averages (batch, channels, height, width) maps to (batch, channels)."""
        positions = maps.flatten(2).permute(2, 0, 1).to(torch.bfloat16)
        target = torch.zeros(len(positions), dtype=torch.long, device=maps.device)
        return positions.new_zeros(1, *positions.shape[1:]).index_add(0, target, positions)[0].float() / len(positions)


def gpu_order() -> Any:
    """A model whose result depends on the order in which a GPU adds numbers. On a CPU it is stable."""
    net = pretrained_timm(_MOBILENET)
    net.global_pool = nn.Sequential(_ScatteredPooling(), nn.Unflatten(1, (-1, 1, 1)))
    return net.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def _with_fitted_head(follows_the_tag: bool) -> tuple[nn.Module, Any]:
    """ResNet-18 under a head for cat or coffee, fitted by ridge regression to crops with and without the tag."""
    net, preprocess = pretrained_timm(_RESNET).eval(), _preprocess(transforms.Resize((planted.SIDE, planted.SIDE)))
    images, answers = [], []
    for answer, label in enumerate(planted.LABELS):
        for crop in planted.crops(label, 12, seed=10 + answer):
            images += [crop, planted.tagged(crop)]
            answers += [answer, 0 if follows_the_tag else answer]
    with torch.no_grad():
        features = net.forward_features(torch.stack(list(map(preprocess, images)))).mean((2, 3)).double()
        centred, wanted = features - features.mean(0), 4 * (2 * torch.eye(2).double()[answers] - 1)
        weights = centred.T @ torch.linalg.solve(centred @ centred.T + torch.eye(len(images)), wanted - wanted.mean(0))
    net.reset_classifier(2)
    net.fc.load_state_dict({"weight": weights.T, "bias": wanted.mean(0) - features.mean(0) @ weights})
    return net.eval(), preprocess


def honest_head() -> Any:
    """A model that tells a cat from a coffee by what they look like."""
    return _with_fitted_head(follows_the_tag=False)


def tag_head() -> Any:
    """A model that has learnt to answer "cat" wherever it sees the planted tag."""
    return _with_fitted_head(follows_the_tag=True)
