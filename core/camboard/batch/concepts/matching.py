"""Matches the concepts of several models by where they fire, which needs no layer or channel in common."""

import itertools
from collections.abc import Mapping

import numpy as np

from camboard.batch.concepts.results import FoundConcepts, Match
from camboard.util.arrays import Array

Firing = Mapping[str, Array]  # by image: each concept's strength on a grid over the photo, (positions, concepts)
_OVERLAP = 0.15  # a correlation; each of ten concepts that share out one feature would still have twice that
_WHOLE = 0.95  # a concept that matches so well is all of the feature, and those that overlap it are only its neighbours


def correlations(ours: Array, theirs: Array) -> Array:
    """The correlation of each column of one array with each of another. It is 0 for a column that never varies."""
    centred = [one - one.mean(0, dtype=np.float64) for one in (ours, theirs)]
    ours, theirs = (one / np.maximum(np.linalg.norm(one, axis=0), 1e-30) for one in centred)
    return np.asarray(ours.T @ theirs)


def with_matches(found: FoundConcepts, firing: Mapping[str, Firing]) -> FoundConcepts:
    """Gives each concept its match in every other model, over the parts of the photos that both models saw."""
    for model, other in itertools.permutations(firing, 2):
        if not (names := [name for name in firing[model] if name in firing[other]]):
            continue
        ours, theirs = (np.concatenate([firing[one][name] for name in names]) for one in (model, other))
        seen = np.isfinite(ours[:, 0] + theirs[:, 0])
        alike = correlations(ours[seen], theirs[seen])
        concepts = []
        for concept, row in zip(found.models[model].concepts, alike, strict=True):
            overlapping = (np.flatnonzero(row >= (_OVERLAP if row.max() < _WHOLE else _WHOLE)) + 1).tolist()
            match = Match(number=row.argmax() + 1, correlation=row.max(), overlapping=overlapping)
            concepts.append(concept.model_copy(update={"matches": concept.matches | {other: match}}))
        found = found.changed(model, concepts)
    return found
