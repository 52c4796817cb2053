"""The concepts that were found, as they are stored, and a map taken apart into them."""

from dataclasses import dataclass

import numpy as np

from camboard.batch.concepts.factorising import Basis
from camboard.data.geometry import Frame, MapFrame
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.models.names import short_names
from camboard.util.arrays import Array
from camboard.util.display import ShowsItself
from camboard.util.text import counted
from camboard.util.versioned import StoredValue

SAME_CONCEPT = 0.7  # the least correlation between where a concept fires and where its repeat does
_SAME_PLACES = 0.6  # a correlation
_LEAST_DROP, _LEAST_SHARE = 0.1, 0.05  # of a score, and as a share of it, for a concept to count


class Patch(StoredValue):
    """A place at which a concept fires strongly. Its picture is stored, so that it shows without the images."""

    image: str
    box: Frame
    jpeg: str  # in base64


class Group(StoredValue):
    """The images of one class, on which each concept was removed.

    A score is a class's logit less the mean of all logits, since a softmax ignores what they have in common.
    """

    title: str  # what is scored, in words: the class, or the model's own answers if it has no such class
    images: int
    score: float  # the mean, with nothing removed
    probability: float  # likewise


class Effect(StoredValue):
    """What removing one concept from the layer did to one group."""

    drop: float  # of the mean score
    least: float  # the lower end of that mean's 95% interval
    probability: float  # the mean that is left


class Match(StoredValue):
    """Where a concept's like is among those of another model."""

    number: int  # of the one that fires most nearly in the same places
    correlation: float  # with that one
    overlapping: list[int] = []  # the numbers of all that fire in some of its places


class Hidden(StoredValue):
    """What painting over a concept's patches did to one model's score for those images."""

    score: float  # the mean, with nothing hidden
    drop: float
    least: float  # this and the next are the ends of the drop's 95% interval
    most: float


class Concept(StoredValue):
    """One pattern of channels that recurs in a layer."""

    number: int  # from 1, for the one that counts most for any class
    pattern: list[float]
    examples: list[Patch]  # each from another image, the strongest first
    strength: float  # the median of its peaks in those
    effects: dict[str, Effect]  # by label
    other_seed: float  # its correlation with its repeat, when the search starts from another seed
    half: float  # likewise, when the search has only half of the images
    places: dict[str, Frame] = {}  # in those images of its main class in which it is strong
    matches: dict[str, Match] = {}  # by the other model's name
    hidden: dict[str, Hidden] = {}  # by the name of its own model and of others, where a match settles nothing
    is_suspected: bool = False  # the user wants it tried as a shortcut
    name: str = ""  # the user's; it is kept apart, and filled in on reading

    @property
    def title(self) -> str:
        """What to call it in a sentence."""
        return f"concept {self.number}" + (f" ({self.name})" if self.name else "")

    @property
    def importance(self) -> dict[str, float]:
        """By label, how far the class's mean score falls when the concept is removed."""
        return {label: effect.drop for label, effect in self.effects.items()}

    @property
    def repeats(self) -> bool:
        """Whether it comes back both with another seed and on half of the images."""
        return min(self.other_seed, self.half) >= SAME_CONCEPT


@dataclass(frozen=True, eq=False)
class MapParts:
    """A Grad-CAM map, split into a part for each concept and a remainder, which add up to it."""

    whole: Array  # (height, width), raw and signed
    parts: Array  # (concepts, height, width); concept 1 is the first
    strengths: Array  # (concepts,): each one's peak in this image, as a share of its peak in its patches

    @property
    def remainder(self) -> Array:
        """What no concept explains."""
        return np.asarray(self.whole - self.parts.sum(0))

    @property
    def shares(self) -> Array:
        """Each part's share of the map where that is positive. With the remainder's share they add up to 1."""
        shown = self.whole > 0
        return np.asarray(self.parts[:, shown].sum(1) / (self.whole[shown].sum() or 1))


class SplitMistake(StoredValue):
    """The map of a wrong answer, taken apart. A large one is shrunk."""

    image: str
    truth: str
    answer: str
    frame: MapFrame
    maps: list[list[list[float]]]  # the whole, and then each concept's part
    strengths: list[float]

    @property
    def split(self) -> MapParts:
        """The maps as arrays."""
        return MapParts(np.array(self.maps[0]), np.array(self.maps[1:]), np.array(self.strengths))


