"""Repairs a model that relies on a shortcut, by refitting its last layer on images and their edited twins.

Each image has one twin with the shortcut and one without, which are made alike in every class. The proof
is cross-validated: each image is judged by a refit that saw neither it nor its twins.
"""

import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from camboard.batch.rows import stored_map
from camboard.batch.shortcuts.refit import STIFFNESSES, Twins, logits_of, refitted, stand_ins
from camboard.batch.shortcuts.results import GroupScore, Repair, RepairedMap, TriedSuspect
from camboard.batch.shortcuts.sample import LEAST_IMAGES, Answers, Example, with_pixels
from camboard.batch.shortcuts.search import Searched, search_shortcuts
from camboard.batch.shortcuts.suspects import Suspect, has_background
from camboard.batch.shortcuts.trial import picture
from camboard.batch.workers import Workers
from camboard.data.input_values import InputValues
from camboard.errors import InputError
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images
from camboard.explain.study import LAST, OWN_TOP, Question
from camboard.models.model import Model
from camboard.options import option
from camboard.util.arrays import Array, digest
from camboard.util.progress import silent

_FOLDS, _MOST_SHORTCUTS, _SHOWN = 5, 4, 2
LEAST_RIGHT, _AMPLY_RIGHT = 0.75, 0.85  # in the worst group of images
_MOST_LOSS = 0.05  # of the accuracy on images without a shortcut
_MOST_TAKEN = 0.05  # of the stand-ins for the classes without images
_GIVE_ALL = "Try it on a folder with all of its classes. Failing that, it needs training again."
_TRAIN_AGAIN = "Its other layers have learnt too little besides the shortcut, so it needs training again."


class _Row(NamedTuple):
    """One image of the sample, as it is or as a twin."""

    at: int
    edit: int | None  # the shortcut that is added or taken out
    shortcuts: frozenset[int]  # those that it then has


