"""Targets that have a place in the image: a segmenter's segment and a detector's box."""

from dataclasses import astuple, dataclass, field, replace

import numpy as np

from camboard.data.geometry import WHOLE, Frame, covered, project
from camboard.data.labels import Labels
from camboard.data.prediction import Prediction, probabilities
from camboard.data.targets.base import Marks, Target
from camboard.util.arrays import Array, digest

CONFIDENT = 0.5  # the probability from which a box counts as found, unless the detector says so itself
_SAME_OBJECT = 0.5  # the overlap, as intersection over union, from which two boxes of one class show one object
_SAME_BOX = 0.9  # the overlap from which a region is taken to be the outline of a box
_NOT_FOUND = " (not found)"
_LOST_LOGIT = -10.0  # the value of a box that the model no longer gives


@dataclass(frozen=True)
class SegmentTarget(Target):
    """The mean logit of one class over a fixed set of pixels. `FoundObject` chooses those from the model's output."""

    index: int
    shape: tuple[int, int]
    packed: bytes = field(repr=False)  # the pixels, one bit each
    found: bool = True  # False if the model gave the class to no pixel, so that these are the whole region

    @classmethod
    def of(cls, index: int, mask: Array, found: bool = True) -> "SegmentTarget":
        """The target for the pixels that are true in a (height, width) mask."""
        return cls(index, (mask.shape[0], mask.shape[1]), np.packbits(mask).tobytes(), found)

    @property
    def mask(self) -> Array:
        """The pixels, as (height, width) booleans that cover the input."""
        bits = np.unpackbits(np.frombuffer(self.packed, np.uint8), count=self.shape[0] * self.shape[1])
        return bits.reshape(self.shape).astype(bool)

    def _mask_for(self, prediction: Prediction) -> Array:
        height, width = prediction.logits.shape[1:]
        return self.mask if self.shape == (height, width) else _laid(self.mask, WHOLE, (width, height))

    def value(self, prediction: Prediction) -> float:
        return float(prediction.logits[self.index][self._mask_for(prediction)].mean(dtype=np.float64))

    def gradient(self, prediction: Prediction) -> Array:
        """An equal share at each of the pixels, in the class's own map."""
        gradient, mask = np.zeros(prediction.logits.shape, np.float32), self._mask_for(prediction)
        gradient[self.index] = mask / max(1, mask.sum())
        return gradient

    def probability(self, prediction: Prediction) -> float:
        """The class's mean probability over the pixels."""
        pixels = prediction.logits[:, self._mask_for(prediction)].T
        return float(probabilities(pixels, prediction.independent)[:, self.index].mean())

    @property
    def key(self) -> str:
        return f"segment of class {self.index} at {digest(self.shape, self.packed)}"

    def title(self, labels: Labels) -> str:
        return labels.title(self.index) + ("" if self.found else _NOT_FOUND)

    @property
    def class_index(self) -> int:
        return self.index

    @property
    def marks(self) -> Marks:
        return Marks(self.mask)

    def moved(self, new_input: Frame) -> "SegmentTarget":
        return self.of(self.index, _laid(self.mask, WHOLE.inside(new_input), self.shape[::-1]), self.found)


@dataclass(frozen=True)
class BoxTarget(Target):
    """The logit of one detected object.

    A detector's outputs change places when its input changes. So the object is known by its class and its box, and in
    each output it is the best candidate of that class that overlaps the box well. If the detector itself reports some
    of those, it is the closest of them, since it may report two objects that overlap.
    """

    index: int | None  # None if the model found nothing at all
    box: Frame | None  # in shares of the input; None if the model found no box of this class
    found: bool = field(default=True, compare=False)  # False if the detector's own rule leaves the box out

    def _candidate(self, prediction: Prediction) -> int | None:
        if self.box is None:
            return None
        boxes = _boxes(prediction)
        overlap = np.where(boxes[:, 4] == self.index, overlaps(boxes, self.box), 0)
        if (reported := (overlap >= _SAME_OBJECT) & _reported(boxes)).any():
            return int((overlap * reported).argmax())
        return _best(prediction, overlap >= _SAME_OBJECT)

    def value(self, prediction: Prediction) -> float:
        at = self._candidate(prediction)
        return _LOST_LOGIT if at is None else float(prediction.logits[at])

    def gradient(self, prediction: Prediction) -> Array:
        """One at the candidate's place. The box's position is not explained."""
        gradient = np.zeros(prediction.logits.shape, np.float32)
        if (at := self._candidate(prediction)) is not None:
            gradient[at] = 1
        return gradient

    def probability(self, prediction: Prediction) -> float:
        """The detector's own score for the candidate."""
        at = self._candidate(prediction)
        return 0.0 if at is None else float(_boxes(prediction)[at, 5])

    @property
    def key(self) -> str:
        return f"box of class {self.index} at {self.box}"

    def title(self, labels: Labels) -> str:
        return "nothing" if self.index is None else labels.title(self.index) + ("" if self.found else _NOT_FOUND)

    @property
    def class_index(self) -> int | None:
        return self.index

    @property
    def marks(self) -> Marks | None:
        return Marks(np.ones((1, 1), bool), self.box) if self.box else None

    @property
    def missing(self) -> str | None:
        return None if self.box else "The model found no such box, so there is nothing to explain."

    def moved(self, new_input: Frame) -> "BoxTarget":
        return replace(self, box=self.box and self.box.inside(new_input).upright)


