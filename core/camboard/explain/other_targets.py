"""Chooses the targets of a model that is no classifier. `choices.py` does so for classifiers."""

from collections.abc import Sequence

from camboard.data.geometry import Frame
from camboard.data.targets import FoundObject, SimilarityTarget, TargetChoice, ValueTarget
from camboard.errors import InputError
from camboard.explain.asked import Reference
from camboard.explain.explainer import Explainer
from camboard.explain.study import MOST_CLASSES, Question
from camboard.options import option


def likeness_targets(explainer: Explainer, question: Question) -> list[TargetChoice]:
    """A target for each of the question's references, and for each of its texts if the model reads text."""
    targets: list[TargetChoice] = [_like(explainer, reference) for reference in question.like]
    for text in question.texts if explainer.model.reads_text else ():
        embedded = explainer.model.embed_text(text)
        targets.append(SimilarityTarget(text, tuple(embedded.vector.tolist()), embedded.gain, embedded.offset))
    if not targets:
        raise no_classes(explainer)
    return targets


def no_classes(explainer: Explainer) -> InputError:
    """The error for an embedding that is asked for a class, or for nothing at all."""
    text = f", or a text with {option('text')}" if explainer.model.reads_text else ""
    return InputError(
        f"{explainer.model.name} gives an embedding, which has no classes. Give a reference image with "
        f"{option('like')}{text}. If it has classes after all, give {option('task')}."
    )


def value_targets(explainer: Explainer, question: Question, indices: Sequence[int | None]) -> list[TargetChoice]:
    """A target for each of these values of a regression, or for all of its values if none is named."""
    chosen = [index for index in indices if index is not None] or list(range(len(explainer.labels)))
    if len(chosen) > MOST_CLASSES:
        raise InputError(f"{explainer.model.name} gives {len(chosen)} values. Choose some with {option('class')}.")
    region = _on_input(explainer, question.region) if explainer.structure.output.kind == "map" else None
    return [ValueTarget(index, region) for index in chosen]


def object_targets(explainer: Explainer, question: Question, indices: Sequence[int | None]) -> list[TargetChoice]:
    """The segment or the best box of each of these classes. None stands for the most prominent one."""
    return [FoundObject(index, _on_input(explainer, question.region)) for index in indices]


def _like(explainer: Explainer, reference: Reference) -> SimilarityTarget:
    own, model = explainer.input.photo, explainer.model
    # A preprocess that takes deep values must get the reference on that scale too.
    key = reference, own.window
    if key not in model.references:
        photo = reference.photo
        seen = model.prepare(own.with_pixels(photo.image) if own.raw and not photo.tensor else photo)
        embedding = tuple(explainer.of_another(seen).prediction.vector.tolist())
        model.references[key] = SimilarityTarget(f"like {reference.name}", embedding, reference=photo.preview)
    return model.references[key]


def _on_input(explainer: Explainer, region: Frame | None) -> Frame | None:
    """A region of the photo, in shares of the model's input, or of its map of outputs if that covers less."""
    if region is None:
        return None
    if (frame := explainer.input.frame) is None:
        raise InputError(f"The preprocess of {explainer.model.name} hides where the region lies in its input.")
    if (window := explainer.structure.output_window(explainer.prediction)) is None:
        raise InputError(
            f"{explainer.model.name} warps the image inside, so a region has no fixed place in its output."
        )
    inside = region.inside(frame.around(window)).upright
    if inside.right <= 0 or inside.left >= 1 or inside.bottom <= 0 or inside.top >= 1:
        raise InputError(f"The region lies outside the part of the image that {explainer.model.name} sees.")
    return inside
