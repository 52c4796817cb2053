"""Picks the default layers to suit the kind of output. `stages.py` then finds the stages among those that qualify."""

import math
import re
from collections.abc import Iterable

from camboard.models.backends.scorer import Pass
from camboard.models.tracing.calls import Call
from camboard.models.tracing.flow import DataFlow
from camboard.models.tracing.stages import find_stages, stage_ends
from camboard.models.tracing.structure import Layer

_AFTER_THE_BACKBONE = re.compile("FeaturePyramid|^FPN|Head$")  # in a module's class name
_CLASS_BRANCH = re.compile(r"(.+\.)(one2one_)?cv3\.\d+\.1")  # the first group is the name of YOLO's head


def default_layers(root: Call, layers: list[Layer], traced: Pass, flow: DataFlow) -> tuple[tuple[str, ...], bool]:
    """The names of the default layers from shallow to deep, and whether they end parallel branches.

    A detector gets all its stages. A box's gradient may not reach the deepest, which shows only once a box is chosen.
    """
    if traced.form.kind == "boxes":
        return _detector_stages(root, layers, flow), False
    if traced.form.kind == "map" and traced.form.has_head:
        layers = _before_the_output(root, layers, traced) or layers
    return find_stages(root, layers, flow)


def class_branches(names: Iterable[str]) -> list[str]:
    """Those of these layers from which a YOLO's last convolutions make the class scores, one for each size of box.

    Grad-CAM there is the class's score at each place. At any earlier layer, it often misses the object.
    """
    return list(filter(_CLASS_BRANCH.fullmatch, names))


def _detector_stages(root: Call, layers: list[Layer], flow: DataFlow) -> tuple[str, ...]:
    """The end of each resolution before the heads. A YOLO's `class_branches` follow, of the head that is in use."""
    in_use = {call.site for call in root.descendants() if flow.carries(call.node)}
    branches = class_branches(layer.name for layer in layers if layer.site in in_use)
    if layers[-1].layout.extra_tokens:
        return find_stages(root, layers, flow)[0]  # As in YOLOS, only the tokens beside the patches reach the head.
    heads = tuple(_CLASS_BRANCH.sub(r"\1", name) for name in branches)
    body = [layer for layer in layers if not f"{layer.name}.".startswith(heads)]
    return (*stage_ends(root, _feeding_every_box(root, body) or body, flow), *branches) or (layers[-1].name,)


def _before_the_output(root: Call, layers: list[Layer], traced: Pass) -> list[Layer]:
    """Leaves out the last convolution and what follows it, whose maps would only repeat the prediction."""
    tail = traced.graph.since_weights(traced.end)
    output = {traced.end, *tail, *(parent for node in tail for parent in traced.graph.parents(node))}
    repeating = {call.site for call in root.descendants() if call.node in output}
    return [layer for layer in layers if layer.site not in repeating]


def _feeding_every_box(root: Call, layers: list[Layer]) -> list[Layer]:
    """Leaves out a feature pyramid and the heads, where each level serves only the boxes of one size."""
    sizes = {layer.site: math.prod(layer.shape[1:]) for layer in layers}
    left_out = set()
    for call in root.descendants():
        inner = [sizes[one.site] for one in call.descendants() if one.site in sizes]
        if _AFTER_THE_BACKBONE.search(call.kind):
            left_out |= {one.site for one in (call, *call.descendants())}
        elif inner and sizes.get(call.site, 0) > min(inner):
            # This is a backbone that returns all its levels, the largest first.
            left_out.add(call.site)
    return [layer for layer in layers if layer.site not in left_out]
