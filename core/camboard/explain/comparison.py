"""Running a study: which layers and classes each model gets, and the cells as they finish."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from camboard.data.labels import Labels
from camboard.errors import InputError, describe
from camboard.explain.cell import Cell
from camboard.explain.explainer import Explainer
from camboard.explain.provenance import record_of
from camboard.explain.result import ModelRun, Result
from camboard.explain.study import OWN_TOP, Question, Study
from camboard.methods import METHODS
from camboard.models.model import Model
from camboard.models.recipe import Recipe
from camboard.models.tracing.structure import ModelStructure
from camboard.util.arrays import relative_gap
from camboard.util.cache import TensorCache
from camboard.util.progress import Progress, silent
from camboard.util.text import listed, suggestion
from camboard.util.user_code import users_traceback

Load = Callable[[Recipe], Model]


def build_model(recipe: Recipe) -> Model:
    return recipe.model(recipe.build_deployed())


def run_study(study: Study, cache: TensorCache | None, load: Load = build_model, progress: Progress = silent) -> Result:
    result = Result(study)
    for _ in stream_cells(result, cache, load, progress):
        pass
    return result


def stream_cells(result: Result, cache: TensorCache | None, load: Load, progress: Progress = silent) -> Iterator[Cell]:
    """Fills an empty result. A model that fails is noted and the others go on; if all fail, that is an InputError."""
    study, question = result.study, result.study.question
    explainers: Iterator[Explainer] | list[Explainer] = _explainers(result, cache, load)
    if question.layers or question.classes:
        explainers = list(explainers)
        if not result.failures:  # a model that failed may be the one that has the name
            check_names(question, explainers)
    built_here = {recipe.name for recipe in study.recipes if not recipe.live}
    chooser = ClassChooser(question.classes, result.notices)
    for explainer in explainers:
        name = explainer.model.name
        with _noting_failure(result, name):
            layers = chosen_layers(question, explainer.structure)
            classes = chooser.classes(name, explainer.labels)
            for cell in explainer.cells(layers, question.methods, classes, question.seed, progress):
                if name not in result.runs:
                    result.runs[name] = _run_of(explainer, hashed=cache is not None or name in built_here)
                result.cells.append(cell)
                yield cell
            chooser.follow(name, explainer.labels, explainer.prediction.top_class)
            if question.layers and not explainer.structure.matching(question.layers):
                result.notices.append(f"{name} has none of the chosen layers, so it shows its stages.")
            result.notices += _model_notices(explainer, [cell for cell in result.cells if cell.model == name])
    if not result.cells:
        raise every_model_failed(result.failures)


def every_model_failed(failures: dict[str, str]) -> InputError:
    if len(set(failures.values())) == 1:
        return InputError(next(iter(failures.values())))
    return InputError("\n".join(f"{name}: {why}" for name, why in failures.items()))


def _explainers(result: Result, cache: TensorCache | None, load: Load) -> Iterator[Explainer]:
    study = result.study
    for recipe in study.recipes:
        with _noting_failure(result, recipe.name):
            model = load(study.question.applied_to(recipe))
            explainer = Explainer(model, model.prepare(study.photo), study.question.score, cache)
            explainer.labels  # noqa: B018  (surveys the model, so that a failure is noted here)
        if recipe.name not in result.failures:
            yield explainer


@contextmanager
def _noting_failure(result: Result, model_name: str) -> Iterator[None]:
    try:
        with users_traceback(f"Running {model_name}"):
            yield
    except InputError as error:
        result.failures[model_name] = describe(error)
        result.cells[:] = [cell for cell in result.cells if cell.model != model_name]
        result.runs.pop(model_name, None)


def check_names(question: Question, explainers: Sequence[Explainer]) -> None:
    """Each layer and class must be one that some model has."""
    check_layer_names(question.layers, [explainer.structure for explainer in explainers])
    for wanted in question.classes:
        found = [_class_in(explainer.labels, wanted) for explainer in explainers]
        if isinstance(found[0], InputError) and all(isinstance(one, InputError) for one in found):
            raise found[0]


def _class_in(labels: Labels, wanted: int | str) -> int | InputError | None:
    try:
        return None if wanted == OWN_TOP else labels.index(wanted)
    except InputError as error:
        return error


def check_layer_names(names: Sequence[str], structures: Sequence[ModelStructure]) -> None:
    for name in names:
        if any(structure.matching([name]) for structure in structures):
            continue
        known = [layer.name for structure in structures for layer in structure.layers]
        if any(name in structure.flat for structure in structures):
            stages = listed(structures[0].stages)
            raise InputError(f"The output of {name!r} is not laid out over the image, so it has no map. Try {stages}.")
        hint = suggestion(name, known) or f" The stages are {listed(structures[0].stages)}."
        raise InputError(f"No model has a layer {name!r}.{hint}")


def chosen_layers(question: Question, structure: ModelStructure) -> list[str]:
    return structure.matching(question.layers) or list(structure.stages)


@dataclass
class ClassChooser:
    """Picks each model's classes for one image. The first model that works leads."""

    wanted: tuple[int | str, ...]
    notices: list[str]
    lead: tuple[str, Labels, int] | None = None  # its name, labels and top class

    def follow(self, model_name: str, labels: Labels, top_class: int) -> None:
        self.lead = self.lead or (model_name, labels, top_class)

    def classes(self, model_name: str, labels: Labels) -> list[int | None]:
        """None stands for the model's own top class."""
        found = {wanted: _class_in(labels, wanted) for wanted in self.wanted}
        classes = [None if isinstance(one, InputError) else one for one in found.values()]
        if lacking := [
            str(wanted).removeprefix("label:") for wanted, one in found.items() if isinstance(one, InputError)
        ]:
            self.notices.append(
                f"{model_name} has no class {listed(lacking)}, so it explains its own top class instead."
            )
        if self.lead is None:
            return classes or [None]
        first, first_labels, top_class = self.lead
        shared = labels.names == first_labels.names
        if self.wanted:
            if (
                not shared
                and not lacking
                and any(str(wanted).removeprefix("index:").isdecimal() for wanted in self.wanted)
            ):
                self.notices.append(f"{model_name} and {first} have different classes: one index means two things.")
        elif shared:
            classes = [top_class]
        elif labels.source and first_labels.names[top_class] in labels.names:
            classes = [labels.names.index(first_labels.names[top_class])]
        else:
            self.notices.append(
                f"{model_name} does not share the classes of {first}, so it explains its own top class."
            )
        if shared and not labels.source and classes != [None]:
            self.notices.append(
                f"{model_name} and {first} have no labels, so their classes are matched by index alone."
            )
        return classes or [None]


