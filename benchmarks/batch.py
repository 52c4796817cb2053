"""`camboard batch` against a grad-cam loop over four layers of ResNet-18, and its memory at ten times the images."""

import sys
import tempfile
from pathlib import Path

import timm
from folder import fill
from measure import launch, medians, report
from peers import LAYERS, PREPROCESS
from PIL import Image
from pytorch_grad_cam import GradCAM

import camboard


def grad_cam_loop(model, folder):
    for layer in LAYERS:
        with GradCAM(model=model, target_layers=[model.get_submodule(layer)]) as cam:
            for path in folder.iterdir():
                cam(input_tensor=PREPROCESS(Image.open(path).convert("RGB"))[None], targets=None)


with tempfile.TemporaryDirectory() as scratch:
    home, model = Path(scratch), timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    few = fill(home / "few", 48)
    times = medians(
        {
            "ours": lambda: camboard.run_batch(few, [model], home / "out", force=True),
            "peer": lambda: grad_cam_loop(model, few),
        }
    )
    print(f"  images per second: camboard {48 / times['ours']:.1f}, grad-cam {48 / times['peer']:.1f}")
    report("Batch, ResNet-18, 4 layers", times["peer"] / times["ours"], "a grad-cam loop's speed", 2)
    command = [sys.executable, "-m", "camboard", "batch", "-m", "timm:resnet18.a1_in1k"]
    small, large = (launch(*command, fill(home / str(n), n), "--out", home / f"out{n}")[1] for n in (200, 2000))
    print(f"  MB: {small:.0f}, {large:.0f}")
    report("Batch, 2,000 images against 200", large / small, "the memory", 1.1, at_most=True)
