"""One run of a recipe, stage by stage, with each stage either drawn afresh or held."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from camboard.channels import channels_of
from camboard.data.capture import Score
from camboard.data.images import Photo
from camboard.explain.explainer import Explainer
from camboard.methods import METHODS
from camboard.models.backends.base import Intervention
from camboard.models.model import Model
from camboard.models.randomness import loaded_frameworks, seeded
from camboard.models.recipe import Recipe
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import kernel_hold, seed_hold
from camboard.stability.spread import Spread, change, spread_of
from camboard.util.arrays import Array, digest


@dataclass(frozen=True, eq=False)
class RunMaps:
    map: Array  # at the fixed class
    own_map: Array  # at this run's top class
    by_layer: dict[str, Array]
    channel_weights: Array
    activation: str  # a digest
    top_class: int
    top_probability: float

    def distance(self, other: "RunMaps") -> float:
        return max(change(self.map, other.map), change(self.own_map, other.own_map))


def moved(outcomes: Sequence[RunMaps]) -> Spread:
    """At the fixed class, unless only the map of each run's own top class moves."""
    fixed = spread_of([outcome.map for outcome in outcomes])
    return fixed if fixed.visible else max(fixed, spread_of([o.own_map for o in outcomes]), key=lambda m: m.largest)


@dataclass(frozen=True)
class RunSetup:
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

    def build(self, run: int, like: Model | None = None) -> Model:
        before = loaded_frameworks()
        with seeded(self.seed_of("weights", run)):
            model = self.recipe.model(self.recipe.build(as_given=True), as_given=True)
            if model.loaded.lazy:  # the weights that its first pass makes belong to the build
                model.prepare(self.photo)
        if loaded_frameworks() != before:  # the seed did not reach a framework that the recipe imported
            return self.build(run, like)
        if like is not None:
            model.backend.take_names(list(like.backend.modules))
            if list(model.backend.modules) == list(like.backend.modules):
                model.loaded = replace(model.loaded, facts=like.loaded.facts)
        return model

    def prepare(self, model: Model, run: int) -> ModelInput:
        with seeded(self.seed_of("input", run)):
            return model.prepare(self.photo)

    def forward(self, run: int) -> Intervention:
        """The randomness of this run's pass."""
        return seed_hold(self.seed_of("forward", run))

    def held(self) -> list[Intervention]:
        return [self.forward(0), kernel_hold]

    def outcome(
        self,
        model: Model,
        model_input: ModelInput,
        holds: Sequence[Intervention],
        sample: int = 0,
        stages: bool = False,
    ) -> RunMaps:
        """`sample` chooses the method's own randomness; `stages` adds a map for every stage."""
        explainer = Explainer(model.holding(*holds), model_input, self.score)
        layers = explainer.structure.matching([self.layer, *(explainer.structure.stages if stages else ())])
        explainer.captures(layers, [self.class_index, None])
        classes = list(dict.fromkeys([self.class_index, explainer.prediction.top_class]))
        cells = list(explainer.cells([self.layer], [self.method], classes, self.seed_of("method", sample)))
        others = explainer.cells(layers, [self.method_by_layer], [self.class_index]) if stages else []
        return RunMaps(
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
