"""How well each kind of model's default map finds the object, beside Grad-CAM's.

Usage: python benchmarks/localisation.py PHOTOS [MODEL ...]

PHOTOS has the subfolders birds and dogs, and each file is named by its ImageNet class index. A photo counts if DETR
finds exactly one such animal in it, in a box that fills 5 to 45% of it. So the boxes are model-labelled. In the pairs,
a bird and a dog stand side by side and each is asked for in turn, which a map that ignores the target cannot pass.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
import transformers
from PIL import Image

import camboard
from camboard.data.geometry import Frame, covered

MODELS = {
    "ResNet-18, a class": ("timm:resnet18.a1_in1k", "class"),
    "Swin-T, a class": ("timm:swin_tiny_patch4_window7_224.ms_in1k", "class"),
    "ViT-Ti, a class": ("timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", "class"),
    "ViT-B, a class": ("hf:google/vit-base-patch16-224", "class"),
    "DINOv2-S, a likeness": ("hf:facebook/dinov2-small", "like"),
    "SigLIP, a text": ("hf:google/siglip-base-patch16-224", "text"),
    "SigLIP, a likeness": ("hf:google/siglip-base-patch16-224", "like"),
    "DETR, a box": ("hf:facebook/detr-resnet-50", "box"),
}
SIDE = 224


class Case(NamedTuple):
    image: Image.Image
    box: Frame
    animal: str
    index: int
    reference: Path = Path()  # another photo of that kind of animal


def built(spec, kind):
    library, name = spec.split(":")
    if library == "timm":
        return timm.create_model(name, pretrained=True)
    if kind == "box":
        processor = transformers.AutoImageProcessor.from_pretrained(name, size={"height": 448, "width": 448})
        return transformers.AutoModelForObjectDetection.from_pretrained(name), processor
    return (
        transformers.AutoModelForImageClassification if kind == "class" else transformers.AutoModel
    ).from_pretrained(name)


def single_animals(folder, animal):
    name = "facebook/detr-resnet-50"
    processor = transformers.AutoImageProcessor.from_pretrained(name, size={"shortest_edge": 400, "longest_edge": 667})
    detector = transformers.AutoModelForObjectDetection.from_pretrained(name)
    cases, paths = [], sorted((folder / f"{animal}s").glob("*.jpg"))
    for path, other in zip(paths, [*paths[1:], paths[0]], strict=True):
        image = Image.open(path).convert("RGB")
        with torch.no_grad():
            [found] = processor.post_process_object_detection(detector(**processor(image, return_tensors="pt")), 0.7)
        boxes = [Frame(*box) for box in found["boxes"][found["labels"] == detector.config.label2id[animal]].tolist()]
        if len(boxes) == 1 and 0.05 <= covered(boxes[0], (SIDE, SIDE)).mean() <= 0.45:
            cases.append(Case(image, boxes[0], animal, int(path.stem), other))
    return cases


def side_by_side(left, right):
    image = Image.new("RGB", (2 * SIDE, SIDE))
    for at, case in enumerate((left, right)):
        image.paste(case.image.resize((SIDE, SIDE)), (at * SIDE, 0))
    halves = Frame(0, 0, 0.5, 1), Frame(0.5, 0, 1, 1)
    return [
        case._replace(image=image, box=half.around(case.box)) for case, half in zip((left, right), halves, strict=True)
    ]


def scores(cell, box):
    """Whether the peak is in the box, and the share of the heat in it less the box's share of the photo."""
    heat = cell.heatmap
    inside = covered(box, heat.shape)
    return (inside.flat[heat.argmax()], heat[inside].sum() / heat.sum() - inside.mean()) if heat.any() else (0, 0)


def main(folder, wanted):
    birds, dogs = single_animals(folder, "bird"), single_animals(folder, "dog")
    pairs = [
        case
        for at, two in enumerate(zip(birds, dogs, strict=False))
        for case in side_by_side(*two[:: 1 if at % 2 else -1])
    ]
    print(f"| model | method | peaks, of {len(birds + dogs)} | share | in pairs, of {len(pairs)} | share |")
    for title, (spec, kind) in MODELS.items():
        if wanted and not any(word in title for word in wanted):
            continue
        model, found = built(spec, kind), {}
        for at, cases in enumerate((birds + dogs, pairs)):
            for case in cases:
                asked = {"class": {"classes": case.index}, "like": {"like": case.reference}}
                asked["box"] = {"classes": case.animal}
                asked = asked.get(kind, {"text": f"a photo of a {case.animal}"})
                cells = [
                    camboard.compare(case.image, [model], "last", way, cache=False, **asked).cell()
                    for way in ((), "gradcam")
                ]
                for method, cell in {cell.method: cell for cell in cells}.items():
                    found.setdefault(method, ([], []))[at].append(scores(cell, case.box))
        for method, both in found.items():
            figures = (f"{sum(hit for hit, _ in own)} | {np.mean([share for _, share in own]):.2f}" for own in both)
            print(f"| {title} | {method} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
