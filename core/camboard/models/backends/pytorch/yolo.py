"""Takes an Ultralytics YOLO, or the network in its `.model`, as its own `predict` would run it.

ultralytics is no requirement of camboard's. Whoever has such a model has imported it already.
"""

import copy
from collections import OrderedDict
from dataclasses import replace
from typing import Any

from torch import nn

from camboard.data.labels import Labels
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.backends.outputs.yolo_boxes import ultralytics_classes
from camboard.models.backends.pytorch.channels import input_channels
from camboard.models.backends.pytorch.declared import named_labels
from camboard.models.loading.loaded import UserPreprocess

_USUAL_SIDE, _LEAST_STRIDE = 640, 32  # what `predict` takes where the model says nothing else
_OTHER_HEADS = {"OBB": "oriented boxes", "WorldDetect": "boxes for texts", "YOLOEDetect": "boxes for prompts"}


def is_yolo(model: nn.Module) -> bool:
    """Whether it is one of ultralytics' models, such as a `YOLO`, or the network in one."""
    return not ultralytics_classes(model).isdisjoint({"Model", "BaseModel"})


class Yolo:
    """A YOLO's network and what it says about itself. Raises InputError for a kind that camboard cannot read."""

    def __init__(self, model: Any) -> None:
        self.own: Any = model.model if "Model" in ultralytics_classes(model) else model  # the user's network itself
        if not hasattr(self.own, "forward"):
            raise InputError("This YOLO runs an exported file, whose layers cannot be observed. Load its .pt weights.")
        head = ultralytics_classes(self.own.model[-1]) if is_yolo(self.own) else set()
        other = next((gives for name, gives in _OTHER_HEADS.items() if name in head), None)
        if other or head.isdisjoint({"Detect", "Classify"}):
            raise InputError(
                f"This ultralytics model is a {type(self.own).__name__}{f', which gives {other}' if other else ''}. "
                "camboard reads YOLO's classifiers, and the upright boxes of its detection, segmentation and pose "
                "models. For another, call its network from a module of your own, and give a `target` function."
            )
        self.classifies = "Classify" in head
        arguments = getattr(self.own, "args", {})  # a dict, or during training a namespace
        self._settings = getattr(arguments, "__dict__", arguments) | getattr(model, "overrides", {})

    @property
    def labels(self) -> Labels | None:
        """The class names, unless they are only the classes' numbers."""
        names = getattr(self.own, "names", {})
        return named_labels([names[index] for index in range(len(names))])

    def network(self) -> nn.Module:
        """The network with a stand-in for its head, which has the same layers and weights.

        A head keeps the grid of its latest input. The stand-in leaves the user's grid alone, and makes its own anew in
        each pass, since one that was made in inference mode would allow no gradient.
        """
        *body, head = self.own.model
        head = _stand_in(head)
        for grid in ("anchors", "strides", "shape"):
            vars(head).pop(grid, None)
        head.dynamic, head.export, head.training = True, False, False
        if getattr(head, "one2one_cv2", None) and head.cv2 and _predict_chooses_the_head():
            head.end2end = self._settings.get("nms") is False
        network, layers = _stand_in(self.own), nn.Sequential(*body, head)
        network.model, layers.training = layers, self.own.training
        return network

    def preprocess(self) -> Preprocessing | UserPreprocess:
        """A detector's letterbox or a classifier's own transform, at the size that it was trained with."""
        given = self._settings.get("imgsz") or _USUAL_SIDE
        stride = max(_LEAST_STRIDE, int(self.own.stride.max()))
        sides = [side + -side % stride for side in ([given] if isinstance(given, int) else given)]
        size = sides[0], sides[-1]
        if self.classifies:
            return self._transform(size)
        steps = Preprocessing(size, (0.0,), (1.0,), channels=input_channels(self.own), crop_share=1.0, letterbox=stride)
        if "imgsz" not in self._settings:
            return replace(steps, source="assumed, as YOLO's", assumed=("size",))
        return replace(steps, source="from YOLO's settings")

    def _transform(self, size: tuple[int, int]) -> Any:
        """The transform that training left on a classifier. If it has none for this size, ultralytics' usual one."""
        from ultralytics.data.augment import classify_transforms

        own = getattr(self.own, "transforms", None)
        first = getattr(own.transforms[0], "size", size) if own else None
        return own if first == size or (first, first) == size else classify_transforms(size)


def _stand_in(module: nn.Module) -> Any:
    """A module with the same children and weights, whose attributes can be set without changing the first."""
    twin = copy.copy(module)
    twin._modules = OrderedDict(module._modules)
    return twin


def _predict_chooses_the_head() -> bool:
    """Whether `predict` uses an end-to-end head only when told `nms=False`. Earlier releases always use it."""
    from ultralytics.utils import DEFAULT_CFG_DICT

    return DEFAULT_CFG_DICT.get("nms", False) is None
