"""Makes a `LoadedModel` of a PyTorch network, with the preprocessing and labels that the network itself declares."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import nn

from camboard.data.input_values import InputBatch
from camboard.data.preprocessing import Preprocessing
from camboard.models.backends.pytorch.backend import TorchBackend
from camboard.models.backends.pytorch.channels import input_channels
from camboard.models.backends.pytorch.declared import own_labels, own_preprocessing, padding_caveats
from camboard.models.backends.pytorch.declared_task import DeclaredTask, declared_task
from camboard.models.backends.pytorch.image_text import ImageTower, is_image_text, text_embedder
from camboard.models.backends.pytorch.precision import resolve_device
from camboard.models.backends.pytorch.yolo import Yolo, is_yolo
from camboard.models.backends.wiring import Readout
from camboard.models.loading.loaded import Description, KnownFacts, LoadedModel, UserPreprocess

# What was learnt about a live model outlasts one call, for as long as its modules, code and settings stay the same.
_FACTS: weakref.WeakKeyDictionary[nn.Module, tuple[list[Any], dict[Readout, KnownFacts]]] = weakref.WeakKeyDictionary()
_MODULE_INTERNALS = frozenset(vars(nn.Module()))  # what every module has, its mode included
_PLAIN = (int, float, str)


def wrap_network(
    network: nn.Module, preprocess: Preprocessing | UserPreprocess | None, device: str | None
) -> LoadedModel:
    """Puts a network behind a backend, after taking off any DataParallel or `torch.compile` wrapper.

    Without a `preprocess`, the network's own is used if it declares one. A `device` of None leaves it where it is.
    """
    network = unwrapped(network)
    whole, declared, embed_text = network, declared_task(network), None
    if is_image_text(whole):
        network, declared = ImageTower(whole), DeclaredTask("embedding")
        embed_text = text_embedder(whole, getattr(preprocess, "tokenizer", None))
    elif is_yolo(whole):
        yolo = Yolo(whole)
        whole, network, preprocess = yolo.own, yolo.network(), preprocess or yolo.preprocess()
        declared = DeclaredTask("classification" if yolo.classifies else "detection", labels=yolo.labels)
    preprocess = preprocess or own_preprocessing(whole)
    description = Description(
        preprocess,
        input_channels(network),
        labels=own_labels(whole) or declared.labels,
        task=declared.task,
        has_head=declared.has_head,
        output=declared.output,
        embed_text=embed_text,
        caveats=padding_caveats(whole, preprocess),
    )
    loaded = LoadedModel(description, TorchBackend(network))
    if device is not None and not loaded.backend.is_quantised:  # PyTorch computes in integers only on the CPU
        _move(loaded, whole, device)
    signature = [(name, _settings_of(module)) for name, module in [("", network), *loaded.backend.modules.items()]]
    known, facts = _FACTS.get(network, ([], loaded.facts))
    loaded.facts = facts if known == signature else loaded.facts
    _FACTS[network] = signature, loaded.facts
    return loaded


def unwrapped(network: nn.Module) -> nn.Module:
    """The network within any DataParallel or `torch.compile` wrapper."""
    while isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel) or "_orig_mod" in network._modules:
        network = network.get_submodule("_orig_mod" if "_orig_mod" in network._modules else "module")
    return network


def _settings_of(module: nn.Module) -> list[Any]:
    """All that may steer a module's pass besides its weights: its code, its hooks, and attributes such as a stride."""
    forward = None if isinstance(module, torch.jit.ScriptModule) else type(module).forward
    code = getattr(forward, "__code__", None)  # a notebook's autoreload swaps it in place
    settings = [id(module), code, *module._forward_pre_hooks, *module._forward_hooks]
    for key, value in vars(module).items():
        if key not in _MODULE_INTERNALS:
            if isinstance(value, tuple | list) and all(isinstance(item, _PLAIN) for item in value):
                settings.append((key, *value))
            elif isinstance(value, _PLAIN):
                settings.append((key, value))
            elif callable(value):
                settings.append((key, id(value)))
    return settings


def _move(loaded: LoadedModel, network: nn.Module, choice: str) -> None:
    """Moves the network to the chosen device. With "auto", one that proves to work only on the CPU goes back there."""
    device = resolve_device(choice)
    network.to(device)
    if choice == "auto" and device != "cpu":
        own = loaded.description.preprocess
        size = own.size if isinstance(own, Preprocessing) else (224, 224)
        try:
            with loaded.backend.running(as_given=False):
                loaded.backend.run(InputBatch(np.zeros((1, loaded.description.channels, *size), np.float32)))
        except Exception as error:
            if "device" in str(error):  # a `forward` that makes tensors on the CPU works only there
                network.to("cpu")
