"""camboard beside grad-cam, torchcam and Captum, in one process, on the same weights.

Each peer is used as its README shows, and starts from the same PIL image and preprocess.
"""

import argparse
import copy
from functools import partial
from unittest import mock

import numpy as np
import pytorch_grad_cam as grad_cam
import timm
import torch
import torchcam.methods as torchcam
from captum import attr as captum
from folder import race_on_folder
from measure import report, timed
from pytorch_grad_cam.utils.image import scale_cam_image
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torchvision import transforms

import camboard
from camboard.methods import MethodContext
from camboard.samples import sample

IMAGE, CLASS = sample("cat").image, 285
LAYERS = ["layer1", "layer2", "layer3", "layer4"]
PREPROCESS = transforms.Compose(
    [
        transforms.Resize((224, 224)),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)
GRAD_CAM = {
    "gradcam": grad_cam.GradCAM,
    "gradcam++": grad_cam.GradCAMPlusPlus,
    "xgradcam": grad_cam.XGradCAM,
    "hirescam": grad_cam.HiResCAM,
    "layercam": grad_cam.LayerCAM,
    "gradcam-elementwise": grad_cam.GradCAMElementWise,
}
SLOW = {"ablationcam": grad_cam.AblationCAM, "scorecam": grad_cam.ScoreCAM, "eigencam": grad_cam.EigenCAM}
TORCHCAM = {
    "gradcam": torchcam.GradCAM,
    "gradcam++": torchcam.GradCAMpp,
    "xgradcam": torchcam.XGradCAM,
    "layercam": torchcam.LayerCAM,
}


def tensor_for(model):
    return PREPROCESS(IMAGE)[None].to(next(model.parameters()).device)


def ours(model, layers, methods):
    return camboard.compare(IMAGE, [(model, PREPROCESS)], layers, methods, [CLASS], cache=False)


def with_grad_cam(model, layers, methods):
    """Once per cell, since it averages a list of layers into one map."""
    x, maps = tensor_for(model), {}
    for layer in layers:
        for method in methods:
            with (GRAD_CAM | SLOW)[method](model=model, target_layers=[model.get_submodule(layer)]) as cam:
                maps[layer, method] = cam(input_tensor=x, targets=[ClassifierOutputTarget(CLASS)])[0]
    return maps


def with_torchcam(model, layers, methods):
    x = tensor_for(model)
    for method in methods:
        with TORCHCAM[method](model, layers) as extractor:
            [values.cpu() for values in extractor(CLASS, model(x))]


def bare_pass(model):
    outputs = []
    hooks = [model.get_submodule(name).register_forward_hook(lambda _, __, out: outputs.append(out)) for name in LAYERS]
    torch.autograd.grad(model(tensor_for(model))[0, CLASS], outputs)
    for hook in hooks:
        hook.remove()


def check_agreement(model):
    """grad-cam's Grad-CAM++ has an epsilon that swamps small gradients, so it is no oracle."""
    methods = [method for method in GRAD_CAM if method != "gradcam++"]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        theirs = with_grad_cam(model, LAYERS, methods)
    gaps = []
    for cell in ours(model, LAYERS, methods).cells:
        scaled = scale_cam_image(scale_cam_image(np.maximum(cell.map, 0)[None], (224, 224)))[0]
        gaps.append(np.abs(scaled - theirs[cell.layer, cell.method]).max())
    print(f"Largest difference from grad-cam over {len(gaps)} maps: {max(gaps):.1e}")
    if max(gaps) > 1e-4:
        raise SystemExit("The maps disagree.")


def many_tensors(model):
    """32 tensors in one call. Each library gives a map for each."""
    batch = torch.cat([tensor_for(model).roll(7 * at, 3) for at in range(32)])
    own, theirs, other = (copy.deepcopy(model) for _ in range(3))

    def batch_with_grad_cam():
        with grad_cam.GradCAM(model=theirs, target_layers=[theirs.layer4]) as cam:
            cam(input_tensor=batch, targets=[ClassifierOutputTarget(CLASS)] * 32)

    def batch_with_torchcam():
        with torchcam.GradCAM(other, "layer4") as extractor:
            extractor([CLASS] * 32, other(batch))[0].cpu()

    times = timed(
        camboard=lambda: camboard.compare(batch, own, "layer4", classes=CLASS).heatmaps,
        grad_cam=batch_with_grad_cam,
        torchcam=batch_with_torchcam,
    )
    report("ResNet-18, 32 tensors", times["torchcam"] / times["camboard"], "torchcam's speed", 1)
    report("ResNet-18, 32 tensors", times["grad_cam"] / times["camboard"], "grad-cam's speed", 3.3)


def first_calls(device):
    """Every call gets a copy of the model that neither library has seen."""

    def as_grid(tokens):
        return tokens[:, 1:].reshape(-1, 14, 14, tokens.shape[2]).permute(0, 3, 1, 2)

    def with_camboard(copies, layer):
        model = copies.pop()
        camboard.compare(tensor_for(model), model, layer, "gradcam", CLASS).heatmaps  # noqa: B018

    def with_peer(copies, layer, reshape):
        model = copies.pop()
        with grad_cam.GradCAM(model, [model.get_submodule(layer)], reshape) as cam:
            cam(tensor_for(model), [ClassifierOutputTarget(CLASS)])

    for name, layer, reshape in (
        ("resnet50.a1_in1k", "layer4", None),
        ("convnext_tiny.fb_in1k", "stages.3", None),
        ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", "blocks.11.norm1", as_grid),
    ):
        model = timm.create_model(name, pretrained=True).eval().to(device)
        copies = [copy.deepcopy(model) for _ in range(12)]
        works = {"camboard": partial(with_camboard, copies, layer), "peer": partial(with_peer, copies, layer, reshape)}
        times = timed(**works, seconds=0, least=5)
        report(f"The first call on {name}", times["camboard"] / times["peer"], "grad-cam's time", 1, at_most=True)


def input_methods(model):
    """Captum does the same number of passes, in batches of four, as camboard does."""
    x, theirs = tensor_for(model), copy.deepcopy(model)

    def with_camboard(method):
        return camboard.compare(x, model, "layer4", method, CLASS, cache=False)

    tasks = []
    with mock.patch.object(MethodContext, "reporting", lambda _, task, items, count: tasks.append(count) or items):
        with_camboard("integrated-gradients")
    peers = {
        "integrated-gradients": lambda: captum.IntegratedGradients(theirs).attribute(
            x, target=CLASS, n_steps=sum(tasks), internal_batch_size=4
        ),
        "smoothgrad": lambda: captum.NoiseTunnel(captum.Saliency(theirs)).attribute(
            x, nt_samples=50, nt_samples_batch_size=4, stdevs=0.6, target=CLASS, abs=False
        ),
        "occlusion": lambda: captum.Occlusion(theirs).attribute(
            x, (3, 48, 48), (3, 16, 16), target=CLASS, perturbations_per_eval=4
        ),
    }
    for method, peer in peers.items():
        times = timed(camboard=partial(with_camboard, method), peer=peer, seconds=0)
        report(f"ResNet-18, {method}", times["peer"] / times["camboard"], "Captum's speed", 1)


def race(model, layers, methods, peers, **options):
    # A copy each, so that no library's leftover hooks or gradients slow another.
    works = {
        name: partial(work, copy.deepcopy(model), layers, methods)
        for name, work in ({"camboard": ours} | peers).items()
    }
    times = timed(**works, **options)
    return {name: seconds / times["camboard"] for name, seconds in times.items()}


def grids(large):
    check_agreement(large)

    six = list(GRAD_CAM)
    report(
        "ResNet-50, 4 layers × 6 methods",
        race(large, LAYERS, six, {"peer": with_grad_cam})["peer"],
        "grad-cam's speed",
        25,
    )
    ratio = race(large, LAYERS, six, {"bare": lambda model, *_: bare_pass(model)})["bare"]
    report("ResNet-50, 4 layers × 6 methods", 1 / ratio, "a bare pass's time", 1.3, at_most=True)
    ratio = race(large, LAYERS, list(TORCHCAM), {"peer": with_torchcam})["peer"]
    report("ResNet-50, 4 layers × torchcam's 4 methods", ratio, "torchcam's speed", 3)
    ratios = race(large, ["layer4"], ["gradcam"], {"grad-cam": with_grad_cam, "torchcam": with_torchcam})
    report("ResNet-50, one Grad-CAM at layer4", ratios["grad-cam"], "grad-cam's speed", 2.5)
    report("ResNet-50, one Grad-CAM at layer4", 1 / ratios["torchcam"], "torchcam's time", 1.25, at_most=True)


def slow_methods(small):
    for method, layer, goal in (("ablationcam", "layer4", 100), ("scorecam", "layer4", 1.4), ("eigencam", "layer1", 8)):
        ratio = race(small, [layer], [method], {"peer": with_grad_cam})["peer"]
        report(f"ResNet-18 {layer}, {method}", ratio, "grad-cam's speed", goal)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parts = ["grid", "slow", "tensors", "first", "input", "folder"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    large, small = (
        timm.create_model(f"{n}.a1_in1k", pretrained=True).eval().to(arguments.device) for n in ("resnet50", "resnet18")
    )
    on_gpu = arguments.device != "cpu"
    works = {
        "grid": partial(grids, large),
        "slow": partial(slow_methods, small),
        "tensors": partial(many_tensors, small),
        "first": partial(first_calls, arguments.device),
        "input": partial(input_methods, small),
        "folder": partial(race_on_folder, "ResNet-50", large, "layer4", 1000 if on_gpu else 100, 2, loader=on_gpu),
    }
    for part in arguments.only:
        works[part]()


if __name__ == "__main__":
    main()
