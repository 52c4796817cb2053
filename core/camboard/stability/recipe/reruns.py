"""The runs themselves: the recipe built again, here and in fresh processes, and what differed from the first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from PIL import Image

from camboard.errors import InputError
from camboard.models.backends.base import Weights
from camboard.models.backends.graph import Site
from camboard.models.model import Backbone
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import sketches
from camboard.stability.recipe.setup import Bench, Outcome
from camboard.util.arrays import Array, digest
from camboard.util.jobs import Job
from camboard.util.progress import Progress

FRESH_PROCESSES = 3
PICTURED_RUNS = 16
Digests = dict[tuple[str, str], str]


@dataclass(eq=False)
class Run:
    number: int
    natural: Outcome  # nothing held
    changed_modules: list[str] = field(default_factory=list)  # whose weights differ from the first run's
    build_alone: Outcome | None = None  # this build, with the first run's input and randomness
    input_alone: Outcome | None = None  # this input, in the first run's build; None if the input was the same
    picture: Image.Image | None = None  # the input, if it differed
    fresh_process: bool = False
    unheld_kernels: Outcome | None = None  # as `build_alone`, but with a GPU's arithmetic left free


@dataclass(eq=False)
class Specimen:
    """Enough of a run to take it apart. Only a few are kept, since weights are large."""

    run: Run
    planes: Array
    weights: Weights  # those that differ
    sketches: dict[Site, tuple[Array, Array]]


def weight_digests(backbone: Backbone) -> Digests:
    return {key: digest(array) for key, array in backbone.runner.weights().items()}


def changed_weights(backbone: Backbone, first: Digests) -> Weights:
    weights = backbone.runner.weights()
    return {key: array.copy() for key, array in weights.items() if key in first and digest(array) != first[key]}


def place_of(key: tuple[str, str]) -> str:
    """A module's name; for a tensor of the model itself, the tensor's."""
    return key[0] or key[1]


def places(weights: Weights) -> list[str]:
    return list(dict.fromkeys(map(place_of, weights)))


@contextmanager
def fresh_processes(
    bench: Bench, numbers: range, first: Digests, planes: Array, names: list[str]
) -> Iterator[list[Job[Specimen]]]:
    """Starts a process per run, each with another hash seed. Raises InputError if the recipe cannot be sent."""
    jobs: list[Job[Specimen]] = []
    try:
        for hash_seed, number in enumerate(numbers, 1):
            # Spinning threads would starve the other processes. The thread count stays, since it changes rounding.
            environment = {"PYTHONHASHSEED": str(hash_seed), "OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE")}
            try:
                jobs.append(Job(partial(_run_afresh, bench, number, first, planes, names), environment))
            except Exception as error:  # pickling raises what it likes
                raise InputError(f"the recipe cannot be sent to another process ({error})") from error
        yield jobs
    finally:
        for job in jobs:
            job.stop()


def _run_afresh(bench: Bench, number: int, first: Digests, planes: Array, names: list[str], _: Progress) -> Specimen:
    backbone = bench.build(number)
    backbone.runner.take_names(names)
    weights = changed_weights(backbone, first)
    own = bench.prepare(backbone, number)
    natural = bench.outcome(backbone, own, [bench.forward(number)], number, stages=True)
    held_input = ModelInput(bench.photo, planes, own.preprocess)
    alone = bench.outcome(backbone, held_input, bench.held())
    run = Run(number, natural, places(weights), alone, fresh_process=True)
    if backbone.runner.device != "cpu":
        run.unheld_kernels = bench.outcome(backbone, held_input, [bench.forward(0)])
    return Specimen(run, own.planes, weights, sketches(backbone.holding(*bench.held()), planes))
