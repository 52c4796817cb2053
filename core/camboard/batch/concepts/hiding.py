"""Hides a concept's patches in the photos, and measures what that costs each model.

Where two models' concepts fire does not settle what they use. A CNN and a transformer fire in other shapes on the same
mark, and a transformer's class token carries the mark past the layer. This experiment needs no layer.
"""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from camboard.batch.concepts.results import Concept, FoundConcepts, Hidden
from camboard.batch.image_set import ImageItem, ImageSet
from camboard.batch.shortcuts.suspects import filled
from camboard.data.geometry import Frame, covered
from camboard.explain.explainer import Explainer
from camboard.util.intervals import mean_of
from camboard.util.user_code import users_traceback

_MOST_TRIED, _LEAST_PATCHES = 5, 3  # concepts of one model, and patches of one concept
_WITH_MARGIN = Frame(-0.4, -0.4, 1.4, 1.4)  # a patch may show only a part of the thing, as of a word


def with_hiding(found: FoundConcepts, explainers: Mapping[str, Explainer], images: ImageSet) -> FoundConcepts:
    """Tries the leading concepts whose matches settle nothing, between the first model and each other one."""
    first, *others = list(found.models) or [""]
    for model, other in (pair for one in others for pair in ((first, one), (one, first))):
        ours, theirs = found.models[model], found.models[other]
        concepts = list(ours.concepts)
        for concept in [one for one in concepts if ours.classes_of(one)][:_MOST_TRIED]:
            if other in concept.matches and not ours.is_comparable(concept, theirs):
                untried = (name for name in (model, other) if name not in concept.hidden)
                tried = {name: _hidden(concept, explainers[name], images) for name in untried}
                hidden = concept.hidden | {name: one for name, one in tried.items() if one}
                concepts[concept.number - 1] = concept.model_copy(update={"hidden": hidden})
        found = found.changed(model, concepts)
    return found


def _hidden(concept: Concept, explainer: Explainer, images: ImageSet) -> Hidden | None:
    boxes = {patch.image: patch.box for patch in concept.examples}
    with users_traceback(f"Running {explainer.model.name}"):
        scores = np.array([_scores(item, boxes[item.name], explainer) for item in images.read(boxes, {})])
    if len(scores) < _LEAST_PATCHES:
        return None
    drop = mean_of(scores[:, 0] - scores[:, 1])
    return Hidden(score=scores[:, 0].mean(), drop=drop.mean, least=drop.low, most=drop.high)


def _scores(item: ImageItem, box: Frame, explainer: Explainer) -> list[float]:
    """The score of the image's class, or else of the model's answer, as it is and with the box painted over."""
    model, photo = explainer.model, item.photo()
    pixels = np.asarray(photo.image, np.float32)
    # A square of one colour would be a mark of its own.
    smooth = filled(pixels, covered(box.upright.around(_WITH_MARGIN), pixels.shape))
    painted = Image.fromarray(np.rint(smooth).clip(0, 255).astype(np.uint8))
    before, after = (model.predict(model.prepare(one).values) for one in (photo, photo.with_pixels(painted)))
    index = item.label.index_in(explainer.labels)
    return [float(one.leads[before.top_class if index is None else index]) for one in (before, after)]
