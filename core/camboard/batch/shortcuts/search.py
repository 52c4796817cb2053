"""The steps of a search for shortcuts: take a sample, look for recurring marks, and try each suspect on each model."""

import base64
import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from camboard.batch.image_set import ImageSet
from camboard.batch.shortcuts.looks import look_suspects
from camboard.batch.shortcuts.marks import mark_suspects
from camboard.batch.shortcuts.recurrence import cut_out
from camboard.batch.shortcuts.results import Nature, Picture, Search, Trial, TriedSuspect, corrected
from camboard.batch.shortcuts.sample import LEAST_IMAGES, Answers, Example, answers_of, sampled
from camboard.batch.shortcuts.stamps import aligned_classes
from camboard.batch.shortcuts.suspects import LOOKS, Suspect, regions
from camboard.batch.shortcuts.trial import PICTURE_SIDE, picture, try_suspect
from camboard.batch.workers import Workers
from camboard.data.geometry import resized
from camboard.data.images import png_bytes
from camboard.errors import InputError
from camboard.models.model import Model
from camboard.util.arrays import digest
from camboard.util.progress import Progress
from camboard.util.text import listed
from camboard.util.user_code import users_traceback

_MORE_ANSWERS = 0.15  # the further share that a region must change to be named in place of a part of it
_SHOWN_IMAGES = 3


class Searched(NamedTuple):
    """A search, with what a repair needs of it."""

    search: Search
    sample: Sequence[Example] = ()
    suspects: Sequence[Suspect] = ()  # in the order of the search's
    answers: Mapping[int, Answers] = {}  # by the model's place

    def relied_on(self, model: str, nature: Nature) -> list[Suspect]:
        """The suspects of this nature that a model is proved to rely on, the strongest first."""
        own = (one for one, whose in self.search.relied_on(nature) if whose == model)
        return [self.suspects[self.search.suspects.index(one)] for one in own]


def read_sample(images: ImageSet, groups: Mapping[str, str], progress: Progress) -> list[Example]:
    """The images to search. `groups` gives the class of each, by its name."""
    sample = []
    for item in images.read(sampled(groups), {}):
        progress("Taking a sample of the images", 0)
        with contextlib.suppress(InputError):  # it has changed since its rows were made
            sample.append(Example.of(item, groups[item.name]))
    return sample


def search_shortcuts(
    sample: Sequence[Example],
    classes: Iterable[str],
    workers: Workers,
    progress: Progress,
    known: Sequence[Suspect] = (),
) -> Searched:
    """Searches the sample. `classes` are all those of the folder. Marks and concepts that are `known` are tried too."""
    counts = Counter(one.group for one in sample)
    labels = [group for group, count in counts.items() if min(count, len(sample) - count) >= LEAST_IMAGES]
    if not labels:
        why = f"That needs a class with {LEAST_IMAGES} images, and as many of other classes, each in its subfolder."
        return Searched(Search(left_out=[f"No shortcut could be looked for. {why}"], has_looks=True))
    left_out = []
    if rest := [group for group in dict.fromkeys(classes) if group not in labels]:
        left_out.append(f"Not searched, as too small or past the largest classes: {listed(rest, 6)}.")
    names, answers = workers.names, {}
    for done, (at, found) in enumerate(workers.map(_answers, ((at, sample) for at in range(len(names)))), 1):
        progress("Finding where each model looks", 0.2 * done / len(names))
        if found:
            answers[at] = found
    answers = dict(sorted(answers.items()))
    aligned = aligned_classes(sample, labels)
    marks, framed = mark_suspects(sample, labels, aligned, list(answers.values()), progress)
    suspects = [*(one for one in known if one.kind == "mark"), *marks, *look_suspects(sample, labels, aligned)]
    suspects += [suspect for group in labels for suspect in regions(group, sample, group in framed)]
    suspects += [one for one in known if one.kind == "concept"]
    trials: dict[int, dict[int, Trial]] = {}
    tasks = ((at, group, found, sample, suspects) for at, found in answers.items() for group in labels)
    for done, (at, own) in enumerate(workers.map(_trials, tasks), 1):
        progress("Pasting and covering each suspect", 0.4 + 0.6 * done / (len(answers) * len(labels)))
        trials.setdefault(at, {}).update(own)
    trials = {at: corrected(own) for at, own in trials.items()}
    for at, name in enumerate(names):
        tried = {suspects[number].group for number in trials.get(at, {})}
        if at not in answers:
            left_out.append(f"{name} is no classifier, so it was not searched.")
        elif untried := [group for group in labels if group not in tried]:
            why = "it has no such class, or gives that answer for nearly every image"
            left_out.append(f"{name} was not searched for {listed(untried)}: {why}.")
    # Spoiling an image also wipes out another class's mark, which may be all that changes the answer.
    marked = {suspects[n].group for own in trials.values() for n in own if own[n].proved and suspects[n].kind == "mark"}
    suspects = [
        replace(one, is_unclear=True) if not one.can_be_covered and marked - {one.group} else one for one in suspects
    ]
    results = [
        _stored(suspect, {names[at]: trials[at][number] for at in answers if number in trials[at]}, sample)
        for number, suspect in enumerate(suspects)
    ]
    searched = [names[at] for at in answers if trials[at]]
    search = Search(
        images=len(sample), labels=labels, models=searched, suspects=results, left_out=left_out, has_looks=True
    )
    return Searched(search, sample, suspects, answers)


