"""On a CUDA GPU: the maps against the CPU's, what the arithmetic alone does to a map, and a full memory."""

import logging
import sys
from contextlib import nullcontext
from unittest import mock

import timm
import torch
from torch import nn

import camboard
from camboard.methods import METHODS
from camboard.util.arrays import relative_gap

IMAGE, SPECS = "sample:cat-and-coffee", ["timm:resnet18.a1_in1k", "timm:mobilenetv3_large_100.ra_in1k"]
TRANSFORMER = "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"


def cells(device, methods, layers=None, specs=SPECS, images=IMAGE):
    models = [camboard.model(spec, device=device) for spec in specs]
    result = camboard.compare(images, models, layers, methods, cache=False)
    if result.failures:
        raise SystemExit(f"On {device}: {result.failures}")
    return result.cells


def largest_gaps(first, second):
    gaps = {}
    for ours, theirs in zip(first, second, strict=True):
        if not (ours.note and theirs.note):  # a method that suits neither would count as exact
            gaps[ours.method] = max(gaps.get(ours.method, 0), relative_gap(ours.map, theirs.map))
    return ", ".join(f"{method} {gap:.0e}" for method, gap in gaps.items())


def plain():
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval().cuda()


def autotuned():
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    return plain()


def scattered_backward():
    """Bilinear upsampling has no deterministic backward pass."""
    model = plain()
    model.global_pool = nn.Sequential(nn.Upsample(scale_factor=7.3, mode="bilinear"), model.global_pool)
    return model


def dropout():
    model = plain()
    model.fc = nn.Sequential(nn.Dropout(0.5), model.fc)
    return model


def main():
    logging.basicConfig(stream=sys.stdout)
    logging.getLogger("camboard").setLevel(logging.INFO)  # so that it says if a fast path is not taken
    quick = [name for name in METHODS if name not in ("scorecam", "ablationcam", "rise")]
    on_cpu = cells("cpu", quick)
    print("Against the CPU, as a share of the peak:", largest_gaps(cells("auto", quick), on_cpu))
    with mock.patch("camboard.models.backends.pytorch.precision.exact", nullcontext):
        print("The same with PyTorch's default, TF32:", largest_gaps(cells("auto", quick), on_cpu))
    on_both = (cells(device, quick, "last", [TRANSFORMER]) for device in ("auto", "cpu"))
    print("A transformer:", largest_gaps(*on_both))
    images = [IMAGE, "sample:cat", "sample:coffee", "sample:rocket"]
    on_both = (
        cells(device, ["gradcam", "layercam"], None, [*SPECS, TRANSFORMER], images) for device in ("auto", "cpu")
    )
    print("Several images in a batch:", largest_gaps(*on_both))
    print("RISE:", largest_gaps(*(cells(device, "rise", "last", SPECS[:1]) for device in ("auto", "cpu"))))
    slow = ["scorecam", "ablationcam"], ["layer4", "blocks.4"]
    on_cpu = cells("cpu", *slow)
    print("Probing methods:", largest_gaps(cells("auto", *slow), on_cpu))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(400e6 / torch.cuda.get_device_properties(0).total_memory)
    print("With 400 MB of memory:", largest_gaps(cells("auto", *slow), on_cpu))
    print("  allocations refused:", torch.cuda.memory_stats()["num_ooms"])
    torch.cuda.set_per_process_memory_fraction(1.0)
    cases = [(plain, "layer1"), (scattered_backward, "layer1"), (dropout, None), ("example:gpu_order", None)]
    for recipe, layer in [*cases, (autotuned, "layer1")]:
        found = camboard.diagnose(IMAGE, recipe, 8, layer=layer)
        print(f"{found.name}: {found.verdict}\n  kernels: {found.stages[3].detail}; runs: {found.variance.fixed_class}")
        print(
            f"  largest {found.variance.fixed_class.largest:.1e}; with the causes held: {found.remaining} {found.notes}"
        )


if __name__ == "__main__":
    main()
