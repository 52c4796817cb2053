"""Turning the class names of a question into each model's own targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from camboard.data.labels import Labels
from camboard.data.targets import ClassTarget, FunctionTarget, TargetChoice, TopClass
from camboard.errors import InputError
from camboard.explain.explainer import Explainer
from camboard.explain.layers import check_layer_names
from camboard.explain.other_targets import likeness_targets, no_classes, object_targets, value_targets
from camboard.explain.study import OWN_LABEL, OWN_TOP, Question
from camboard.options import option
from camboard.util.text import listed


def check_names(question: Question, explainers: Sequence[Explainer]) -> None:
    """Raises InputError for a layer, a class or another target that suits none of the models."""
    check_layer_names(question, explainers)
    for wanted in question.classes:
        found = [_class_in(explainer.labels, wanted) for explainer in explainers if explainer.task != "embedding"]
        if not found:
            raise no_classes(explainers[0])
        if isinstance(found[0], InputError) and all(isinstance(one, InputError) for one in found):
            raise found[0]
    if question.texts and not any(explainer.model.reads_text for explainer in explainers):
        raise InputError("A text needs an image-text model, such as hf:google/siglip-base-patch16-224.")
    if question.like and not any(explainer.task in ("embedding", "classification") for explainer in explainers):
        raise InputError("Likeness to an image needs an embedding, such as hf:facebook/dinov2-small's.")
    if question.region and not any(explainer.structure.output.kind in ("map", "boxes") for explainer in explainers):
        raise InputError("A region needs a segmenter, a detector, or a model that gives a map of values.")


def without_unsuited(question: Question, explainers: Sequence[Explainer]) -> tuple[Question, list[str]]:
    """The question without the targets that suit none of the models, and a sentence on each of those."""
    said = []

    def suits(what: str, **alone: Any) -> bool:
        try:
            check_names(Question(**alone), explainers)
        except InputError as error:
            # The advice for an embedding is to give a reference or a text, which may be there already.
            is_embedding = "classes" in alone and all(one.task == "embedding" for one in explainers)
            said.append(f"{what} is not used for now. {'An embedding has no classes.' if is_embedding else error}")
            return False
        return True

    names = {one: str(one).removeprefix("label:").removeprefix("index:") for one in question.classes}
    classes = tuple(one for one, name in names.items() if suits(f"The class “{name}”", classes=(one,)))
    texts = tuple(one for one in question.texts if suits(f"The text “{one}”", texts=(one,)))
    like = tuple(one for one in question.like if suits(f"The reference {one.name}", like=(one,)))
    region = question.region if suits("The region", region=question.region) else None
    return replace(question, classes=classes, texts=texts, like=like, region=region), said


@dataclass(frozen=True)
class _FirstModel:
    name: str
    labels: Labels
    top_class: int


class TargetChooser:
    """Chooses what each model explains in one image, and adds to `notices` where the choices cannot be the same.

    If the question names no class, all models explain the top class of the first model that works.
    """

    def __init__(
        self, question: Question, notices: list[str], own_label: Callable[[Labels], int | None] | None = None
    ) -> None:
        """`own_label` finds the image's label among a model's classes. Only a batch has one."""
        self._question, self._notices, self._own_label = question, notices, own_label
        self._first: _FirstModel | None = None

    def targets(self, explainer: Explainer) -> list[TargetChoice]:
        """This model's targets: one for each thing in the question that suits its task, or else its default."""
        question, task = self._question, explainer.task
        if task == "function":
            return [FunctionTarget(at, name=function.name) for at, function in enumerate(question.functions)]
        by_likeness = task == "embedding" or (task == "classification" and question.like and not question.classes)
        self._notices.extend(_unused(explainer, question, bool(by_likeness)))
        if by_likeness:
            return likeness_targets(explainer, question)
        if task == "classification":
            return self._class_targets(explainer)
        indices = self._named_classes(explainer.model.name, explainer.labels, "output") if question.classes else [None]
        return (value_targets if task == "regression" else object_targets)(explainer, question, indices)

    def _class_targets(self, explainer: Explainer) -> list[TargetChoice]:
        name, labels, score = explainer.model.name, explainer.labels, self._question.score
        classes = self._named_classes(name, labels) if self._question.classes else [self._default_class(name, labels)]
        first = self._first
        if first and labels.names == first.labels.names and not labels.source and classes != [None]:
            self._notices.append(
                f"{name} and {first.name} have no labels, so their classes are matched by index alone."
            )
        return [TopClass(score) if index is None else ClassTarget(index, score) for index in classes]

    def model_worked(self, explainer: Explainer) -> None:
        """To be called once a model has made its maps. The first such classifier leads the others."""
        if self._first is None and explainer.task == "classification":
            self._first = _FirstModel(explainer.model.name, explainer.labels, explainer.prediction.top_class)

    def _named_classes(self, name: str, labels: Labels, what: str = "class") -> list[int | None]:
        """The index of each class that was asked for. None stands for the model's own top class."""
        found = {wanted: _class_in(labels, wanted) for wanted in self._question.classes}
        if self._own_label and OWN_LABEL in found:
            if (index := self._own_label(labels)) is None:
                raise InputError(f"Its label is not one of the classes of {name}.")
            found[OWN_LABEL] = index
        lacking = [str(wanted).removeprefix("label:") for wanted, one in found.items() if isinstance(one, InputError)]
        by_index = any(str(wanted).removeprefix("index:").isdecimal() for wanted in found)
        if lacking:
            self._notices.append(f"{name} has no class {listed(lacking)}, so it explains its own top {what} instead.")
        elif by_index and self._first and labels.names != self._first.labels.names:
            self._notices.append(f"{name} and {self._first.name} have different classes: one index means two things.")
        return [None if isinstance(one, InputError) else one for one in found.values()]

    def _default_class(self, name: str, labels: Labels) -> int | None:
        """This model's index for the first model's top class. None means that it explains its own top class instead."""
        if (first := self._first) is None:
            return None
        if labels.names == first.labels.names:
            return first.top_class
        if labels.source and (same := labels.same_class(first.labels, first.top_class)) is not None:
            return same
        self._notices.append(f"{name} does not share the classes of {first.name}, so it explains its own top class.")
        if len(labels) == len(first.labels) and not (labels.source and first.labels.source):
            unnamed = first.name if labels.source else name
            advice = f"give their names with {option('labels')}"
            self._notices.append(f"If {unnamed} has the same classes as the others, {advice}.")
        return None


def _unused(explainer: Explainer, question: Question, by_likeness: bool) -> Iterator[str]:
    """A notice for each part of the question that does not apply to this model, such as a region for a classifier."""
    name, task = explainer.model.name, explainer.task
    if by_likeness and task == "classification":
        yield f"{name} is a classifier, so its likeness is that of the two images' logits."
    if question.asked and not (by_likeness or question.classes):
        yield f"{name} cannot be asked for a reference image or a text, so it explains its own top output."
    if question.region and explainer.structure.output.kind not in ("map", "boxes"):
        yield f"The output of {name} has no places, so the region does not apply to it."
    if question.score == "probability" and (by_likeness or task != "classification"):
        yield f"Only a classifier's probability can be explained, so the maps of {name} are of its logit or value."


def _class_in(labels: Labels, wanted: int | str) -> int | InputError | None:
    """The class's index, None for the model's own top class, or the error that says why there is no such class."""
    try:
        return None if wanted == OWN_TOP else labels.index(wanted)
    except InputError as error:
        return error
