"""The steps that find a batch's concepts: take a sample, factorise it, repeat that, and remove each concept."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from camboard.batch.concepts.factorising import Basis, factorised, positions_of
from camboard.batch.concepts.hiding import with_hiding
from camboard.batch.concepts.matching import Firing, correlations, with_matches
from camboard.batch.concepts.removal import removal_effects
from camboard.batch.concepts.results import Concept, Effect, FoundConcepts, ModelConcepts, Patch, SplitMistake
from camboard.batch.concepts.sample import Seen, gradcam_cells, sample_names
from camboard.batch.image_set import ImageSet
from camboard.batch.mistakes import confusions, wrong
from camboard.batch.schema import MAP_SIDE
from camboard.data.geometry import Frame, project, resized
from camboard.data.images import jpeg_bytes
from camboard.errors import InputError
from camboard.explain.explainer import Explainer
from camboard.explain.layers import chosen_layers
from camboard.explain.study import Question
from camboard.models.names import short_names
from camboard.patches import cut_patch, strongest_patch
from camboard.util.arrays import Array
from camboard.util.progress import Progress, part_of
from camboard.util.text import listed
from camboard.util.user_code import users_traceback

CONCEPTS, PATCHES = 10, 6
_LEAST_IMAGES = 8
_MOST_BYTES = 300_000_000  # of the sample's activations; a larger layer gets fewer images
_MOST_FITTED = 6_000_000  # values, from positions that are drawn at random
_PAIRS, _PER_PAIR = 3, 6  # the most common confusions, and how many of each one's maps are taken apart

Peaks = Mapping[Seen, tuple[float, Frame]]  # how strong one concept is at its peak in each image, and where that is


def find_concepts(
    explainers: Mapping[str, Explainer],
    images: ImageSet,
    classes: Mapping[str, str],
    view: pd.DataFrame,
    question: Question,
    progress: Progress,
) -> FoundConcepts:
    """The concepts in the deepest layer that the question asks of each model.

    `explainers` has each model on one image, `classes` each image's class, and `view` the rows with the mistakes.
    """
    names, short = sample_names(list(classes), classes), short_names(explainers)
    models, firing, left_out = {}, {}, []
    for at, (model, first) in enumerate(explainers.items()):
        step = part_of(progress, at / len(explainers), (at + 1) / len(explainers))
        try:
            with users_traceback(f"Running {model}"):
                found, firing[model] = _of_model(first, chosen_layers(question, first)[-1], images, names, step)
                mistakes = list(_split_mistakes(first, found, images, view[view["model"] == model]))
            models[model] = found.model_copy(update={"mistakes": mistakes})
        except _NoConcepts as error:
            left_out.append(f"No concepts were looked for in {short[model]}. {error}")
    used = {classes[name] for name in names}
    if models and view["label"].nunique() > 1 and (rest := sorted(set(classes.values()) - used)):
        left_out.append(f"The concepts come from the largest classes, and not from {listed(rest)}.")
    return with_hiding(with_matches(FoundConcepts(models=models, left_out=left_out), firing), explainers, images)


class _NoConcepts(InputError):
    """What concepts presume does not hold for a model."""


def _of_model(
    first: Explainer, layer: str, images: ImageSet, names: Sequence[str], progress: Progress
) -> tuple[ModelConcepts, Firing]:
    sample = _sample(first, layer, images, names, part_of(progress, 0, 0.6))
    progress(f"Finding the concepts of {first.model.name}", 0.6)
    basis, kept, repeats = _fitted(sample)
    maps = {seen.name: basis.maps(seen.activation) for seen in sample}
    groups, effects, is_bypassed = removal_effects(first, layer, images, sample, basis, maps, part_of(progress, 0.7, 1))
    order = sorted(range(len(effects)), key=lambda at: -max((one.drop for one in effects[at].values()), default=0))
    peaks = [{seen: strongest_patch(maps[seen.name][at], seen.frame, seen.size) for seen in sample} for at in order]
    peaks = [_in_its_class(own, effects[at]) for at, own in zip(order, peaks, strict=True)]
    concepts = []
    for number, (at, own, examples) in enumerate(zip(order, peaks, _examples(images, peaks), strict=True), 1):
        main = max(effects[at], key=lambda label: effects[at][label].drop, default=None)
        concept = Concept(
            number=number,
            pattern=_rounded(basis.patterns[at]),
            examples=examples,
            strength=np.median([maps[one.image][at].max() for one in examples] or 0),
            effects=effects[at],
            other_seed=repeats[0][at],
            half=repeats[1][at],
            places=_where_strong({seen: peak for seen, peak in own.items() if seen.label == main}),
        )
        concepts.append(concept)
    found = ModelConcepts(
        model=first.model.name,
        weights=first.model.weights_digest,
        layer=layer,
        images=len(sample),
        kept=kept,
        medians=None if basis.medians is None else basis.medians.tolist(),
        groups=groups,
        concepts=concepts,
        is_bypassed=is_bypassed,
    )
    side = MAP_SIDE, MAP_SIDE
    laid = {seen.name: [project(maps[seen.name][at], seen.frame, side).ravel() for at in order] for seen in sample}
    return found, {name: np.stack(own, 1) for name, own in laid.items()}


def _sample(first: Explainer, layer: str, images: ImageSet, names: Sequence[str], progress: Progress) -> list[Seen]:
    """Runs the model on as many of the images as there is room for."""
    if first.task != "classification":
        raise _NoConcepts("It is no classifier, so there is no class for them to count for.")
    if first.structure.lacks_gradients:
        raise _NoConcepts("It is quantised or shows no layer. Look for them in the original model.")
    if first.untrained_head:
        raise _NoConcepts("Its last layer is untrained, so what counts for a class would be chance.")
    sample, size = list[Seen](), 0
    for item, cell in gradcam_cells(first.model, layer, images, names):
        progress(f"Sampling the activations of {first.model.name}", len(sample) / len(names))
        assert cell.frame
        label = item.label.name_in(first.labels) or item.label.name
        known = (label, item.label.index_in(first.labels)) if label else (cell.label, cell.class_index)
        if np.isfinite(cell.activation).all():
            seen = cell.activation, cell.frame, cell.capture.prediction
            sample.append(Seen(item.name, cell.photo.image.size, *seen, *known))
        if (size := size + cell.activation.nbytes) > _MOST_BYTES:
            break
    if len(sample) < _LEAST_IMAGES:
        why = f"Its layer {layer} is too large." if size > _MOST_BYTES else ""
        raise _NoConcepts(why or f"That takes {_LEAST_IMAGES} images whose maps have a known place on the photo.")
    return sample


def _fitted(sample: Sequence[Seen]) -> tuple[Basis, float, list[Array]]:
    """The concepts, the share that they keep, and how well each comes back with another seed and on half the images."""
    generator = np.random.default_rng(0)

    def some_positions(images: Sequence[Seen]) -> Array:
        each = max(1, _MOST_FITTED // len(images) // len(images[0].activation))
        every = (positions_of(one.activation) for one in images)
        return np.concatenate([own[generator.permutation(len(own))[:each]] for own in every])

    positions = some_positions(sample)
    if not np.ptp(positions, 0).any():
        raise _NoConcepts("Its layer gives the same at every place of every image.")
    # Of two seeds the better fit is kept, and the other is its repeat.
    fits = (factorised(positions, CONCEPTS, seed) for seed in (0, 1))
    (basis, kept), (other, _) = sorted(fits, key=lambda fit: -fit[1])
    half = [sample[at] for at in generator.permutation(len(sample))[: len(sample) // 2]]
    ours, repeats = basis.strengths(positions), (other, factorised(some_positions(half), CONCEPTS, 2)[0])
    return basis, kept, [correlations(ours, one.strengths(positions)).max(1, initial=0) for one in repeats]


def _in_its_class(peaks: Peaks, effects: Mapping[str, Effect]) -> dict[Seen, tuple[float, Frame]]:
    """Only the peaks in the class that a concept counts for most, if any. Elsewhere it may fire on something else."""
    counting = {label: effect.drop for label, effect in effects.items() if effect.least > 0}
    main = max(counting, key=counting.__getitem__, default=None)
    return {seen: peak for seen, peak in peaks.items() if seen.label == main} or dict(peaks)


def _examples(images: ImageSet, peaks: Sequence[Peaks]) -> list[list[Patch]]:
    """Each concept's strongest patches. One that is far weaker than the first shows something else, and is left out."""
    chosen = []
    for own in peaks:
        best = sorted(own.items(), key=lambda pair: -pair[1][0])[:PATCHES]
        chosen.append({seen.name: box for seen, (strength, box) in best if strength > best[0][1][0] / 4})
    patches = {}
    for item in images.read({name: None for own in chosen for name in own}, {}):
        photo = item.photo()
        for box in (own[item.name] for own in chosen if item.name in own):
            jpeg = base64.b64encode(jpeg_bytes(cut_patch(photo.preview, box))).decode()
            patches[item.name, box] = Patch(image=item.name, box=box, jpeg=jpeg)
    return [[patches[key] for key in own.items() if key in patches] for own in chosen]


