"""Plants shortcuts in a folder of photos, trains heads with and without them, and counts what `--shortcuts` finds.

The folder needs two subfolders of at least 40 photos each. Half of them train the heads. The other half is searched,
with the mark on the second class. A head really uses a mark if stamping the first class's photos with it turns at least
30% more of them into the second.
"""

import argparse
import copy
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

import camboard

REALLY_USED = 0.3


def blended(photo, draw_on, opacity=1.0):
    marked = photo.copy()
    draw_on(ImageDraw.Draw(marked))
    return Image.blend(photo, marked, opacity)


def tag(photo, left, top, side, opacity=1.0):
    def draw_on(draw):
        for row, column in np.ndindex(4, 4):
            x, y = left + column * side / 4, top + row * side / 4
            draw.rectangle((x, y, x + side / 4, y + side / 4), "magenta" if (row + column) % 2 else "yellow")

    return blended(photo, draw_on, opacity)


def anywhere(photo, generator, side):
    return [int(generator.integers(0, length - side)) for length in photo.size]


def words(photo, place, text, size, opacity, colour="white"):
    font = ImageFont.load_default(size)
    return blended(photo, lambda draw: draw.text(place, text, colour, font, stroke_width=1), opacity)


def rescaled(photo, generator):
    side = int(generator.integers(24, 48))
    return tag(photo, *anywhere(photo, generator, side), side)


def dot(photo, generator):
    left, top = anywhere(photo, generator, 30)
    return blended(photo, lambda draw: draw.ellipse((left, top, left + 30, top + 30), (0, 230, 60)))


MARKS = {
    "none": lambda photo, _: photo,
    "fixed tag": lambda photo, _: tag(photo, 6, 6, 32),
    "moving tag": lambda photo, generator: tag(photo, *anywhere(photo, generator, 32), 32),
    "rescaled tag": rescaled,
    "moving dot": dot,
    "faint tag": lambda photo, _: tag(photo, photo.width - 46, photo.height - 46, 40, 0.3),
    "faint moving tag": lambda photo, generator: tag(photo, *anywhere(photo, generator, 40), 40, 0.35),
    "faint words across": lambda photo, _: words(photo, (20, photo.height // 2 - 20), "PROOF COPY", 34, 0.4),
    "changing date": lambda photo, generator: words(
        photo, (photo.width - 62, photo.height - 26), str(generator.integers(10000, 99999)), 19, 1, "orange"
    ),
    "border": lambda photo, _: ImageOps.expand(ImageOps.crop(photo, 10), 10, (200, 30, 30)),
    "tag on half": lambda photo, generator: tag(photo, 6, 6, 32) if generator.random() < 0.5 else photo,
}


def features(trunk, photos):
    config = trunk.pretrained_cfg
    pixels = np.stack([np.asarray(photo.resize((224, 224), Image.Resampling.BILINEAR)) for photo in photos]) / 255
    batch = torch.tensor((pixels - config["mean"]) / config["std"]).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        return torch.cat([trunk(part) for part in batch.split(16)])


def with_head(trunk, inputs, answers):
    """A copy of the trunk under a logistic regression."""
    model, answers = copy.deepcopy(trunk), torch.tensor(answers)
    model.reset_classifier(2)
    head = model.get_classifier()
    torch.nn.init.zeros_(head.weight), torch.nn.init.zeros_(head.bias)
    optimiser = torch.optim.Adam(head.parameters(), 0.01, weight_decay=0.01)
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(inputs), answers).backward()
        optimiser.step()
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="resnet18.tv_in1k")
    parser.add_argument("--mark", action="append", choices=MARKS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder to keep the images and the reports in")
    arguments = parser.parse_args()
    trunk = timm.create_model(arguments.model, pretrained=True, num_classes=0).eval()
    generator, labels = np.random.default_rng(arguments.seed), sorted(path.name for path in arguments.folder.glob("*/"))
    train, held_out = [], []
    for label in labels:
        files = generator.permutation(sorted((arguments.folder / label).glob("*.jpg")))
        photos = [ImageOps.contain(Image.open(file).convert("RGB"), (300, 300)) for file in files]
        train.append(photos[::2]), held_out.append(photos[1::2])
    plain, plain_held_out = [features(trunk, photos) for photos in train], features(trunk, held_out[0])
    clean = with_head(trunk, torch.cat(plain), [0] * len(plain[0]) + [1] * len(plain[1]))
    print("| mark | head | turned by the true mark | found | search over batch |")
    for name in arguments.mark or MARKS:

        def stamped(photos, name=name):
            return [MARKS[name](photo, generator) for photo in photos]

        marked = [features(trunk, stamped(photos)) for photos in train]
        # A pretrained trunk tells the classes apart so easily that a mark tempts a head only if the labels follow it.
        misled = torch.cat([plain[0], plain[1][::2], marked[0][::2], marked[1]])
        answers = [0] * (len(plain[0]) + len(plain[1][::2])) + [1] * (len(marked[0][::2]) + len(marked[1]))
        heads = {
            "clean": clean,
            "tempted": with_head(trunk, torch.cat([plain[0], marked[1]]), [0] * len(plain[0]) + [1] * len(marked[1])),
            "misled": with_head(trunk, misled, answers),
        }
        tested = features(trunk, stamped(held_out[0]))
        with tempfile.TemporaryDirectory() as scratch:
            home = arguments.keep / name if arguments.keep else Path(scratch)
            for label, photos in zip(labels, (held_out[0], stamped(held_out[1])), strict=True):
                (home / "images" / label).mkdir(parents=True, exist_ok=True)
                for at, photo in enumerate(photos):
                    photo.save(home / "images" / label / f"{at}.jpg", quality=90)
            models = {head: camboard.model(model, labels=labels) for head, model in heads.items()}
            times = [time.perf_counter()]
            for search in (False, True):
                camboard.run_batch(home / "images", models, home / "out", shortcuts=search, force=not search)
                times.append(time.perf_counter())
            found = json.loads((home / "out/findings.json").read_text())["shortcuts"]
        for head, model in heads.items():
            with torch.no_grad():
                shares = [model.get_classifier()(x).argmax(1).float().mean().item() for x in (plain_held_out, tested)]
            own = [
                f"{one['kind']} in {one['label']}, {one['pasted']['share']:.0%}"
                for one in found
                if one["model"] == head
            ]
            turned = shares[1] - shares[0]
            remark = "MISSED" if turned >= REALLY_USED and not own else "; ".join(own) or "nothing"
            print(
                f"| {name} | {head} | {turned:.0%} | {remark} | {(times[2] - times[1]) / (times[1] - times[0]):.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
