"""Loads timm and torchvision models by name, with their own weights or the user's."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn

from camboard.data.imagenet import imagenet_labels
from camboard.data.labels import Labels
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoint import read_checkpoint
from camboard.models.backends.pytorch.fitting import State, load_weights
from camboard.models.backends.pytorch.generators import PrivateGenerator
from camboard.models.backends.pytorch.wrapping import input_channels, wrap_network
from camboard.models.loading.downloads import downloading
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import ModelSpec
from camboard.util.text import suggestion


@functools.cache
def registered(library: str) -> list[str]:
    """The names of all the models that "timm" or "torchvision" offers."""
    if library == "timm":
        return [*timm.list_models(), *timm.list_pretrained()]
    return list(torchvision.models.list_models(torchvision.models))


def fetch(spec: ModelSpec) -> Any:
    """Checks the name, and downloads a pretrained model's weights unless they are here already.

    It gives the path of timm's file or torchvision's state dict, and None for a spec that brings its own weights.
    """
    names = registered(spec.library)
    if spec.architecture not in names:
        raise InputError(f"{spec.library} has no model {spec.architecture!r}.{suggestion(spec.architecture, names)}")
    if spec.kind != "library":
        return None
    instead = f"give a file of weights as {spec.name}@FILE"
    if spec.library == "torchvision":
        with downloading(spec.name, "download.pytorch.org", f"use timm's model, or {instead}"):
            return _default_weights(spec).get_state_dict(progress=True, check_hash=True)
    config = timm.models.get_pretrained_cfg(spec.architecture)
    if not config or not config.hf_hub_id:
        raise InputError(f"timm publishes no weights for {spec.architecture} on Hugging Face; {instead}.")
    file = (config.hf_hub_filename or "model.safetensors").replace("pytorch_model.bin", "model.safetensors")
    # The cache first: asking the hub whether a file is current takes long when there is no network.
    if isinstance(cached := try_to_load_from_cache(config.hf_hub_id, file), str):
        return cached
    with downloading(spec.name, "huggingface.co", instead):
        return hf_hub_download(config.hf_hub_id, file.replace(".bin", ".safetensors"))


def load(spec: ModelSpec, device: str) -> LoadedModel:
    """Builds the spec's model with its library's preprocessing. Only pretrained weights come with labels."""
    fetch(spec)
    with PrivateGenerator():
        network = _network(spec)
    loaded = wrap_network(network.eval(), None, device)
    assert isinstance(loaded.preprocess, Preprocessing)
    preprocess = loaded.preprocess
    if spec.library == "torchvision":
        preprocess = _torchvision_preprocessing(spec, input_channels(network))
    if spec.path:
        preprocess = replace(preprocess, source="assumed, as the architecture's")
    labels = None if spec.path else _pretrained_labels(network)
    return replace(loaded, preprocess=preprocess, labels=labels, architecture=f"{spec.library}:{spec.architecture}")


def _network(spec: ModelSpec) -> Any:
    """The architecture with the user's weights if the spec names a file, and else with the library's own."""
    if spec.path:
        builder = _timm_builder if spec.library == "timm" else _torchvision_builder
        states = read_checkpoint(spec.path)
        return load_weights(builder(spec.architecture, states), states, spec)
    if spec.library == "timm":
        return pretrained_timm(spec.architecture)
    return torchvision.models.get_model(spec.architecture, weights=_default_weights(spec))


def pretrained_timm(name: str) -> Any:
    """The timm network of this name, with the pretrained weights that `fetch` finds."""
    overlay = {"file": fetch(ModelSpec("library", "timm", name)), "custom_load": False}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)


def _default_weights(spec: ModelSpec) -> Any:
    return torchvision.models.get_model_weights(spec.architecture)["DEFAULT"]


def _pretrained_labels(network: nn.Module) -> Labels | None:
    classes = getattr(network, "num_classes", 1000)
    if classes == 1000:
        return imagenet_labels()
    subset = timm.data.infer_imagenet_subset(network)
    if subset is None:
        return None
    info = timm.data.ImageNetInfo(subset)
    return Labels(tuple(info.index_to_description(index) for index in range(classes)), f"ImageNet ({subset})")


def _torchvision_preprocessing(spec: ModelSpec, channels: int) -> Preprocessing:
    preset = _default_weights(spec).transforms()
    side = preset.crop_size[0]
    return Preprocessing(
        (side, side),
        tuple(preset.mean),
        tuple(preset.std),
        channels=channels,
        resample=preset.interpolation.value,
        crop_share=min(1.0, side / preset.resize_size[0]),
        source="from torchvision's weights",
    )


def _timm_builder(name: str, states: list[State]) -> Callable[[int, int], nn.Module]:
    """The `build` function that `load_weights` needs, for a timm architecture."""
    size: dict[str, Any] = {}
    tokens = [tensor.shape[1] for state in states for key, tensor in state.items() if key.endswith("pos_embed")]
    if tokens:  # a transformer fine-tuned at another size has that size in its position table
        with torch.device("meta"):
            usual: Any = timm.create_model(name)
        if hasattr(getattr(usual, "patch_embed", None), "patch_size") and getattr(usual, "pos_embed", None) is not None:
            patches = tokens[0] - usual.pos_embed.shape[1] + usual.patch_embed.num_patches
            if patches != usual.patch_embed.num_patches and patches > 0:
                size["img_size"] = round(patches**0.5) * usual.patch_embed.patch_size[0]
    return lambda classes, channels: timm.create_model(name, num_classes=classes, in_chans=channels, **size)


def _torchvision_builder(name: str, states: list[State]) -> Callable[[int, int], nn.Module]:
    """The `build` function that `load_weights` needs, for a torchvision architecture.

    Inception and GoogLeNet are built without their auxiliary heads, so those weights are deleted from `states`.
    """
    # With their pretrained weights, and so when fine-tuned from those, these two rescale the input inside `forward`.
    inception = name in ("inception_v3", "googlenet")
    options = {"aux_logits": False, "init_weights": False, "transform_input": True} if inception else {}
    if inception:
        for state in states:
            for key in [key for key in state if {"AuxLogits", "aux1", "aux2"} & set(key.split("."))]:
                del state[key]

    def build(classes: int, channels: int) -> nn.Module:
        network: nn.Module = torchvision.models.get_model(name, num_classes=classes, **options)
        first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
        first.in_channels = channels
        first.weight = nn.Parameter(torch.empty(first.out_channels, channels, *first.kernel_size))
        return network

    return build