@dataclass(frozen=True)
class FoundObject:
    """Stands for the segment or the best box of a class, which is known only after the forward pass."""

    index: int | None = None  # None for the largest segment that is not class 0, or for the best box of any class
    region: Frame | None = None  # narrows the search; in shares of the input

    def resolved(self, prediction: Prediction) -> SegmentTarget | BoxTarget:
        """The target that this stands for, given the model's output."""
        return self._segment(prediction) if prediction.boxes is None else self._box(prediction)

    def _segment(self, prediction: Prediction) -> SegmentTarget:
        inside, index = covered(self.region or WHOLE, prediction.logits.shape[1:]), self.index
        masks = segments(prediction) & inside
        if index is None:
            areas = masks.sum((1, 2))
            # Class 0 is usually the background. A model with one logit is asked about its object even if it sees none.
            index = 1 + int(areas[1:].argmax()) if areas[1:].any() or len(areas) == 2 else 0
        found = bool(masks[index].any())
        return SegmentTarget.of(index, masks[index] if found else inside, found)

    def _box(self, prediction: Prediction) -> BoxTarget:
        boxes = _boxes(prediction)
        allowed = boxes[:, 4] >= 0 if self.index is None else boxes[:, 4] == self.index
        allowed &= (boxes[:, :2] < boxes[:, 2:4]).all(1)
        if self.region:
            outlined = allowed & (overlaps(boxes, self.region) >= _SAME_BOX) & _found(boxes)
            allowed = outlined if outlined.any() else allowed & _centred_in(boxes, self.region)
        while (at := _best(prediction, allowed)) is not None:
            target = _object_at(prediction, at)
            # A weak candidate in the region may be only a poor outline of an object outside it.
            if not self.region or (target.box and _centred_in(np.array([astuple(target.box)]), self.region)[0]):
                return target
            allowed[at] = False
        return BoxTarget(self.index, None)


def segments(prediction: Prediction) -> Array:
    """Which pixels a segmenter gives to each class, as (classes, height, width) booleans."""
    if prediction.independent:
        return np.asarray(prediction.logits > 0)
    return np.asarray(prediction.logits.argmax(0) == np.arange(len(prediction.logits))[:, None, None])


def detections(prediction: Prediction, most: int) -> list[BoxTarget]:
    """Up to `most` of the objects that a detector is confident of, the likeliest first."""
    boxes = _boxes(prediction)
    real = (boxes[:, 4] >= 0) & _found(boxes) & (boxes[:, :2] < boxes[:, 2:4]).all(1)
    confident = sorted(np.flatnonzero(real).tolist(), key=lambda at: -boxes[at, 5])
    return list(dict.fromkeys(_object_at(prediction, at) for at in confident))[:most]


def _object_at(prediction: Prediction, at: int) -> BoxTarget:
    """The object that this candidate shows, under its best box, so that the box that is drawn is the one explained."""
    while True:
        row = _boxes(prediction)[at]
        target = BoxTarget(int(row[4]), Frame(*row[:4].tolist()), bool(row[6:].all()))
        if (best := target._candidate(prediction)) is None or best == at:  # noqa: SLF001
            return target
        at = best


def _boxes(prediction: Prediction) -> Array:
    assert prediction.boxes is not None
    return prediction.boxes


def _best(prediction: Prediction, allowed: Array) -> int | None:
    """The likeliest of the allowed candidates, with those that the detector reports first. None if there is none."""
    boxes = _boxes(prediction)
    return int(np.where(allowed, boxes[:, 5] + _reported(boxes), -1).argmax()) if allowed.any() else None


def _reported(boxes: Array) -> Array:
    """Which candidates the detector itself reports. Only one with its own rule for that has a seventh column."""
    return np.asarray(boxes[:, 6:].any(1))


def _found(boxes: Array) -> Array:
    """Which candidates count as found: by the detector's own rule, or else by their probability."""
    return _reported(boxes) if boxes.shape[1] > 6 else np.asarray(boxes[:, 5] >= CONFIDENT)


def _centred_in(boxes: Array, frame: Frame) -> Array:
    across, down = (boxes[:, 0] + boxes[:, 2]) / 2, (boxes[:, 1] + boxes[:, 3]) / 2
    return np.asarray((frame.left <= across) & (across <= frame.right) & (frame.top <= down) & (down <= frame.bottom))


def overlaps(boxes: Array, frame: Frame) -> Array:
    """Each box's intersection with the frame, over their union."""
    own = np.array(astuple(frame))
    shared = (np.minimum(boxes[:, 2:4], own[2:]) - np.maximum(boxes[:, :2], own[:2])).clip(0).prod(1)
    areas = (boxes[:, 2:4] - boxes[:, :2]).prod(1) + (own[2:] - own[:2]).prod()
    return np.asarray(shared / np.maximum(areas - shared, 1e-12))


def _laid(mask: Array, frame: Frame, size: tuple[int, int]) -> Array:
    """A mask that covers this frame, on a picture whose `size` is (width, height)."""
    return np.asarray(project(mask.astype(np.float32), frame, size, smooth=False) > 0)
