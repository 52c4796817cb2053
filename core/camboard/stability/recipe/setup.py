"""One run of a recipe, stage by stage, with each stage either drawn afresh or held."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from camboard.channels import channels_of
from camboard.data.capture import Score
from camboard.data.images import Photo
from camboard.explain.explainer import Subject
from camboard.methods import METHODS
from camboard.models.backends.base import Hold
from camboard.models.model import Backbone
from camboard.models.randomness import loaded_frameworks, seeded
from camboard.models.recipe import Recipe
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import kernel_hold, seed_hold
from camboard.stability.spread import Movement, change, movement
from camboard.util.arrays import Array, digest


@dataclass(frozen=True, eq=False)
class Outcome:
    map: Array  # at the fixed class
    own_map: Array  # at this run's top class
    by_layer: dict[str, Array]
    channel_weights: Array
    activation: str  # a digest
    top_class: int
    top_probability: float

    def distance(self, other: "Outcome") -> float:
        return max(change(self.map, other.map), change(self.own_map, other.own_map))


def moved(outcomes: Sequence[Outcome]) -> Movement:
    """At the fixed class, unless only the map of each run's own top class moves."""
    fixed = movement([outcome.map for outcome in outcomes])
    return fixed if fixed.visible else max(fixed, movement([o.own_map for o in outcomes]), key=lambda m: m.largest)


@dataclass(frozen=True)
class Bench:
    """What all runs of a diagnosis share. It holds no model, so it can be sent to another process."""

    recipe: Recipe
    photo: Photo
    method: str
    score: Score
    seed: int
    layer: str = ""
    class_index: int | None = None

    def seed_of(self, stage: str, run: int) -> int:
        return int(digest(self.seed, stage, run)[:7], 16)

    def build(self, run: int, like: Backbone | None = None) -> Backbone:
        before = loaded_frameworks()
        with seeded(self.seed_of("weights", run)):
            backbone = self.recipe.backbone(self.recipe.build(as_given=True), as_given=True)
            if backbone.built.lazy:  # the weights that its first pass makes belong to the build
                backbone.prepare(self.photo)
        if loaded_frameworks() != before:  # the seed did not reach a framework that the recipe imported
            return self.build(run, like)
        if like is not None:
            backbone.runner.take_names(list(like.runner.modules))
            if list(backbone.runner.modules) == list(like.runner.modules):
                backbone.built = replace(backbone.built, notes=like.built.notes)
        return backbone

    def prepare(self, backbone: Backbone, run: int) -> ModelInput:
        with seeded(self.seed_of("input", run)):
            return backbone.prepare(self.photo)

    def forward(self, run: int) -> Hold:
        """The randomness of this run's pass."""
        return seed_hold(self.seed_of("forward", run))

    def held(self) -> list[Hold]:
        return [self.forward(0), kernel_hold]

    def outcome(
        self, backbone: Backbone, model_input: ModelInput, holds: Sequence[Hold], sample: int = 0, stages: bool = False
    ) -> Outcome:
        """`sample` chooses the method's own randomness; `stages` adds a map for every stage."""
        subject = Subject(backbone.holding(*holds), model_input, self.score)
        layers = subject.survey.matching([self.layer, *(subject.survey.stages if stages else ())])
        subject.captures(layers, [self.class_index, None])
        classes = list(dict.fromkeys([self.class_index, subject.prediction.top_class]))
        cells = list(subject.cells([self.layer], [self.method], classes, self.seed_of("method", sample)))
        others = subject.cells(layers, [self.method_by_layer], [self.class_index]) if stages else []
        return Outcome(
            cells[0].map,
            cells[-1].map,
            {cell.layer: cell.map for cell in others},
            channels_of(cells[0]).weights,
            digest(cells[0].activation),
            cells[-1].class_index,
            float(np.nan_to_num(cells[-1].probability)),
        )

    @property
    def method_by_layer(self) -> str:
        """A method that runs the model again would make the other layers cost more than the diagnosis."""
        return self.method if METHODS[self.method].formula else "gradcam"
