"""The first run of a recipe. Every experiment repeats it with one factor changed, and compares the maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from camboard.data.input_values import InputValues
from camboard.data.labels import Labels
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser, check_names
from camboard.explain.explainer import Explainer
from camboard.explain.layers import layers_to_show
from camboard.explain.method_cells import cells_of
from camboard.explain.study import Study
from camboard.models.inputs.model_input import ModelInput
from camboard.models.interventions import Intervention, OtherWeights, Weights
from camboard.models.loading.read_files import Stamps, noting_files
from camboard.models.model import Model
from camboard.models.tracing.structure import ONLY_SCORES, ModelStructure
from camboard.options import option
from camboard.stability.recipe.setup import RunMaps, RunSetup
from camboard.stability.recipe.weights import WeightDigests, weight_digests
from camboard.stability.spread import ROUNDING, VISIBLE

DIAGNOSED = "gradcam"  # the method whose maps a diagnosis follows unless another is named
REPEATS = 6  # passes that are made to see whether a held pass repeats


@dataclass(frozen=True, eq=False)
class Baseline:
    """The first build, its input and its maps. To hold a factor is to keep it as it was in this run.

    The checks only read a baseline, so they can run in any order.
    """

    setup: RunSetup
    model: Model
    input: ModelInput
    structure: ModelStructure
    labels: Labels
    weight_digests: WeightDigests
    cell: Cell
    maps: RunMaps  # with every factor held
    replays: tuple[Intervention, ...] = ()  # what holds the randomness of the pass that no seed reaches
    noise_floor: float = 0.0  # how far the map still moves with every factor held

    @property
    def held_pass(self) -> tuple[Intervention, ...]:
        """The interventions that hold both the forward pass and the arithmetic."""
        return *self.setup.first_pass(), *self.replays

    @property
    def held_randomness(self) -> tuple[Intervention, ...]:
        """The interventions that hold the forward pass, and leave the arithmetic free."""
        return self.setup.forward_seed(0), *self.replays

    @property
    def root_name(self) -> str:
        """What to call the model's own code outside its modules."""
        return self.model.inspector.root_name

    def rerun(
        self,
        *,
        model: Model | None = None,
        weights: Weights | None = None,
        input_values: InputValues | None = None,
        interventions: Sequence[Intervention] | None = None,
        sample: int = 0,
    ) -> RunMaps:
        """The first run again, except for what is given. `interventions` take the place of `held_pass`."""
        model = model or self.model
        if weights:
            model = model.under(OtherWeights(weights))
        model = model.under(*(self.held_pass if interventions is None else interventions))
        model_input = self.input if input_values is None else self.input.with_values(input_values)
        return self.setup.maps(model, model_input, sample)

    def is_other_input(self, values: InputValues) -> bool:
        """Whether another run of the preprocess gave anything else than the first."""
        return (values.form, values.digest) != (self.input.values.form, self.input.digest)

    def differs(self, maps: RunMaps, other: RunMaps | None = None) -> bool:
        """Whether the maps differ visibly from the first run's, or from `other`, and by more than the noise floor."""
        return maps.distance(other or self.maps) > max(VISIBLE, 2 * self.noise_floor)


def first_run(study: Study, files: Stamps) -> Baseline:
    """Builds and runs the study's one model, and adds its `files`. That settles the layer and class of all runs."""
    question = replace(study.question, methods=study.question.methods or (DIAGNOSED,))
    setup = RunSetup(study.recipes[0], study.photo, question.needs, question.methods[0], question.score, question.seed)
    with noting_files(setup.recipe.source) as stamps:
        model = setup.build(0)
    files |= stamps
    digests, model_input = weight_digests(model), setup.prepare(model, 0)
    explainer = Explainer(model.under(*setup.first_pass()), model_input)
    if explainer.structure.only_scores:
        raise InputError(ONLY_SCORES)
    check_names(question, [explainer])
    targets = TargetChooser(question, []).targets(explainer)
    if len(targets) > 1:
        raise InputError(
            f"A diagnosis takes one target, and {model.name} gives {len(targets)} values. "
            f"Choose one with {option('class')}."
        )
    layer = layers_to_show(question, explainer, targets)[-1]
    cell = next(cells_of(explainer, [layer], [setup.method], targets, setup.seed_of("method", 0)))
    setup = replace(setup, layer=layer, target=cell.target)
    maps = setup.maps(explainer.model, model_input)
    return Baseline(setup, model, model_input, explainer.structure, explainer.labels, digests, cell, maps)


def with_pass_held(baseline: Baseline) -> Baseline:
    """For a model whose pass varies: a baseline in which it repeats, or comes as close to that as it can.

    A seed is tried first, then a replay of the noise that enters the pass, then a replay of the modules' outputs.
    """
    values = baseline.input.values
    baseline = _with_replays(baseline)
    if baseline.noise_floor < ROUNDING:
        return baseline
    baseline = _with_replays(baseline, baseline.model.under(*baseline.held_pass).inspector.noise_replay(values))
    if baseline.noise_floor < ROUNDING:
        return baseline
    inspector = baseline.model.under(*baseline.held_pass).inspector
    recording = inspector.record(values)
    passes = [inspector.differences_from(recording, values) for _ in range(REPEATS)]
    varying = {site for gaps in passes for site, gap in gaps.items() if gap > ROUNDING}
    return _with_replays(baseline, inspector.output_replay(recording, varying))


def _with_replays(baseline: Baseline, *replays: Intervention) -> Baseline:
    """The baseline with these replays added, and with its maps and noise floor measured again."""
    baseline = replace(baseline, replays=(*baseline.replays, *replays))
    maps = baseline.rerun()
    return replace(baseline, maps=maps, noise_floor=max(baseline.rerun().distance(maps) for _ in range(REPEATS)))
