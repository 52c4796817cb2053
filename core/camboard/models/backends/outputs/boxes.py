"""Reads a detector's output as a list of candidates, each a box with one class and its logit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from camboard.data.prediction import probabilities
from camboard.errors import InputError
from camboard.models.backends.base import Backend
from camboard.models.backends.outputs.yolo_boxes import yolo_candidates, yolo_head
from camboard.models.backends.scorer import Scorer
from camboard.util.arrays import Array

MOST_BOXES = 300  # per image, of a detector that returns a list; torchvision's return no more
_TORCHVISION_DETECTORS = ("GeneralizedRCNN", "RetinaNet", "FCOS", "SSD")


@dataclass(frozen=True)
class Candidates:
    """The candidates of a batch of images."""

    boxes: Array  # (batch, candidates, 6 or 7), as in `Prediction.boxes`
    tensors: list[Any]  # the framework's own, which hold their logits or else their probabilities
    spread: Callable[[Array], list[Array]]  # puts a weight for each candidate at its place in each of `tensors`
    logits: Array | None = None  # (batch, candidates); None if the detector gives only probabilities
    classes: int = 0  # 0 if the output does not show how many there are


def candidates_in(output: Any, backend: Scorer, input_size: tuple[int, ...]) -> Candidates | None:
    """The candidates in torchvision's, Hugging Face's or Ultralytics' form of output; None if it is none of them."""
    is_whole = backend.wiring.readout and backend.wiring.readout.output is None
    if is_whole and (head := yolo_head(backend.network)):
        return _from_yolo(backend.tensors(output)[0], head, backend, input_size)
    if isinstance(output, Mapping) and "pred_boxes" in output and {"logits", "pred_logits"} & output.keys():
        return _from_queries({"logits": output.get("pred_logits"), **output}, backend)
    is_list = isinstance(output, list | tuple) and len(output) > 0
    if is_list and all(isinstance(one, Mapping) and {"boxes", "labels", "scores"} <= one.keys() for one in output):
        return _from_lists(output, backend, input_size)
    return None


def is_detector(module: Any) -> bool:
    """Whether it is a whole detector of torchvision's or Hugging Face's."""
    kinds = {kind.__name__ for kind in type(module).__mro__}
    return any(kind.endswith("ForObjectDetection") or kind in _TORCHVISION_DETECTORS for kind in kinds)


def _from_lists(output: Any, backend: Scorer, input_size: tuple[int, ...]) -> Candidates:
    """torchvision's form: for each image, the boxes that are left after suppression, in pixels."""
    boxes = np.zeros((len(output), MOST_BOXES, 6), np.float32)
    boxes[..., 4] = -1
    for rows, found in zip(boxes, output, strict=True):
        corners = backend.to_numpy(found["boxes"]) / np.tile(input_size[::-1], 2)
        own = np.column_stack([corners, backend.to_numpy(found["labels"]), backend.to_numpy(found["scores"])])
        rows[: len(own)] = own[:MOST_BOXES]
    scores = [found["scores"][:MOST_BOXES] for found in output]
    return Candidates(
        boxes, scores, lambda weights: [row[: len(own)] for row, own in zip(weights, scores, strict=True)]
    )


def _from_queries(output: Any, backend: Scorer) -> Candidates:
    """DETR's form: for each query a logit per class, and a box as its centre and size in shares of the input."""
    logits, centred = backend.to_numpy(output["logits"]), backend.to_numpy(output["pred_boxes"])
    batch, queries, width = logits.shape
    if not isinstance(backend, Backend):
        raise InputError("An exported detector does not show which of its scores are classes. Explain the original.")
    if 0 <= logits.min() < logits.max() <= 1 and queries > 1:
        raise InputError("This detector's logits all lie between 0 and 1. Return them before the sigmoid or softmax.")
    classes = _classes_among(width, backend)
    boxes = np.empty((batch, queries, width, 6), np.float32)
    boxes[..., :2] = (centred[..., :2] - centred[..., 2:] / 2)[:, :, None]
    boxes[..., 2:4] = (centred[..., :2] + centred[..., 2:] / 2)[:, :, None]
    boxes[..., 4] = np.where(np.arange(width) < classes, np.arange(width), -1)
    boxes[..., 5] = probabilities(logits, independent=classes == width)
    return Candidates(
        boxes.reshape(batch, -1, 6),
        [output["logits"]],
        lambda weights: [weights.reshape(logits.shape)],
        logits.reshape(batch, -1),
        classes,
    )


def _classes_among(width: int, backend: Backend) -> int:
    """How many of a query's logits are classes: all if each has a sigmoid, or all but the last of a softmax.

    The numbers cannot show which. So the model must say it, or a Hugging Face detector inside it whose head gives this
    many logits. Raises InputError, to ask, if neither does.
    """
    network, modules = backend.network, backend.modules
    said: set[Any] = {getattr(owner, "num_labels", None) for owner in (network, getattr(network, "config", None))}
    if said.isdisjoint({width, width - 1}):
        said = {
            detector.config.num_labels
            for detector in modules.values()
            if backend.kind(detector).endswith("ForObjectDetection") and _head_width(detector) == width
        }
    if len(possible := said & {width, width - 1}) != 1:
        raise InputError(
            f"This detector gives {width} logits for each box, and does not say whether the last means “no object”. "
            f"If it does, as with DETR's softmax, set `model.num_labels = {width - 1}`. "
            f"If each is a class with its own sigmoid, set `model.num_labels = {width}`."
        )
    return possible.pop()


def _head_width(detector: Any) -> int | None:
    """How many logits a Hugging Face detector's own class head gives for each box."""
    widths = [getattr(module, "out_features", None) for name, module in detector.named_modules() if "class_" in name]
    return next(filter(None, reversed(widths)), None)


def _from_yolo(tensor: Any, head: Any, backend: Scorer, input_size: tuple[int, ...]) -> Candidates:
    """Ultralytics' form: one tensor with the boxes in pixels and their scores, of which only the likelier are kept."""
    rows, places = map(np.stack, zip(*(yolo_candidates(one, head) for one in backend.to_numpy(tensor)), strict=True))
    rows[..., :4] /= np.tile(input_size[::-1], 2)

    def spread(weights: Array) -> list[Array]:
        whole = np.zeros(tuple(tensor.shape), np.float32)
        np.put_along_axis(whole.reshape(len(whole), -1), places, weights, 1)
        return [whole]

    return Candidates(rows.astype(np.float32), [tensor], spread, classes=head.nc)
