"""Images of coloured squares, and networks that read one colour in each channel."""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import ToTensor

import camboard

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
RED, GREEN, BLUE = range(3)


def squares(folder, count=12, mistakes=0):
    """A cat has a red square and a blue one, and a dog a green one. Gives the centres of each image's squares."""
    generator, centres = np.random.default_rng(0), {}
    kinds = [("cat", ["red", "blue"])] * count + [("dog", ["green"])] * count + [("dog", ["blue"])] * mistakes
    for at, (label, colours) in enumerate(kinds):
        pixels, name = np.zeros((64, 96, 3), np.uint8), f"{label}/{at}.png"
        for colour, column in zip(colours, generator.permutation(4) * 3, strict=False):
            row = generator.integers(7)
            pixels[8 * row : 8 * row + 16, 8 * column : 8 * column + 16] = COLOURS[colour]
            centres[name, colour] = (column + 1) / 12, (row + 1) / 8
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
    return centres


def colour_layers(for_cat, order=(0, 1, 2)):
    """Each channel reads one colour, and each square adds 4 to the logit of its class."""
    net = nn.Sequential(nn.Conv2d(3, 3, 8, 8, bias=False), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    net.append(nn.Linear(3, 2, bias=False))
    net[0].weight.data = torch.eye(3)[list(order), :, None, None].expand(3, 3, 8, 8) / 64
    net[4].weight.data = 96 * torch.eye(3)[[for_cat, GREEN]][:, list(order)]
    return net.eval()


def colour_net(for_cat, name, order=(0, 1, 2)):
    return camboard.model(
        colour_layers(for_cat, order), preprocess=ToTensor(), name=name, labels=["cat", "dog"], task="classification"
    )
