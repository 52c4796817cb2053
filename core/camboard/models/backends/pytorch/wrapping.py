"""Makes a `LoadedModel` of a PyTorch network, with the preprocessing and labels that the network itself declares."""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from camboard.data.imagenet import imagenet_labels
from camboard.data.labels import Labels
from camboard.data.preprocessing import PRESETS, Preprocessing
from camboard.errors import InputError
from camboard.models.backends.pytorch.backend import TorchBackend
from camboard.models.backends.pytorch.precision import resolve_device
from camboard.models.loading.loaded import KnownFacts, LoadedModel, UserPreprocess
from camboard.models.loading.spec import recipe_hint

# What was learnt about a live model outlasts one call, for as long as its modules and their code stay the same.
_FACTS: weakref.WeakKeyDictionary[nn.Module, tuple[list[Any], KnownFacts]] = weakref.WeakKeyDictionary()
_MOST_INPUT_CHANNELS = 7  # a convolution that takes more is reading features, and not the image


def wrap_network(network: nn.Module, preprocess: UserPreprocess | None, device: str | None) -> LoadedModel:
    """Puts a network behind a backend, after taking off any DataParallel or `torch.compile` wrapper.

    Without a `preprocess`, the network's own is used if it declares one. A `device` of None leaves it where it is.
    """
    while isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel) or "_orig_mod" in network._modules:
        network = network.get_submodule("_orig_mod" if "_orig_mod" in network._modules else "module")
    if isinstance(network, torch.jit.ScriptModule):
        raise torchscript_refusal("This model")
    if hasattr(network, "pretrained_cfg") and getattr(network, "num_classes", None) == 0 and _ends_in_identity(network):
        raise InputError("This model has no classifier (num_classes=0), so there is no class to explain.")
    config = getattr(network, "config", None)
    loaded = LoadedModel(
        TorchBackend(network),
        preprocess or _own_preprocessing(network),
        _own_labels(network),
        multi_label=getattr(config, "problem_type", None) == "multi_label_classification",
    )
    if device is not None:
        _move(loaded, device)
    signature = [
        (name, id(module), id(type(module).forward), id(vars(module).get("forward")), _plain_attributes(module))
        for name, module in [("", network), *loaded.backend.modules.items()]
    ]
    known, facts = _FACTS.get(network, ([], loaded.facts))
    loaded.facts = facts if known == signature else loaded.facts
    _FACTS[network] = signature, loaded.facts
    return loaded


def _plain_attributes(module: nn.Module) -> list[Any]:
    """The numbers and strings that a user's own module keeps as attributes, which may steer its `forward`."""
    if type(module).__module__.startswith(("torch.", "torchvision.", "timm.")):
        return []
    return [value for key, value in vars(module).items() if isinstance(value, int | float | str) and key != "training"]


def _ends_in_identity(network: Any) -> bool:
    return isinstance(network.get_classifier(), nn.Identity)


def _move(loaded: LoadedModel, choice: str) -> None:
    """Moves the network to the chosen device. With "auto", one that proves to work only on the CPU goes back there."""
    network, device = loaded.backend.network, resolve_device(choice)
    network.to(device)
    if choice == "auto" and device != "cpu":
        size = loaded.preprocess.size if isinstance(loaded.preprocess, Preprocessing) else (224, 224)
        try:
            with loaded.backend.running(as_given=False):
                loaded.backend.run(np.zeros((1, input_channels(network), *size), np.float32))
        except Exception as error:
            if "device" in str(error):  # a `forward` that makes tensors on the CPU works only there
                network.to("cpu")


def torchscript_refusal(name: str) -> InputError:
    """The error for a TorchScript model, with a recipe that gets around it."""
    return InputError(
        f"{name} is TorchScript, whose layers cannot be observed. Load its weights into the model's Python class:"
        + recipe_hint("model = MyNet(); model.load_state_dict(torch.jit.load('model.pt').state_dict())")
    )


def input_channels(network: nn.Module) -> int:
    """How many channels the network's input has, judged by its first convolution. It is 3 if that cannot tell."""
    first = next((module for module in network.modules() if isinstance(module, nn.Conv2d)), None)
    return first.in_channels if first is not None and first.in_channels <= _MOST_INPUT_CHANNELS else 3


def _own_preprocessing(network: nn.Module) -> Preprocessing:
    """The preprocessing that timm, torchvision or Hugging Face uses for this network, or else the default."""
    while type(network) is nn.Sequential and len(network):
        network = network[0]
    channels = input_channels(network)
    if config := getattr(network, "pretrained_cfg", None):
        size = getattr(getattr(network, "patch_embed", None), "img_size", None) or config["input_size"][1:]
        return Preprocessing(
            (size[0], size[1]),
            tuple(config["mean"]),
            tuple(config["std"]),
            channels=channels,
            resample=config.get("interpolation") or "bicubic",
            crop_share=min(1.0, config.get("crop_pct") or 0.875),
            source="from timm's configuration",
        )
    family = type(network).__module__
    if family.startswith("torchvision.models."):
        side = getattr(network, "image_size", 299 if family.endswith("inception") else 224)
        return Preprocessing((side, side), **PRESETS["imagenet"], channels=channels, source="assumed, as torchvision's")
    if family.startswith("transformers.") and (processor := _hugging_face_processor(network)):
        return replace(processor, channels=channels)
    return Preprocessing(channels=channels)


def _hugging_face_processor(network: Any) -> Preprocessing | None:
    """What the model's image processor does. It is None if there is none, or it does not scale in the usual way."""
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(network.name_or_path, trust_remote_code=False)
        size = dict(processor.crop_size if getattr(processor, "do_center_crop", None) else processor.size)
    except (OSError, ValueError):
        return None
    side = size.get("shortest_edge")
    shape: Any = size.get("height") or side, size.get("width") or side
    plain = all(shape) and processor.do_normalize and processor.do_rescale
    if not plain or getattr(processor, "rescale_offset", False):
        return None
    resample = "bicubic" if processor.resample == Image.Resampling.BICUBIC else "bilinear"
    mean, std = tuple(processor.image_mean), tuple(processor.image_std)
    return Preprocessing(shape, mean, std, resample=resample, source="from its image processor")


def _own_labels(network: nn.Module) -> Labels | None:
    """The class names in a timm or Hugging Face configuration, unless they are only placeholders."""
    config = getattr(network, "pretrained_cfg", None) or {}
    numbered = getattr(getattr(network, "config", None), "id2label", None) or {}
    names = tuple(config.get("label_names") or (numbered[index] for index in sorted(numbered)))
    if len(names) == 1000 and names[1].startswith("goldfish"):
        return imagenet_labels()
    return Labels(names, "from the model") if names and names[0] != "LABEL_0" else None
