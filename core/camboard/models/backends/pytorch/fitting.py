"""Putting a checkpoint's weights into an architecture: all of them, or an error that names the misfit."""

import re
from collections.abc import Callable

import torch
from torch import nn

from camboard.errors import InputError
from camboard.models.loading.spec import ModelSpec, recipe_hint
from camboard.util.text import listed

State = dict[str, torch.Tensor]
_WRAPPERS = ("module", "_orig_mod")
_COUNTER = "num_batches_tracked"
_MARK = 7919  # a class count that no other dimension has


def fit(build: Callable[[int, int], nn.Module], states: list[State], spec: ModelSpec) -> nn.Module:
    """`build` takes the class count and the input channels; both are read from the weights."""
    assert spec.path
    marked = build(_MARK, 3).state_dict()
    expected = [key for key in marked if not key.endswith(_COUNTER)]
    state, outside = _located(expected, states, spec.path.name)
    state = {key: tensor for key, tensor in state.items() if not key.endswith(_COUNTER)}
    heads = [key for key in expected if marked[key].shape[:1] == (_MARK,) and key in state and state[key].ndim]
    stem = next((key for key in expected if marked[key].ndim == 4 and marked[key].shape[1] == 3), "")
    channels = state[stem].shape[1] if stem in state and state[stem].ndim == 4 else 3
    del marked
    model = build(len(state[heads[0]]) if heads else 1000, channels)
    shapes = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    misfits = {
        "it lacks": [key for key in expected if key not in state],
        "there is no place for": [key for key in state if key not in shapes] + outside,
        "the wrong shape in": [
            f"{key} ({tuple(tensor.shape)}, not {shapes[key]})"
            for key, tensor in state.items()
            if key in shapes and tuple(tensor.shape) != shapes[key]
        ],
    }
    if any(misfits.values()):
        causes = "; ".join(f"{kind} {listed(keys)}" for kind, keys in misfits.items() if keys)
        builder = "timm.create_model" if spec.library == "timm" else "torchvision.models.get_model"
        made = f"{builder}({spec.architecture!r})"
        raise InputError(
            f"{spec.path.name} does not fit {spec.library}:{spec.architecture}: {causes}. "
            "Check the architecture's name. If you changed the architecture, build it in a recipe:"
            + recipe_hint(
                f"model = {made}; # your changes; model.load_state_dict(torch.load({spec.path.name!r}))",
                f"torch, {spec.library}",
            )
        )
    model.load_state_dict(state, strict=False)  # only the batch counters can be missing by now
    return model


def _located(expected: list[str], states: list[State], file_name: str) -> tuple[State, list[str]]:
    """The weights under whichever prefix matches best, and the layers that the file holds beside them."""
    wanted = set(expected)
    options = []
    for table in states:
        state = {".".join(part for part in key.split(".") if part not in _WRAPPERS): t for key, t in table.items()}
        cuts = {(key[:at], key[at:]) for key in state for at in range(len(key)) if at == 0 or key[at - 1] == "."}
        prefixes = [prefix for prefix, rest in cuts if rest in wanted]
        for prefix in sorted({"", *prefixes}):
            options.append((prefixes.count(prefix), "ema" not in prefix.lower(), prefix, state))
    best = max(option[:2] for option in options)
    (_, _, prefix, state), *rivals = [option for option in options if option[:2] == best]
    inside = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
    for _, _, other, table in rivals if best[0] == len(expected) else []:
        if not all(torch.equal(inside[key], table[other + key]) for key in expected):
            raise InputError(f"{file_name} holds several different models of this architecture. Save the one to use.")
    # A head kept beside the backbone would otherwise be dropped, and the backbone's unused one explained.
    # The same goes for a normalisation of the wrapper's own.
    layers = [
        key
        for key, tensor in state.items()
        if (key.endswith("weight") and tensor.ndim > 1) or re.search(r"(?<!running_)(mean|std)$", key)
    ]
    return inside, [key for key in layers if not key.startswith(prefix) and "ema" not in key.split(".")[0].lower()]
