"""Trains a very small YOLO on drawn shapes, and measures whether each box's map lies on its object.

Run it as `python benchmarks/yolo.py [WEIGHTS.pt]`. Weights that exist there are used, and new ones are saved there.
"""

import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": tempfile.mkdtemp()}

import numpy as np
import torch
from PIL import Image, ImageDraw
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel, yaml_model_load

import camboard

NAMES = ("disc", "square", "triangle")
SIDE, STEPS, BATCH = 160, 1000, 12


def drawn(rng, width, height, classes):
    """A picture with a shape of each of these classes in a random colour, and their boxes in pixels."""
    noise = rng.integers(60, 190, (4, 4, 3), np.uint8)
    image, boxes = Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC), []
    while len(boxes) < len(classes):
        side = rng.uniform(0.1, 0.4 if boxes else 0.8) * min(width, height)
        x, y = rng.uniform(0, width - side), rng.uniform(0, height - side)
        if any(x < right and left < x + side and y < bottom and top < y + side for left, top, right, bottom in boxes):
            boxes = boxes if rng.random() > 0.02 else []  # the first may have left no room
            continue
        boxes.append((x, y, x + side, y + side))
    pen = ImageDraw.Draw(image)
    for index, (left, top, right, bottom) in zip(classes, boxes, strict=True):
        colour = tuple(rng.permutation([0, 255, rng.integers(256)]).tolist())
        if NAMES[index] == "triangle":
            pen.polygon([(left, bottom), ((left + right) / 2, top), (right, bottom)], colour)
        else:
            (pen.ellipse if NAMES[index] == "disc" else pen.rectangle)((left, top, right, bottom), colour)
    return image, np.array(boxes)


def train(path):
    """Trains YOLO11 at half the width of its smallest size, with its own loss.

    A low `reg_max` keeps the finest level from reaching across large shapes, so that a coarser one finds those.
    """
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    net = DetectionModel(
        yaml_model_load("yolo11n.yaml") | {"scales": {"n": [0.5, 0.125, 1024]}, "reg_max": 4}, nc=3, verbose=False
    )
    net.args, net.names = get_cfg(), dict(enumerate(NAMES))
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.1
    optimiser = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        classes = rng.integers(0, 3, (BATCH, 2))
        images, boxes = zip(*(drawn(rng, SIDE, SIDE, own) for own in classes), strict=True)
        corners = torch.tensor(np.concatenate(boxes) / SIDE).float()
        batch = {
            "img": torch.tensor(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255,
            "cls": torch.tensor(classes).view(-1, 1).float(),
            "batch_idx": torch.arange(BATCH).repeat_interleave(2).float(),
            "bboxes": torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1),
        }
        optimiser.zero_grad()
        net(batch)[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 10)
        optimiser.step()
        schedule.step()
    net.criterion = None
    torch.save({"model": net.eval(), "train_args": {"imgsz": SIDE}}, path)


def measure(path, count=40):
    """For each kind of picture and of map, the share of peaks in the object's box and the mean share of heat there."""
    rng, found = np.random.default_rng(1), defaultdict(list)
    model = YOLO(path)
    for kind in ("another class", "the same class"):
        for _ in range(count):
            classes = rng.permutation(3)[[0, 1 if kind == "another class" else 0]].tolist()
            image, boxes = drawn(rng, *rng.permutation([300, 200]).tolist(), classes)
            box = boxes[at := rng.integers(2)]
            asked = {"classes": classes[at], "region": tuple(box / (image.size * 2))}
            cell = camboard.compare(image, [model], **asked).cell()
            if cell.probability < 0.25:
                continue
            others = [camboard.compare(image, [model], at, "gradcam", **asked).cell() for at in (cell.layer, None)]
            inside = np.zeros(image.size[::-1], bool)
            left, top, right, bottom = box.round().astype(int)
            inside[top:bottom, left:right] = True
            found[kind, "chance"].append([inside.mean()] * 2)
            for name, one in zip(
                ("default", "Grad-CAM at the neck", "Grad-CAM at the class branch"), (cell, *others), strict=True
            ):
                heat = one.heatmap
                share = heat[inside].sum() / max(heat.sum(), 1e-9)
                found[kind, name].append([heat.any() and inside.flat[heat.argmax()], share])
    return {key: (len(rows), *np.mean(rows, 0)) for key, rows in sorted(found.items())}


def main():
    path = Path(sys.argv[1] if sys.argv[1:] else f"{tempfile.mkdtemp()}/shapes.pt")
    if not path.exists():
        train(path)
    figures = measure(path)
    print("| beside a shape of | map | boxes | peak in the box | heat in the box |\n| --- | --- | --- | --- | --- |")
    for (kind, name), (count, peaks, share) in figures.items():
        print(f"| {kind} | {name} | {count} | {peaks:.2f} | {share:.2f} |")
    defaults = [own for (_, name), own in figures.items() if name == "default"]
    if any(count < 30 or peaks < 0.85 or share < 0.5 for count, peaks, share in defaults):
        sys.exit("The default map does not lie on the object.")


if __name__ == "__main__":
    main()
