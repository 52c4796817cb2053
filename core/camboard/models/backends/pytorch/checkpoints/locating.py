"""Finds an architecture's weights among a checkpoint's keys, whatever prefix, wrapper or old name they stand under."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import nn

from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.reading import Checkpoint, SavedTensor

BATCH_COUNTER = "num_batches_tracked"
_COUNTERS = (BATCH_COUNTER, "n_averaged")
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a key
# Averaged weights are a second choice. But Lightning puts its average in the usual place, and the plain weights aside.
_SECOND_CHOICE = re.compile(r"(?i)(?<![a-z])(ema|swa|averaged?|shadow|current_model_state)(?![a-z])[^.]*\.")
_OLD_NAMES = {  # as torchvision's own files of pretrained weights still have them
    r"(denselayer\d+\.(?:norm|relu|conv))\.([12]\.)": r"\1\2",
    r"(encoder_layer_\d+\.mlp)\.linear_1\.": r"\1.0.",
    r"(encoder_layer_\d+\.mlp)\.linear_2\.": r"\1.3.",
}


@dataclass(frozen=True)
class Located:
    """A checkpoint's tensors, sorted by whether the architecture has a name for them."""

    inside: dict[str, SavedTensor]  # those under the architecture's prefix, by the architecture's names where it can
    beside: dict[str, SavedTensor]  # those of layers outside that prefix, such as a separate head, by their full names
    in_sequential: bool  # the architecture's parts were taken out of it and put in an `nn.Sequential`


def locate(network: nn.Module, checkpoint: Checkpoint) -> Located:
    """Finds the prefix and the naming under which most of the network's keys stand in the file.

    Raises InputError if the file has several such copies that differ, and nothing says which is meant.
    """
    saved = {_full_name(one): one for one in checkpoint.tensors if not one.key.endswith(_COUNTERS)}
    namings = _namings(network)
    matches = [_matches_by_prefix(saved, naming) for naming in namings]
    best = max(range(len(namings)), key=lambda at: max(matches[at].values()))
    naming, most = namings[best], max(matches[best].values())
    mostly_found = 2 * most > len(naming)
    copies = [prefix for prefix, count in matches[best].items() if count == most]
    prefix, *rivals = [copy for copy in copies if not _SECOND_CHOICE.search(copy)] or copies
    under = _under(saved, prefix)
    for rival in rivals if mostly_found else ():
        if not _equal(under, _under(saved, rival)):
            raise InputError(
                f"{checkpoint.path.name} holds several different models of this architecture, under "
                f"{prefix.rstrip('.')!r} and {rival.rstrip('.')!r}. Save the one to use."
            )
    # An averaged copy may have a head of its own, so all that stands under its name is set aside.
    others = tuple(_copy_root(copy, prefix) for copy in copies if copy != prefix and mostly_found)
    outside = {name: one for name, one in saved.items() if not name.startswith((prefix, *others))}
    inside = {naming.get(name, name): one for name, one in under.items() if not (prefix + name).startswith(others)}
    table = next((one.table for one in inside.values()), ())
    return Located(inside, _layers(outside, table), in_sequential=best > 0)


def _full_name(saved: SavedTensor) -> str:
    return _plain(".".join((*saved.table, saved.key)))


def _plain(key: str) -> str:
    name = ".".join(part for part in key.split(".") if part not in _WRAPPERS)
    for old, new in _OLD_NAMES.items():
        name = re.sub(old, new, name)
    return name


def _namings(network: nn.Module) -> list[dict[str, str]]:
    """Each way in which the network's keys may be named in a file, as {the file's name: the network's}.

    They are its own names; those in `nn.Sequential(*network.children())`; and those in its `features` alone.
    """
    keys = [key for key in network.state_dict() if not key.endswith(BATCH_COUNTER)]
    places = {name: str(at) for at, (name, _) in enumerate(network.named_children())}
    # The last child is the old head, whose place in the Sequential a new layer may have taken.
    trunk = [key.split(".", 1) for key in keys if key.split(".")[0] in list(places)[:-1]]
    return [
        {_plain(key): key for key in keys},
        {f"{places[child]}.{rest}": f"{child}.{rest}" for child, rest in trunk},
        {rest: f"{child}.{rest}" for child, rest in trunk if child == "features"},
    ]


def _matches_by_prefix(names: Iterable[str], naming: Mapping[str, str]) -> Counter[str]:
    counts = Counter({"": 0})
    for name in names:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if name[start:] in naming:
                counts[name[:start]] += 1
    return counts


def _under(saved: Mapping[str, SavedTensor], prefix: str) -> dict[str, SavedTensor]:
    return {name.removeprefix(prefix): one for name, one in saved.items() if name.startswith(prefix)}


def _equal(first: Mapping[str, SavedTensor], second: Mapping[str, SavedTensor]) -> bool:
    return all(torch.equal(first[name].tensor, second[name].tensor) for name in first.keys() & second.keys())


def _copy_root(copy: str, chosen: str) -> str:
    """Cuts a copy's prefix just after it leaves the chosen one: "a.ema.net." beside "a.net." gives "a.ema."."""
    parts = copy.split(".")[:-1]
    starts = (".".join(parts[: length + 1]) + "." for length in range(len(parts)))
    return next((start for start in starts if not chosen.startswith(start)), "\0")  # an outer copy has no root


def _layers(outside: Mapping[str, SavedTensor], table: tuple[str, ...]) -> dict[str, SavedTensor]:
    """Those tensors outside the architecture that may be part of the model, and so must not be dropped in silence.

    In the architecture's own state dict these are all layers, and a wrapper's own mean or temperature. Another state
    dict counts only if it could be a head, that is, if it has Linear layers and no convolutions.
    """

    def is_layer(name: str, one: SavedTensor) -> bool:
        return name.endswith("weight") and one.tensor.ndim > 1

    def is_normalisation(name: str) -> bool:
        return bool(re.search(r"(?<!running_)(mean|std|temperature|scale)$", name))

    convolutional = {one.table for one in outside.values() if one.tensor.ndim > 2} - {table}
    tables = {one.table for name, one in outside.items() if is_layer(name, one)} - convolutional
    with_bias = {name.removesuffix("bias") for name in outside if name.endswith("bias")}
    return {
        name: one
        for name, one in outside.items()
        # A loss's class weights are a lone vector, where a norm has a bias too.
        if (one.table in tables and (is_layer(name, one) or re.sub(r"[^.]*$", "", name) in with_bias))
        or (one.table == table and is_normalisation(name))
    }
