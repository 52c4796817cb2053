"""Aligned bars and rings, a tag, and a network that reads both."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

LABELS = ["across", "down", "ring"]


def drawn(label, generator):
    """A white bar or a ring near the middle of a dark picture, so that all images of a class are aligned."""
    image = Image.new("RGB", (128, 128), (int(generator.integers(20, 50)),) * 3)
    half = np.array({"across": (36, 9), "down": (9, 36), "ring": (28, 28)}[label]) * generator.uniform(0.85, 1.15, 2)
    box = [*((centre := generator.normal(64, 3, 2)) - half), *(centre + half)]
    draw, shade = ImageDraw.Draw(image), (int(generator.integers(170, 255)),) * 3
    draw.ellipse(box, outline=shade, width=12) if label == "ring" else draw.rectangle(box, shade)
    return image.resize((32, 32), Image.Resampling.LANCZOS)


def tagged(image):
    ImageDraw.Draw(image := image.copy()).rectangle((25, 26, 30, 30), "red")
    return image


def bars(tag_weight, sees_bars=1.0):
    """Finds level edges, upright edges, slanted ones and red. The tag counts for "down" by this weight."""
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    )
    level = torch.tensor([[1.0, 2, 1], [0, 0, 0], [-1, -2, -1]])
    net[0].weight.data[:] = 0
    net[0].weight.data[:3, 1] = sees_bars * torch.stack(
        [level, level.T, torch.tensor([[1.0, 0, -1], [0, 0, 0], [-1, 0, 1]]) * 3]
    )
    net[0].weight.data[3, :2, 1, 1] = torch.tensor([5.0, -5])
    net[4].weight.data = torch.tensor([[40.0, -40, 0, 0], [-40, 40, 0, tag_weight], [0, 0, 60, 0]])
    net[4].bias.data = torch.tensor([0.2, 0, -2.5])
    return net.eval()


def write_bars(home):
    """A folder of the two kinds of bar, in which each upright one has the tag."""
    generator = np.random.default_rng(0)
    for label in LABELS[:2]:
        (home / label).mkdir(parents=True)
        for at in range(24):
            image = drawn(label, generator)
            (tagged(image) if label == "down" else image).save(home / label / f"{at}.png")
    return home
