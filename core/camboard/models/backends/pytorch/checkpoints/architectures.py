"""Builds a timm or torchvision architecture in the form that a checkpoint was trained in."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, cast

import timm
import torch
import torchvision
from torch import nn
from torchvision.models.detection import _utils as detection_utils
from torchvision.models.detection import ssdlite

from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.reading import Checkpoint
from camboard.models.backends.pytorch.checkpoints.stated import Stated
from camboard.models.loading.spec import ModelSpec
from camboard.options import option

State = Mapping[str, torch.Tensor]
# torchvision sets the eps of these detectors' frozen BatchNorm layers to 0 when it loads their COCO weights.
_WITHOUT_EPS = tuple(f"{kind}_resnet50_fpn" for kind in ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet"))


class Architecture(ABC):
    """One library's way to build a model. `options` are the keywords that the checkpoint calls for."""

    builder: str  # the library's function, as a recipe would call it
    optional_parts: tuple[str, ...] = ()  # modules that a file may have and that the explained output does not use
    marker_classes = 7919  # a class count that divides no other dimension, by which the classifier is found

    def __init__(self, name: str) -> None:
        self.name = name
        self.options: dict[str, Any] = {}
        self.size_is_known = False  # whether the weights themselves show the input's size
        self.assumed: list[str] = []  # what the weights cannot show, as parts of a sentence

    @abstractmethod
    def build(self, classes: int, channels: int) -> nn.Module:
        """The network with untrained weights."""

    def updated(self, state: State, network: nn.Module) -> State:
        """A state dict that an older version of the library wrote, under today's names."""
        return state


class TimmArchitecture(Architecture):
    """A timm model, with the pooling and the other options that timm's training script recorded."""

    builder = "timm.create_model"

    def __init__(self, name: str, checkpoint: Checkpoint, stated: Stated) -> None:
        super().__init__(name)
        self.options |= stated.options
        config = timm.models.get_pretrained_cfg(name)
        if config and config.fixed_input_size and "size" in stated.preprocessing:
            self.options.setdefault("img_size", stated.preprocessing["size"])
        if tokens := _table_length(checkpoint, "pos_embed"):
            self._take_size_from(tokens)

    def build(self, classes: int, channels: int) -> nn.Module:
        """The network with untrained weights."""
        return timm.create_model(self.name, num_classes=classes, in_chans=channels, **self.options)

    def updated(self, state: State, network: nn.Module) -> State:
        """Applies the function with which timm itself renames old keys, but only if it does nothing else."""
        rename = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        try:
            renamed: State = rename(dict(state), network) if rename else state
        except Exception:  # it is written for timm's own files, and fails on others in many ways
            return state
        # These functions also resample and drop weights, which would give another model in silence.
        kept = {tensor.data_ptr(): tensor.numel() for tensor in renamed.values()}
        needed = [key for key in state if key.rpartition(".")[2] not in computed_buffers(network)]
        return renamed if all(kept.get(state[key].data_ptr()) == state[key].numel() for key in needed) else state

    def _take_size_from(self, tokens: int) -> None:
        """A transformer that was fine-tuned at another size has that size in the length of its position table."""
        with torch.device("meta"):
            usual: Any = timm.create_model(self.name, **self.options)
        if hasattr(getattr(usual, "patch_embed", None), "patch_size") and getattr(usual, "pos_embed", None) is not None:
            patches = tokens - usual.pos_embed.shape[1] + usual.patch_embed.num_patches
            if patches != usual.patch_embed.num_patches and patches > 0:
                self.options["img_size"] = round(patches**0.5) * usual.patch_embed.patch_size[0]
            # Another number of patches leaves the image's proportions open.
            self.size_is_known = patches == usual.patch_embed.num_patches


