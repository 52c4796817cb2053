"""How often the evidence endorses a good map, and how often a meaningless one. Run it on a folder of ImageNet photos.

Each file's name must start with its ImageNet class index, as in 281.jpg. A good map is the deepest Grad-CAM of the true
class, where the model gives that at least 50%. The controls are the same for an absent class, and for the top class of
the model under an untrained head. It also counts the photos on which Compare calls the predictions flat.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import timm
import torch

import camboard

CONFIDENT = 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--controls", type=int, default=4, help="every so many photos are also used for the controls")
    arguments = parser.parse_args()
    trained, untrained = (timm.create_model(arguments.model, pretrained=True).eval() for _ in range(2))
    verdicts = {name: Counter() for name in ("true class", "absent class", "untrained head")}
    flat = Counter()
    photos = sorted(arguments.folder.rglob("*.jpg"))
    for at, photo in enumerate(photos):
        true_class = int(re.match(r"\d+", photo.name)[0])
        torch.manual_seed(at)
        untrained.reset_classifier(1000)
        cell = camboard.compare(photo, trained, "last", classes=true_class, cache=False).cell()
        flat["trained"] += cell.capture.prediction.is_flat
        flat["untrained"] += camboard.compare(photo, untrained, "last", cache=False).cell().capture.prediction.is_flat
        cases = {"true class": (trained, true_class)} if cell.probability >= CONFIDENT else {}
        if at % arguments.controls == 0:
            # The classes from 398 on are things, and those before it animals.
            absent = 398 + 37 * at % 602 if true_class < 398 else 37 * at % 398
            cases |= {"absent class": (trained, absent), "untrained head": (untrained, "own-top")}
        for name, (model, classes) in cases.items():
            ranked = camboard.assess(photo, model, layers="last", classes=classes, cache=False).ranked
            verdicts[name][ranked[0].verdict if ranked else "blank"] += 1
            print(f"{photo.name}, {name}: {ranked[0].sentence if ranked else 'Blank.'}", flush=True)
    for name, counts in verdicts.items():
        print(f"{name}: {counts['endorsed']} of {counts.total()} endorsed; {dict(counts)}")
    print(f"Called flat, of {len(photos)} photos: {dict(flat)}")


if __name__ == "__main__":
    main()
