"""What timm, torchvision, Hugging Face and segmentation-models-pytorch say that a network's output means."""

import inspect
import re
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args

from torch import nn

from camboard.data.labels import Labels
from camboard.data.prediction import TaskName
from camboard.models.backends.pytorch.declared import default_weights

# timm's towers of image-text models end in a projection, which it calls a classifier. Those that were trained further
# on ImageNet have a real one. An "ft" alone in a tag means more training on images and texts.
_TOWER, _ON_IMAGENET = re.compile(r"clip|_pe_core"), re.compile(r"_in\d+k")


@dataclass(frozen=True)
class DeclaredTask:
    """What a library says of a network's output. A field that is None is worked out from the output itself."""

    task: TaskName | None = None
    output: str | None = None  # the main one of several outputs
    has_head: bool = False  # it ends in a classifier, or with one output perhaps in a regression head
    labels: Labels | None = None


def declared_task(network: Any) -> DeclaredTask:
    """What the network's own class and configuration say. A user's wrapper around it says nothing."""
    family = type(network).__module__
    if family.startswith("transformers."):
        return _hugging_face(network)
    if family.startswith("timm.") and hasattr(network, "get_classifier"):
        return _timm(network)
    if family.startswith("torchvision.models.segmentation"):
        classes = [module for module in network.classifier.modules() if isinstance(module, nn.Conv2d)][-1].out_channels
        return DeclaredTask("segmentation", "out", labels=_usual_labels(classes))
    if family.startswith("torchvision.models.detection"):
        return DeclaredTask("detection", labels=_usual_labels(_detector_classes(network)))
    if family.startswith("segmentation_models_pytorch."):
        return DeclaredTask("segmentation", None if network.classification_head is None else "0")
    return DeclaredTask(has_head=family.startswith("torchvision.models.squeezenet"))  # its classifier ends in a ReLU


def _hugging_face(network: Any) -> DeclaredTask:
    name, problem = type(network).__name__, getattr(getattr(network, "config", None), "problem_type", None)
    if "ForImageClassification" in name:
        said: dict[Any, TaskName] = {"multi_label_classification": "multi-label", "regression": "regression"}
        return DeclaredTask(said.get(problem), "logits", has_head=True)
    if name.endswith("ForObjectDetection"):
        return DeclaredTask("detection")
    if name.endswith("ForSemanticSegmentation"):
        return DeclaredTask("segmentation", "logits")
    if name.endswith("ForDepthEstimation"):
        return DeclaredTask("regression", "predicted_depth")
    if name.endswith("WithProjection"):
        return DeclaredTask("embedding", "image_embeds")
    if name.endswith("Model"):
        returned = inspect.signature(network.forward).return_annotation
        forms = [one for one in (returned, *get_args(returned)) if is_dataclass(one)]
        lacks_it = bool(forms) and not any(field.name == "pooler_output" for one in forms for field in fields(one))
        has_no_pooler = lacks_it or getattr(network, "pooler", True) is None
        return DeclaredTask("embedding", "last_hidden_state" if has_no_pooler else "pooler_output")
    return DeclaredTask()


def _timm(network: Any) -> DeclaredTask:
    config, head = getattr(network, "pretrained_cfg", {}), network.get_classifier()
    name = f"{config.get('architecture')}.{config.get('tag')}"
    has_own_head = getattr(head, "out_features", network.num_classes) == config.get("num_classes")
    is_tower = _TOWER.search(name) and not _ON_IMAGENET.search(name) and has_own_head
    if is_tower or isinstance(getattr(head, "fc", head), nn.Identity):
        return DeclaredTask("embedding")
    return DeclaredTask(has_head=isinstance(head, nn.Linear | nn.Conv2d))


def _detector_classes(network: Any) -> int:
    if hasattr(network, "roi_heads"):
        return int(network.roi_heads.box_predictor.cls_score.out_features)
    head = network.head.classification_head
    return int(getattr(head, "num_classes", None) or head.num_columns)


def _usual_labels(classes: int) -> Labels:
    """COCO's or Pascal VOC's class names if the model has exactly as many classes, and otherwise numbers."""
    for name, source in (("fasterrcnn_resnet50_fpn", "COCO"), ("fcn_resnet50", "Pascal VOC")):
        if len(names := default_weights(name).meta["categories"]) == classes:
            return Labels(tuple(names), f"{source}, assumed from the {classes} classes")
    return Labels.numbered(classes)
