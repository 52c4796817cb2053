"""Running a model and keeping the activations and gradients of some of its layers."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import numpy as np

from camboard.data.capture import Capture
from camboard.data.input_values import InputBatch, InputValues
from camboard.data.targets import Target, TargetChoice, ValueTarget
from camboard.models.backends.graph import CallSite
from camboard.models.backends.scorer import Pass
from camboard.models.runtime.passes import Passes, trial_batch
from camboard.models.runtime.resume import PartialPass
from camboard.models.tracing.structure import Layer, StructureChanged
from camboard.util.arrays import Array, frozen, relative_gap


def capture(
    passes: Passes, values: InputValues, layers: Sequence[Layer], targets: Sequence[TargetChoice]
) -> list[Capture]:
    """A capture for each target, from one forward pass and a backward pass per target."""

    def work() -> list[Capture]:
        outputs, handles, run = passes.backend.run_watching(values.batch(), [layer.site for layer in layers])
        [prediction] = passes.predictions(run)
        activations = _row(_feature_maps(passes, layers, outputs, 1), 0)
        resolved, done = [target.resolved(prediction) for target in targets], {}
        for target in dict.fromkeys(resolved):
            found = run.vjp(passes.output_gradient(run, [target]), list(handles.values()))
            gradients = _feature_maps(passes, layers, dict(zip(handles, found, strict=True)), 1)
            done[target] = Capture(prediction, target, activations, _row(gradients, 0))
        return [done[target] for target in resolved]

    return passes.run_frozen(values, work)


def capture_activations(
    passes: Passes,
    values: InputValues,
    layers: Sequence[Layer],
    targets: Sequence[TargetChoice],
    partial_pass: PartialPass | None,
) -> list[Capture]:
    """A capture without gradients for each target, from one forward pass, which `partial_pass` records too."""

    def work() -> tuple[dict[CallSite, Array], object, Pass]:
        with partial_pass.recording() if partial_pass else nullcontext():
            return passes.backend.run_watching(values.batch(), [layer.site for layer in layers], handles=False)

    outputs, _, run = passes.run_frozen(values, work)
    [prediction] = passes.predictions(run)
    activations = _row(_feature_maps(passes, layers, outputs, 1), 0)
    return [Capture(prediction, target.resolved(prediction), activations, {}) for target in targets]


def capture_batch(
    passes: Passes, batch: InputBatch, layers: Sequence[Layer], targets: Sequence[TargetChoice]
) -> list[Capture]:
    """A capture for each image and its own target. The images go one at a time if the model cannot take a batch."""

    def together(rows: InputBatch, wanted: Sequence[TargetChoice], tuned: bool) -> list[Capture]:
        def resolved(run: Pass) -> list[Target]:
            return [target.resolved(found) for target, found in zip(wanted, passes.predictions(run), strict=True)]

        differentiate = passes.backend.run_tuned if tuned else passes.backend.run_and_differentiate
        run, outputs, found = passes.run_frozen(
            first, lambda: differentiate(rows, sites, lambda run: passes.output_gradient(run, resolved(run)))
        )
        activations, gradients = (_feature_maps(passes, layers, own, len(rows)) for own in (outputs, found))
        return [
            Capture(prediction, target, _row(activations, row), _row(gradients, row))
            for row, (prediction, target) in enumerate(zip(passes.predictions(run), resolved(run), strict=True))
        ]

    def gap(tuned: bool) -> float:
        last = ValueTarget(max(0, passes.structure(first).output.width - 1))
        trial, wanted = first.batch(trial_batch(first.tensor)), [ValueTarget(0), ValueTarget(0), last]
        ours, [plain] = together(trial, wanted, tuned)[-1], capture(passes, trial.rows[-1], layers, [last])
        return max(relative_gap(x, y) for x, y in zip(_summary(ours), _summary(plain), strict=True))

    sites, first = [layer.site for layer in layers], batch.rows[0]
    is_fixed = not any(layer.seen_at for layer in layers)  # a model may choose one crop for a whole batch
    tuned = is_fixed and passes.can_be_tuned("captures", first, lambda: gap(True), tuple(layers))
    may_batch = is_fixed and len(batch) > 1
    if not tuned and not (may_batch and passes.fast_path_works("captures", first, lambda: gap(False), tuple(layers))):
        return [capture(passes, row, layers, [target])[0] for row, target in zip(batch.rows, targets, strict=True)]
    return list(passes.in_batches(len(batch), len(batch), lambda part: together(batch[part], targets[part], tuned)))


def _feature_maps(
    passes: Passes, layers: Sequence[Layer], outputs: Mapping[CallSite, Array | None], count: int
) -> dict[str, Array]:
    """Each layer's output or gradient as (count, channels, height, width). It is zero where the pass gave none."""
    maps = {}
    for layer in layers:
        if (output := outputs.get(layer.site)) is None:
            maps[layer.name] = frozen(np.zeros((count, *layer.shape), np.float32))
            continue
        output = layer.layout.rows(output)
        if output.shape != (count, *layer.layout.shape):
            passes.facts.structures.clear()
            passes.facts.own_structures.clear()
            raise StructureChanged(f"The output of {layer.name} changed its shape between passes, to {output.shape}.")
        maps[layer.name] = frozen(np.ascontiguousarray(layer.layout.maps(output), np.float32))
    return maps


def _row(arrays: dict[str, Array], row: int) -> dict[str, Array]:
    return {name: array[row] for name, array in arrays.items()}


def _summary(found: Capture) -> list[Array]:
    """What two captures are compared by: the logits, and each gradient's mean size.

    Single gradients would not do, because rounding can tip a ReLU or a maximum and so change one of them entirely.
    """
    return [found.prediction.logits, *(np.abs(gradient).mean((1, 2)).mean() for gradient in found.gradients.values())]
