"""Running a model on many inputs for its outputs alone, in batches where it can take them."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from camboard.data.input_values import InputBatch, InputValues, batches_of
from camboard.data.masks import Masks
from camboard.data.prediction import Prediction
from camboard.models.runtime.passes import Passes, trial_batch
from camboard.util.arrays import relative_gap

_Batching = Callable[[Passes, InputBatch], list[Prediction]]


def predict(passes: Passes, values: InputValues) -> Prediction:
    """One input's prediction by the plain path: a batch of one with gradients on, which every model can take."""
    passes.make_lazy_weights(values)
    with passes.running():
        return passes.predictions(passes.scorer.run(values.batch()))[0]


def predict_many(passes: Passes, inputs: Iterable[InputValues], size: int) -> Iterator[Prediction]:
    """The prediction for each input. Only `size` inputs are taken from the iterable at a time."""

    def predict_batch(batch: InputBatch) -> Iterator[Prediction]:
        run = _batching(passes, batch.rows[0])
        return passes.in_batches(len(batch), size, lambda part: run(passes, batch[part]))

    return itertools.chain.from_iterable(map(predict_batch, batches_of(inputs, size)))


def predict_masked(passes: Passes, values: InputValues, masks: Masks) -> Iterator[Prediction]:
    """The prediction for the input multiplied by each mask."""

    def predict_batch(part: slice) -> list[Prediction]:
        if (run := _batching(passes, values)) is not _together:
            return run(passes, values.batch(masks[part].applied(values.tensor)))
        with passes.running():
            return passes.predictions(passes.scorer.run_masked(values, masks[part]))

    size = passes.batch_size(passes.structure(values).layers, values=values)
    yield from passes.in_batches(len(masks.coarse), size, predict_batch)


def _together(passes: Passes, batch: InputBatch) -> list[Prediction]:
    with passes.running():
        return passes.predictions(passes.scorer.run(batch, gradients=False))


def _one_by_one(passes: Passes, batch: InputBatch) -> list[Prediction]:
    return [predict(passes, row) for row in batch.rows]


def _compiled(passes: Passes, batch: InputBatch) -> list[Prediction]:
    with passes.running():
        return passes.predictions(passes.backend.run_tuned(batch, [], lambda run: run.logits)[0])


def _batching(passes: Passes, values: InputValues) -> _Batching:
    """The quickest way to run a batch that gives the plain path's answer."""

    def gap(run: _Batching) -> float:
        trial = values.batch(trial_batch(values.tensor))
        return relative_gap(run(passes, trial)[-1].logits, predict(passes, trial.rows[-1]).logits)

    if passes.scorer.compiles and passes.can_be_tuned("predictions", values, lambda: gap(_compiled)):
        return _compiled
    return _together if passes.fast_path_works("predictions", values, lambda: gap(_together)) else _one_by_one