def repair_model(searched: Searched, workers: Workers, at: int, held_out: set[str], out: Path) -> Repair:
    """Repairs the model at this place, and writes its weights to `out` if the proof holds.

    The `held_out` images are only judged, unless too few others are left to fit on.
    """
    model, name, search, sample = workers.models[at], workers.names[at], searched.search, searched.sample
    tried = [one for one, whose in search.proved if whose == name][:_MOST_SHORTCUTS]
    suspects, answers = [searched.suspects[search.suspects.index(one)] for one in tried], searched.answers[at]
    try:
        head = model.linear_head(_checked_values(model, sample, answers))
    except InputError as error:
        return Repair(model=name, why_not=str(error))
    rows = list(_rows(sample, suspects, answers))

    twins_of = lru_cache(1)(lambda at, number: suspects[number].twins(sample, at))

    def pixels(row: _Row) -> Array:
        twin = None if row.edit is None else twins_of(row.at, row.edit)[row.edit not in row.shortcuts]
        return sample[row.at].pixels if twin is None else twin

    def inputs() -> Iterator[InputValues]:
        for done, row in enumerate(rows):
            workers.progress(f"Repairing {name}", done / len(rows))
            yield model.prepare(with_pixels(sample[row.at], pixels(row))).values

    first = {row.at: number for number, row in enumerate(rows) if row.edit is None}
    twins = Twins(
        head.features(inputs()),
        np.array([answers.classes[sample[row.at].group] for row in rows]),
        np.array([first[row.at] for row in rows]),
    )
    may_fit = np.array([sample[row.at].name not in held_out for row in rows])
    if min(len(set(twins.originals[may_fit & (twins.classes == one)])) for one in set(twins.classes)) < LEAST_IMAGES:
        may_fit[:] = True
    before = logits_of(twins.features, head.matrix, head.bias).argmax(1)
    after, folds = before.copy(), np.array([row.at % _FOLDS for row in rows])
    others = stand_ins(head.matrix, head.bias, twins, seed=0)
    lacking = max(2, len(head.matrix)) - len(set(twins.classes))
    # Classes without images are safest with the smallest change that works.
    for stiffness in STIFFNESSES if lacking else STIFFNESSES[-1:]:
        fit = partial(refitted, head.matrix, head.bias, twins, others=others, stiffness=stiffness)
        for fold in range(_FOLDS):
            after[folds == fold] = logits_of(twins.features[folds == fold], *fit(may_fit & (folds != fold))).argmax(1)
        scores = list(_scores(sample, rows, tried, before == twins.classes, after == twins.classes))
        if min(one.after / one.images for one in scores) >= _AMPLY_RIGHT:
            break
    untested = [f"“{one.group}” without {one.where}" for one in suspects if not one.can_be_covered]
    found = Repair(model=name, scores=scores, lacking=lacking, untested=untested)
    if why_not := _failure(scores):
        return found.model_copy(update={"why_not": f"{why_not} {_GIVE_ALL if lacking else _TRAIN_AGAIN}"})
    fitted = fit(may_fit)
    unseen = stand_ins(head.matrix, head.bias, twins, seed=1)
    if lacking and np.isin(logits_of(unseen, *fitted).argmax(1), twins.classes).sum() >= _MOST_TAKEN * len(unseen):
        why_not = f"A refit may take answers from the classes that were not among the images. {_GIVE_ALL}"
        return found.model_copy(update={"why_not": why_not})
    weights = head.replaced(*fitted)
    repaired = model.under(weights)
    alone = replace(workers, recipes=[workers.recipes[at]], models=[repaired], scheduler=None, progress=silent)
    again = search_shortcuts(sample, search.labels, alone, workers.progress, searched.suspects).search
    if left := again.answered({one.key: one.nature for one in search.suspects}).proved:
        why_not = f"After the refit, the search still proves that it relies on {left[0][0].what}. Train it again."
        return found.model_copy(update={"why_not": why_not})
    mended = np.flatnonzero(
        (after == twins.classes) & (before != twins.classes) & [bool(row.shortcuts) for row in rows]
    )
    shown = [(sample[rows[one].at], pixels(rows[one])) for one in mended[:: -(-len(mended) // _SHOWN) or 1]]
    # The name has the weights' digest, so that no file is ever replaced by another.
    stem = f"repaired-{re.sub(r'[^A-Za-z0-9]+', '-', name)[-40:].strip('-')}-{digest(*weights.weights.values())[:8]}"
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        file = (written := head.save(weights, Path(scratch) / stem)).replace(out / written.name)
    return found.model_copy(update={"file": file.name, "maps": [_maps((model, repaired), *one) for one in shown]})


def _checked_values(model: Model, sample: Sequence[Example], answers: Answers) -> InputValues:
    """An input of the model. Raises InputError if it is not known what the right answers are."""
    values = model.prepare(sample[0].photo).values
    if not model.predict(values).is_exclusive:
        raise InputError("It may give several labels to an image, and the folder gives only one.")
    if any(one.label.name is None for one in sample) or len({one.label.name for one in sample}) < 2:
        raise InputError("A repair needs each image's true class. Put the images in a subfolder for each class.")
    if len(set(answers.classes.values())) < max(2, len(answers.classes)):
        raise InputError(f"It is not known which of its classes each folder is. Give {option('labels')}.")
    return values


def _rows(sample: Sequence[Example], suspects: Sequence[Suspect], answers: Answers) -> Iterator[_Row]:
    """Each image whose class the model has, and then its twins."""
    for at, one in ((at, one) for at, one in enumerate(sample) if one.group in answers.classes):
        own = frozenset(number for number, suspect in enumerate(suspects) if at in suspect.mark.places)
        yield _Row(at, None, own)
        for number, suspect in enumerate(suspects):
            if suspect.kind != "background" or has_background(one):
                yield _Row(at, number, own | {number})
                if suspect.can_be_covered or number not in own:
                    yield _Row(at, number, own - {number})


def _scores(
    sample: Sequence[Example], rows: Sequence[_Row], tried: Sequence[TriedSuspect], before: Array, after: Array
) -> Iterator[GroupScore]:
    """For each shortcut, how many rows are right in its class and in the others, with it and without.

    Only twins count. In the folder's own images, whether they were edited would give the class away.
    """
    labels = np.array([sample[row.at].group for row in rows])
    for (number, suspect), is_own, has_it in itertools.product(enumerate(tried), (True, False), (True, False)):
        own = ((labels == suspect.label) == is_own) & [
            row.edit == number and (number in row.shortcuts) == has_it for row in rows
        ]
        if own.sum() >= LEAST_IMAGES // 2:
            whose = f"“{labels[own][0]}”" if len(set(labels[own])) == 1 else "the other classes"
            group = f"{whose} {'with' if has_it else 'without'} {suspect.what}"
            yield GroupScore(
                group=group, has_shortcut=has_it, images=own.sum(), before=before[own].sum(), after=after[own].sum()
            )


def _failure(scores: Sequence[GroupScore]) -> str | None:
    """Why these scores prove no repair, if they do not."""
    worst = min(scores, key=lambda one: one.after / one.images)
    if worst.after < LEAST_RIGHT * worst.images:
        images = f"{worst.after} of {worst.images} images of {worst.group}"
        return f"After a refit it is right on only {images}."
    plain = [one for one in scores if not one.has_shortcut]
    if (lost := sum(one.before - one.after for one in plain)) > max(2, _MOST_LOSS * sum(one.images for one in plain)):
        return f"A refit gets {lost} more of the images without the shortcut wrong."
    return None


def _maps(models: Sequence[Model], example: Example, pixels: Array) -> RepairedMap:
    """Each model's answer for an image, and its map of that answer."""
    maps, answers, question = [], [], Question((LAST,), classes=(OWN_TOP,))
    for model in models:
        explainer = Explainer(model, model.prepare(with_pixels(example, pixels)))
        [(_, cell), *_] = explain_images([explainer], [TargetChooser(question, [])], question)
        values = stored_map(cell)
        maps.append([] if values is None else np.nan_to_num(values).round(3).tolist())
        answers.append(cell.label)
    photo = picture(pixels, [f"Truly “{example.group}”", example.name])
    return RepairedMap(photo=photo, before=maps[0], after=maps[1], answers=(answers[0], answers[1]))
