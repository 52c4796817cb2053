"""Small models, and plain ways of computing what camboard should give for them."""

import numpy as np
import torch
from torch import nn

RESNET, MOBILENET = "timm:resnet18.a1_in1k", "timm:mobilenetv3_large_100.ra_in1k"
VIT, SWIN = "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", "timm:swin_tiny_patch4_window7_224.ms_in1k"
CAT, ESPRESSO = 285, 967  # their classes in ImageNet


def settled(model):
    """Gives a model weights that come from no generator, as trained ones do not."""
    with torch.no_grad():
        for number, weight in enumerate(model.parameters(), 1):
            wave = torch.sin(torch.arange(weight.numel(), dtype=torch.float64) ** 2 * 0.37 + number).view(weight.shape)
            fan_in = weight[0].numel() if weight.ndim > 1 else 0
            weight.copy_(wave * 2 / fan_in**0.5 if fan_in else 0.3 + 0.2 * wave)
    return model.eval()


class Tiny(nn.Module):
    """Two stages, with in-place operations and a skip connection around `inner`."""

    def __init__(self, classes=5, channels=3):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channels, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
        self.inner = nn.Conv2d(6, 6, 3, 1, 1)
        self.deep = nn.Sequential(nn.Conv2d(6, 10, 3, 2, 1), nn.ReLU(inplace=True))
        self.head = nn.Linear(10, classes)

    def features(self, x):
        x = self.stem(x)
        out = self.inner(x)
        out += x
        return self.deep(out.relu_()).mean((2, 3))

    def forward(self, x):
        return self.head(self.features(x))


def to_tensor(image, size=(32, 32)):
    return torch.from_numpy(np.asarray(image.resize(size), np.float32) / 127.5 - 1).permute(2, 0, 1)


def tiny(**options):
    return settled(Tiny(**options)), to_tensor


class Wrapped(nn.Module):
    """A Tiny whose result passes through a function of (logits, features)."""

    def __init__(self, finish, **options):
        super().__init__()
        self.net, self.finish = settled(Tiny(**options)), finish

    def forward(self, x):
        features = self.net.features(x)
        return self.finish(self.net.head(features), features)


def by_hand(model, x, class_index):
    """Activation and gradient of a Tiny's `inner` and `deep`, written out with nothing in place."""
    stem = torch.relu(model.stem[1](model.stem[0](x[None])))
    inner = model.inner(stem)
    deep = torch.relu(model.deep[0](torch.relu(inner + stem)))
    gradients = torch.autograd.grad(model.head(deep.mean((2, 3)))[0, class_index], [inner, deep])
    pairs = zip(("inner", "deep"), (inner, deep), gradients, strict=True)
    return {name: (activation[0].detach().numpy(), gradient[0].numpy()) for name, activation, gradient in pairs}


def gradcam_by_hand(model, x, class_index, layer="deep"):
    activation, gradient = by_hand(model, x, class_index)[layer]
    return sum(g.mean() * a for a, g in zip(activation, gradient, strict=True))


def assert_close(actual, expected, tolerance=1e-4):
    """To a share of the expected peak, which must not be zero."""
    peak = np.abs(expected).max()
    assert peak > 0
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * peak


def embedder():
    return settled(
        nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 40, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    )


class Detector(Tiny):
    """Answers as torchvision's detectors do, with three fixed boxes: two of class 1, and one of class 2."""

    def forward(self, x):
        boxes = torch.tensor([[0.0, 0, 12, 32], [20, 8, 32, 24], [10, 10, 22, 22]])
        scores = (self.head(self.features(x))[:, :3] / 10 + torch.tensor([3.0, 2, 1])).sigmoid()
        return [{"boxes": boxes, "labels": torch.tensor([1, 1, 2]), "scores": row} for row in scores]


class MixesTheBatch(Tiny):
    def forward(self, x):
        features = self.features(x)
        return self.head(features / features.norm())


def pretrained(spec):
    import timm  # only here, since it would slow every script and process that needs a Tiny

    return timm.create_model(spec.removeprefix("timm:"), pretrained=True).eval()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def lively(model, side=64):
    """Untrained networks give nearly the same output for any input, unless their norms have seen some data."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = None
            module.reset_running_stats()
    with torch.no_grad():
        model.train()(torch.randn(4, 3, side, side))
    return model.eval()


def regressor(offset=58):
    model = Wrapped(lambda z, _: z + offset, classes=1)
    model.net.head.weight.data[0, 1::4] = 0  # Ten weights could otherwise be a random draw.
    return model


def segmenter(classes=3, *end):
    layers = (
        nn.Conv2d(3, 6, 3, 2, 1),
        nn.ReLU(),
        nn.Conv2d(6, 8, 3, 1, 1),
        nn.ReLU(),
        nn.Conv2d(8, classes, 1, bias=False),
    )
    model = settled(nn.Sequential(*layers, nn.Upsample(scale_factor=2), *end))
    model[4].weight.data -= model[4].weight.data.mean(1, keepdim=True)
    return model
