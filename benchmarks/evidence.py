"""How often the evidence endorses a good map, and how often a meaningless one. Run it on a folder of ImageNet photos.

The photos must be of birds and dogs, and each file's name must start with its ImageNet class index, as in 207.jpg.
Each trunk is tried under ImageNet's head, and under small heads that are trained here on every second photo. The other
photos are tested. A good map is the default one of the true class, where the model gives that at least 75% (50% of
ImageNet's 1000). The controls are the same for an absent class, and for the top class of heads that nobody trained.
"""

import argparse
import copy
import re
from collections import Counter, defaultdict
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import nn

import camboard

TRUNKS = ["resnet18.tv_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"]
FIRST_WATER_BIRD, FIRST_DOG = 127, 151
# For each small head: its outputs, and its class for one of ImageNet's.
TASKS = {
    "two classes": (2, lambda index: int(index >= FIRST_DOG)),
    "one logit": (1, lambda index: int(index >= FIRST_DOG)),
    "three classes": (3, lambda index: (index >= FIRST_WATER_BIRD) + (index >= FIRST_DOG)),
}


def imagenet_class(photo):
    return int(re.match(r"\d+", photo.name)[0])


def under(trunk, head):
    model = copy.deepcopy(trunk)
    setattr(model, model.pretrained_cfg["classifier"], head)
    return model.eval()


def trained_heads(trunk, photos, crops=6):
    """Heads that are trained as a student would: a new Linear layer, Adam, and random crops of each photo."""
    config = timm.data.resolve_data_config({}, model=trunk)
    augment = timm.data.create_transform(**config, is_training=True, scale=(0.4, 1), color_jitter=0)
    torch.manual_seed(0)
    with torch.no_grad():
        batches = (torch.stack([augment(Image.open(one).convert("RGB")) for _ in range(crops)]) for one in photos)
        features = torch.cat([trunk.forward_head(trunk.forward_features(one), pre_logits=True) for one in batches])
    for name, (outputs, class_of) in TASKS.items():
        head = nn.Linear(trunk.num_features, outputs)
        wanted = torch.tensor([class_of(imagenet_class(one)) for one in photos]).repeat_interleave(crops)
        optimiser = torch.optim.Adam(head.parameters(), 1e-3)
        for _ in range(30):
            for batch in torch.randperm(len(features)).split(32):
                logits = head(features[batch])
                logits = torch.cat([torch.zeros_like(logits), logits], 1) if outputs == 1 else logits
                optimiser.zero_grad()
                nn.functional.cross_entropy(logits, wanted[batch]).backward()
                optimiser.step()
        yield name, camboard.model(under(trunk, head), task="classification"), class_of


def verdict(photo, model, wanted):
    evidence = camboard.assess(photo, model, layers="last", classes=wanted, cache=False)
    said = evidence.ranked[0].sentence if evidence.ranked else next(iter(evidence.untested.values()))
    print(f"  {photo.name}, {wanted}: {said}", flush=True)
    return evidence.ranked[0].verdict if evidence.ranked else "not tested"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", action="append")
    parser.add_argument("--every", type=int, default=1, help="test only every so many of the photos that are left")
    parser.add_argument("--controls", type=int, default=3, help="every so many of those are used for an absent class")
    arguments = parser.parse_args()
    photos = sorted(arguments.folder.rglob("*.jpg"))
    verdicts = defaultdict(Counter)
    for name in arguments.model or TRUNKS:
        trunk = timm.create_model(name, pretrained=True).eval()
        for head, model, class_of in [("ImageNet", trunk, int), *trained_heads(trunk, photos[::2])]:
            print(f"{name}, {head}")
            outputs = TASKS[head][0] if head in TASKS else 1000
            for at, photo in enumerate(photos[1::2][:: arguments.every]):
                true_class = class_of(imagenet_class(photo))
                chance = camboard.compare(photo, model, "last", classes=true_class, cache=False).cell().probability
                if chance >= (0.75 if head in TASKS else 0.5):
                    verdicts[name, head, "true class"][verdict(photo, model, true_class)] += 1
                if at % arguments.controls == 0:
                    # ImageNet's classes from 398 on are things, and those before it animals.
                    other = 0 if imagenet_class(photo) >= FIRST_DOG else max(1, outputs - 1)
                    absent = other if head in TASKS else 398 + 37 * at % 602
                    verdicts[name, head, "absent class"][verdict(photo, model, absent)] += 1
                untrained = under(trunk, nn.Linear(trunk.num_features, outputs))
                verdicts[name, head, "untrained"][
                    verdict(photo, camboard.model(untrained, task="classification"), "own-top")
                ] += 1
    for case, counts in verdicts.items():
        print(f"{', '.join(case)}: {counts['endorsed']} of {counts.total()} endorsed; {dict(counts)}")


if __name__ == "__main__":
    main()
