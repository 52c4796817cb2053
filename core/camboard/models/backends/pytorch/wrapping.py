"""A torch module -> a Built, with the preprocessing and labels that the module itself tells of."""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import torch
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


def wrap_network(network: nn.Module, preprocess: UserPreprocess | None, device: str | None) -> LoadedModel:
    """`device` None leaves the model where it is."""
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
    structure = [
        (name, id(module), id(type(module).forward), id(vars(module).get("forward")), _switches(module))
        for name, module in [("", network), *loaded.backend.modules.items()]
    ]
    known, facts = _FACTS.get(network, ([], loaded.facts))
    loaded.facts = facts if known == structure else loaded.facts
    _FACTS[network] = structure, loaded.facts
    return loaded


def _switches(module: nn.Module) -> list[Any]:
    """The plain attributes of a user's own module, which may steer its `forward`."""
    if type(module).__module__.startswith(("torch.", "torchvision.", "timm.")):
        return []
    return [value for key, value in vars(module).items() if isinstance(value, int | float | str) and key != "training"]


def _ends_in_identity(network: Any) -> bool:
    return isinstance(network.get_classifier(), nn.Identity)


def _move(loaded: LoadedModel, choice: str) -> None:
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
    return InputError(
        f"{name} is TorchScript, whose layers cannot be observed. Load its weights into the model's Python class:"
        + recipe_hint("model = MyNet(); model.load_state_dict(torch.jit.load('model.pt').state_dict())")
    )


def input_channels(network: nn.Module) -> int:
    first = next((module for module in network.modules() if isinstance(module, nn.Conv2d)), None)
    return first.in_channels if first is not None and first.in_channels < 8 else 3


def _own_preprocessing(network: nn.Module) -> Preprocessing:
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
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(network.name_or_path, trust_remote_code=False)
        size = dict(processor.crop_size if getattr(processor, "do_center_crop", None) else processor.size)
    except (OSError, ValueError):
        return None
    side = size.get("shortest_edge")
    shape: Any = size.get("height") or side, size.get("width") or side
    if not (all(shape) and processor.do_normalize and processor.do_rescale) or getattr(
        processor, "rescale_offset", False
    ):
        return None
    resample = "bicubic" if processor.resample == 3 else "bilinear"
    mean, std = tuple(processor.image_mean), tuple(processor.image_std)
    return Preprocessing(shape, mean, std, resample=resample, source="from its image processor")


def _own_labels(network: nn.Module) -> Labels | None:
    config = getattr(network, "pretrained_cfg", None) or {}
    numbered = getattr(getattr(network, "config", None), "id2label", None) or {}
    names = tuple(config.get("label_names") or (numbered[index] for index in sorted(numbered)))
    if len(names) == 1000 and names[1].startswith("goldfish"):
        return imagenet_labels()
    return Labels(names, "from the model") if names and names[0] != "LABEL_0" else None
