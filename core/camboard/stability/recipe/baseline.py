"""The first build of a recipe, on which the experiments are made: one stage varies and the rest are held."""

from collections.abc import Sequence
from dataclasses import replace

from camboard.errors import InputError
from camboard.explain.comparison import check_layer_names
from camboard.explain.explainer import Subject
from camboard.explain.study import OWN_TOP
from camboard.models.backends.base import Hold, Weights
from camboard.models.model import Backbone
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import swapped
from camboard.stability.recipe.reruns import weight_digests
from camboard.stability.recipe.setup import Bench, Outcome
from camboard.stability.spread import VISIBLE
from camboard.util.arrays import Array


class Lab:
    def __init__(self, bench: Bench, layer: str | None, wanted: int | str | None) -> None:
        self.backbone = bench.build(0)
        self.digests = weight_digests(self.backbone)
        self.input = bench.prepare(self.backbone, 0)
        self.holds: list[Hold] = bench.held()
        self.subject = Subject(self.backbone.holding(*self.holds), self.input, bench.score)
        survey = self.subject.survey
        check_layer_names([layer] if layer else [], [survey])
        layer = survey.matching([layer])[-1] if layer else survey.stages[-1]
        asked = None if wanted in (None, OWN_TOP) else self.subject.labels.index(wanted)
        self.cell = next(self.subject.cells([layer], [bench.method], [asked], bench.seed_of("method", 0)))
        self.bench = replace(bench, layer=layer, class_index=self.cell.class_index)
        self.reference = self.outcome()
        self.floor = 0.0  # how far the map still moves with everything held
        self.builds_differ_beyond_weights = False
        self.trains = False  # whether the recipe trains the model

    @property
    def framework(self) -> str:
        return self.backbone.runner.framework

    @property
    def root_name(self) -> str:
        runner = self.backbone.runner
        return f"{type(runner.model).__name__}.{runner.entry}"

    def outcome(
        self,
        *,
        planes: Array | None = None,
        holds: Sequence[Hold] | None = None,
        sample: int = 0,
        weights: Weights | None = None,
        backbone: Backbone | None = None,
    ) -> Outcome:
        """The first run again, but for what is given."""
        backbone = backbone or self.backbone
        model_input = self.input if planes is None else ModelInput(self.input.photo, planes, self.input.preprocess)
        if weights:
            with swapped(backbone.runner, weights):
                return self.outcome(planes=planes, holds=holds, sample=sample, backbone=backbone)
        return self.bench.outcome(backbone, model_input, self.holds if holds is None else holds, sample)

    def differs(self, outcome: Outcome, other: Outcome | None = None) -> bool:
        return outcome.distance(other or self.reference) > max(VISIBLE, 2 * self.floor)

    def check_not_empty(self, outcomes: Sequence[Outcome]) -> None:
        """Blank maps all agree, which must not pass for stable."""
        if not any(outcome.map.any() or outcome.own_map.any() for outcome in outcomes):
            raise InputError(f"There is no map to diagnose at {self.bench.layer}. {self.cell.note}")
