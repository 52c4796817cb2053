"""Measures how much each concept counts for each class, by removing it from the layer and running the rest.

The gradient would be cheaper, but it predicts the drop only under a linear head. For a ViT it often has the wrong sign.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from camboard.batch.concepts.factorising import Basis
from camboard.batch.concepts.results import Effect, Group
from camboard.batch.concepts.sample import Seen
from camboard.batch.image_set import ImageSet
from camboard.data.prediction import Prediction
from camboard.explain.explainer import Explainer
from camboard.models.runtime.resume import PartialPass
from camboard.util.arrays import Array, relative_gap
from camboard.util.intervals import mean_of
from camboard.util.progress import Progress

OTHERS = "other images"  # the label of those whose own class has too few
_LEAST_IMAGES = 4  # in a group
_MOST_RUN_AGAIN = 96
_SAME_LOGITS = 1e-3


def removal_effects(
    first: Explainer,
    layer: str,
    images: ImageSet,
    sample: Sequence[Seen],
    basis: Basis,
    maps: Mapping[str, Array],
    progress: Progress,
) -> tuple[dict[str, Group], list[dict[str, Effect]], bool]:
    """The groups by label, each concept's effect on each, and whether anything bypasses the layer.

    `maps` has where the concepts fire in each image.
    """
    model, directions = first.model, basis.directions[:, :, None, None]
    shared, shape = model.partial_pass(first.input.values, first.structure[layer]), first.structure[layer].shape

    def remove(seen: Seen, activation: Array, number: int) -> None:
        """Edit 0 removes nothing."""
        activation[:] = seen.activation - (directions[number - 1] * maps[seen.name][number - 1] if number else 0)

    def stands_alone(seen: Seen) -> bool:
        """Whether this layer's output alone gives the image's logits. In most CNNs it does, but not in a ViT."""
        [unedited] = shared.predict_edited(1, partial(remove, seen))
        return relative_gap(unedited.logits, seen.prediction.logits) < _SAME_LOGITS

    alike = [seen for seen in sample if seen.activation.shape == shape]
    is_bypassed = not all(map(stands_alone, alike))

    def passes() -> Iterator[tuple[Seen, PartialPass]]:
        if len(alike) == len(sample) and not is_bypassed:
            yield from ((seen, shared) for seen in sample)
            return
        again = {seen.name: seen for seen in sample[:_MOST_RUN_AGAIN]}
        for item in images.read(again, {}):
            own = first.of_another(model.prepare(item.photo()))
            yield again[item.name], model.partial_pass(own.input.values, own.structure[layer])

    tested: list[tuple[Seen, list[Prediction]]] = []
    for seen, rest in passes():
        progress(f"Removing each concept from {model.name}", len(tested) / len(sample))
        tested.append((seen, list(rest.predict_edited(len(directions) + 1, partial(remove, seen)))))
    return *_by_group(tested, len(directions)), is_bypassed


def _by_group(
    tested: Sequence[tuple[Seen, Sequence[Prediction]]], count: int
) -> tuple[dict[str, Group], list[dict[str, Effect]]]:
    sizes, groups, effects = Counter(seen.label for seen, _ in tested), {}, [dict[str, Effect]() for _ in range(count)]
    members: dict[str, list[tuple[Seen, Sequence[Prediction]]]] = {}
    for seen, found in tested:
        members.setdefault(seen.label if sizes[seen.label] >= _LEAST_IMAGES else OTHERS, []).append((seen, found))
    for label, own in members.items():
        if len(own) < _LEAST_IMAGES:
            continue
        is_class = label != OTHERS and all(seen.index is not None for seen, _ in own)
        classes = [seen.index or 0 if is_class else seen.prediction.top_class for seen, _ in own]
        rows = [(index, found) for index, (_, found) in zip(classes, own, strict=True)]
        scores = np.array([[one.leads[index] for one in found] for index, found in rows])
        chances = np.mean([[one.probabilities[index] for one in found] for index, found in rows], 0)
        where = "" if len(members) == 1 else " for the other images" if label == OTHERS else f" in “{label}”"
        title = f"“{label}”" if is_class else f"its answers{where}"
        groups[label] = Group(title=title, images=len(own), score=scores[:, 0].mean(), probability=chances[0])
        for number, by_label in enumerate(effects, 1):
            drop = mean_of(scores[:, 0] - scores[:, number])
            by_label[label] = Effect(drop=drop.mean, least=drop.low, probability=chances[number])
    return groups, effects
