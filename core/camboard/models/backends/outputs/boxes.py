"""Reads a detector's output as a list of candidates, each a box with one class and its logit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from camboard.data.prediction import probabilities
from camboard.models.backends.base import Backend
from camboard.util.arrays import Array

MOST_BOXES = 300  # per image, of a detector that returns a list; torchvision's return no more


@dataclass(frozen=True)
class Candidates:
    """The candidates of a batch of images."""

    boxes: Array  # (batch, candidates, 6), as in `Prediction.boxes`
    tensors: list[Any]  # their logits as one tensor, or else their probabilities as a tensor per image
    logits: Array | None = None  # (batch, candidates); None if the detector gives only probabilities
    classes: int = 0  # 0 if the output does not show how many there are


def candidates_in(output: Any, backend: Backend, input_size: tuple[int, ...]) -> Candidates | None:
    """The candidates in torchvision's or Hugging Face's form of output; None if it is neither."""
    if isinstance(output, Mapping) and {"logits", "pred_boxes"} <= output.keys():
        return _from_queries(output, backend)
    is_list = isinstance(output, list | tuple) and len(output) > 0
    if is_list and all(isinstance(one, Mapping) and {"boxes", "labels", "scores"} <= one.keys() for one in output):
        return _from_lists(output, backend, input_size)
    return None


def _from_lists(output: Any, backend: Backend, input_size: tuple[int, ...]) -> Candidates:
    """torchvision's form: for each image, the boxes that are left after suppression, in pixels."""
    boxes = np.zeros((len(output), MOST_BOXES, 6), np.float32)
    boxes[..., 4] = -1
    for rows, found in zip(boxes, output, strict=True):
        corners = backend.to_numpy(found["boxes"]) / np.tile(input_size[::-1], 2)
        own = np.column_stack([corners, backend.to_numpy(found["labels"]), backend.to_numpy(found["scores"])])
        rows[: len(own)] = own[:MOST_BOXES]
    return Candidates(boxes, [found["scores"][:MOST_BOXES] for found in output])


def _from_queries(output: Any, backend: Backend) -> Candidates:
    """DETR's form: for each query a logit per class, and a box as its centre and size in shares of the input."""
    logits, centred = backend.to_numpy(output["logits"]), backend.to_numpy(output["pred_boxes"])
    batch, queries, width = logits.shape
    # A detector with a softmax has a last logit for "no object". Those with a sigmoid per class have none.
    classes = getattr(getattr(backend.network, "config", None), "num_labels", width - 1)
    boxes = np.empty((batch, queries, width, 6), np.float32)
    boxes[..., :2] = (centred[..., :2] - centred[..., 2:] / 2)[:, :, None]
    boxes[..., 2:4] = (centred[..., :2] + centred[..., 2:] / 2)[:, :, None]
    boxes[..., 4] = np.where(np.arange(width) < classes, np.arange(width), -1)
    boxes[..., 5] = probabilities(logits, independent=classes >= width)
    return Candidates(boxes.reshape(batch, -1, 6), [output["logits"]], logits.reshape(batch, -1), classes)
