"""Reads YOLO's text files, which have a line for each object: its class, and then numbers in shares of the image.

The numbers are a box, a box with keypoints, or an outline, and a prediction adds its confidence and perhaps a track's
id. Their count alone cannot tell these apart, so the whole folder is looked at, and its data.yaml.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import yaml

from camboard.batch.annotations.shapes import MAX_BOXES_BYTES, corners, drawn, reading
from camboard.batch.image_set import ObjectMask
from camboard.errors import InputError
from camboard.util.files import read_bytes
from camboard.util.lazy import cached_property

_MOST_SAMPLED, _LEVELS_UP = 200, 4
_WHAT = "a YOLO file, with a class and four shares of the image on each line"
_AMBIGUOUS = "its lines could be poses as well as outlines. Put the data.yaml that has their kpt_shape beside them"


class YoloFiles:
    """The text files of one dataset."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def read(self, path: Path) -> ObjectMask:
        """The objects in one of the files."""
        with reading(path.name, _WHAT):
            lines = list(map(self._without_id, _lines(path)))
            return ObjectMask(drawn([self._outline(list(map(float, words))) for words in lines], 1, 1), None)

    def _outline(self, numbers: list[float]) -> list[float]:
        if len(numbers) < 4 or not all(-0.5 <= number <= 1.5 for number in numbers[:4]):
            raise ValueError(f"it has the numbers {' '.join(f'{one:g}' for one in numbers[:6])}")
        if len(numbers) == 5 and self._start_with_a_confidence:
            raise ValueError("its boxes do not fit into the image. If a confidence follows the class, put it last")
        if len(numbers) == 4 and self._are_corners:
            raise ValueError("its boxes do not fit into the image. Give each one's centre and size, not its corners")
        if len(numbers) > 5 and not self._are_poses:
            if self._are_poses is None:
                raise ValueError(_AMBIGUOUS)
            return numbers[: len(numbers) // 2 * 2]
        across, down, width, height = numbers[:4]
        return corners(across - width / 2, down - height / 2, across + width / 2, down + height / 2)

    @cached_property
    def _sample(self) -> list[list[str]]:
        lines = []
        for path in self._files[:: math.ceil(len(self._files) / _MOST_SAMPLED)]:
            with contextlib.suppress(ValueError, InputError):  # It may be a list of classes, or a readme.
                lines += [words for words in _lines(path) if len(list(map(float, words))) >= 4]
        return lines

    def _without_id(self, words: list[str]) -> list[str]:
        return words[:-1] if _ends_in_an_id(words) and self._has_ids else words

    @cached_property
    def _has_ids(self) -> bool:
        """Whether these are a tracker's lines. It leaves the id out until it is sure of a track, so most must do."""
        are_keypoints = all(len(words) % 3 == 1 and set(words[6::3]) <= {"0", "1", "2"} for words in self._sample)
        return not are_keypoints and 2 * sum(map(_ends_in_an_id, self._sample)) > len(self._sample)

    @cached_property
    def _start_with_a_confidence(self) -> bool:
        """Whether the lines of five numbers give boxes within the image by their last four, and not by their first."""
        lines = np.array([words for words in self._sample if len(words) == 5], float).reshape(-1, 5)
        return _overhanging(lines[:, :4]) > len(lines) / 4 and not _overhanging(lines[:, 1:])

    @cached_property
    def _are_corners(self) -> bool:
        """Whether the lines of four numbers fit as two corners, and not as a centre and a size."""
        lines = np.array([words for words in self._sample if len(words) == 4], float).reshape(-1, 4)
        return bool((lines[:, :2] < lines[:, 2:]).all()) and _overhanging(lines) > len(lines) / 4

    @cached_property
    def _are_poses(self) -> bool | None:
        """Whether the long lines are a box and its keypoints, and no outline. It is None if both would fit."""
        lines = [np.array(self._without_id(words), float) for words in self._sample]
        if len(counts := {len(line) for line in lines if len(line) > 5}) != 1:
            return False
        count, lines = counts.pop(), [line for line in lines if len(line) > 5]
        if (stated := _keypoint_numbers(self._files[0])) is not None:
            return count - 4 - stated in (0, 1)
        fitting = []
        for each in (3, 2):  # the numbers of one keypoint; the third says whether it is visible
            points = [line[4 : 4 + (count - 4) // each * each].reshape(-1, each) for line in lines]
            if (count - 4) % each >= 2:
                continue
            if each == 3 and all(np.isin(own[:, 2], (0, 1, 2)).all() for own in points):
                return True
            if len(points[0]) > 1:
                fitting.append(
                    np.mean([_fit_their_box(line, own[:, :2]) for line, own in zip(lines, points, strict=True)])
                )
        return None if max(fitting, default=0) > 0.8 else False


def _overhanging(boxes: np.ndarray) -> int:
    """How many of these boxes, each a centre and a size, reach out of the image."""
    return int((np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 > 0.52).any(1).sum())


def _ends_in_an_id(words: list[str]) -> bool:
    """Whether a line ends in a positive whole number after what could be a confidence."""
    return len(words) > 5 and words[-1].isdecimal() and int(words[-1]) > 0 and 0 < float(words[-2]) <= 1


def _lines(path: Path) -> list[list[str]]:
    """The words of each line, after its class."""
    return [
        line.split()[1:] for line in read_bytes(path, MAX_BOXES_BYTES).decode("utf-8-sig").splitlines() if line.strip()
    ]


def _fit_their_box(line: np.ndarray, points: np.ndarray) -> bool:
    """Whether the points could be the keypoints of the line's box.

    They lie within it, and are either spread over a fair part of it, or would make an outline with dents.
    """
    seen, box = points[points.any(1)], line[:4]
    if not len(seen) or (np.abs(seen - box[:2]) > 0.6 * box[2:]).any():
        return False
    outline = line[: len(line) // 2 * 2].reshape(-1, 2).astype(np.float32)
    has_dents = not cv2.isContourConvex(outline)
    return bool(has_dents or (np.ptp(seen, 0) / np.maximum(box[2:], 1e-9)).max() > 0.4)


def _keypoint_numbers(file: Path) -> int | None:
    """How many numbers of a line are keypoints, by a data.yaml in one of the file's folders. None if none says."""
    for path in (
        one for folder in itertools.islice(file.absolute().parents, _LEVELS_UP) for one in folder.glob("*.y*ml")
    ):
        with contextlib.suppress(yaml.YAMLError, InputError, LookupError, TypeError):
            return int(math.prod(yaml.safe_load(read_bytes(path, MAX_BOXES_BYTES))["kpt_shape"]))
    return None
