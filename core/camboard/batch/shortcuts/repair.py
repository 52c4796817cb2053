"""Repairs a model that relies on a shortcut, by refitting its last layer on images and their edited twins.

Each image has one twin with the shortcut and one without, which are made alike in every class. The proof
is cross-validated: each image is judged by a refit that saw neither it nor its twins.
"""

import contextlib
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
from camboard.batch.shortcuts.refit import STIFFNESSES, Twins, folds_of, logits_of, refitted, stand_ins
from camboard.batch.shortcuts.results import GroupScore, Repair, RepairedMap
from camboard.batch.shortcuts.sample import LEAST_IMAGES, Answers, Example, with_pixels
from camboard.batch.shortcuts.search import Searched, search_shortcuts
from camboard.batch.shortcuts.suspects import LOOKS, Suspect, has_background
from camboard.batch.shortcuts.trial import picture
from camboard.batch.workers import Workers
from camboard.data.input_values import InputValues
from camboard.errors import InputError
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.model_cells import explain_images
from camboard.explain.study import LAST, OWN_TOP, Question
from camboard.models.interventions import OtherWeights
from camboard.models.loading.patching import copy_with_arrays
from camboard.models.model import Model
from camboard.models.recipe import Recipe
from camboard.options import option
from camboard.util.arrays import Array, digest, relative_gap
from camboard.util.progress import Progress

_FOLDS, _MOST_SHORTCUTS, _ROUNDS, _SHOWN = 5, 6, 3, 2
_LEAST_RIGHT, _AMPLY_RIGHT = 0.75, 0.85  # in the worst group of images
_MOST_LOSS = 0.05  # of the accuracy on images without a shortcut
_ROUNDING = 1e-3  # of weights that a file keeps in half precision
_MOST_TAKEN = 0.05  # of the stand-ins for the classes without images
_GIVE_ALL = "Try it on a folder with all of its classes. Failing that, it needs training again."
_TRAIN_AGAIN = (
    "These images may be too few to refit on, or its other layers may have learnt little besides the shortcut. "
    "Unless more images help, it needs training again."
)


class _Row(NamedTuple):
    """One image of the sample, as it is or as a twin."""

    at: int
    edit: int | None  # the shortcut that is added or taken out
    shortcuts: frozenset[int]  # those that it then has


class _Outcome(NamedTuple):
    """What a refit gives."""

    weights: tuple[Array, Array | None]  # the matrix and the bias
    scores: list[GroupScore]
    takes_from_others: bool  # whether it takes answers from the stand-ins for the classes without images
    mended: list[_Row]  # those with a shortcut that were wrong and are now right


