"""Holds randomness that no seed reaches, by replaying the values through which it enters a pass.

Wherever a random value comes from, it must meet the image's values in some torch function to have an effect. There it
is a "side input": an argument that is not part of autograd's graph. The side inputs that differ between passes are the
noise, and giving every pass the same ones makes it repeat.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from camboard.models.backends.pytorch.operations import operation_name

# Names one side input: the operation, how many of its kind came before, and the position among its arguments.
_Slot = tuple[str, int, int]


class SideInputs(TorchFunctionMode):
    """Records in `seen` the side inputs of a pass, such as masks, noise and scalars, or replaces those in `replay`."""

    def __init__(self, replay: Mapping[_Slot, Any] | None = None) -> None:
        super().__init__()
        self.seen: dict[_Slot, Any] = {}
        self._replay = replay
        self._counts: dict[str, int] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "generator"}
        leaves, structure = _pytree.tree_flatten((args, kwargs))
        name = operation_name(function)
        if name != "__get__" and any(map(_in_graph, leaves)):
            turn = self._counts[name] = self._counts.get(name, -1) + 1
            for at in _side_positions(leaves):
                value = leaves[at]
                if self._replay is None:
                    self.seen[name, turn, at] = value.clone() if torch.is_tensor(value) else value
                else:
                    leaves[at] = self._replay.get((name, turn, at), value)
            args, kwargs = _pytree.tree_unflatten(leaves, structure)
        return function(*args, **kwargs)


def _in_graph(value: Any) -> bool:
    return torch.is_tensor(value) and value.requires_grad


def _side_positions(leaves: list[Any]) -> Iterator[int]:
    for at, leaf in enumerate(leaves):
        tensor = torch.is_tensor(leaf) and not leaf.requires_grad and not isinstance(leaf, torch.nn.Parameter)
        if tensor or isinstance(leaf, int | float | slice):
            yield at


def varying_side_inputs(run: Callable[[], object], tries: int = 8) -> dict[_Slot, Any]:
    """Calls `run` once and then `tries` times more, and gives the first value of each side input that changed."""
    with SideInputs() as first:
        run()
    varying: set[_Slot] = set()
    for _ in range(tries):
        with SideInputs() as again:
            run()
        varying |= {slot for slot, value in again.seen.items() if not _equal(value, first.seen.get(slot, value))}
    return {slot: first.seen[slot] for slot in varying}


def _equal(first: Any, second: Any) -> bool:
    return torch.equal(first, second) if torch.is_tensor(first) and torch.is_tensor(second) else first == second
