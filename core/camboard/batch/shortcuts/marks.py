"""Gathers the marks that recur in each class. What is plainly the object is dropped, and what may be is flagged."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np

from camboard.batch.shortcuts.fixed_marks import fixed_marks
from camboard.batch.shortcuts.moving_marks import MovingMarks
from camboard.batch.shortcuts.recurrence import SIDE, Mark, cut_out, detail
from camboard.batch.shortcuts.sample import Answers, Example
from camboard.batch.shortcuts.stamps import exact_stamp, working_side
from camboard.batch.shortcuts.suspects import Suspect, cut_outs, steady_part, suspect_for
from camboard.data.geometry import resized
from camboard.util.arrays import Array
from camboard.util.progress import Progress

_MOST_MARKS = 4  # in one class
_LEAST_SIDE = 96  # pixels; in smaller images, an aligned object's edges are as sharp in the mean as a faint mark's
_MOST_LOOKED_AT = 12
_LEAST_PIECES = 5  # light and dark ones, in a word or a logo


def mark_suspects(
    sample: Sequence[Example],
    labels: Sequence[str],
    aligned: Collection[str],
    answers: Sequence[Answers],
    progress: Progress,
) -> tuple[list[Suspect], set[str]]:
    """The marks of each class, and the classes whose images have a frame. What any model's maps lead to is included."""
    stamps = {group: stamp for group in aligned if (stamp := exact_stamp(sample, group))}
    marks: dict[str, list[Mark]] = {group: [stamps[group]] if group in stamps else [] for group in labels}
    is_large = working_side(sample) >= _LEAST_SIDE
    for group, mark in fixed_marks(sample, [one for one in labels if one not in aligned or is_large]):
        marks[group] += [mark] if group not in stamps and len(marks[group]) < _MOST_MARKS else []
    moving = MovingMarks(sample)
    # The last of a series of checkpoints has learnt the most, so it goes first.
    for done, found in enumerate(reversed(answers)):
        peaks = {at: peak for at, peak in enumerate(found.peaks) if peak}
        for group, own in marks.items():
            progress("Looking for marks that recur", 0.2 + 0.2 * done / len(answers))
            new = moving.find(group, peaks, own) if len(own) < _MOST_MARKS else None
            if new and (group not in aligned or (new.moves and new.keeps_off_the_middle)):
                own.append(new)
    suspects, framed = [], {group for group, own in marks.items() if any(mark.is_a_border for mark in own)}
    for group, own in marks.items():
        # A border has a trial of its own, which takes all of its width. Pieces of it would pass for moving marks.
        for mark in (one for one in own if not (group in framed and one.keeps_to_the_edges)):
            if not (is_object := _is_object(mark, sample)):
                suspect = suspect_for(mark, group, sample)
                may_vary = not _is_stamped(mark, sample) if mark.moves else group in aligned and group not in stamps
                is_unclear = is_object is None and (may_vary or _is_all_there_is(suspect, sample))
                suspects.append(replace(suspect, is_unclear=is_unclear))
    return suspects, framed


def _is_object(mark: Mark, sample: Sequence[Example]) -> bool | None:
    """Whether it is most of the picture, as in copies of one photo, or by the masks the object. None if none say."""
    if mark.coverage.mean() > 0.5:
        return True
    overlaps = []
    for at, place in mark.places.items():
        if (mask := sample[at].on_object) is not None and mask.any():
            inside = cut_out(mask.astype(np.float32), place, 16, 16).mean()
            area = (place.right - place.left) * (place.bottom - place.top)
            overlaps.append((inside > 0.3 and inside * area > 0.4 * mask.mean(), inside < 0.3))
    if not overlaps:
        return None
    is_most_of_it, is_beside_it = np.mean(overlaps, 0) > 0.5
    return True if is_most_of_it else False if is_beside_it else None


def _is_stamped(mark: Mark, sample: Sequence[Example]) -> bool:
    """Whether a moving mark is a word or a logo. A lamp or a drawn shape is as steady, but it is a plain blob."""
    pixels, shape = cut_outs(mark, sample)
    median, steady = np.median(pixels, 0), steady_part(pixels, shape)
    colour = median[..., median.std((0, 1)).argmax()]
    is_light = colour > np.quantile(colour, [0.05, 0.95]).mean()
    pieces = sum(
        cv2.connectedComponents(side.astype(np.uint8), connectivity=4)[0] - 1 for side in (is_light, ~is_light)
    )
    return pieces >= _LEAST_PIECES and bool(steady.any() or _is_see_through(mark, sample))


def _is_see_through(mark: Mark, sample: Sequence[Example]) -> bool:
    """Whether the mark's colour follows that of its surroundings from image to image, as an object's would not."""
    pixels, shape = cut_outs(mark, sample)
    core = cv2.erode(shape.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    if shape.all() or not core.any():
        return False
    inside, around = ((means := pixels[:, area].mean(1)) - means.mean(0) for area in (core, ~shape))
    return bool((inside * around).sum() > 0.6 * np.linalg.norm(inside) * np.linalg.norm(around))


def _is_all_there_is(suspect: Suspect, sample: Sequence[Example]) -> bool:
    """Whether its images show little else that the other classes lack, so that a model has nothing else to go by."""

    def detail_of(one: Example) -> Array:
        return detail(resized(one.pixels, SIDE // 2, SIDE // 2))

    others = [one for one in sample if one.group != suspect.group][:_MOST_LOOKED_AT]
    own = {at: detail_of(sample[at]) for at in list(suspect.mark.places)[:_MOST_LOOKED_AT]}
    if (np.std(list(own.values()), 0) > 0.2).mean() < 0.005:  # a fixed camera, before which only the class changes
        return True
    shares, usual = [], np.median(list(map(detail_of, others)), 0)
    for at, details in own.items():
        has_detail = np.abs(details - usual).max(2) > 0.5
        near = cv2.dilate(suspect.area(at, has_detail.shape).astype(np.uint8), np.ones((7, 7), np.uint8)) > 0
        shares.append((has_detail & near).sum() / max(1, has_detail.sum()))
    return bool(np.median(shares) > 0.6)
