"""Runs the methods on one model's captures of one input, and makes a cell of each map."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from camboard.data.geometry import WHOLE
from camboard.data.targets import TargetChoice
from camboard.errors import InputError
from camboard.explain.cell import NO_GRADIENT, NOT_FINITE, ROUNDED, Cell, blank_reason
from camboard.explain.explainer import Explainer
from camboard.methods import METHODS, Attribution, Method, MethodContext
from camboard.models.tracing.structure import ONLY_SCORES, QUANTISED
from camboard.util.cache import Entry
from camboard.util.progress import Progress, silent

_HIGHEST_SCORE = 1 - 1e-6  # Above it, float32 keeps too little of a score to give its logit or its gradient.


def cells_of(
    explainer: Explainer,
    layers: Sequence[str],
    methods: Sequence[str],
    targets: Sequence[TargetChoice],
    seed: int = 0,
    progress: Progress = silent,
) -> Iterator[Cell]:
    """A cell for each target, layer and method, in that order. `layers` go from shallow to deep.

    A method of the whole model makes one cell for each target, after those of the layers.
    """
    model, values, structure = explainer.model, explainer.input.values, explainer.structure
    chosen = [METHODS[name] for name in methods]
    wanted = [(layer, method) for layer in layers for method in chosen if not method.reads]
    wanted += [(layers[-1], method) for method in chosen if method.reads]
    # Only the latest is kept, since each can contain much of a pass.
    partial_pass = functools.lru_cache(1)(lambda layer: model.partial_pass(values, structure[layer]))
    seen_by = functools.cache(lambda layer: model.seen_by(values, structure[layer]))
    if structure.only_scores or explainer.known.is_in_use or any(method.needs_gradient for method in chosen):
        captures = explainer.captures(layers, targets)
    else:  # Nothing could use or keep a gradient, so the backward pass is skipped.
        recording = partial_pass(layers[0]) if any(method.resumes for method in chosen) else None
        captures = model.capture_activations(values, [structure[name] for name in layers], targets, recording)
        explainer.known.keep_prediction(captures[0].prediction)
    for slot, capture in enumerate(captures):
        for layer, method in wanted:
            given = structure[layer], capture, explainer.captures, partial_pass(layer), seed, progress
            attribution, note = _map_and_note(explainer, method, MethodContext(model, values, structure, *given))
            yield Cell(
                model=model.name,
                layer=method.reads or layer,
                method=method.name,
                label=capture.target.title(explainer.labels),
                map=np.zeros_like(attribution.map) if note == NOT_FINITE else attribution.map,
                note=note,
                channel_weights=attribution.channel_weights,
                capture=capture,
                input=explainer.input,
                window=WHOLE if method.input_sized else structure[layer].window,
                depth=len(layers) - 1 - layers.index(layer),
                last_stage=not method.reads and layer == structure.stages[-1],
                class_slot=slot,
                caveat=attribution.caveat,
                seen=None if method.input_sized else seen_by(layer),
                guesses_classes=explainer.guesses_classes,
                output_window=structure.output_window(capture.prediction),
            )


def _map_and_note(explainer: Explainer, method: Method, context: MethodContext) -> tuple[Attribution, str | None]:
    """The method's map, and why it is blank if it is."""
    note = context.target.missing  # Then there is nothing to explain, and a slow method would take long to find that.
    form, chance = context.structure.output, context.target.probability(context.capture.prediction) or 0
    if form.kind == "boxes" and form.is_squashed and chance > _HIGHEST_SCORE:
        note = ROUNDED
    if context.structure.only_scores and not method.needs_only_scores:
        note = ONLY_SCORES
    try:
        if not note:
            with np.errstate(all="ignore"):  # NaN is reported in the cell
                attribution = method.compute(context) if method.formula else _cached(explainer, method, context)
            note = blank_reason(attribution.map, context.capture, context.layer.name, method.name)
            return attribution, QUANTISED if note == NO_GRADIENT and context.structure.is_quantised else note
    except InputError as error:  # the method does not apply to this model
        note = str(error)
    return Attribution(np.zeros(context.layer.shape[1:], np.float32)), note


def _cached(explainer: Explainer, method: Method, context: MethodContext) -> Attribution:
    """The map of a method that runs the model again, which is worth storing."""

    def compute() -> Entry:
        made = method.compute(context)
        weights = {} if made.channel_weights is None else {"weights": made.channel_weights}
        return {"map": made.map, "caveat": np.frombuffer((made.caveat or "").encode(), np.uint8), **weights}

    name = method.name, method.reads or context.layer.name, context.target.key, context.seed if method.is_random else 0
    entry = explainer.known.result(name, compute)
    return Attribution(entry["map"], entry.get("weights"), entry["caveat"].tobytes().decode() or None)
