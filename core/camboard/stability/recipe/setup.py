"""What all runs of a diagnosis share, and the maps that one run gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from camboard.channels import channels_of
from camboard.data.images import Photo
from camboard.data.targets import ClassTarget, Score, TargetChoice, TopClass
from camboard.explain.explainer import Explainer
from camboard.explain.method_cells import cells_of
from camboard.methods import METHODS
from camboard.models.inputs.model_input import ModelInput
from camboard.models.interventions import DeterministicKernels, Intervention, Seed
from camboard.models.model import Model
from camboard.models.randomness import seeded
from camboard.models.recipe import Recipe
from camboard.models.settings import Needs
from camboard.stability.spread import Spread, change, spread_of
from camboard.util.arrays import Array, digest


@dataclass(frozen=True, eq=False)
class RunMaps:
    """What one run drew and predicted. Each map is raw and signed, (height, width)."""

    map: Array  # for the fixed class, which is the same in all runs
    own_map: Array  # for this run's own top class
    by_layer: dict[str, Array]  # for the fixed class at each stage; empty unless it was asked for
    channel_weights: Array  # (channels,)
    activation_digest: str
    top_class: int | None  # None unless the model is a classifier
    top_probability: float

    def distance(self, other: "RunMaps") -> float:
        """The largest change in either map, as a share of its peak."""
        return max(change(self.map, other.map), change(self.own_map, other.own_map))


def spread_of_runs(runs: Sequence[RunMaps]) -> Spread:
    """The spread of the fixed class's maps, unless only the maps of each run's own top class move."""
    fixed = spread_of([run.map for run in runs])
    if fixed.visible:
        return fixed
    return max(fixed, spread_of([run.own_map for run in runs]), key=lambda spread: spread.largest)


@dataclass(frozen=True)
class RunSetup:
    """How to make run number n. Each factor has a seed of its own per run, so one can vary while the others repeat.

    It holds no built model, so it can be sent to another process. The first run settles `layer` and `target`.
    """

    recipe: Recipe
    photo: Photo
    needs: Needs
    method: str
    score: Score
    seed: int
    layer: str = ""
    target: TargetChoice = field(default_factory=TopClass)

    def seed_of(self, factor: str, run: int) -> int:
        """A 28-bit seed that follows from the study's, and is unrelated to that of any other factor or run."""
        return int(digest(self.seed, factor, run)[:7], 16)

    def build(self, run: int, like: Model | None = None, module_names: Sequence[str] = ()) -> Model:
        """This run's build of the model. `Recipe.build_as_given` explains the other arguments."""
        return self.recipe.build_as_given(self.seed_of("weights", run), self.photo, self.needs, like, module_names)

    def prepare(self, model: Model, run: int) -> ModelInput:
        """This run's preprocessing of the photo."""
        with seeded(self.seed_of("input", run)):
            return model.prepare(self.photo)

    def forward_seed(self, run: int) -> Seed:
        """The randomness of this run's forward pass."""
        return Seed(self.seed_of("forward", run))

    def first_pass(self) -> tuple[Intervention, ...]:
        """The interventions that make a pass repeat the first run's: its seed, and repeatable arithmetic."""
        return self.forward_seed(0), DeterministicKernels()

    def natural_maps(self, model: Model, model_input: ModelInput, run: int) -> RunMaps:
        """This run's maps at every stage, with its own randomness and nothing held."""
        return self.maps(model.under(self.forward_seed(run)), model_input, run, all_stages=True)

    def maps(self, model: Model, model_input: ModelInput, sample: int = 0, all_stages: bool = False) -> RunMaps:
        """Draws the maps. `sample` chooses the method's own randomness; `all_stages` fills `by_layer`."""
        explainer = Explainer(model, model_input)
        top = TopClass(self.score) if isinstance(self.target, ClassTarget) else self.target
        layers = explainer.structure.matching([self.layer, *(explainer.structure.stages if all_stages else ())])
        # Everything comes from this one pass, since another might give something else.
        targets = list(dict.fromkeys(capture.target for capture in explainer.captures(layers, [self.target, top])))
        cells = list(cells_of(explainer, [self.layer], [self.method], targets, self.seed_of("method", sample)))
        # A method that runs the model again would make the other layers cost more than the whole diagnosis.
        quick_method = self.method if METHODS[self.method].formula else "gradcam"
        by_layer = cells_of(explainer, layers, [quick_method], targets[:1]) if all_stages else []
        # A method of the whole model has no channels, so Grad-CAM's are taken to show whether the features change.
        of_layer = cells[0] if cells[0].has_layer else next(cells_of(explainer, [self.layer], ["gradcam"], targets[:1]))
        return RunMaps(
            map=cells[0].map,
            own_map=cells[-1].map,
            by_layer={cell.layer: cell.map for cell in by_layer},
            channel_weights=channels_of(of_layer).weights,
            activation_digest=digest(of_layer.activation),
            top_class=cells[-1].class_index if isinstance(top, TopClass) else None,
            top_probability=float(np.nan_to_num(cells[-1].probability or 0)),
        )
