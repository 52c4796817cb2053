"""camboard beside grad-cam and torchcam, in one process, on the same weights.

Each peer is used as its README shows, and starts from the same PIL image and preprocess.
"""

import argparse
import copy
from functools import partial

import numpy as np
import pytorch_grad_cam as grad_cam
import timm
import torch
import torchcam.methods as torchcam
from measure import medians, report
from pytorch_grad_cam.utils.image import scale_cam_image
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torchvision import transforms

import camboard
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


def race(model, layers, methods, peers, **options):
    # A copy each, so that no library's leftover hooks or gradients slow another.
    works = {
        name: partial(work, copy.deepcopy(model), layers, methods)
        for name, work in ({"camboard": ours} | peers).items()
    }
    times = medians(works, **options)
    print("  seconds:", ", ".join(f"{name} {seconds:.3f}" for name, seconds in times.items()))
    return {name: seconds / times["camboard"] for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    large, small = (
        timm.create_model(f"{n}.a1_in1k", pretrained=True).eval().to(arguments.device) for n in ("resnet50", "resnet18")
    )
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
    for method, layer, goal in (("ablationcam", "layer4", 100), ("scorecam", "layer4", 1.4), ("eigencam", "layer1", 8)):
        ratio = race(small, [layer], [method], {"peer": with_grad_cam})["peer"]
        report(f"ResNet-18 {layer}, {method}", ratio, "grad-cam's speed", goal)


if __name__ == "__main__":
    main()
