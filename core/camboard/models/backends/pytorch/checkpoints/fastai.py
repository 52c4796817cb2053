"""Rebuilds the model that fastai's `vision_learner` makes: a trunk, then a head of fastai's own.

In a file, the trunk's keys start with "0." and the head's with "1.". The head pools by the maximum and by the mean,
side by side. Then come pairs of a BatchNorm and a Linear without a bias, with a ReLU between one pair and the next.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from camboard.models.backends.pytorch.checkpoints.architectures import Architecture, TimmArchitecture
from camboard.models.backends.pytorch.checkpoints.heads import head_layers, set_activations
from camboard.models.backends.pytorch.checkpoints.locating import BATCH_COUNTER
from camboard.models.backends.pytorch.checkpoints.reading import Checkpoint, SavedTensor

FASTAI_ASSUMED = "it is the one that fastai makes by default, with no y_range"
_TRIAL_SIDE = 96


class MaxAndMean(nn.Module):
    """Pools each channel twice."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """All the maxima and then all the means, (batch, 2 × channels)."""
        return torch.cat([nn.functional.adaptive_max_pool2d(features, 1).flatten(1), features.mean((2, 3))], 1)


class TimmTrunk(nn.Module):
    """A timm model without its classifier. fastai pools a convolutional one itself, and lets a transformer do it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.is_pooled = model, model.pretrained_cfg.get("pool_size") is None

    def forward(self, images: torch.Tensor) -> Any:
        """The features, as vectors if the model pools them and else as maps."""
        return self.model(images) if self.is_pooled else self.model.forward_features(images)


def fastai_model(
    architecture: Architecture, checkpoint: Checkpoint, activation: str | None
) -> tuple[nn.Module, int] | None:
    """The loaded network and its number of classes. None unless all the file's weights fit fastai's layout."""
    saved = {
        one.key: one
        for one in checkpoint.tensors
        if one.table in ((), ("model",)) and not one.key.endswith(BATCH_COUNTER)
    }
    in_trunk = {key[2:]: one.tensor for key, one in saved.items() if key.startswith("0.")}
    in_head = {key: one for key, one in saved.items() if key.startswith("1.")}
    if len(in_trunk) + len(in_head) < len(saved) or not (head := _head(in_head)):
        return None
    if not (trunk := _trunk(architecture, in_trunk)):
        return None
    if activation:
        set_activations(head, activation)
    is_pooled = isinstance(trunk, TimmTrunk) and trunk.is_pooled
    if head[0].num_features != _width(trunk) * (1 if is_pooled else 2):
        return None
    network: Any = nn.Sequential(OrderedDict(trunk=trunk, pool=nn.Identity() if is_pooled else MaxAndMean(), head=head))
    if isinstance(trunk, TimmTrunk):
        network.pretrained_cfg = trunk.model.pretrained_cfg  # which has its preprocessing
    return network.eval(), len(head[-1].weight)


def _head(tensors: Mapping[str, SavedTensor]) -> Any:
    """The head after its pooling, loaded; None if its layers are not fastai's pairs."""
    first = tensors.get("1.0.running_mean") or tensors.get("1.2.running_mean")
    layers = [layer.module for layer in (first and head_layers(tensors, first.tensor.numel())) or ()]
    head = nn.Sequential()
    for norm, linear in zip(layers[::2], layers[1::2], strict=False):
        if isinstance(norm, nn.BatchNorm1d) and isinstance(linear, nn.Linear) and linear.bias is None:
            head.extend([norm, linear, nn.ReLU()])
    return head[:-1] if layers and 2 * len(head) == 3 * len(layers) else None


def _trunk(architecture: Architecture, state: dict[str, torch.Tensor]) -> nn.Module | None:
    """The trunk, loaded; None if the weights are not this architecture's."""

    def build(channels: int) -> tuple[nn.Module, dict[str, str]]:
        """The untrained trunk, and for each of its keys the one that the file should have."""
        if isinstance(architecture, TimmArchitecture):
            whole = TimmTrunk(architecture.build(0, channels))
            return whole, {key: key for key in whole.state_dict()}
        # Of a torchvision model, fastai keeps the first parts, and numbers them.
        parts = list(architecture.build(1, channels).named_children())
        kept = max((at + 1 for at in range(len(parts)) if any(key.startswith(f"{at}.") for key in state)), default=0)
        trunk = nn.Sequential(OrderedDict(parts[:kept]))
        return trunk, dict(zip(trunk.state_dict(), nn.Sequential(*trunk).state_dict(), strict=True))

    trunk, names = build(3)
    names = {key: name for key, name in names.items() if not key.endswith(BATCH_COUNTER)}
    if not state or state.keys() != set(names.values()):
        return None
    channels = next((state[name].shape[1] for name in names.values() if state[name].ndim == 4), 3)
    trunk = trunk if channels == 3 else build(channels)[0]
    own = trunk.state_dict()
    if any(own[key].shape != state[name].shape for key, name in names.items()):
        return None
    own.update({key: state[name] for key, name in names.items()})
    trunk.load_state_dict(own)
    return trunk.eval()


def _width(trunk: Any) -> int:
    """How many features the trunk gives."""
    if isinstance(trunk, TimmTrunk):
        return int(trunk.model.num_features)
    channels = next(module.in_channels for module in trunk.modules() if isinstance(module, nn.Conv2d))
    with torch.no_grad():
        return int(trunk(torch.zeros(1, channels, _TRIAL_SIDE, _TRIAL_SIDE)).shape[1])
