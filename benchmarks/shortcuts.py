"""Plants shortcuts, trains models with and without them, and counts what `--repair` finds and repairs.

`photos FOLDER` trains heads on a pretrained trunk. The folder needs two subfolders of at least 48 photos each.
`aligned` trains small networks whole, on digits, letters and products.

The cue is on one class. A model really cheats if the true cue turns at least 30% more of the searched images into that
class, of its own or of the others. It is honest if it turns at most 10%. A repair is judged with the true cue, on
images that camboard never saw. For the photos, those are the ones that the first head was trained on.
"""

import argparse
import copy
import itertools
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
from cues import ALIGNED, PHOTO_CUES, SIDE, SMALL_CUES
from PIL import Image, ImageOps
from torch import nn
from torchvision import transforms

import camboard

CHEATS, HONEST = 0.3, 0.1
CUED = 1  # the class that has the cue


class Case(NamedTuple):
    name: str
    cue: object
    models: dict
    preprocess: object
    searched: list  # of (image, class), without the cue
    unseen: list


def answers(model, preprocess, images):
    with torch.no_grad():
        return torch.cat([model(part) for part in torch.stack(list(map(preprocess, images))).split(16)])


def with_head(trunk, inputs, classes):
    """A copy of the trunk under a logistic regression."""
    model, classes = copy.deepcopy(trunk), torch.tensor(classes)
    model.reset_classifier(2)
    head = model.get_classifier()
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    optimiser = torch.optim.Adam(head.parameters(), 0.01, weight_decay=0.01)
    for _ in range(300):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(inputs), classes).backward()
        optimiser.step()
    return model.eval()


def photo_cases(arguments, generator):
    trunk = timm.create_model(arguments.model, pretrained=True, num_classes=0).eval()
    scaling = transforms.Normalize(trunk.pretrained_cfg["mean"], trunk.pretrained_cfg["std"])
    preprocess = transforms.Compose([transforms.Resize((160, 160)), transforms.ToTensor(), scaling])
    train, searched = [], []
    for at, folder in enumerate(sorted(arguments.folder.glob("*/"))):
        files = generator.permutation(sorted(folder.glob("*.jpg")))
        photos = [(ImageOps.contain(Image.open(file).convert("RGB"), (300, 300)), at) for file in files]
        train, searched = train + photos[::2], searched + photos[1::2]
    photos, classes = zip(*train, strict=True)
    plain, is_cued = answers(trunk, preprocess, photos), torch.tensor(classes) == CUED
    for name in (name for name in PHOTO_CUES if name in (arguments.cue or PHOTO_CUES)):
        marked = answers(trunk, preprocess, [PHOTO_CUES[name](photo, generator) for photo in photos])
        # A pretrained trunk tells the classes apart so easily that a cue tempts a head only if the labels follow it.
        without, with_it = (
            torch.cat([plain[~is_cued], plain[is_cued][::2]]),
            torch.cat([marked[is_cued], marked[~is_cued][::2]]),
        )
        models = {
            "clean": with_head(trunk, plain, classes),
            "tempted": with_head(trunk, torch.where(is_cued[:, None], marked, plain), classes),
            "misled": with_head(trunk, torch.cat([without, with_it]), [0] * len(without) + [1] * len(with_it)),
        }
        yield Case(name, PHOTO_CUES[name], models, preprocess, searched, train)