def _run_of(explainer: Explainer, hashed: bool) -> ModelRun:
    record = record_of(explainer, hashed)
    return ModelRun(record.name, explainer.input, explainer.structure, explainer.labels, explainer.prediction, record)


def _model_notices(explainer: Explainer, cells: list[Cell]) -> Iterator[str]:
    name = explainer.model.name
    if explainer.model.loaded.varies:
        yield f"{name} answers differently on each pass, even in eval mode. Its maps will not repeat: diagnose it."
    elif explainer.model.loaded.varies is not None and explainer.input.frame is None and not explainer.repeats:
        yield f"The preprocess of {name} is random, so its maps will not repeat: diagnose it."
    if explainer.structure.parallel:
        branches = listed(explainer.structure.stages)
        yield f"{name} has parallel branches ({branches}). A map shows only its own branch's part."
    if explainer.structure.from_probabilities:
        yield f"{name} returns probabilities with no logits behind them, so the score is the log-probability."
    deepest = [cell for cell in cells if cell.depth == 0 and cell.class_slot == 0 and not cell.note]
    alike = [cell for cell in deepest if cell.method in ("gradcam", "xgradcam", "hirescam")]
    if len(alike) > 1 and all(relative_gap(a.map, b.map) < 1e-4 for a, b in itertools.pairwise(alike)):
        methods = listed(METHODS[cell.method].title for cell in alike)
        yield f"{methods} are equal at {name}'s {alike[0].layer}, as they must be just before global average pooling."
