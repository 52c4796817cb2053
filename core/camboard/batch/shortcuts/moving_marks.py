"""Finds a mark that lies anywhere in the images of a class, and at several sizes, starting from where a model looks.

Small patches near the maps' peaks are compared with one another. The one that recurs best is grown to all that recurs
around it, and that is then looked for in the whole of every image.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from camboard.batch.shortcuts.recurrence import SIDE, Mark, bounds, cut_out, detail, having_it, recurring
from camboard.batch.shortcuts.sample import LEAST_IMAGES, Example
from camboard.data.geometry import Frame, resized
from camboard.util.arrays import Array

_PATCH, _STRIDE = 16, 8  # pixels; of the patches that a search starts from
_WINDOW = 56  # pixels around a map's peak, which is only known roughly
_SURROUNDINGS = 80  # pixels around a patch, within which its mark is grown
_SEED_IMAGES, _MOST_OTHERS = 10, 20
_LEAST_LEAD = 0.1  # by which a patch must match better in its own class than in the others
_SCALES = (1.0, 0.87, 1.15, 0.76, 1.32, 0.66, 1.52)

Peaks = Mapping[int, tuple[float, float]]  # by an image's place in the sample


class MovingMarks:
    """Searches one sample, for any of its classes and any model's peaks."""

    def __init__(self, sample: Sequence[Example]) -> None:
        self._sample = sample
        # All are shrunk alike, so that a stamp of so many pixels has one size in images of different sizes.
        typical = np.median([one.full_side for one in sample])
        self._details = []
        for one in sample:
            scale = np.clip(SIDE * one.full_side / typical, SIDE / 2, SIDE * 2) / max(one.photo.image.size)
            height, width = (max(_WINDOW, round(side * scale)) for side in one.pixels.shape[:2])
            self._details.append(detail(resized(one.pixels, height, width)))

    def find(self, group: str, peaks: Peaks, known: Sequence[Mark]) -> Mark | None:
        """The mark that recurs near these peaks in the class's images, unless it is one of the `known`."""
        own = [at for at, one in enumerate(self._sample) if one.group == group]
        others = [at for at, one in enumerate(self._sample) if one.group != group]
        others = others[:: -(-len(others) // _MOST_OTHERS)]
        unexplained = {at: peaks[at] for at in own if at in peaks}
        if len(unexplained) < LEAST_IMAGES:
            return None
        centres = self._best_patch(unexplained, {at: peaks.get(at, (0.5, 0.5)) for at in others})
        shares = (np.mean([mark.lies_at(at, *centre) for at, centre in centres.items()]) for mark in known)
        if not centres or any(share > 0.5 for share in shares):
            return None
        places = {at: self._frame(at, centre, _SURROUNDINGS) for at, centre in centres.items()}
        mark = None
        for _ in range(2):  # The second time, more images and their right sizes give a sharper picture of it.
            aligned = np.stack([cut_out(self._details[at], places[at], _SURROUNDINGS, _SURROUNDINGS) for at in places])
            if not (shape := _central_piece(recurring(aligned))).any():
                break
            rows, columns = bounds(shape)
            inner = Frame(*(edge / _SURROUNDINGS for edge in (columns.start, rows.start, columns.stop, rows.stop)))
            if mark:
                return Mark({at: place.around(inner) for at, place in places.items()}, shape[rows, columns])
            template = (aligned.mean(0) * shape[..., None])[rows, columns]
            matches = {at: self._best_match(at, template) for at in (*own, *others)}
            found = having_it(*(np.array([matches[at][0] for at in images]) for images in (own, others)))
            if not found:
                break
            mark = Mark({own[at]: matches[own[at]][1] for at in found}, shape[rows, columns])
            places = {at: place.around(Frame().inside(inner)) for at, place in mark.places.items()}
        return mark

    def _best_patch(self, own: Peaks, others: Peaks) -> Peaks:
        """The centre of the best recurring patch, in each image that clearly has it. It is empty if none recurs."""
        images = list(own)
        windows = {at: self._window(at, peak) for at, peak in {**own, **others}.items()}
        seeded = images[:: max(1, len(images) // _SEED_IMAGES)][:_SEED_IMAGES]
        seeds = np.concatenate([_patches(windows[at][0], _STRIDE) for at in seeded])
        best, where = {}, {}
        for at, (window, _) in windows.items():
            matches = _patches(window, 1) @ seeds.T
            best[at], where[at] = matches.max(0), matches.argmax(0)
        in_own, in_others = (np.sort([best[at] for at in part], 0)[::-1] for part in (own, others))
        # The very best match of a patch is itself.
        own_level = in_own[1 : 1 + max(4, len(own) // 4)].mean(0)
        other_level = in_others[: max(2, len(others) // 4)].mean(0)
        seed = int(np.argmax(own_level - other_level))
        if own_level[seed] - other_level[seed] < _LEAST_LEAD:
            return {}
        centres = {}
        for at in (at for at in own if best[at][seed] > (own_level[seed] + other_level[seed]) / 2):
            down, across = np.add(divmod(where[at][seed], _WINDOW - _PATCH + 1), windows[at][1]) + _PATCH / 2
            centres[at] = across / self._details[at].shape[1], down / self._details[at].shape[0]
        return centres if len(centres) > 2 else {}

    def _window(self, at: int, peak: tuple[float, float]) -> tuple[Array, tuple[int, int]]:
        """The detail around a point of an image, and the row and column at which that starts."""
        sides = self._details[at].shape[:2]
        top, left = (
            int(np.clip(share * side - _WINDOW / 2, 0, side - _WINDOW))
            for share, side in zip(peak[::-1], sides, strict=True)
        )
        return self._details[at][top : top + _WINDOW, left : left + _WINDOW], (top, left)

    def _frame(self, at: int, centre: tuple[float, float], side: int) -> Frame:
        down, across = (side / 2 / length for length in self._details[at].shape[:2])
        return Frame(centre[0] - across, centre[1] - down, centre[0] + across, centre[1] + down)

    def _best_match(self, at: int, template: Array) -> tuple[float, Frame]:
        """How well the template fits an image at its best place and size, from -1 to 1, and that place."""
        margin = _STRIDE  # a mark may touch the image's edge, and the template has a margin
        padded = np.pad(self._details[at], ((margin, margin), (margin, margin), (0, 0)))
        energy, (height, width), best = cv2.integral((padded**2).sum(2)), self._details[at].shape[:2], (0.0, Frame())
        for scale in _SCALES:
            scaled = resized(template, *(round(side * scale) for side in template.shape[:2]))
            rows, columns = scaled.shape[:2]
            if rows > padded.shape[0] or columns > padded.shape[1]:
                continue
            within = (
                energy[rows:, columns:]
                - energy[:-rows, columns:]
                - energy[rows:, :-columns]
                + energy[:-rows, :-columns]
            )
            lengths = np.sqrt((within + 0.01 * scaled.size) * (scaled**2).sum())
            _, score, _, (left, top) = cv2.minMaxLoc(cv2.matchTemplate(padded, scaled, cv2.TM_CCORR) / lengths)
            if score > best[0]:
                left, top = left - margin, top - margin
                best = score, Frame(left / width, top / height, (left + columns) / width, (top + rows) / height)
            if scale == 1 and score > 0.75:  # no other size will fit better
                break
        return best


def _patches(window: Array, stride: int) -> Array:
    """A window's patches as rows of about unit length. A nearly flat one is shorter, so that it matches nothing."""
    rows = sliding_window_view(window, (_PATCH, _PATCH, 3))[::stride, ::stride].reshape(-1, _PATCH * _PATCH * 3)
    return np.asarray(rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + 0.01 * rows.shape[1])[:, None])


def _central_piece(shape: Array) -> Array:
    """What is joined to the patch in the middle, or nearly so, as the letters of a word are."""
    _, pieces = cv2.connectedComponents(cv2.dilate(shape.astype(np.uint8), np.ones((9, 9), np.uint8)))
    middle = slice((_SURROUNDINGS - _PATCH) // 2, (_SURROUNDINGS + _PATCH) // 2)
    return np.asarray(shape & np.isin(pieces, pieces[middle, middle][shape[middle, middle]]))