class _Refit:
    """One model's last layer, and what it makes of the sample and its twins."""

    def __init__(self, model: Model, sample: Sequence[Example], answers: Answers, suspects: Sequence[Suspect]) -> None:
        """Raises InputError for a model that cannot be refitted."""
        self.model, self._sample, self._answers, self.suspects = model, sample, answers, suspects
        self.head = model.linear_head(_checked_values(model, sample, answers))
        self._rows = list(_rows(sample, suspects, answers))
        self._twins_of = lru_cache(1)(lambda at, number: suspects[number].twins(sample, at))
        self.lacking = max(2, len(self.head.matrix)) - len(answers.classes)  # the classes without images

    def run(self, progress: Progress) -> Twins:
        """Runs the model on every row."""

        def inputs() -> Iterator[InputValues]:
            for done, row in enumerate(self._rows):
                progress(f"Repairing {self.model.name}", done / len(self._rows))
                yield self.model.prepare(with_pixels(self._sample[row.at], self._pixels(row))).values

        first = {row.at: number for number, row in enumerate(self._rows) if row.edit is None}
        classes = [self._answers.classes[self._sample[row.at].group] for row in self._rows]
        return Twins(self.head.features(inputs()), np.array(classes), np.array([first[row.at] for row in self._rows]))

    def cross_validated(self, twins: Twins, held_out: set[str]) -> _Outcome:
        """Refits the layer. The `held_out` images are only judged, unless too few others are left to fit on."""
        old, classes = (self.head.matrix, self.head.bias), twins.classes
        may_fit = np.array([self._sample[row.at].name not in held_out for row in self._rows])
        may_fit |= min(len(set(twins.originals[may_fit & (classes == one)])) for one in set(classes)) < LEAST_IMAGES
        before, others = logits_of(twins.features, *old).argmax(1) == classes, stand_ins(*old, twins, seed=0)
        after, folds = before.copy(), folds_of(twins, _FOLDS)
        # Classes without images are safest with the smallest change that works.
        for stiffness in STIFFNESSES if self.lacking else STIFFNESSES[-1:]:
            fit = partial(refitted, *old, twins, others=others, stiffness=stiffness)
            for is_judged in (folds == fold for fold in set(folds)):
                logits = logits_of(twins.features[is_judged], *fit(may_fit & ~is_judged))
                after[is_judged] = logits.argmax(1) == classes[is_judged]
            scores = list(_scores(self._sample, self._rows, self.suspects, before, after))
            if min(one.after / one.images for one in scores) >= _AMPLY_RIGHT:
                break
        new, unseen = fit(may_fit), stand_ins(*old, twins, seed=1)
        taken = np.isin(logits_of(unseen, *new).argmax(1), classes).sum()
        mended = [
            row for row, is_mended in zip(self._rows, after & ~before, strict=True) if is_mended and row.shortcuts
        ]
        return _Outcome(new, scores, bool(self.lacking and taken >= _MOST_TAKEN * len(unseen)), mended)

    def maps(self, repaired: Model, rows: Sequence[_Row]) -> list[RepairedMap]:
        """The maps before and after, for a few of these rows."""
        shown = rows[:: max(1, len(rows) // _SHOWN)][:_SHOWN]
        return [_maps((self.model, repaired), self._sample[row.at], self._pixels(row)) for row in shown]

    def _pixels(self, row: _Row) -> Array:
        twin = None if row.edit is None else self._twins_of(row.at, row.edit)[row.edit not in row.shortcuts]
        return self._sample[row.at].pixels if twin is None else twin


def repair_model(searched: Searched, workers: Workers, at: int, held_out: set[str], out: Path) -> Repair:
    """Repairs the model at this place, and writes its weights to `out` if the proof holds.

    A model that is rid of one shortcut may turn to another. That is then taken out too, in a new refit.
    """
    model, name, search = workers.models[at], workers.names[at], searched.search
    suspects, natures = searched.relied_on(name, "foreign"), {one.key: one.nature for one in search.suspects}
    first, presumed = len(suspects), search.shortcut_keys
    for _ in range(_ROUNDS):
        try:
            refit = _Refit(model, searched.sample, searched.answers[at], suspects[:_MOST_SHORTCUTS])
        except InputError as error:
            return Repair(model=name, why_not=str(error))
        outcome = refit.cross_validated(refit.run(workers.progress), held_out)
        untested = [f"“{one.group}” without {one.where}" for one in refit.suspects if not one.can_be_covered]
        found = partial(Repair, model=name, scores=outcome.scores, lacking=refit.lacking, untested=untested)
        found = partial(found, presumed=presumed, turned_to=[one.title for one in refit.suspects[first:]])
        if why_not := _failure(outcome):
            return found(why_not=f"{why_not} {_GIVE_ALL if refit.lacking else _TRAIN_AGAIN}")
        repaired = model.under(weights := refit.head.replaced(*outcome.weights))
        alone = replace(workers, recipes=[workers.recipes[at]], models=[repaired], scheduler=None)
        again = search_shortcuts(searched.sample, search.labels, alone, workers.progress, searched.suspects)
        again = again._replace(search=again.search.answered(natures))
        left = again.relied_on(name, "foreign")
        if not (new := [one for one in left if one.title not in {known.title for known in suspects}]):
            break
        suspects = [*suspects, *new]
    if left:
        return found(why_not=f"After a refit, it relies on {left[0].title}. {_TRAIN_AGAIN}")
    # A repaired model should follow the object, which is a plain thing that moves, or was in question before.
    asked = {one.title for one in searched.relied_on(name, "unclear") if one.kind not in LOOKS}
    follows = [one.title for one in again.relied_on(name, "unclear") if not (one.title in asked or one.mark.moves)]
    # The name has the weights' digest, so that no file is ever replaced by another.
    stem = f"repaired-{re.sub(r'[^A-Za-z0-9]+', '-', name)[-40:].strip('-')}-{digest(*weights.weights.values())[:8]}"
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        own = refit.head.save(weights, Path(scratch) / stem)
        copy = _in_the_form_of_its_file(workers.recipes[at], refit, weights, Path(scratch) / f"{stem}-copy")
        # A checkpoint that wraps its weights is no state dict, so it gets both. Any other file needs only its like.
        if copy and not model.file_wraps_weights:
            own, copy = copy.replace(own.with_suffix(copy.suffix)), None
        file, drop_in = (one.replace(out / one.name).name if one else None for one in (own, copy))
    return found(file=file, drop_in=drop_in, follows=follows, maps=refit.maps(repaired, outcome.mended))


def _in_the_form_of_its_file(recipe: Recipe, refit: _Refit, weights: OtherWeights, stem: Path) -> Path | None:
    """A copy of the model's own file with the new weights, if it has one and the copy is shown to load with them."""
    if not (spec := recipe.spec) or not spec.path or not (spec.script or spec.kind in ("checkpoint", "keras-file")):
        return None
    new, target = weights.weights, stem.with_suffix(spec.path.suffix)
    with contextlib.suppress(InputError, OSError):
        copy_with_arrays(spec.path, target, [(refit.head.weights[key], array) for key, array in new.items()])
        loaded = replace(recipe, source=replace(spec, path=target)).build().inspector.weights()
        # The file may have been replaced since the model was built, so all its other weights are compared too.
        expected = {**refit.model.inspector.weights(), **new}
        if loaded.keys() == expected.keys() and all(
            relative_gap(loaded[key], expected[key]) < _ROUNDING for key in loaded
        ):
            return target
    return None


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
    sample: Sequence[Example], rows: Sequence[_Row], suspects: Sequence[Suspect], before: Array, after: Array
) -> Iterator[GroupScore]:
    """For each shortcut, how many rows are right in its class and in the others, with it and without.

    Only twins count. In the folder's own images, whether they were edited would give the class away.
    """
    labels = np.array([sample[row.at].group for row in rows])
    for (number, suspect), is_own, has_it in itertools.product(enumerate(suspects), (True, False), (True, False)):
        own = ((labels == suspect.group) == is_own) & [
            row.edit == number and (number in row.shortcuts) == has_it for row in rows
        ]
        if own.sum() >= LEAST_IMAGES // 2:
            whose = f"“{labels[own][0]}”" if len(set(labels[own])) == 1 else "the other classes"
            group = f"{whose} {'with' if has_it else 'without'} {suspect.what}"
            yield GroupScore(
                group=group, has_shortcut=has_it, images=own.sum(), before=before[own].sum(), after=after[own].sum()
            )


def _failure(outcome: _Outcome) -> str | None:
    """Why this is no repair, if it is not."""
    scores = outcome.scores
    worst = min(scores, key=lambda one: one.after / one.images)
    if worst.after < _LEAST_RIGHT * worst.images:
        images = f"{worst.after} of {worst.images} images of {worst.group}"
        return f"After a refit it is right on only {images}."
    plain = [one for one in scores if not one.has_shortcut]
    if (lost := sum(one.before - one.after for one in plain)) > max(2, _MOST_LOSS * sum(one.images for one in plain)):
        return f"A refit gets {lost} more of the images without the shortcut wrong."
    if outcome.takes_from_others:
        return "A refit may take answers from the classes that were not among the images."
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