class TorchvisionArchitecture(Architecture):
    """A torchvision model. Inception and GoogLeNet are built without their auxiliary heads."""

    builder = "torchvision.models.get_model"

    def __init__(self, name: str, checkpoint: Checkpoint, transform_input: bool | None) -> None:
        super().__init__(name)
        if name in ("inception_v3", "googlenet"):
            if transform_input is None:
                raise InputError(
                    f"torchvision's {name} rescales its input inside if it was built with transform_input, and "
                    f"{checkpoint.path.name} cannot show whether it was. Give {option('transform-input', 'yes')} if "
                    "you fine-tuned the pretrained model, or no if you built it without weights."
                )
            self.options = {"aux_logits": False, "init_weights": False, "transform_input": transform_input}
            self.optional_parts = ("AuxLogits", "aux1", "aux2")
        if torchvision.models.get_model_builder(name).__module__.count(".") > 2:  # a segmenter or a detector
            self.options = {"weights_backbone": None}  # or they would be downloaded
            self.optional_parts = ("aux_classifier",)
        if name.startswith("vit_") and (tokens := _table_length(checkpoint, "pos_embedding")):
            patch_side = int(name.rpartition("_")[2])
            self.options["image_size"] = max(1, math.isqrt(tokens - 1)) * patch_side
            self.size_is_known = True

    def build(self, classes: int, channels: int) -> nn.Module:
        """The network with untrained weights. torchvision has no option for the input's channels."""
        network: nn.Module = torchvision.models.get_model(self.name, num_classes=classes, **self.options)
        first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
        first.in_channels = channels
        first.weight = nn.Parameter(torch.zeros(first.out_channels, channels, *first.kernel_size))
        return network


class DetectorArchitecture(TorchvisionArchitecture):
    """A torchvision detector. Its builder makes another network with pretrained weights than without them."""

    marker_classes = 101  # each class takes a filter for every anchor, so many would fill the memory

    def __init__(self, name: str, checkpoint: Checkpoint) -> None:
        super().__init__(name, checkpoint, None)

        def saved(ending: str) -> list[torch.Tensor]:
            return [one.tensor for one in checkpoint.tensors if one.key.endswith(ending)]

        if keypoints := saved("kps_score_lowres.bias"):
            self.options["num_keypoints"] = keypoints[0].numel()
        # SSDlite's last stage has 480 channels, unless it started from an ImageNet backbone.
        self._has_full_tail = any(one.shape == (960,) for one in saved("backbone.features.1.3.1.weight"))
        # A frozen BatchNorm counts no batches. With a variance of 0, it cannot have run without an eps.
        is_frozen = not saved("body.bn1.num_batches_tracked")
        self._without_eps = name in _WITHOUT_EPS and is_frozen and all(one.all() for one in saved("running_var"))
        if self._without_eps:
            self.assumed.append("training started from torchvision's COCO weights, with which BatchNorm's eps is 0")

    def build(self, classes: int, channels: int) -> nn.Module:
        """The network with untrained weights. In eval mode, a BatchNorm computes what a frozen one does."""
        network: Any = super().build(classes, channels)
        if self._has_full_tail:
            norm = functools.partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
            network.backbone = ssdlite._mobilenet_extractor(torchvision.models.mobilenet_v3_large(), 6, norm)
            widths = detection_utils.retrieve_out_channels(network.backbone, (320, 320))
            anchors = network.anchor_generator.num_anchors_per_location()
            network.head = ssdlite.SSDLiteHead(widths, anchors, classes, norm)
        for module in network.backbone.modules() if self._without_eps else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eps = sys.float_info.min  # as good as 0, which a BatchNorm refuses in training mode
        return cast(nn.Module, network)

    def updated(self, state: State, network: nn.Module) -> State:
        """Lets the pyramid and the heads rename their old keys, as they do when they load torchvision's own files."""
        renamed = dict(state)
        for name, module in network.named_modules():
            if type(module).__module__.startswith("torchvision.") and module._version == 2:
                module._load_from_state_dict(renamed, f"{name}.", {}, False, [], [], [])
        return renamed


def architecture_for(name: str, spec: ModelSpec, checkpoint: Checkpoint, stated: Stated) -> Architecture:
    """The architecture of this name in the spec's library. What the user says overrides what the file says."""
    if spec.library == "timm":
        return TimmArchitecture(name, checkpoint, stated)
    if name in torchvision.models.list_models(torchvision.models.detection):
        return DetectorArchitecture(name, checkpoint)
    transform_input = stated.transform_input if spec.answers.transform_input is None else spec.answers.transform_input
    return TorchvisionArchitecture(name, checkpoint, transform_input)


def computed_buffers(network: nn.Module) -> set[str]:
    """The names of the buffers that a network computes for itself, and that older versions saved with the weights."""
    return {name for module in network.modules() for name in module._non_persistent_buffers_set}


def _table_length(checkpoint: Checkpoint, key: str) -> int | None:
    """The number of tokens in a transformer's position table, if the file has one."""
    tables = (saved.tensor for saved in checkpoint.tensors if saved.key.endswith(key) and saved.tensor.ndim == 3)
    return next((table.shape[1] for table in tables), None)
