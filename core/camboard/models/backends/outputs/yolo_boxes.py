"""Reads the output of an Ultralytics YOLO's head, and tells which of its boxes `predict` would report."""

from typing import Any

import numpy as np

from camboard.data.geometry import Frame
from camboard.data.targets.objects import overlaps
from camboard.util.arrays import Array

# The defaults of `predict`: the least score, the overlap past which a box hides a weaker one, and the most boxes.
_LEAST_SCORE, _HIDING_OVERLAP, _MOST_REPORTED = 0.25, 0.7, 300
_MOST_CANDIDATES = 24_000  # per image, shared among the classes. All pairs of a box and a class could be millions.


def ultralytics_classes(value: Any) -> set[str]:
    """The names of ultralytics' own classes that the value is an instance of. This imports nothing."""
    return {kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("ultralytics.")}


def yolo_head(network: Any) -> Any:
    """The head of a YOLO that gives boxes; None for any other network."""
    head = network.model[-1] if "BaseModel" in ultralytics_classes(network) else None
    return head if "Detect" in ultralytics_classes(head) else None


def yolo_candidates(output: Array, head: Any) -> tuple[Array, Array]:
    """One image's candidates as in `Prediction.boxes`, but in pixels, and where each score is in the flat output."""
    return _of_end_to_end(output) if head.end2end else _of_anchors(output, head.nc)


def _of_end_to_end(rows: Array) -> tuple[Array, Array]:
    """An end-to-end head has chosen its boxes itself. Each row starts with the corners, the score and the class."""
    boxes = np.column_stack([rows[:, :4], rows[:, 5], rows[:, 4], rows[:, 4] > _LEAST_SCORE])
    return boxes, np.arange(len(rows)) * rows.shape[1] + 4


def _of_anchors(output: Array, classes: int) -> tuple[Array, Array]:
    """Any other head gives a column for each anchor, which starts with a centre, a size and each class's score."""
    centres, sizes, scores = output[:2].T, output[2:4].T, output[4 : 4 + classes]
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    reported, anchors = _reported(corners, scores), len(corners)
    # Each class keeps its reported boxes, and then its likeliest others.
    count = min(anchors, max(_MOST_REPORTED, _MOST_CANDIDATES // classes))
    rank = np.where(reported, -1 - scores, -scores)
    kept = np.argpartition(rank, count - 1)[:, :count]
    anchor = np.take_along_axis(kept, np.take_along_axis(rank, kept, 1).argsort(), 1).ravel()
    label = np.arange(classes).repeat(count)
    boxes = np.column_stack([corners[anchor], label, scores[label, anchor], reported[label, anchor]])
    return boxes, (4 + label) * anchors + anchor


def _reported(corners: Array, scores: Array) -> Array:
    """Non-maximum suppression: which (class, anchor) pairs are left when each box hides the weaker ones of its class.

    An anchor takes part only with its likeliest class.
    """
    labels, best, reported = scores.argmax(0), scores.max(0), np.zeros(scores.shape, bool)
    left = np.argsort(-best, kind="stable")[: np.count_nonzero(best > _LEAST_SCORE)]
    for _ in range(_MOST_REPORTED):
        if not len(left):
            break
        first, left = left[0], left[1:]
        reported[labels[first], first] = True
        covered = overlaps(corners[left], Frame(*corners[first])) > _HIDING_OVERLAP
        left = left[~(covered & (labels[left] == labels[first]))]
    return reported