def _answers(models: Sequence[Model], task: tuple[int, Sequence[Example]]) -> tuple[int, Answers | None]:
    at, sample = task
    with users_traceback(f"Running {models[at].name}"):
        return at, answers_of(models[at], sample)


def _trials(
    models: Sequence[Model], task: tuple[int, str, Answers, Sequence[Example], Sequence[Suspect]]
) -> tuple[int, dict[int, Trial]]:
    """Tries one class's suspects on one model, from the smallest to the largest. A shortcut is reported once."""
    at, group, answers, sample, suspects = task
    trials: dict[int, Trial] = {}
    rivals = [one for one in suspects if one.kind == "mark" and one.group != group and not one.is_unclear]
    for number, suspect in enumerate(suspects):
        if suspect.group != group:
            continue
        within = [other for other, trial in trials.items() if trial.proved and _overlap(suspects[other], suspect)]
        marks = [suspects[other].mark for other in within if suspects[other].kind == "mark"]
        # It would only prove that mark again, unless the mark is itself a piece of a strip.
        if any(not (mark.runs_along and suspect.kind == "border") for mark in marks):
            continue
        with users_traceback(f"Running {models[at].name}"):
            trial = try_suspect(models[at], answers, sample, suspect, rivals if suspect.kind == "mark" else ())
        parts = [(suspects[other], trials[other]) for other in within]
        if trial and (not parts or (trial.proved and _explains_more(suspect, trial, parts))):
            trials = {other: own for other, own in trials.items() if other not in within} | {number: trial}
    return at, trials


def _explains_more(suspect: Suspect, trial: Trial, parts: Sequence[tuple[Suspect, Trial]]) -> bool:
    """Whether a larger region is the shortcut, and the proved ones within it are only its parts."""
    (part, its_trial), *more = parts
    is_all_around = suspect.kind == "background" and part.kind == "border"
    return bool(more) or is_all_around or trial.pasted.share > its_trial.pasted.share + _MORE_ANSWERS


def _overlap(proved: Suspect, other: Suspect) -> bool:
    """Whether the other suspect takes in a good part of the proved one, or the reverse, in a fair share of images."""
    if other.kind == "concept":  # The user has asked for its own trial.
        return False
    if proved.kind in LOOKS or other.kind in LOOKS:
        return proved.where == other.where  # Blur is tried in two ways.
    shared = [at for at in proved.mark.places if at in other.mark.places]
    areas = [(proved.area(at, (64, 64)), other.area(at, (64, 64))) for at in shared]
    return bool(shared) and bool(np.mean([(a & b).sum() > 0.1 * min(a.sum(), b.sum()) for a, b in areas]) > 0.1)


def _stored(suspect: Suspect, trials: dict[str, Trial], sample: Sequence[Example]) -> TriedSuspect:
    is_used, stamp = any(trial.proved for trial in trials.values()), b""
    if is_used and suspect.kind == "mark":
        stamp = png_bytes(Image.fromarray(np.rint(suspect.stamp(sample)).clip(0, 255).astype(np.uint8)))
    return TriedSuspect(
        kind=suspect.kind,
        label=suspect.group,
        where=suspect.where,
        images=len(suspect.mark.places),
        of=sum(one.group == suspect.group for one in sample),
        pictures=_pictures(suspect, sample) if is_used else [],
        trials=trials,
        nature="unclear" if suspect.is_unclear else "foreign",
        stamp=base64.b64encode(stamp).decode(),
        identity=digest(suspect.mark.places)[:8] if suspect.kind == "concept" else "",
    )


def _pictures(suspect: Suspect, sample: Sequence[Example]) -> list[Picture]:
    """For a mark, its mean over the images that have it. Then a few of those images, with the suspect outlined."""
    places, pictures = suspect.mark.places, []
    if suspect.kind == "mark":
        size = [side * 4 for side in suspect.mark.shape.shape]
        mean = np.mean([cut_out(sample[at].pixels, place, *size) for at, place in places.items()], 0)
        pictures.append(picture(mean, ["the mark", f"the mean of {len(places)} images"]))
    for at in list(places)[:_SHOWN_IMAGES]:
        pixels, mask = sample[at].pixels.copy(), sample[at].on_object
        if (times := PICTURE_SIDE // max(pixels.shape)) > 1:  # or else the outline would hide a small mark
            pixels = pixels.repeat(times, 0).repeat(times, 1)
        area = suspect.area(at, pixels.shape)
        if suspect.kind == "background" and mask is not None:
            area = resized(mask, *pixels.shape[:2]) > 0.5
        outlines, _ = cv2.findContours(area.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        if suspect.kind not in LOOKS:
            cv2.drawContours(pixels, outlines, -1, (0, 255, 255), max(1, max(pixels.shape) // 150))
        pictures.append(picture(pixels, [sample[at].name]))
    return pictures
