"""Every default layer of many architectures: a finite map of the right shape, and a gradient that is right.

The gradient is checked by finite differences in float64, through the framework's own hooks and not camboard's.
Weights are random, with BatchNorm calibrated and zero kernels redrawn, since a dead network would pass emptily.
"""

import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import timm
import torch
import torchvision

import camboard
from camboard.samples import sample

TIMM = """resnet18 resnext50_32x4d seresnet50 resnest14d res2net50_26w_4s regnety_004 densenet121 dla34 vgg11_bn
inception_v3 legacy_xception mobilenetv2_100 mobilenetv3_large_100 mobilenetv4_conv_small ghostnet_100 efficientnet_b0
tf_efficientnetv2_b0 repvgg_a0 convnext_atto convnextv2_atto poolformer_s12 mixer_s32_224 vit_tiny_patch16_224
deit_tiny_distilled_patch16_224 vit_wee_patch16_reg1_gap_256 eva02_tiny_patch14_224 cait_xxs24_224 xcit_nano_12_p16_224
pit_ti_224 pvt_v2_b0 swin_tiny_patch4_window7_224 swinv2_tiny_window8_256 maxvit_pico_rw_256 mobilevit_xxs""".split()  # noqa: SIM905
TORCHVISION = """alexnet vgg11 resnet50 squeezenet1_1 densenet121 googlenet shufflenet_v2_x0_5 mnasnet0_5
mobilenet_v3_small efficientnet_b0 regnet_y_400mf convnext_tiny vit_b_32 swin_t""".split()  # noqa: SIM905
KERAS = """VGG16 ResNet50 ResNet50V2 InceptionV3 Xception DenseNet121 MobileNet MobileNetV2 MobileNetV3Small
EfficientNetB0 ConvNeXtTiny""".split()  # noqa: SIM905
# A step that carries one ReLU across zero spoils the difference, so a smaller one is then tried.
STEPS, TOLERANCE, CLASS = (1e-7, 1e-9), 1e-3, 3
IMAGE = sample("cat").image


def as_output(maps, shape, layout):
    """A (channels, height, width) offset, in the layer's own arrangement."""
    if len(shape) == 3:
        return maps if layout.channels_at == "first" else maps.transpose(1, 2, 0)
    tokens = np.zeros(shape)
    tokens[layout.skip : layout.skip + maps[0].size] = maps.reshape(len(maps), -1).T
    return tokens


def torch_model(library, name, classes=1000):
    """A random network in eval mode whose output depends on its input, and such an input."""
    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    model = (
        timm.create_model(name, num_classes=classes)
        if library == "timm"
        else torchvision.models.get_model(name, num_classes=classes, **options)
    )
    for weight in model.parameters():
        if weight.abs().max() < 1e-4:
            torch.nn.init.normal_(weight, std=0.05 if weight.ndim > 1 else 0.2)
    input_tensor = torch.tensor(camboard.compare(IMAGE, [model], cache=False).cells[0].input.tensor)
    for module in model.eval().modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 1.0
    with torch.no_grad():
        model(torch.stack([input_tensor, input_tensor.flip(1), input_tensor.flip(2), -input_tensor]))
    return model.eval(), input_tensor


def torch_case(library, name):
    model, input_tensor = torch_model(library, name)
    model.double()

    def score(cell, layer, offset):
        calls = []

        def shift(_, __, output):
            calls.append(None)
            if len(calls) == layer.site[1]:
                return output + torch.tensor(as_output(offset, output.shape[1:], layer.layout))
            return None

        with model.get_submodule(layer.site[0]).register_forward_hook(shift), torch.no_grad():
            return model(input_tensor[None].double())[0, CLASS].item()

    return model, score


def keras_case(_, name):
    import keras

    from camboard.models.backends.keras3.generators import fresh_layer_names
    from camboard.models.backends.keras3.library import scaling_of

    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    keras.utils.set_random_seed(0)
    application = getattr(keras.applications, name)
    with fresh_layer_names():
        model, scaling = application(weights=None, classifier_activation=None), scaling_of(application)
    side = model.input_shape[1] or 224

    def preprocess(image):
        return (np.asarray(image.resize((side, side))) / 255 - scaling["mean"]) / scaling["std"]

    x = preprocess(IMAGE)[None]
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.concatenate([x, x[:, ::-1]]), training=True)

    def score(cell, layer, offset):
        target = next(operation for operation in model.operations if operation.name == layer.name)
        call = target.call
        target.call = lambda *args, **kwargs: call(*args, **kwargs) + offset.transpose(1, 2, 0)
        try:
            return float(model(x, training=False)[0, CLASS])
        finally:
            del target.call

    return (model, preprocess), score


def check(library, name):
    model, score = (keras_case if library == "keras" else torch_case)(library, name)
    result = camboard.compare(IMAGE, [model], classes=CLASS, cache=False)
    structure, errors, steps = next(iter(result.runs.values())).structure, [], []
    for cell in result.cells:
        layer = structure[cell.layer]
        direction = cell.activation * np.random.default_rng(0).standard_normal(cell.activation.shape)
        sound = cell.map.any() and np.isfinite(cell.map).all() and cell.map.shape == layer.shape[1:]
        for step in STEPS:
            slope = (score(cell, layer, step * direction) - score(cell, layer, -step * direction)) / (2 * step)
            error = abs(np.sum(cell.gradient * direction) / slope - 1) if sound and slope else np.inf
            if error < TOLERANCE:
                break
        errors.append(error)
        steps.append(step)
    grids = ", ".join(str(cell.map.shape[0]) for cell in result.cells)
    verdict = "" if max(errors) < TOLERANCE else " FAILED"
    print(f"| {library}:{name} | `{result.cell().layer}` | {grids} | {max(errors):.0e}{verdict} | {min(steps):.0e} |")
    return not verdict


def run(check, header):
    """Checks the architectures that the command line names, or all, and exits with 1 if any fails."""
    libraries = {"timm": TIMM, "torchvision": TORCHVISION, "keras": KERAS}
    cases = [(library, name) for library, names in libraries.items() for name in names]
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    passed = [check(library, name) for library, name in cases if not sys.argv[1:] or name in sys.argv[1:]]
    print(f"{sum(passed)} of {len(passed)} architectures pass")
    sys.exit(not all(passed))


if __name__ == "__main__":
    run(check, ["model", "deepest stage", "map sides", "largest gradient error", "step"])
