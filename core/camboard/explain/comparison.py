"""Running a study: each model in turn explains the images, and a model that fails leaves the others standing."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from camboard.errors import InputError, describe
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser, check_names
from camboard.explain.explainer import Explainer
from camboard.explain.layers import layer_notices
from camboard.explain.model_cells import check_has_a_place, explain_images, output_notices, traced_explainer
from camboard.explain.provenance import record_of
from camboard.explain.result import ModelRun, Result, eval_mode_notice
from camboard.explain.study import Study
from camboard.methods import METHODS
from camboard.models.model import Model
from camboard.models.names import said_once
from camboard.models.recipe import Recipe
from camboard.models.tracing.structure import StructureChanged
from camboard.options import option
from camboard.util.arrays import relative_gap
from camboard.util.cache import TensorCache
from camboard.util.progress import Progress, part_of, silent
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
    hashed: bool = True,
) -> Result:
    """Makes all the cells of a study. A model that fails is listed in the result; if all fail, raises InputError."""
    result, questions = Result(study), study.questions
    question, names = questions[0], [recipe.name for recipe in study.recipes]
    # Models are loaded one by one, so that the first cells show early, unless there are names to check first.
    explainers: Iterable[Explainer] = _explainers(result, cache, load)
    if question.layers or question.asked or question.region:
        explainers = list(explainers)
        if not result.failures:  # a model that failed may be the one that has the name
            for distinct in dict.fromkeys(questions):
                check_names(distinct, explainers)
    choosers = [TargetChooser(own, result.notices) for own in questions]
    for first_try in explainers:
        at = names.index(name := first_try.model.name)
        recipe, step = study.recipes[at], part_of(progress, at / len(names), (at + 1) / len(names))
        with _noting_failure(result, name):
            used: dict[Explainer, None] = {}
            for explainer, cell in _model_cells(first_try, study, choosers, step):
                if explainer not in used:
                    used[explainer] = None
                    result.model_runs.append(_run_of(explainer, next(iter(used)), recipe, hashed or not recipe.live))
                result.cells.append(cell)
                if on_cell:
                    on_cell(result)
            result.notices += _model_notices(
                list(used), [cell for cell in result.cells if cell.model == name], cache is not None
            )
            if not recipe.live and first_try.model.left_in_training_mode:
                result.notices.append(eval_mode_notice(name))
    if not result.cells:
        raise every_model_failed(result.failures)
    result.notices += layer_notices(question, {name: run.structure for name, run in result.runs.items()})
    result.notices += filter(None, (METHODS[cell.method].shows for cell in result.cells if not cell.note))
    result.notices[:] = said_once(result.notices, study.recipes)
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
            explainer = traced_explainer(load(recipe).serving(study.questions[0].needs), study.photos[0], cache)
            check_has_a_place(explainer)
        if recipe.name not in result.failures:
            yield explainer


def _model_cells(
    first: Explainer, study: Study, choosers: Sequence[TargetChooser], progress: Progress
) -> Iterator[tuple[Explainer, Cell]]:
    """One model's cells for all photos. A live model may have changed since it was traced, and is then traced again."""
    explainers = [first]
    for photo in study.photos[1:]:
        with users_traceback(f"Preprocessing {photo.name} for {first.model.name}"):
            explainers.append(first.of_another(first.model.prepare(photo)))
    cells = explain_images(explainers, choosers, study.question, progress)
    try:
        first_cell = next(cells)
    except StructureChanged:
        explainers = [explainer.of_another(explainer.input) for explainer in explainers]
        cells = explain_images(explainers, choosers, study.question, progress)
        first_cell = next(cells)
    for at, cell in itertools.chain([first_cell], cells):
        yield explainers[at], cell


@contextmanager
def _noting_failure(result: Result, model_name: str) -> Iterator[None]:
    """Turns an error into one of the result's failures, and takes back the cells that the model had made."""
    try:
        with users_traceback(f"Running {model_name}"):
            yield
    except InputError as error:
        result.failures[model_name] = describe(error)
        result.cells[:] = [cell for cell in result.cells if cell.model != model_name]
        result.model_runs[:] = [run for run in result.model_runs if run.name != model_name]


def _run_of(explainer: Explainer, first: Explainer, recipe: Recipe, hashed: bool) -> ModelRun:
    """`first` is the explainer of the first image, which is asked for what holds for all."""
    record = record_of(recipe, explainer.model, explainer.input, explainer.labels, hashed)
    found = explainer.input, explainer.structure, explainer.labels, explainer.prediction
    guesses, training = explainer.guesses_classes, explainer.model.left_in_training_mode
    return ModelRun(record.name, *found, record, guesses, first.untrained_head, training)


def _model_notices(explainers: Sequence[Explainer], cells: list[Cell], cached: bool) -> Iterator[str]:
    """What a reader must know about this model to read its cells rightly. There is an explainer per image.

    A preprocess is run again to see whether it is random only if `cached`: no cache means the least work.
    """
    explainer = explainers[0]
    name, varies = explainer.model.name, explainer.model.known_to_vary
    yield from (caveat for each in explainers for caveat in each.input.caveats(name))
    if varies:
        yield f"{name} answers differently on each pass, even in eval mode. Its maps will not repeat: diagnose it."
    elif cached and explainer.input.frame is None and not explainer.repeats():
        yield f"The preprocess of {name} is random, so its maps will not repeat: diagnose it."
    if warped := list(dict.fromkeys(cell.layer for cell in cells if cell.seen)):
        yield (
            f"{name} crops, warps or mixes the image inside. So its maps at {listed(warped)} are drawn on what the "
            "network saw there, and not on the photo."
        )
    yield from output_notices(explainer)
    if explainer.model.goes_by_labels(explainer.structure) and not explainer.guesses_classes:
        yield (
            f"The labels of {explainer.model.name} are taken for classes. If its outputs are values, the percentages "
            f"mean nothing: give {option('task', 'regression')}."
        )
    yield from (f"{name} on {cell.image}, for “{cell.label}”: {cell.caveat}" for cell in cells if cell.caveat)
    deepest = [c for c in cells if c.input is explainer.input and (c.depth, c.class_slot, c.note) == (0, 0, None)]
    alike = [cell for cell in deepest if cell.method in ("gradcam", "xgradcam", "hirescam")]
    if len(alike) > 1 and all(relative_gap(a.map, b.map) < _EQUAL_GAP for a, b in itertools.pairwise(alike)):
        methods = listed(METHODS[cell.method].title for cell in alike)
        yield f"{methods} are equal at {name}'s {alike[0].layer}, as they must be just before global average pooling."
