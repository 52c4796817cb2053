"""The preprocessing and the labels that timm, torchvision and Hugging Face declare for their networks."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from camboard.data.frame_recovery import recover_frame
from camboard.data.imagenet import imagenet_labels, labels_from
from camboard.data.labels import Labels
from camboard.data.preprocessing import FILTERS, Preprocessing
from camboard.models.backends.pytorch.channels import input_channels
from camboard.models.backends.pytorch.generators import PrivateGenerator
from camboard.models.loading.loaded import UserPreprocess
from camboard.util.arrays import Array

_BOTH = ("size", "scaling")
_TRIAL_COLOUR = (200, 40, 90)


def own_preprocessing(network: nn.Module) -> Preprocessing | UserPreprocess:
    """What the network's library gives it. For any other network the scaling is left unknown, so camboard asks."""
    whole = network
    while type(network) is nn.Sequential and len(network):
        network = network[0]
    family = type(network).__module__
    if getattr(network, "pretrained_cfg", None):
        return timm_preprocessing(network)
    if family.startswith("torchvision.models.detection"):
        return _dense_preprocessing(network, None)
    if family.startswith("torchvision.models.segmentation"):
        return replace(torchvision_preprocessing(network, "fcn_resnet50"), assumed=_BOTH)
    if family.startswith("torchvision.models.") and (name := _torchvision_name(network)):
        return replace(torchvision_preprocessing(network, name), source="assumed, as torchvision's", assumed=_BOTH)
    if family.startswith("transformers."):
        if processor := _hugging_face_processor(network):
            return _measured(processor, input_channels(network))
        if hasattr(network, "timm_model"):  # a TimmWrapper that was made from a configuration
            return timm_preprocessing(network.timm_model)
    return Preprocessing(channels=input_channels(whole), assumed=("size",))


def timm_preprocessing(network: Any) -> Preprocessing:
    """The preprocessing of a timm network's pretrained weights, marked as assumed if its head has been replaced."""
    config = network.pretrained_cfg
    own_size = getattr(getattr(network, "patch_embed", None), "img_size", None)
    size = own_size or config["input_size"][1:]
    last_weight = next((weight for weight in reversed(list(network.parameters())) if weight.ndim > 1), None)
    fine_tuned = last_weight is not None and len(last_weight) != config.get("num_classes")
    return Preprocessing(
        (size[0], size[1]),
        tuple(config["mean"]),
        tuple(config["std"]),
        channels=input_channels(network),
        resample=config.get("interpolation") or "bicubic",
        crop_share=min(1.0, config.get("crop_pct") or 0.875),
        source="from timm's configuration",
        assumed=tuple(part for part in _BOTH if fine_tuned and not (own_size and part == "size")),
    )


def torchvision_preprocessing(network: nn.Module, name: str) -> Preprocessing:
    """The preprocessing of the default weights of the torchvision architecture with this name."""
    preset = default_weights(name).transforms()
    if not hasattr(preset, "crop_size"):
        return _dense_preprocessing(network, preset)
    side = getattr(network, "image_size", preset.crop_size[0])
    return Preprocessing(
        (side, side),
        tuple(preset.mean),
        tuple(preset.std),
        channels=input_channels(network),
        resample=preset.interpolation.value,
        crop_share=min(1.0, preset.crop_size[0] / preset.resize_size[0]),
        source="from torchvision's weights",
    )


def _dense_preprocessing(network: Any, preset: Any) -> Preprocessing:
    """For a segmenter, or for a detector, which takes values from 0 to 1 and normalises them itself."""
    is_detector = hasattr(network, "transform")
    side = network.transform.min_size[-1] if is_detector else preset.resize_size[0]
    mean, std = ((0.0,), (1.0,)) if is_detector else (tuple(preset.mean), tuple(preset.std))
    fixed = network.transform.fixed_size if is_detector else None  # SSD squeezes every photo to one width and height
    steps = Preprocessing(fixed[::-1] if fixed else (side, side), mean, std, source="from torchvision's weights")
    return replace(steps, keeps_proportions=not fixed, as_torchvision=is_detector)


def own_labels(network: nn.Module) -> Labels | None:
    """The class names in a timm or Hugging Face configuration, unless they are only placeholders."""
    config = getattr(network, "pretrained_cfg", None) or {}
    numbered = getattr(getattr(network, "config", None), "id2label", None) or {}
    return named_labels(config.get("label_names") or [numbered[index] for index in sorted(numbered)])


def named_labels(names: Sequence[str]) -> Labels | None:
    """The labels for a model's own class names. It is None for the placeholders of a model that was given none."""
    if len(names) == 1000 and names[1].startswith("goldfish"):
        return imagenet_labels()
    is_numbered = list(names) == list(map(str, range(len(names))))
    return None if is_numbered or names[0] == "LABEL_0" else labels_from(names, "from the model")


def default_weights(name: str) -> Any:
    """torchvision's record of an architecture's default weights, with their URL, transforms and class names."""
    import torchvision

    return torchvision.models.get_model_weights(name)["DEFAULT"]


