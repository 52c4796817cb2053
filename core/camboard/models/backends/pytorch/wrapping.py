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
from camboard.models.backends.pytorch.backend import TorchRunner
from camboard.models.backends.pytorch.precision import resolve_device
from camboard.models.loading.loaded import Built, Notes, UserPreprocess
from camboard.models.loading.spec import recipe_hint

# What was learnt about a live model outlasts one call, for as long as its modules and their code stay the same.
_NOTES: weakref.WeakKeyDictionary[nn.Module, tuple[list[Any], Notes]] = weakref.WeakKeyDictionary()


def adopt(model: nn.Module, preprocess: UserPreprocess | None, device: str | None) -> Built:
    """`device` None leaves the model where it is."""
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or "_orig_mod" in model._modules:
        model = model.get_submodule("_orig_mod" if "_orig_mod" in model._modules else "module")
    if isinstance(model, torch.jit.ScriptModule):
        raise torchscript_refusal("This model")
    if hasattr(model, "pretrained_cfg") and getattr(model, "num_classes", None) == 0 and _ends_in_identity(model):
        raise InputError("This model has no classifier (num_classes=0), so there is no class to explain.")
    config = getattr(model, "config", None)
    built = Built(
        TorchRunner(model),
        preprocess or _own_preprocessing(model),
        _own_labels(model),
        multi_label=getattr(config, "problem_type", None) == "multi_label_classification",
    )
    if device is not None:
        _move(built, device)
    structure = [
        (name, id(module), id(type(module).forward), id(vars(module).get("forward")), _switches(module))
        for name, module in [("", model), *built.runner.modules.items()]
    ]
    known, notes = _NOTES.get(model, ([], built.notes))
    built.notes = notes if known == structure else built.notes
    _NOTES[model] = structure, built.notes
    return built


def _switches(module: nn.Module) -> list[Any]:
    """The plain attributes of a user's own module, which may steer its `forward`."""
    if type(module).__module__.startswith(("torch.", "torchvision.", "timm.")):
        return []
    return [value for key, value in vars(module).items() if isinstance(value, int | float | str) and key != "training"]


def _ends_in_identity(model: Any) -> bool:
    return isinstance(model.get_classifier(), nn.Identity)


def _move(built: Built, choice: str) -> None:
    model, device = built.runner.model, resolve_device(choice)
    model.to(device)
    if choice == "auto" and device != "cpu":
        size = built.preprocess.size if isinstance(built.preprocess, Preprocessing) else (224, 224)
        try:
            with built.runner.session(as_given=False):
                built.runner.run(np.zeros((1, input_channels(model), *size), np.float32))
        except Exception as error:
            if "device" in str(error):  # a `forward` that makes tensors on the CPU works only there
                model.to("cpu")


def torchscript_refusal(name: str) -> InputError:
    return InputError(
        f"{name} is TorchScript, whose layers cannot be observed. Load its weights into the model's Python class:"
        + recipe_hint("model = MyNet(); model.load_state_dict(torch.jit.load('model.pt').state_dict())")
    )


def input_channels(model: nn.Module) -> int:
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    return first.in_channels if first is not None and first.in_channels < 8 else 3


def _own_preprocessing(model: nn.Module) -> Preprocessing:
    while type(model) is nn.Sequential and len(model):
        model = model[0]
    channels = input_channels(model)
    if config := getattr(model, "pretrained_cfg", None):
        size = getattr(getattr(model, "patch_embed", None), "img_size", None) or config["input_size"][1:]
        return Preprocessing(
            (size[0], size[1]),
            tuple(config["mean"]),
            tuple(config["std"]),
            channels=channels,
            resample=config.get("interpolation") or "bicubic",
            crop_share=min(1.0, config.get("crop_pct") or 0.875),
            source="from timm's configuration",
        )
    family = type(model).__module__
    if family.startswith("torchvision.models."):
        side = getattr(model, "image_size", 299 if family.endswith("inception") else 224)
        return Preprocessing((side, side), **PRESETS["imagenet"], channels=channels, source="assumed, as torchvision's")
    if family.startswith("transformers.") and (processor := _hugging_face_processor(model)):
        return replace(processor, channels=channels)
    return Preprocessing(channels=channels)


def _hugging_face_processor(model: Any) -> Preprocessing | None:
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(model.name_or_path, trust_remote_code=False)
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


def _own_labels(model: nn.Module) -> Labels | None:
    config = getattr(model, "pretrained_cfg", None) or {}
    numbered = getattr(getattr(model, "config", None), "id2label", None) or {}
    names = tuple(config.get("label_names") or (numbered[index] for index in sorted(numbered)))
    if len(names) == 1000 and names[1].startswith("goldfish"):
        return imagenet_labels()
    return Labels(names, "from the model") if names and names[0] != "LABEL_0" else None
