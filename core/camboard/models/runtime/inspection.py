"""What a diagnosis does to a model: hold its randomness, swap its weights, find where two passes part."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from camboard.models.backends.base import Hold, Runner, Weights
from camboard.models.backends.graph import Site
from camboard.models.locks import PASS_LOCK
from camboard.models.model import Backbone
from camboard.models.randomness import seeded
from camboard.models.tracing.structure import Layer
from camboard.util.arrays import Array, relative_gap, sketch

ROOT: Site = ("", 1)  # the model's own code, outside any module


def seed_hold(seed: int) -> Hold:
    @contextmanager
    def hold(runner: Runner) -> Iterator[None]:
        with seeded(seed):
            runner.seed_own_generators(seed)
            yield

    return hold


def kernel_hold(runner: Runner) -> AbstractContextManager[None]:
    return runner.deterministic()


@contextmanager
def swapped(runner: Runner, weights: Weights) -> Iterator[None]:
    """The model with these weights in place of its own. No other thread runs a pass meanwhile."""
    with PASS_LOCK:
        own = {key: array.copy() for key, array in runner.weights().items() if key in weights}
        try:
            runner.set_weights({key: weights[key] for key in own if weights[key].shape == own[key].shape})
            yield
        finally:
            runner.set_weights(own)


@dataclass
class Recording:
    """Every module's arguments and output in one pass."""

    taken: dict[Site, list[Array]] = field(default_factory=dict)
    given: dict[Site, list[Array]] = field(default_factory=dict)


def record(backbone: Backbone, planes: Array) -> Recording:
    runner, recording = backbone.runner, Recording()
    copies: dict[Hashable, tuple[Any, Array]] = {}  # with the tensor, whose id must stay its own

    def copied(value: Any) -> list[Array]:
        for tensor in runner.tensors(value):
            if runner.identity(tensor) not in copies:
                copies[runner.identity(tensor)] = tensor, runner.to_numpy(tensor)
        return [copies[runner.identity(tensor)][1] for tensor in runner.tensors(value)]

    def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recording.taken[site] = copied((args, kwargs))
        output = call(*args, **kwargs)
        recording.given[site] = copied(output)
        return output

    with backbone.session(), runner.intercept(handler):
        recording.given[ROOT] = [runner.run(planes[None]).logits]
    return recording


def departures(backbone: Backbone, planes: Array, recording: Recording) -> dict[Site, float]:
    """Where a pass departs from a recording of its own accord, and how far.

    Each departure is put back at once, so what follows is judged on the recorded input and is not blamed for it.
    """
    runner = backbone.runner
    found: dict[Site, float] = {}
    inside = [ROOT]

    def pinned(value: Any, recorded: list[Array], culprit: Site) -> Any:
        pairs = zip(runner.tensors(value), recorded, strict=False)
        gaps = {id(tensor): (relative_gap(runner.to_numpy(tensor), array), array) for tensor, array in pairs}

        def put_back(tensor: Any) -> Any:
            gap, array = gaps.get(id(tensor), (0.0, np.empty(0)))
            if gap:
                found[culprit] = max(gap, found.get(culprit, 0))
            return runner.watch(runner.like(array, tensor))[0] if gap else tensor

        return runner.map_tensors(put_back, value) if any(gap for gap, _ in gaps.values()) else value

    def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # An argument that differs was changed by a function in the caller.
        args, kwargs = pinned((args, kwargs), recording.taken.get(site, []), inside[-1])
        inside.append(site)
        output = call(*args, **kwargs)
        return pinned(output, recording.given.get(site, []), inside.pop())

    with backbone.session(), runner.intercept(handler):
        logits = runner.run(planes[None]).logits
    gap = relative_gap(logits, recording.given[ROOT][0])
    if gap and not found:
        found[ROOT] = gap
    return found


def output_replay(recording: Recording, sites: Collection[Site]) -> Hold:
    """Has these modules add to their input what they added in the recording, or else give the recorded output."""
    kept = {site: (recording.taken[site][:1], recording.given[site][0]) for site in sites if recording.taken.get(site)}

    def hold(runner: Runner) -> AbstractContextManager[None]:
        def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            def replayed(output: Any) -> Any:
                [taken], given = kept[site]
                if taken.shape == given.shape:
                    return runner.tensors((args, kwargs))[0] + runner.like(given - taken, output)
                return output + runner.like(given - runner.to_numpy(output), output)

            output = call(*args, **kwargs)
            return runner.with_first(output, replayed) if site in kept else output

        return runner.intercept(handler, {module for module, _ in kept})

    return hold


def sketches(backbone: Backbone, planes: Array, names: Sequence[str] | None = None) -> dict[Site, tuple[Array, Array]]:
    """A small fingerprint of each module's first argument and output, in the order in which they finish."""
    runner = backbone.runner
    found: dict[Site, tuple[Array, Array]] = {}

    def first(value: Any) -> Array:
        return next((sketch(runner.to_numpy(tensor)) for tensor in runner.tensors(value)), np.zeros(1))

    def handler(site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        taken = first((args, kwargs))
        output = call(*args, **kwargs)
        found[site] = taken, first(output)
        return output

    with backbone.session(), runner.intercept(handler, names):
        runner.run(planes[None])
    return found


def modules_by_stage(backbone: Backbone, planes: Array, stages: Sequence[Layer]) -> dict[str, set[str]]:
    """The modules that run up to each stage's end, shallow to deep, and then those of the head."""
    ends = {stage.site: stage.name for stage in stages}
    groups: dict[str, set[str]] = {}
    pending: set[str] = set()
    for site in sketches(backbone, planes, [*backbone.runner.modules, *(module for module, _ in ends)]):
        pending.add(site[0])
        if site in ends:
            groups[ends[site]], pending = pending, set()
    groups["head"] = pending
    # Attention uses some children's weights without calling them, and the model itself may hold weights.
    for name in {"", *backbone.runner.modules}.difference(*groups.values()):
        parent = re.sub(r"[./]?[^./]*$", "", name)
        next((group for group in groups.values() if parent in group), next(iter(groups.values()))).add(name)
    return groups
