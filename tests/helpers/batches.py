"""Folders of images, and the tables that a batch makes of them."""

import json

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import ToTensor

import camboard
from camboard.batch.annotations.folder import read_annotations


def fill(folder, photo, count):
    for at in range(count):
        path = folder / ("Egyptian_cat", "espresso")[at % 2] / f"{at:03} 猫.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.crop((300 * (at % 2), at, 300 * (at % 2) + 300 - at, 300)).resize((96, 96)).save(path)
    return folder


def table_in(out):
    return pd.read_parquet(out / "table.parquet")


def assert_same_tables(first, second):
    pd.testing.assert_frame_equal(first.drop(columns="map"), second.drop(columns="map"), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(np.stack(first["map"].dropna()), np.stack(second["map"].dropna()), atol=1e-4)


def annotations_in(path):
    return {name: one for kind in read_annotations(path) for name, one in kind.items()}


def reader(name, channel, labels):
    """A model that answers what `plant` wrote in this colour channel: the bright one of each four columns."""
    net = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    net.append(nn.Linear(4, len(labels)))
    net[0].weight.data[:], net[0].bias.data[:], net[4].bias.data[:] = 0, 0, 0
    net[0].weight.data[:, channel] = torch.eye(4)[:, None] / 4
    net[4].weight.data = 8 * torch.eye(4)[: len(labels)]
    is_named = any(labels)
    return camboard.model(net.eval(), preprocess=ToTensor(), name=name, labels=labels if is_named else None)


def plant(folder, answers):
    """Writes an image for each path, which makes up to three `reader` models give these answers."""
    generator = np.random.default_rng(0)
    for name, own in answers.items():
        pixels = generator.integers(20, 60, (16, 16, 3), np.uint8)
        for channel, answer in enumerate(own):
            pixels[:, answer::4, channel] = generator.integers(120, 255)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
    return folder


def findings_in(out):
    return json.loads((out / "findings.json").read_text())