class ModelConcepts(StoredValue, ShowsItself):
    """The concepts in one layer of one model."""

    model: str
    weights: str = ""  # their digest
    layer: str
    images: int  # that they were found in
    kept: float  # the share of the activations' squared size that they account for
    medians: list[float] | None  # see `Basis`
    groups: dict[str, Group]  # by label
    concepts: list[Concept]  # in the order of their numbers
    mistakes: list[SplitMistake] = []
    is_bypassed: bool = False  # the rest of the model reads more than this layer, so a removal shows only a part

    def __repr__(self) -> str:
        return f"<{counted(len(self.concepts), 'concept')} of {self.model} at {self.layer}>"

    __str__ = __repr__

    def concept(self, number: int) -> Concept:
        """The concept with this number. Raises InputError if there is none."""
        if number not in range(1, len(self.concepts) + 1):
            raise InputError(f"The concepts of {self.model} have the numbers 1 to {len(self.concepts)}.")
        return self.concepts[int(number) - 1]

    def counts(self, concept: Concept, label: str) -> bool:
        """Whether removing the concept lowers that class's score, clearly and by more than a little."""
        if (effect := concept.effects.get(label)) is None:
            return False
        return effect.least > 0 and effect.drop >= max(_LEAST_DROP, _LEAST_SHARE * abs(self.groups[label].score))

    def of_class(self, label: str) -> list[Concept]:
        """The concepts that count for a class, from most to least."""
        return sorted((one for one in self.concepts if self.counts(one, label)), key=lambda one: -one.importance[label])

    def classes_of(self, concept: Concept) -> list[str]:
        """The labels that a concept counts for, from most to least."""
        labels = (label for label in self.groups if self.counts(concept, label))
        return sorted(labels, key=lambda label: -concept.importance[label])

    def is_comparable(self, concept: Concept, other: "ModelConcepts") -> bool:
        """Whether the other model has this concept too, and removing it there and here measures the same."""
        return concept.matches[other.model].correlation >= _SAME_PLACES and not (self.is_bypassed or other.is_bypassed)

    def take_apart(self, result: Result, image: str | int | None = None, class_index: int | None = None) -> MapParts:
        """Splits a result's Grad-CAM map of this layer. Raises InputError unless a model has these very weights."""
        models = [name for name, run in result.runs.items() if run.record.weights == self.weights]
        if not models:
            raise InputError(
                f"These concepts were found in {self.model}, and no model of this result is known to have its weights. "
                "Compare with that model, and leave the cache on."
            )
        return self.parts_of(result.cell(models[0], self.layer, "gradcam", class_index, image))

    def parts_of(self, cell: Cell) -> MapParts:
        """As `take_apart`, for a Grad-CAM map that is known to be of this model and layer."""
        assert cell.channel_weights is not None
        medians = None if self.medians is None else np.array(self.medians, np.float32)
        basis = Basis(np.array([one.pattern for one in self.concepts], np.float32), medians)
        maps = basis.maps(cell.activation).astype(np.float64)
        strengths = maps.max((1, 2)) / [one.strength or np.inf for one in self.concepts]
        weights = basis.directions @ cell.channel_weights
        return MapParts(cell.map.astype(np.float64), weights[:, None, None] * maps, strengths)


class FoundConcepts(StoredValue):
    """The concepts of all of a batch's models."""

    models: dict[str, ModelConcepts] = {}
    left_out: list[str] = []  # sentences on the models and classes that were left out

    @property
    def suspected(self) -> dict[str, tuple[str, Concept]]:
        """The concepts that the user wants tried, each with its model, by what a search for shortcuts calls it."""
        names = {
            model: f" of {name}" if len(self.models) > 1 else "" for model, name in short_names(self.models).items()
        }
        every = ((model, one) for model, own in self.models.items() for one in own.concepts if one.is_suspected)
        return {f"concept {concept.number}{names[model]}": (model, concept) for model, concept in every}

    def changed(self, model: str, concepts: list[Concept]) -> "FoundConcepts":
        """The same, with these in place of one model's concepts."""
        own = self.models[model].model_copy(update={"concepts": concepts})
        return self.model_copy(update={"models": self.models | {model: own}})
