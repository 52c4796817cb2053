"""camboard's own time, beside its peers', with a model that costs almost nothing. On a GPU most are like that."""

import argparse
import copy

import psutil
import pytorch_grad_cam as grad_cam
import torch
import torchcam.methods as torchcam
from captum import attr as captum
from folder import PREPROCESS, race_on_folder
from measure import report, timed
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn

import camboard
from camboard.samples import sample


def cheap_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 64, 1, 32), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    torch.set_num_threads(threads := parser.parse_args().threads)
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[-threads:])  # a batch decodes on every core that it may use
    model, x = cheap_model().eval(), PREPROCESS(sample("cat").image)[None]
    theirs, many = copy.deepcopy(model), torch.cat([x.roll(7 * at, 3) for at in range(64)])

    def one_with_grad_cam():
        with grad_cam.GradCAM(theirs, [theirs[1]]) as cam:
            cam(x, [ClassifierOutputTarget(3)])

    def many_with_torchcam():
        with torchcam.GradCAM(theirs, "1") as extractor:
            extractor([3] * len(many), theirs(many))

    def occlusion_with_captum():
        captum.Occlusion(theirs).attribute(x, (3, 48, 48), (3, 16, 16), target=3, perturbations_per_eval=4)

    races = [
        ("One tensor", x, "gradcam", one_with_grad_cam, "grad-cam's speed", 0.7),
        ("64 tensors", many, "gradcam", many_with_torchcam, "torchcam's speed", 1),
        ("Occlusion", x, "occlusion", occlusion_with_captum, "Captum's speed", 1.5),
    ]
    for title, inputs, method, peer, meaning, goal in races:

        def ours(inputs=inputs, method=method):
            return camboard.compare(inputs, model, "1", method, 3).heatmaps

        times = timed(camboard=ours, peer=peer, seconds=5)
        report(title, times["peer"] / times["camboard"], meaning, goal)
    race_on_folder("A cheap model", model, "1", 600, 1 if threads == 1 else 2)


if __name__ == "__main__":
    main()
