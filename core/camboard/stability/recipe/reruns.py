"""The runs themselves: the recipe built again, here and in fresh processes, and what differed from the first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from PIL import Image

from camboard.errors import InputError
from camboard.models.backends.base import Weights
from camboard.models.backends.graph import CallSite
from camboard.models.model import Model
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import fingerprints
from camboard.stability.recipe.setup import RunMaps, RunSetup
from camboard.util.arrays import Array, digest
from camboard.util.jobs import Job
from camboard.util.progress import Progress

FRESH_PROCESSES = 3
PICTURED_RUNS = 16
Digests = dict[tuple[str, str], str]


@dataclass(eq=False)
class Run:
    number: int
    natural: RunMaps  # nothing held
    changed_modules: list[str] = field(default_factory=list)  # whose weights differ from the first run's
    build_alone: RunMaps | None = None  # this build, with the first run's input and randomness
    input_alone: RunMaps | None = None  # this input, in the first run's build; None if the input was the same
    picture: Image.Image | None = None  # the input, if it differed
    fresh_process: bool = False
    unheld_kernels: RunMaps | None = None  # as `build_alone`, but with a GPU's arithmetic left free


@dataclass(eq=False)
class RunSnapshot:
    """Enough of a run to take it apart. Only a few are kept, since weights are large."""

    run: Run
    tensor: Array
    weights: Weights  # those that differ
    fingerprints: dict[CallSite, tuple[Array, Array]]


def weight_digests(model: Model) -> Digests:
    return {key: digest(array) for key, array in model.backend.weights().items()}


def changed_weights(model: Model, first: Digests) -> Weights:
    weights = model.backend.weights()
    return {key: array.copy() for key, array in weights.items() if key in first and digest(array) != first[key]}


def place_of(key: tuple[str, str]) -> str:
    """A module's name; for a tensor of the model itself, the tensor's."""
    return key[0] or key[1]


def places(weights: Weights) -> list[str]:
    return list(dict.fromkeys(map(place_of, weights)))


@contextmanager
def fresh_processes(
    setup: RunSetup, numbers: range, first: Digests, input_tensor: Array, names: list[str]
) -> Iterator[list[Job[RunSnapshot]]]:
    """Starts a process per run, each with another hash seed. Raises InputError if the recipe cannot be sent."""
    jobs: list[Job[RunSnapshot]] = []
    try:
        for hash_seed, number in enumerate(numbers, 1):
            # Spinning threads would starve the other processes. The thread count stays, since it changes rounding.
            environment = {"PYTHONHASHSEED": str(hash_seed), "OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE")}
            try:
                jobs.append(Job(partial(_run_afresh, setup, number, first, input_tensor, names), environment))
            except Exception as error:  # pickling raises what it likes
                raise InputError(f"the recipe cannot be sent to another process ({error})") from error
        yield jobs
    finally:
        for job in jobs:
            job.stop()


def _run_afresh(
    setup: RunSetup, number: int, first: Digests, input_tensor: Array, names: list[str], _: Progress
) -> RunSnapshot:
    model = setup.build(number)
    model.backend.take_names(names)
    weights = changed_weights(model, first)
    own = setup.prepare(model, number)
    natural = setup.outcome(model, own, [setup.forward(number)], number, stages=True)
    held_input = ModelInput(setup.photo, input_tensor, own.preprocess)
    alone = setup.outcome(model, held_input, setup.held())
    run = Run(number, natural, places(weights), alone, fresh_process=True)
    if model.backend.device != "cpu":
        run.unheld_kernels = setup.outcome(model, held_input, [setup.forward(0)])
    return RunSnapshot(run, own.tensor, weights, fingerprints(model.holding(*setup.held()), input_tensor))
