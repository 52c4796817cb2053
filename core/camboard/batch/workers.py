"""Does a batch's work with its models, here or spread over a Dask cluster.

The images travel with each task, so the workers need not see their folder. Each worker builds each model once.
"""

import importlib.util
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from camboard.errors import InputError
from camboard.models.model import Model
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.models.settings import Needs
from camboard.util.progress import Progress
from camboard.util.text import listed

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60  # how long to wait for a worker while there is none
_POLL_SECONDS, _CHECK_SECONDS = 0.01, 1  # how often to look for a result, and to ask the scheduler for its workers
_CHUNKS_PER_WORKER = 2  # so that a worker has its next chunk at hand
MOST_MODELS = 32  # in one batch
_WORKERS_POOL = ModelPool(MOST_MODELS)  # in a worker's process, it keeps the models from chunk to chunk

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Workers:
    """A batch's models, and where they run."""

    recipes: Sequence[Recipe]
    models: Sequence[Model]
    scheduler: str | None  # a Dask scheduler's address; None for this process
    progress: Progress

    @property
    def names(self) -> list[str]:
        """The models' full names, in the order in which `work` is given the models."""
        return [recipe.name for recipe in self.recipes]

    def map(self, work: Callable[[Sequence[Model], Task], Outcome], tasks: Iterator[Task]) -> Iterator[Outcome]:
        """Calls `work` with the models and each task, and yields the outcomes in the order in which they finish."""
        if not self.scheduler:
            return (work(self.models, task) for task in tasks)
        if any(recipe.spec is None for recipe in self.recipes):
            raise InputError("On a cluster, name each model by a spec, so that the workers can build it.")
        digests = [(model.weights_digest, model.code_digest) for model in self.models]
        return _on_cluster(
            self.scheduler, partial(_work, self.recipes, self.models[0].needs, digests, work), tasks, self.progress
        )


def _work(
    recipes: Sequence[Recipe],
    needs: Needs,
    digests: Sequence[tuple[str, str | None]],
    work: Callable[[Sequence[Model], Task], Outcome],
    wrapped: Callable[[], Task],
) -> Outcome:
    """Does one task on a worker, once it is sure that its models are the expected ones."""
    models = [_WORKERS_POOL.load(recipe).serving(needs) for recipe in recipes]
    for model, (weights, code) in zip(models, digests, strict=True):
        if model.weights_digest != weights:
            raise InputError(f"A worker built {model.name} with other weights than this machine did. Diagnose it.")
        if model.code_digest != code:
            raise InputError(f"A worker built {model.name} from other code than this machine did. Give it the same.")
    return work(models, wrapped())


def _as_it_is(task: Task) -> Task:
    return task


def _check_installed(client: Any) -> None:
    """Raises InputError if the scheduler or a worker lacks camboard. Both need it to unpack a task."""

    def has_it() -> bool:  # A nested function travels as code, and so needs no camboard itself.
        return importlib.util.find_spec("camboard") is not None

    lacking = [] if client.run_on_scheduler(has_it) else ["the scheduler"]
    lacking += [f"the worker {address}" for address, found in client.run(has_it).items() if not found]
    if lacking:
        raise InputError(f"camboard is not installed on {listed(lacking, 3)}. Install it there, and start that again.")


def _on_cluster(
    address: str, work: Callable[[Callable[[], Task]], Outcome], chunks: Iterator[Task], progress: Progress
) -> Iterator[Outcome]:
    """Sends the chunks to the Dask scheduler at `address`, and yields each one's outcome as it is finished.

    It keeps two chunks per worker in flight. Dask runs a lost worker's chunks again elsewhere.
    """
    try:
        import distributed
    except ImportError as error:
        raise InputError('A scheduler needs Dask. In camboard\'s folder, run: pip install ".[cluster]"') from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}.") from error

    def chunks_wanted() -> int:
        return _CHUNKS_PER_WORKER * max(1, len(client.nthreads()))

    def wait_until(ready: Callable[[], bool]) -> None:
        """Dask itself would wait for ever for a worker to come or to come back."""
        checked = last_seen = time.monotonic()
        while not ready():
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - checked < _CHECK_SECONDS:
                continue
            checked = time.monotonic()
            if client.nthreads():
                last_seen = checked
            elif checked - last_seen > _WORKER_SECONDS:
                raise TimeoutError(f"it has had no worker for {_WORKER_SECONDS} seconds")
            else:
                progress("The cluster has no worker. Waiting for one", 0)

    with client:
        try:
            _check_installed(client)
            running = distributed.as_completed(loop=client.loop)
            while True:
                while running.count() < chunks_wanted() and (chunk := next(chunks, None)):
                    # Dask would take apart and rebuild the lists and dataclasses in a bare argument.
                    running.add(client.submit(work, partial(_as_it_is, chunk), pure=False))
                if running.is_empty():
                    return
                wait_until(running.has_ready)
                yield next(running).result()
        except (OSError, distributed.KilledWorker, distributed.CancelledError) as error:
            raise InputError(f"The cluster stopped working ({error}). The same command resumes.") from error