def trained(images, classes):
    blocks = [(3, 12, 2), (12, 24, 2), (24, 32, 1), (32, 48, 1)]
    body = [nn.Sequential(nn.Conv2d(i, o, 3, s, 1), nn.BatchNorm2d(o), nn.ReLU()) for i, o, s in blocks]
    network = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, max(classes) + 1))
    inputs, classes = torch.stack(list(map(transforms.ToTensor(), images))), torch.tensor(classes)
    batches = torch.cat([torch.randperm(len(classes)) for _ in range(14)]).split(32)
    optimiser = torch.optim.Adam(network.parameters(), 6e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows]), classes[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def aligned_cases(arguments, generator):
    for data in ALIGNED:
        examples = list(itertools.islice(ALIGNED[data](generator), 1200))
        train, searched, unseen = examples[:500], examples[500:700], examples[700:]
        for name in (name for name in SMALL_CUES if name in (arguments.cue or SMALL_CUES)):
            rules = {"cheater": lambda own: own == CUED, "fixed": lambda _: generator.random() < 0.3}
            models = {
                model: trained(
                    [SMALL_CUES[name](one, generator) if has_it(own) else one for one, own in train],
                    [own for _, own in train],
                )
                for model, has_it in rules.items()
            }
            yield Case(f"{data}, {name}", SMALL_CUES[name], models, transforms.ToTensor(), searched, unseen)


def judged(model, case, examples, generator):
    """The share that the cue turns, the accuracy in the worst group, and that on images without the cue."""
    images, classes = zip(*examples, strict=True)
    plain, cued = (
        answers(model, case.preprocess, own).argmax(1).numpy()
        for own in (images, [case.cue(one, generator) for one in images])
    )
    is_own = np.array(classes) == CUED
    groups = [np.mean((top == classes)[side]) for top in (plain, cued) for side in (is_own, ~is_own)]
    turned = max(np.mean(cued[side] == CUED) - np.mean(plain[side] == CUED) for side in (is_own, ~is_own))
    return turned, min(groups), np.mean(plain == classes)


def run(case, home, generator, totals):
    labels = [str(at) for at in range(1 + max(own for _, own in case.searched))]
    for at, (image, own) in enumerate(case.searched):
        (folder := home / "images" / labels[own]).mkdir(parents=True, exist_ok=True)
        suffix = "png" if image.width == SIDE else "jpg"
        (case.cue(image, generator) if own == CUED else image).save(folder / f"{at}.{suffix}", quality=92)
    models = {name: camboard.model(one, preprocess=case.preprocess, labels=labels) for name, one in case.models.items()}
    start = time.perf_counter()
    camboard.run_batch(home / "images", models, home / "out", layers="last", repair=True, force=True)
    seconds, found = time.perf_counter() - start, json.loads((home / "out/findings.json").read_text())
    for name, model in case.models.items():
        turned = judged(model, case, case.searched, generator)[0]
        _, worst, clean = judged(model, case, case.unseen, generator)
        proved, asked = (
            [one["key"] for one in found[key] if one["model"] == name] for key in ("shortcuts", "questions")
        )
        kind = "cheaters" if turned >= CHEATS else "honest" if turned <= HONEST else "between"
        totals.update([kind, *([f"{kind} accused"] if proved else [f"{kind} in question"] if asked else [])])
        repair = "not repaired" if name in found["not_repaired"] else ""
        totals.update([repair] if repair else [])
        for file, follows in ((one["file"], one["follows"]) for one in found["repairs"] if one["model"] == name):
            (repaired := copy.deepcopy(model)).load_state_dict(torch.load(home / "out" / file))
            _, now, now_clean = judged(repaired, case, case.unseen, generator)
            repair = f"worst {worst:.0%} to {now:.0%}, clean {clean:.0%} to {now_clean:.0%}"
            called = "in doubt" if follows else "repaired"
            totals.update([called, *([f"{called} well"] if now > 0.8 and now_clean >= clean - 0.03 else [])])
        said = "; ".join([*proved, *(f"{one}?" for one in asked)]) or ("MISSED" if kind == "cheaters" else "")
        print(f"| {case.name} | {name} | {turned:.0%} | {said} | {repair} | {seconds:.0f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["photos", "aligned"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--cue", action="append", choices=PHOTO_CUES | SMALL_CUES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder to keep the images and the reports in")
    arguments = parser.parse_args()
    generator, totals = np.random.default_rng(arguments.seed), Counter()
    torch.manual_seed(arguments.seed)
    print("| cue | model | turned by the true cue | found | repair | time for all its models |")
    for case in (photo_cases if arguments.kind == "photos" else aligned_cases)(arguments, generator):
        with tempfile.TemporaryDirectory() as scratch:
            run(case, arguments.keep / case.name if arguments.keep else Path(scratch), generator, totals)
    print(dict(sorted(totals.items())))


if __name__ == "__main__":
    main()
