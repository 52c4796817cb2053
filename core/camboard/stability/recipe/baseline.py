"""The first build of a recipe, on which the experiments are made: one stage varies and the rest are held."""

from collections.abc import Sequence
from dataclasses import replace

from camboard.errors import InputError
from camboard.explain.comparison import check_layer_names
from camboard.explain.explainer import Explainer
from camboard.explain.study import OWN_TOP
from camboard.models.backends.base import Intervention, Weights
from camboard.models.model import Model
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.inspection import swapped
from camboard.stability.recipe.reruns import weight_digests
from camboard.stability.recipe.setup import RunMaps, RunSetup
from camboard.stability.spread import VISIBLE
from camboard.util.arrays import Array


class Baseline:
    def __init__(self, setup: RunSetup, layer: str | None, wanted: int | str | None) -> None:
        self.model = setup.build(0)
        self.digests = weight_digests(self.model)
        self.input = setup.prepare(self.model, 0)
        self.holds: list[Intervention] = setup.held()
        self.explainer = Explainer(self.model.holding(*self.holds), self.input, setup.score)
        structure = self.explainer.structure
        check_layer_names([layer] if layer else [], [structure])
        layer = structure.matching([layer])[-1] if layer else structure.stages[-1]
        asked = None if wanted in (None, OWN_TOP) else self.explainer.labels.index(wanted)
        self.cell = next(self.explainer.cells([layer], [setup.method], [asked], setup.seed_of("method", 0)))
        self.setup = replace(setup, layer=layer, class_index=self.cell.class_index)
        self.reference = self.outcome()
        self.floor = 0.0  # how far the map still moves with everything held
        self.builds_differ_beyond_weights = False
        self.trains = False  # whether the recipe trains the model

    @property
    def framework(self) -> str:
        return self.model.backend.framework

    @property
    def root_name(self) -> str:
        backend = self.model.backend
        return f"{type(backend.network).__name__}.{backend.entry}"

    def outcome(
        self,
        *,
        input_tensor: Array | None = None,
        holds: Sequence[Intervention] | None = None,
        sample: int = 0,
        weights: Weights | None = None,
        model: Model | None = None,
    ) -> RunMaps:
        """The first run again, but for what is given."""
        model = model or self.model
        model_input = (
            self.input if input_tensor is None else ModelInput(self.input.photo, input_tensor, self.input.preprocess)
        )
        if weights:
            with swapped(model.backend, weights):
                return self.outcome(input_tensor=input_tensor, holds=holds, sample=sample, model=model)
        return self.setup.outcome(model, model_input, self.holds if holds is None else holds, sample)

    def differs(self, outcome: RunMaps, other: RunMaps | None = None) -> bool:
        return outcome.distance(other or self.reference) > max(VISIBLE, 2 * self.floor)

    def check_not_empty(self, outcomes: Sequence[RunMaps]) -> None:
        """Blank maps all agree, which must not pass for stable."""
        if not any(outcome.map.any() or outcome.own_map.any() for outcome in outcomes):
            raise InputError(f"There is no map to diagnose at {self.setup.layer}. {self.cell.note}")
