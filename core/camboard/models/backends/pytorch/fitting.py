"""Puts a checkpoint's weights into an architecture. Either all of them fit, or an error names those that do not."""

import re
from collections.abc import Callable

import torch
from torch import nn

from camboard.errors import InputError
from camboard.models.loading.spec import ModelSpec, recipe_hint
from camboard.util.text import listed

State = dict[str, torch.Tensor]
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and `torch.compile` add to the keys
_BATCH_COUNTER = "num_batches_tracked"
_MARKER_CLASSES = 7919  # no other axis has this length, so a build with it shows which weights are the head's


def load_weights(build: Callable[[int, int], nn.Module], states: list[State], spec: ModelSpec) -> nn.Module:
    """Builds the architecture to suit the checkpoint's state dicts, and loads the one that matches it best.

    `build` takes the number of classes and of input channels. Both are read from the shapes of the weights.
    """
    assert spec.path
    marked = build(_MARKER_CLASSES, 3).state_dict()
    expected = [key for key in marked if not key.endswith(_BATCH_COUNTER)]
    state, outside = _located(expected, states, spec.path.name)
    state = {key: tensor for key, tensor in state.items() if not key.endswith(_BATCH_COUNTER)}
    heads = [
        key for key in expected if marked[key].shape[:1] == (_MARKER_CLASSES,) and key in state and state[key].ndim
    ]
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
    """Finds the architecture's weights in a checkpoint, where their keys may have a prefix such as `model.`.

    It gives the weights under the prefix that matches best, without that prefix, and the keys of any layers that the
    file contains beside them.
    """
    wanted = set(expected)
    options = []
    for table in states:
        state = {".".join(part for part in key.split(".") if part not in _WRAPPERS): t for key, t in table.items()}
        splits = {(key[:at], key[at:]) for key in state for at in range(len(key)) if at == 0 or key[at - 1] == "."}
        prefixes = [prefix for prefix, rest in splits if rest in wanted]
        for prefix in sorted({"", *prefixes}):
            options.append((prefixes.count(prefix), "ema" not in prefix.lower(), prefix, state))
    # The prefix that matches most keys wins. In a tie, plain weights beat their averaged (EMA) copy.
    best = max(option[:2] for option in options)
    (_, _, prefix, state), *rivals = [option for option in options if option[:2] == best]
    inside = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
    complete = best[0] == len(expected)
    for _, _, other, table in rivals:
        if complete and not all(torch.equal(inside[key], table[other + key]) for key in expected):
            raise InputError(f"{file_name} holds several different models of this architecture. Save the one to use.")
    # A user's class may keep its own head beside the library's model. Unless that is reported, it would be dropped
    # and the library's unused head explained. The same goes for a normalisation of the wrapper's own.
    layers = [
        key
        for key, tensor in state.items()
        if (key.endswith("weight") and tensor.ndim > 1) or re.search(r"(?<!running_)(mean|std)$", key)
    ]
    return inside, [key for key in layers if not key.startswith(prefix) and "ema" not in key.split(".")[0].lower()]
