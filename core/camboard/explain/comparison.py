"""Running a study: each model in turn explains the image, and a model that fails leaves the others standing."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from camboard.errors import InputError, describe
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser, check_names
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images, output_notices, traced_explainer
from camboard.explain.provenance import record_of
from camboard.explain.result import ModelRun, Result
from camboard.explain.study import Question, Study
from camboard.methods import METHODS
from camboard.models.model import Model
from camboard.models.recipe import Recipe
from camboard.models.tracing.structure import StructureChanged
from camboard.util.arrays import relative_gap
from camboard.util.cache import TensorCache
from camboard.util.progress import Progress, silent
from camboard.util.text import listed
from camboard.util.user_code import users_traceback

# Gives a recipe's model: `Recipe.build` builds it anew, and `ModelPool.load` keeps it for next time.
Load = Callable[[Recipe], Model]
# Is called with the result so far whenever a cell has been added to it.
OnCell = Callable[[Result], None]

_EQUAL_GAP = 1e-4  # the relative gap below which two methods' maps count as equal


def run_study(
    study: Study,
    cache: TensorCache | None,
    load: Load = Recipe.build,
    progress: Progress = silent,
    on_cell: OnCell | None = None,
) -> Result:
    """Makes all the cells of a study. A model that fails is listed in the result; if all fail, raises InputError."""
    result, question = Result(study), study.question
    # Models are loaded one by one, so that the first cells show early, unless there are names to check first.
    explainers: Iterable[Explainer] = _explainers(result, cache, load)
    if question.layers or question.asked or question.region:
        explainers = list(explainers)
        if not result.failures:  # a model that failed may be the one that has the name
            check_names(question, explainers)
    built_here = {recipe.name for recipe in study.recipes if not recipe.live}
    chooser = TargetChooser(question, result.notices)
    for first_try in explainers:
        name = first_try.model.name
        with _noting_failure(result, name):
            for explainer, cell in _model_cells(first_try, chooser, question, cache, progress):
                if name not in result.runs:
                    result.runs[name] = _run_of(explainer, hashed=cache is not None or name in built_here)
                result.cells.append(cell)
                if on_cell:
                    on_cell(result)
            result.notices += _model_notices(explainer, question, [c for c in result.cells if c.model == name])
    if not result.cells:
        raise every_model_failed(result.failures)
    return result


def every_model_failed(failures: dict[str, str]) -> InputError:
    """The error for when no model works. It gives each model's reason, or the one reason that they share."""
    if len(set(failures.values())) == 1:
        return InputError(next(iter(failures.values())))
    return InputError("\n".join(f"{name}: {why}" for name, why in failures.items()))


def _explainers(result: Result, cache: TensorCache | None, load: Load) -> Iterator[Explainer]:
    """Loads and traces each model in turn. One that fails is noted in the result and passed over."""
    study = result.study
    for recipe in study.recipes:
        with _noting_failure(result, recipe.name):
            explainer = traced_explainer(load(study.question.applied_to(recipe)), study.photo, cache)
        if recipe.name not in result.failures:
            yield explainer


def _model_cells(
    explainer: Explainer, chooser: TargetChooser, question: Question, cache: TensorCache | None, progress: Progress
) -> Iterator[tuple[Explainer, Cell]]:
    """One model's cells. A live model may have been changed since it was last traced, and is then traced again."""
    cells = explain_images([explainer], [chooser], question, progress)
    try:
        first = next(cells)
    except StructureChanged:
        explainer = Explainer(explainer.model, explainer.input, cache)
        cells = explain_images([explainer], [chooser], question, progress)
        first = next(cells)
    for _, cell in itertools.chain([first], cells):
        yield explainer, cell


@contextmanager
def _noting_failure(result: Result, model_name: str) -> Iterator[None]:
    """Turns an error into one of the result's failures, and takes back the cells that the model had made."""
    try:
        with users_traceback(f"Running {model_name}"):
            yield
    except InputError as error:
        result.failures[model_name] = describe(error)
        result.cells[:] = [cell for cell in result.cells if cell.model != model_name]
        result.runs.pop(model_name, None)


def _run_of(explainer: Explainer, hashed: bool) -> ModelRun:
    record = record_of(explainer.model, explainer.input, explainer.labels, hashed)
    return ModelRun(record.name, explainer.input, explainer.structure, explainer.labels, explainer.prediction, record)


def _model_notices(explainer: Explainer, question: Question, cells: list[Cell]) -> Iterator[str]:
    """What a reader must know about this model to read its cells rightly."""
    name, structure, varies = explainer.model.name, explainer.structure, explainer.model.known_to_vary
    yield from explainer.input.caveats(name)
    if question.layers and not structure.matching(question.layers):
        yield f"{name} has none of the chosen layers, so it shows its stages."
    if varies:
        yield f"{name} answers differently on each pass, even in eval mode. Its maps will not repeat: diagnose it."
    elif varies is not None and explainer.input.frame is None and not explainer.repeats():
        yield f"The preprocess of {name} is random, so its maps will not repeat: diagnose it."
    if structure.parallel:
        yield f"{name} has parallel branches ({listed(structure.stages)}). A map shows only its own branch's part."
    yield from output_notices(explainer)
    deepest = [cell for cell in cells if cell.depth == 0 and cell.class_slot == 0 and not cell.note]
    alike = [cell for cell in deepest if cell.method in ("gradcam", "xgradcam", "hirescam")]
    if len(alike) > 1 and all(relative_gap(a.map, b.map) < _EQUAL_GAP for a, b in itertools.pairwise(alike)):
        methods = listed(METHODS[cell.method].title for cell in alike)
        yield f"{methods} are equal at {name}'s {alike[0].layer}, as they must be just before global average pooling."
