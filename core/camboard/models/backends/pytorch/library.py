"""Loads timm and torchvision models by name, with their own weights or the user's."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn

from camboard.data.imagenet import imagenet_labels, synset_labels
from camboard.data.labels import Labels
from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.loading import load_checkpoint
from camboard.models.backends.pytorch.declared import default_weights, timm_preprocessing, torchvision_preprocessing
from camboard.models.backends.pytorch.generators import PrivateGenerator
from camboard.models.backends.pytorch.wrapping import wrap_network
from camboard.models.loading.downloads import downloading
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.spec import AUTO, ModelSpec
from camboard.util.text import suggestion


@functools.cache
def registered(library: str) -> list[str]:
    """The names of all the models that "timm" or "torchvision" offers."""
    if library == "timm":
        return [*timm.list_models(), *timm.list_pretrained()]
    families = torchvision.models, torchvision.models.detection, torchvision.models.segmentation
    return [name for family in families for name in torchvision.models.list_models(family)]


def fetch(spec: ModelSpec) -> Any:
    """Checks the name, and downloads a pretrained model's weights unless they are here already.

    It gives the path of timm's file or torchvision's state dict, and None for a spec that brings its own weights.
    """
    names = registered(spec.library)
    if spec.architecture not in names and not (spec.path and spec.architecture == AUTO):
        hint = suggestion(spec.architecture, names) or " A model in a folder needs a recipe that loads it."
        raise InputError(f"{spec.library} has no model {spec.architecture!r}.{hint}")
    if spec.kind != "library":
        return None
    instead = f"give a file of weights as {spec.name}@FILE"
    if spec.library == "torchvision":
        with downloading(spec.name, "download.pytorch.org", f"use timm's model, or {instead}"):
            return default_weights(spec.architecture).get_state_dict(progress=True, check_hash=True)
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
    """Builds the spec's model, with the user's weights if it names a file, and else with the library's own."""
    fetch(spec)
    with PrivateGenerator():
        if spec.path:
            return load_checkpoint(spec, device, registered(spec.library))
        if spec.library == "timm":
            network = pretrained_timm(spec.architecture)
            preprocess = replace(timm_preprocessing(network), assumed=())
        else:
            network = torchvision.models.get_model(spec.architecture, weights=default_weights(spec.architecture))
            preprocess = torchvision_preprocessing(network, spec.architecture)
    loaded = wrap_network(network.eval(), preprocess, device)
    if loaded.description.task in ("detection", "segmentation"):
        names = default_weights(spec.architecture).meta["categories"]
        labels: Labels | None = Labels(tuple(names), "from torchvision's weights")
    else:
        labels = _pretrained_labels(network)
    architecture = f"{spec.library}:{spec.architecture}"
    return loaded.describe(labels=labels, has_head=True, architecture=architecture, files=_weight_files(spec))


def _weight_files(spec: ModelSpec) -> tuple[Path, ...]:
    """The file of a pretrained model's weights, and for timm also the file that names the revision in use."""
    if spec.library == "torchvision":
        return (Path(torch.hub.get_dir(), "checkpoints", default_weights(spec.architecture).url.rsplit("/", 1)[1]),)
    weights = Path(fetch(spec))
    snapshots = next(folder for folder in weights.parents if folder.name == "snapshots")
    return weights, snapshots.with_name("refs") / "main"


def pretrained_timm(name: str) -> Any:
    """The timm network of this name, with the pretrained weights that `fetch` finds."""
    overlay = {"file": fetch(ModelSpec("library", "timm", name)), "custom_load": False}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)


def _pretrained_labels(network: nn.Module) -> Labels | None:
    classes = getattr(network, "num_classes", 1000)
    if classes == 1000:
        return imagenet_labels()
    subset = timm.data.infer_imagenet_subset(network)
    if subset is None:
        return None
    return synset_labels(timm.data.ImageNetInfo(subset).label_names(), f"ImageNet ({subset})")