def _torchvision_name(network: nn.Module) -> str | None:
    """The architecture that a live torchvision network is, or one of its family with the same size and scaling.

    A network does not know its own name: EfficientNet-B0 and V2-L are one class.
    """
    import torchvision

    family = type(network).__module__.replace(".quantization", "")
    models = torchvision.models
    names = [name for name in models.list_models(models) if models.get_model_builder(name).__module__ == family]
    weights = sum(weight.numel() for weight in network.parameters())
    names.sort(key=lambda name: abs(default_weights(name).meta["num_params"] - weights))
    presets = [default_weights(name).transforms() for name in names]
    if len({(*preset.crop_size, *preset.mean, *preset.std) for preset in presets}) <= 1:
        return next(iter(names), None)
    filters = _filter_shapes(network)
    return next((name for name in names if _library_filter_shapes(name) == filters), None)


def _filter_shapes(network: nn.Module) -> list[torch.Size]:
    """The shapes of the convolutions, which fine-tuning leaves alone, without the input's number of channels."""
    shapes = (module.weight.shape for module in network.modules() if type(module) is nn.Conv2d)
    return [shape[:1] + shape[2:] for shape in shapes]


@functools.cache
def _library_filter_shapes(name: str) -> list[torch.Size]:
    import torchvision

    with contextlib.suppress(NotImplementedError, RuntimeError), torch.device("meta"):  # which makes no weights
        return _filter_shapes(torchvision.models.get_model(name))
    with PrivateGenerator():
        return _filter_shapes(torchvision.models.get_model(name))


def _hugging_face_processor(network: Any) -> Any:
    """The image processor that was published or saved with the model; None if there is none."""
    from transformers import AutoImageProcessor

    try:
        return AutoImageProcessor.from_pretrained(network.name_or_path, trust_remote_code=False)
    except (OSError, ValueError):
        return None


def _measured(processor: Any, channels: int) -> Preprocessing | UserPreprocess:
    """The size and the scaling that a processor really applies, so that the whole image can be given those.

    Its settings do not tell: some rescale twice, or reverse the channels. If it does anything but resize, crop
    the centre and scale each channel, the processor itself is used, and the model gets its `pixel_mask` too.
    """

    def process(image: Image.Image) -> Array:
        return np.asarray(processor(images=image, return_tensors="pt")["pixel_values"][0], np.float64)

    black, white, trial = (process(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", _TRIAL_COLOUR))
    size = getattr(processor, "size", None)
    sides = [getattr(size, name, None) for name in ("shortest_edge", "height")]
    if black.shape[0] == 3 and (white > black).all() and (crop_share := _crop_share(process, black.shape, sides)):
        setting = getattr(processor, "data_config", {}).get("interpolation", getattr(processor, "resample", 2))
        resample = setting if isinstance(setting, str) else Image.Resampling(setting).name.lower()
        std = 1 / (white - black)[:, 0, 0]
        mean = -black[:, 0, 0] * std
        for order in (1, -1):
            ours = Preprocessing(
                (black.shape[1], black.shape[2]),
                tuple(mean[::order].round(6).tolist()),
                tuple(std[::order].round(6 if std.min() > 0.1 else 12).tolist()),
                bgr=order == -1,
                resample=resample if resample in FILTERS else "bilinear",
                crop_share=crop_share,
                source="from its image processor",
            )
            if np.allclose(ours(Image.new("RGB", (64, 64), _TRIAL_COLOUR)), trial, rtol=1e-3, atol=1e-3):
                return replace(ours, channels=channels)

    def image_processor(image: Image.Image) -> Any:
        return processor(images=image, return_tensors="pt")

    image_processor.__wrapped__ = processor  # type: ignore[attr-defined]
    return image_processor


def padding_caveats(network: nn.Module, preprocess: Any) -> tuple[str, ...]:
    """A sentence for a Hugging Face detector whose processor pads to a fixed size, whose boxes have two readings."""
    processor = getattr(preprocess, "__wrapped__", preprocess)
    pads = getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None)
    if not pads or not (kind := type(network).__name__).endswith("ForObjectDetection"):
        return ()
    return (
        f"The processor of this {kind} pads the image, and its boxes are read as shares of the image with the padding, "
        "as that processor labels them for training. If it was trained without padding, the boxes are drawn too large.",
    )


def _crop_share(process: Callable[[Image.Image], Array], shape: tuple[int, ...], sides: list[Any]) -> float | None:
    """The side of a processor's centre crop as a share of the largest that would fit, which is 1 if it only resizes.

    It is None if a wide or a tall image is padded, is cropped off its centre, or does not come out in this shape. The
    measurement can be a pixel off, so one of the `sides` that the processor says it resizes to is taken if it is near.
    """
    shares = []
    for size in ((600, 400), (400, 600)):
        seen = process(image := Image.radial_gradient("L").resize(size).convert("RGB"))
        if seen.shape != shape or (frame := recover_frame(process, image, seen)) is None:
            return None
        margins = np.array([[frame.left, frame.top], [1 - frame.right, 1 - frame.bottom]])
        if margins.min() < 0 or np.ptp(margins, axis=0).max() > 2 / min(shape[1:]):
            return None
        shares.append(1 - margins.sum(0).min())
    resized = round(shape[1] / float(np.mean(shares)))
    return shape[1] / next((side for side in sides if side and abs(side / resized - 1) < 0.01), resized)
