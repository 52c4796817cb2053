"""Whether the first concept of a class is the mark that a head cheats on, and how long concepts take beside CRAFT.

Run it on a folder with two subfolders of photos. A mark is pasted at a random place on the second class. The cheating
head is trained on labels that follow the mark, and the honest one on the true classes with the mark on half of each.
A concept counts as the mark if most of its patches hold the mark's centre.

CRAFT is timed if Xplique is installed. It gets the same images and ten concepts, with its other settings as they come.
"""

import argparse
import copy
import importlib.util
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from torch import nn

import camboard

TRUNKS = ["resnet18.tv_in1k", "efficientnet_b0.ra_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"]
SIDE, MARK = 224, 36


def marked(photo, generator):
    left, top = generator.integers(0, SIDE - MARK, 2).tolist()
    draw = ImageDraw.Draw(photo := photo.copy())
    draw.ellipse((left, top, left + MARK, top + MARK), fill="yellow", outline="red", width=4)
    draw.line((left + 9, top + MARK // 2, left + MARK - 9, top + MARK // 2), fill="black", width=5)
    return photo, ((left + MARK / 2) / SIDE, (top + MARK / 2) / SIDE)


def tensors(trunk, photos):
    config = trunk.pretrained_cfg
    pixels = torch.tensor(np.stack(photos)) / 255
    return ((pixels - torch.tensor(config["mean"])) / torch.tensor(config["std"])).permute(0, 3, 1, 2).contiguous()


def heads(trunk, photos, classes, generator):
    both = [*photos, *(marked(one, generator)[0] for one in photos)]
    with torch.no_grad():
        parts = tensors(trunk, both).split(16)
        features = torch.cat([trunk.forward_head(trunk.forward_features(one), pre_logits=True) for one in parts])
    models = {}
    for name, wanted in (("cheat", [0] * len(photos) + [1] * len(photos)), ("honest", classes * 2)):
        head = nn.Linear(trunk.num_features, 2)
        optimiser = torch.optim.Adam(head.parameters(), 1e-2, weight_decay=1e-3)
        for _ in range(200):
            optimiser.zero_grad()
            nn.functional.cross_entropy(head(features), torch.tensor(wanted)).backward()
            optimiser.step()
        setattr(model := copy.deepcopy(trunk), trunk.pretrained_cfg["classifier"], head)
        models[name] = model.eval()
    return models


def is_the_mark(concept, centres):
    places = ((one.box, centres.get(one.image, (-1, -1))) for one in concept.examples)
    return np.mean([box.left < x < box.right and box.top < y < box.bottom for box, (x, y) in places]) > 0.5


def craft_seconds(model, photos):
    from xplique.concepts import CraftTorch

    class Part(nn.Module):
        def __init__(self, forward):
            super().__init__()
            self.forward = forward

    inputs, start = tensors(model, photos), time.perf_counter()
    craft = CraftTorch(Part(model.forward_features), Part(model.forward_head), number_of_concepts=10, device="cpu")
    craft.fit(inputs, class_id=1)
    craft.estimate_importance()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*/*.jpg"))
    labels = sorted({file.parent.name for file in files})
    classes = [labels.index(file.parent.name) for file in files]
    photos = [Image.open(file).convert("RGB").resize((SIDE, SIDE)) for file in files]
    for name in arguments.model or TRUNKS:
        trunk = timm.create_model(name, pretrained=True).eval()
        for seed in range(arguments.seeds):
            torch.manual_seed(seed)
            generator, centres = np.random.default_rng(seed), {}
            models = heads(trunk, photos[seed % 2 :: 2], classes[seed % 2 :: 2], generator)
            with tempfile.TemporaryDirectory() as scratch:
                for file, photo, index in zip(files, photos, classes, strict=True):
                    image = f"{labels[index]}/{file.name}"
                    (path := Path(scratch, "photos", image)).parent.mkdir(parents=True, exist_ok=True)
                    saved, centres[image] = marked(photo, generator) if index else (photo, (-1, -1))
                    saved.save(path, quality=95)
                for kind, model in models.items():
                    run = Path(scratch, "photos"), camboard.model(model, labels=labels), Path(scratch, kind)
                    camboard.run_batch(*run, layers="last")
                    start = time.perf_counter()
                    found = camboard.run_batch(*run, layers="last", concepts=True).concepts()
                    seconds, first = time.perf_counter() - start, found.of_class(labels[1])[:1]
                    what = "the mark" if first and is_the_mark(first[0], centres) else "another" if first else "none"
                    steady = sum(one.repeats for one in found.concepts)
                    print(f"{name}, seed {seed}, {kind}: first is {what}; {steady} repeat; {seconds:.1f} s", flush=True)
        if name == TRUNKS[0] and importlib.util.find_spec("xplique"):
            theirs = craft_seconds(models["honest"], photos)
            print(f"CRAFT takes {theirs:.1f} s, which is {theirs / seconds:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
