"""What a diagnosis does to a model: hold its randomness, swap its weights, find where two passes part."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from camboard.models.backends.base import Backend, Intervention, Weights
from camboard.models.backends.graph import CallSite
from camboard.models.locks import PASS_LOCK
from camboard.models.model import Model
from camboard.models.randomness import seeded
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array, fingerprint, relative_gap

ROOT: CallSite = ("", 1)  # the model's own code, outside any module


def seed_hold(seed: int) -> Intervention:
    @contextmanager
    def hold(backend: Backend) -> Iterator[None]:
        with seeded(seed):
            backend.seed_own_generators(seed)
            yield

    return hold


def kernel_hold(backend: Backend) -> AbstractContextManager[None]:
    return backend.deterministic()


@contextmanager
def swapped(backend: Backend, weights: Weights) -> Iterator[None]:
    """The model with these weights in place of its own. No other thread runs a pass meanwhile."""
    with PASS_LOCK:
        own = {key: array.copy() for key, array in backend.weights().items() if key in weights}
        try:
            backend.set_weights({key: weights[key] for key in own if weights[key].shape == own[key].shape})
            yield
        finally:
            backend.set_weights(own)


@dataclass
class Recording:
    """Every module's arguments and output in one pass."""

    taken: dict[CallSite, list[Array]] = field(default_factory=dict)
    given: dict[CallSite, list[Array]] = field(default_factory=dict)


def record(model: Model, input_tensor: Array) -> Recording:
    backend, recording = model.backend, Recording()
    copies: dict[Hashable, tuple[Any, Array]] = {}  # with the tensor, whose id must stay its own

    def copied(value: Any) -> list[Array]:
        for tensor in backend.tensors(value):
            if backend.identity(tensor) not in copies:
                copies[backend.identity(tensor)] = tensor, backend.to_numpy(tensor)
        return [copies[backend.identity(tensor)][1] for tensor in backend.tensors(value)]

    def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recording.taken[site] = copied((args, kwargs))
        output = call(*args, **kwargs)
        recording.given[site] = copied(output)
        return output

    with model.running(), backend.intercept(handler):
        recording.given[ROOT] = [backend.run(input_tensor[None]).logits]
    return recording


def departures(model: Model, input_tensor: Array, recording: Recording) -> dict[CallSite, float]:
    """Where a pass departs from a recording of its own accord, and how far.

    Each departure is put back at once, so what follows is judged on the recorded input and is not blamed for it.
    """
    backend = model.backend
    found: dict[CallSite, float] = {}
    inside = [ROOT]

    def pinned(value: Any, recorded: list[Array], culprit: CallSite) -> Any:
        pairs = zip(backend.tensors(value), recorded, strict=False)
        gaps = {id(tensor): (relative_gap(backend.to_numpy(tensor), array), array) for tensor, array in pairs}

        def put_back(tensor: Any) -> Any:
            gap, array = gaps.get(id(tensor), (0.0, np.empty(0)))
            if gap:
                found[culprit] = max(gap, found.get(culprit, 0))
            return backend.watch(backend.like(array, tensor))[0] if gap else tensor

        return backend.map_tensors(put_back, value) if any(gap for gap, _ in gaps.values()) else value

    def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # An argument that differs was changed by a function in the caller.
        args, kwargs = pinned((args, kwargs), recording.taken.get(site, []), inside[-1])
        inside.append(site)
        output = call(*args, **kwargs)
        return pinned(output, recording.given.get(site, []), inside.pop())

    with model.running(), backend.intercept(handler):
        logits = backend.run(input_tensor[None]).logits
    gap = relative_gap(logits, recording.given[ROOT][0])
    if gap and not found:
        found[ROOT] = gap
    return found


def output_replay(recording: Recording, sites: Collection[CallSite]) -> Intervention:
    """Has these modules add to their input what they added in the recording, or else give the recorded output."""
    kept = {site: (recording.taken[site][:1], recording.given[site][0]) for site in sites if recording.taken.get(site)}

    def hold(backend: Backend) -> AbstractContextManager[None]:
        def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            def replayed(output: Any) -> Any:
                [taken], given = kept[site]
                if taken.shape == given.shape:
                    return backend.tensors((args, kwargs))[0] + backend.like(given - taken, output)
                return output + backend.like(given - backend.to_numpy(output), output)

            output = call(*args, **kwargs)
            return backend.with_first(output, replayed) if site in kept else output

        return backend.intercept(handler, {module for module, _ in kept})

    return hold


def fingerprints(
    model: Model, input_tensor: Array, names: Sequence[str] | None = None
) -> dict[CallSite, tuple[Array, Array]]:
    """A small fingerprint of each module's first argument and output, in the order in which they finish."""
    backend = model.backend
    found: dict[CallSite, tuple[Array, Array]] = {}

    def first(value: Any) -> Array:
        return next((fingerprint(backend.to_numpy(tensor)) for tensor in backend.tensors(value)), np.zeros(1))

    def handler(site: CallSite, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        taken = first((args, kwargs))
        output = call(*args, **kwargs)
        found[site] = taken, first(output)
        return output

    with model.running(), backend.intercept(handler, names):
        backend.run(input_tensor[None])
    return found


def modules_by_stage(model: Model, input_tensor: Array, stages: Sequence[Layer]) -> dict[str, set[str]]:
    """The modules that run up to each stage's end, shallow to deep, and then those of the head."""
    ends = {stage.site: stage.name for stage in stages}
    groups: dict[str, set[str]] = {}
    pending: set[str] = set()
    for site in fingerprints(model, input_tensor, [*model.backend.modules, *(module for module, _ in ends)]):
        pending.add(site[0])
        if site in ends:
            groups[ends[site]], pending = pending, set()
    groups["head"] = pending
    # Attention uses some children's weights without calling them, and the model itself may hold weights.
    for name in {"", *model.backend.modules}.difference(*groups.values()):
        parent = re.sub(r"[./]?[^./]*$", "", name)
        next((group for group in groups.values() if parent in group), next(iter(groups.values()))).add(name)
    return groups
