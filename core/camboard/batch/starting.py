"""What a batch or a recording does before it stores anything: it tries its models out, and describes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from camboard.batch.image_set import ImageSet, Scan
from camboard.batch.schema import BatchSettings
from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.explain.choices import TargetChooser, check_names
from camboard.explain.comparison import Load, every_model_failed
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import check_has_a_place, traced_explainer
from camboard.explain.study import OWN_LABEL, Question
from camboard.models.loading.entries import ModelEntry
from camboard.models.recipe import Recipe
from camboard.options import option
from camboard.util.text import listed
from camboard.util.user_code import users_traceback


def try_out(
    recipes: Sequence[Recipe], images: ImageSet, scan: Scan, question: Question, load: Load, failures: dict[str, str]
) -> dict[Recipe, Explainer]:
    """Tries each model on one photo, and gives those that work. The others are added to `failures`.

    Mistakes must show before anything is stored. A model whose runs vary fails too, since its rows would mean nothing.
    """
    explainers, photo = {}, _first_photo(images, scan)
    for recipe in recipes:
        try:
            with users_traceback(f"Running {recipe.name}"):
                explainer = traced_explainer(load(recipe).serving(question.needs), photo)
                if explainer.task == "embedding":
                    TargetChooser(question, []).targets(explainer)  # it fails if there is nothing to be like
                check_has_a_place(explainer)
                if not explainer.repeats():
                    raise InputError(
                        f"{recipe.name} answers differently on each run, as it would with a random transform or with "
                        "dropout that is always on. Diagnose it first, to learn the cause."
                    )
            explainers[recipe] = explainer
        except InputError as error:
            failures[recipe.name] = str(error)
    if not explainers:
        raise every_model_failed(failures)
    named = tuple(one for one in question.classes if one != OWN_LABEL)
    check_names(replace(question, classes=named), list(explainers.values()))
    if OWN_LABEL in question.classes:
        _check_labels(images, scan, explainers.values())
    return explainers


def settings_of(
    images: ImageSet, working: Mapping[Recipe, Explainer], question: Question, **more: Any
) -> BatchSettings:
    """The settings of a batch with the models that `try_out` gave. `more` are its other fields."""
    explainers = working.values()
    return BatchSettings(
        folder=images.name,
        models=list(map(ModelEntry.of, working)),
        weights=[one.model.weights_digest for one in explainers],
        preprocessing=[str(one.input.preprocess) for one in explainers],
        question=question,
        code=[one.model.code_digest for one in explainers],
        series={name: [one.name for one in working if one.series == name] for one in working if (name := one.series)},
        classes=[listed(one.labels.titles or one.labels.names, 6) for one in explainers],
        assumed=[one.model.name for one in explainers if one.input.preprocess.is_assumed],
        **more,
    )


def _check_labels(images: ImageSet, scan: Scan, explainers: Iterable[Explainer]) -> None:
    """Raises InputError if each image's own label is to be explained, and a model knows none of the labels."""
    by_folder = images.folder and not scan.groups
    one_each = {name.rpartition("/")[0] if by_folder else name: name for name in scan.stamps}
    unknown, seen = list(explainers), dict[str | None, None]()
    for item in images.read(list(one_each.values()), {}):
        seen[item.label.name] = None
        if not (unknown := [one for one in unknown if item.label.index_in(one.labels) is None]):
            return
    labels = f"The labels are {listed(filter(None, seen))}" if any(seen) else "The images lie in no subfolders"
    raise InputError(
        f"No image's label is a class of {unknown[0].model.name}. {labels}, and its classes are "
        f"{unknown[0].labels.summary}. Name the subfolders after the classes, or give {option('labels')}."
    )


def _first_photo(images: ImageSet, scan: Scan) -> Photo:
    """The first image that can be read, on which the models are tried out."""
    skipped = dict(scan.left_out)
    for item in images.read(scan.stamps, skipped):
        try:
            return item.photo()
        except InputError as error:
            skipped[item.name] = str(error)
    raise InputError(f"None of the {len(scan.stamps)} images can be read. {next(reversed(skipped.values()), '')}")
