"""Spreads a batch over a Dask cluster, a chunk of images at a time.

The images travel with each task, so the workers need not see their folder. Each worker builds each model once.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from camboard.batch.image_set import ImageItem
from camboard.batch.rows import Rows, compute_rows
from camboard.batch.store import BatchSettings
from camboard.errors import InputError
from camboard.explain.study import MOST_MODELS
from camboard.models.pool import ModelPool
from camboard.models.recipe import Recipe
from camboard.util.progress import Progress

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60  # how long to wait for a worker while there is none
_POLL_SECONDS, _CHECK_SECONDS = 0.01, 1  # how often to look for a result, and to ask the scheduler for its workers
_CHUNKS_PER_WORKER = 2  # so that a worker has its next chunk at hand
_WORKERS_POOL = ModelPool(MOST_MODELS)  # in a worker's process, it keeps the models from chunk to chunk


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker must know, besides the images, to compute their rows."""

    recipes: Sequence[Recipe]
    settings: BatchSettings  # with the digests of each model's weights and code, which a worker's own build must match


def _work(task: WorkerSetup, items: Sequence[ImageItem]) -> Rows:
    """Computes one chunk's rows on a worker, once it is sure that its models are the expected ones."""
    models, settings = [_WORKERS_POOL.load(recipe) for recipe in task.recipes], task.settings
    for model, weights, code in zip(models, settings.weights, settings.code, strict=True):
        if model.weights_digest != weights:
            raise InputError(f"A worker built {model.name} with other weights than this machine did. Diagnose it.")
        if model.code_digest != code:
            raise InputError(f"A worker built {model.name} from other code than this machine did. Give it the same.")
    return compute_rows(items, models, settings.question, settings.faithfulness)


def on_cluster(
    address: str, task: WorkerSetup, chunks: Iterator[list[ImageItem]], progress: Progress
) -> Iterator[Rows]:
    """Sends the chunks to the Dask scheduler at `address`, and yields each chunk's rows as they are finished.

    It keeps two chunks per worker in flight. Dask runs a lost worker's chunks again elsewhere.
    """
    try:
        import distributed
    except ImportError as error:
        raise InputError('--scheduler needs Dask. In camboard\'s folder, run: pip install ".[cluster]"') from error
    if any(recipe.spec is None for recipe in task.recipes):
        raise InputError("On a cluster, name each model by a spec, so that the workers can build it.")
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
            running = distributed.as_completed(loop=client.loop)
            while True:
                while running.count() < chunks_wanted() and (chunk := next(chunks, None)):
                    running.add(client.submit(_work, task, chunk, pure=False))
                if running.is_empty():
                    return
                wait_until(running.has_ready)
                yield next(running).result()
        except (OSError, distributed.KilledWorker, distributed.CancelledError) as error:
            raise InputError(f"The cluster stopped working ({error}). The same command resumes.") from error