def _where_strong(peaks: Peaks) -> dict[str, Frame]:
    least = np.quantile([strength for strength, _ in peaks.values()], 0.9) / 2 if peaks else 0
    return {seen.name: place for seen, (strength, place) in peaks.items() if strength > least}


def _split_mistakes(
    first: Explainer, found: ModelConcepts, images: ImageSet, rows: pd.DataFrame
) -> Iterator[SplitMistake]:
    """For the most common confusions, the surest mistakes' maps, taken apart."""
    mistakes = wrong(rows)
    for truth, answer, _ in confusions(rows)[:_PAIRS]:
        names = mistakes.loc[(mistakes["truth"] == truth) & (mistakes["prediction_label"] == answer), "image"]
        for item, cell in gradcam_cells(first.model, found.layer, images, list(names[:_PER_PAIR])):
            if cell.frame and cell.label == answer and not cell.note:
                split, size = found.parts_of(cell), [min(side, MAP_SIDE) for side in cell.map.shape]
                maps = [_rounded(resized(one / cell.peak, *size)) for one in (split.whole, *split.parts)]
                strengths = _rounded(split.strengths)
                yield SplitMistake(
                    image=item.name, truth=truth, answer=answer, frame=cell.frame, maps=maps, strengths=strengths
                )


def _rounded(values: Array) -> list[Any]:
    """For values of about 1, which then take half the room in JSON."""
    return list(values.astype(np.float64).round(6).tolist())
