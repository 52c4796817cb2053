"""What a user adds to the concepts: their names, and the wish to try one as a shortcut."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mode

import numpy as np

from camboard.batch.concepts.matching import correlations
from camboard.batch.concepts.results import Concept, FoundConcepts, ModelConcepts
from camboard.batch.shortcuts.answers import ConceptName, read_concept_names, write_concept_names
from camboard.batch.shortcuts.recurrence import Mark
from camboard.batch.shortcuts.sample import Example
from camboard.batch.shortcuts.suspects import Patch, Suspect
from camboard.batch.store import BatchStore, read_experiments
from camboard.errors import InputError

LONGEST_NAME = 60
_SAME_PATTERN = 0.9  # a correlation
_LEAST_PLACES = 3


def with_names(found: FoundConcepts, out: Path) -> FoundConcepts:
    """The concepts with the names that the user has given in the batch's folder.

    A name is kept with its pattern, and not with a number. So it follows the concept when more images renumber them.
    """
    names = read_concept_names(out)
    for model, own in found.models.items():
        given = ([one.name for one in names if _is_about(one, own.layer, concept)] for concept in own.concepts)
        pairs = zip(own.concepts, given, strict=True)
        found = found.changed(model, [one.model_copy(update={"name": ["", *its][-1]}) for one, its in pairs])
    return found


def name_concept(out: Path, own: ModelConcepts, number: int, name: str) -> None:
    """Keeps a concept's name in the batch's folder. An empty one takes the name away."""
    concept, name = own.concept(number), " ".join(name.split())
    if len(name) > LONGEST_NAME:
        raise InputError(f"A concept's name has at most {LONGEST_NAME} characters.")
    others = [one for one in read_concept_names(out) if not _is_about(one, own.layer, concept)]
    write_concept_names(
        out, [*others, ConceptName(name=name, layer=own.layer, pattern=concept.pattern, time=time.time())]
    )


def _is_about(name: ConceptName, layer: str, concept: Concept) -> bool:
    if (name.layer, len(name.pattern)) != (layer, len(concept.pattern)):
        return False
    return bool(correlations(*(np.array([one]).T for one in (name.pattern, concept.pattern))) >= _SAME_PATTERN)


def class_to_try(own: ModelConcepts, concept: Concept) -> str | None:
    """The class for which a concept can be tried as a shortcut: its main one, if it is strong in a few images."""
    main = max(concept.importance, key=concept.importance.__getitem__, default=None)
    return main if main and own.counts(concept, main) and len(concept.places) >= _LEAST_PLACES else None


def suspect_concept(out: Path, own: ModelConcepts, number: int) -> None:
    """Marks a concept to be tried by the next search for shortcuts. Raises InputError unless it counts for a class."""
    if not class_to_try(own, own.concept(number)):
        raise InputError(f"Concept {number} counts for no class, or shows in too few images to be tried.")
    with (store := BatchStore(out)).locked():
        found = (experiments := read_experiments(out)).concepts
        stored = found.models[own.model].concepts if found and own.model in found.models else []
        if not found or [one.pattern for one in stored] != [one.pattern for one in own.concepts]:
            raise InputError("The batch has run again, and has other concepts now. Choose among those.")
        marked = [one.model_copy(update={"is_suspected": True}) if one.number == number else one for one in stored]
        store.write_experiments(experiments.model_copy(update={"concepts": found.changed(own.model, marked)}))


def concept_suspects(found: FoundConcepts, sample: Sequence[Example]) -> Iterator[Suspect]:
    """Each of those as its patches. A dog's face passes the trial too, so the user is asked if it is the object."""
    for title, (_, concept) in found.suspected.items():
        donors = {at: one for at, one in enumerate(sample) if one.name in concept.places}
        group = mode(one.group for one in donors.values()) if donors else ""
        places = {at: concept.places[one.name] for at, one in donors.items() if one.group == group}
        if len(places) >= _LEAST_PLACES:
            mark = Mark(places, np.ones((1, 1), bool))
            yield Patch("concept", group, title, mark, is_unclear=True)
