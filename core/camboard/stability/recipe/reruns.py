"""The runs themselves: the recipe is built and run again and again, in this process and in fresh ones."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from PIL import Image

from camboard.data.input_values import InputValues
from camboard.errors import InputError
from camboard.methods import METHODS
from camboard.models.interventions import Weights
from camboard.models.runtime.inspection import Fingerprints
from camboard.stability.recipe.baseline import Baseline
from camboard.stability.recipe.setup import RunMaps, RunSetup
from camboard.stability.recipe.weights import WeightDigests, changed_weights, places
from camboard.util.jobs import Job
from camboard.util.progress import Progress
from camboard.util.text import without_folders

FRESH_PROCESSES = 3
PICTURED_RUNS = 16  # the input is kept as a picture for this many runs
_MOST_SNAPSHOTS = 2  # of runs in this process; each fresh process adds one


@dataclass(frozen=True, eq=False)
class Run:
    """One build and run of the recipe. Its build and its input are also each tried with all else held."""

    number: int
    natural: RunMaps  # with nothing held
    changed_modules: Sequence[str] = ()  # whose weights differ from the first run's
    build_alone: RunMaps | None = None  # this build with all else held; None if it is the first build
    input_alone: RunMaps | None = None  # this input with all else held; None if it is the first input
    picture: Image.Image | None = None  # the input, if it differed
    fresh_process: bool = False
    free_kernels: RunMaps | None = None  # as `build_alone`, but with a GPU's arithmetic left free
    same_network: bool = False  # the recipe was called again, but returned the first run's own model


@dataclass(frozen=True, eq=False)
class RunSnapshot:
    """Enough of a run to find out where its build differs. Only a few are kept, since weights are large."""

    run: Run
    input_values: InputValues
    weights: Weights  # only those that differ from the first run's
    fingerprints: Fingerprints  # of a pass with all else held; empty if that could not be done


@dataclass(frozen=True, eq=False)
class Reruns:
    """All the runs of a diagnosis, the first included."""

    runs: list[Run]
    snapshots: list[RunSnapshot]
    notes: list[str]


def collect_runs(baseline: Baseline, count: int, pass_repeats: bool, progress: Progress) -> Reruns:
    """Makes `count` runs, the last few in fresh processes. `pass_repeats` says that a pass is the same bit for bit."""
    runs: list[Run] = []
    snapshots: list[RunSnapshot] = []
    notes: list[str] = []

    def run_here_until(end: int) -> None:
        for number in range(len(runs), end):
            progress(f"Run {number + 1} of {count}", 0.2 + 0.5 * number / count)
            run, snapshot = _run_here(baseline, number, pass_repeats, len(snapshots) < _MOST_SNAPSHOTS)
            runs.append(run)
            if snapshot:
                snapshots.append(snapshot)

    # Two builds in one process show whether it takes a new launch for them to differ.
    run_here_until(count if baseline.setup.recipe.live else count - min(FRESH_PROCESSES, count // 2, count - 2))
    try:
        with _fresh_processes(baseline, range(len(runs), count)) as jobs:
            for job in jobs:
                while not job.wait(0.2):
                    progress(f"Run {len(runs) + 1} of {count}, in a fresh process", 0.75)
                snapshots.append(_completed_here(baseline, job.result()))
                runs.append(snapshots[-1].run)
    except InputError as error:
        notes.append(f"Fresh processes were not tested: {without_folders(str(error).splitlines()[-1])}")
        run_here_until(count)
    return Reruns(runs, snapshots, notes)


def _run_here(
    baseline: Baseline, number: int, pass_repeats: bool, snapshot_wanted: bool
) -> tuple[Run, RunSnapshot | None]:
    """One run in this process. It comes with a snapshot if one is wanted and its build alone moves the map."""
    setup = baseline.setup
    model = baseline.model if setup.recipe.live or number == 0 else setup.build(number, baseline.model)
    weights = {} if model is baseline.model else changed_weights(model, baseline.weight_digests)
    own_input = setup.prepare(model, number) if number else baseline.input
    natural = setup.natural_maps(model, own_input, number)
    run = _with_input_alone(baseline, Run(number, natural, places(weights)), own_input.values)
    if model is baseline.model:
        return run, None
    only_build_varied = pass_repeats and run.input_alone is None and not METHODS[setup.method].is_random
    alone = natural if only_build_varied else baseline.rerun(model=model)
    run = replace(run, build_alone=alone, same_network=model.inspector.shares_network_with(baseline.model.inspector))
    if not snapshot_wanted or not baseline.differs(alone):
        return run, None
    fingerprints = model.under(*baseline.held_pass).inspector.fingerprints(baseline.input.values)
    return run, RunSnapshot(run, own_input.values, weights, fingerprints)


def _with_input_alone(baseline: Baseline, run: Run, values: InputValues) -> Run:
    """If the run's input differs from the first run's, adds the maps that the first build gives for it."""
    if not baseline.is_other_input(values):
        return run
    picture = None
    if run.number < PICTURED_RUNS:
        seen = baseline.model.under(*baseline.held_pass).seen_by(values, baseline.structure[baseline.setup.layer])
        picture = seen or baseline.input.with_values(values).picture
    return replace(run, input_alone=baseline.rerun(input_values=values), picture=picture)


def _completed_here(baseline: Baseline, snapshot: RunSnapshot) -> RunSnapshot:
    """Adds to a fresh process's snapshot the experiments that need the first build."""
    run = _with_input_alone(baseline, snapshot.run, snapshot.input_values)
    if not baseline.replays:
        return replace(snapshot, run=run)
    # Replays cannot be sent to another process, so that process's weights are tried here instead.
    return replace(snapshot, run=replace(run, build_alone=baseline.rerun(weights=snapshot.weights)), fingerprints={})


@contextmanager
def _fresh_processes(baseline: Baseline, numbers: range) -> Iterator[list[Job[RunSnapshot]]]:
    """Starts a process per run, each with another hash seed. Raises InputError if the recipe cannot be sent."""
    jobs: list[Job[RunSnapshot]] = []
    first = baseline.setup, baseline.weight_digests, baseline.input.values, baseline.model.inspector.module_names
    try:
        for hash_seed, number in enumerate(numbers, 1):
            # Spinning threads would starve the other processes. The thread count stays, since it changes rounding.
            environment = {"PYTHONHASHSEED": str(hash_seed), "OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "PASSIVE")}
            try:
                jobs.append(Job(partial(_run_in_fresh_process, number, *first), environment))
            except Exception as error:  # pickling can raise any type
                raise InputError(f"the recipe cannot be sent to another process ({error})") from error
        yield jobs
    finally:
        for job in jobs:
            job.stop()


def _run_in_fresh_process(
    number: int,
    setup: RunSetup,
    first_weights: WeightDigests,
    first_input: InputValues,
    module_names: list[str],
    _: Progress,
) -> RunSnapshot:
    model = setup.build(number, module_names=module_names)
    weights, own_input = changed_weights(model, first_weights), setup.prepare(model, number)
    natural = setup.natural_maps(model, own_input, number)
    held_model, held_input = model.under(*setup.first_pass()), own_input.with_values(first_input)
    run = Run(number, natural, places(weights), setup.maps(held_model, held_input), fresh_process=True)
    if model.device != "cpu":
        run = replace(run, free_kernels=setup.maps(model.under(setup.forward_seed(0)), held_input))
    return RunSnapshot(run, own_input.values, weights, held_model.inspector.fingerprints(first_input))
