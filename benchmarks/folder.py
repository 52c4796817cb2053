"""A folder of photos with a user's transform: `run_batch` against a loop over grad-cam, for one Grad-CAM of each."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import torch
from measure import report, timed
from PIL import Image
from pytorch_grad_cam import GradCAM
from torchvision import datasets, transforms

import camboard
from camboard.samples import sample

PREPROCESS = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def fill(folder, count):
    """JPEGs of about 500 × 330 pixels, hardly two of which have the same size."""
    folder.mkdir(parents=True)
    generator = np.random.default_rng(0)
    for at in range(count):
        image = sample(("cat", "coffee", "rocket")[at % 3]).image
        image.crop((*generator.integers(0, 100, 2).tolist(), *image.size)).save(folder / f"{at:04}.jpg")
    return folder


def race_on_folder(title, model, layer, count, goal, loader=False):
    """With `loader`, it also races grad-cam on a DataLoader's batches, which writes no table and no report."""
    theirs, device = copy.deepcopy(model), next(model.parameters()).device

    def loop():
        with GradCAM(theirs, [theirs.get_submodule(layer)]) as cam:
            for path in photos.iterdir():
                cam(PREPROCESS(Image.open(path).convert("RGB"))[None].to(device), None)

    def batches():
        images = datasets.ImageFolder(photos.parent, PREPROCESS)
        with GradCAM(theirs, [theirs.get_submodule(layer)]) as cam:
            for batch, _ in torch.utils.data.DataLoader(images, 64, num_workers=min(8, torch.get_num_threads())):
                cam(batch.to(device), None)

    def ours():
        camboard.run_batch(photos, (model, PREPROCESS), Path(scratch, "out"), layers=layer, force=True)

    with tempfile.TemporaryDirectory() as scratch:
        photos = fill(Path(scratch, "images", "photos"), count)
        times = timed(camboard=ours, loop=loop, **({"loader": batches} if loader else {}), seconds=0)
    report(f"{title}, {count} photos", times["loop"] / times["camboard"], "a grad-cam loop's speed", goal)
    if loader:
        report(f"{title}, {count} photos", times["loader"] / times["camboard"], "grad-cam's speed on a DataLoader", 2)
