"""Turning the layer names of a question into each model's own layers."""

from collections.abc import Iterator, Mapping, Sequence

from camboard.data.targets import TargetChoice
from camboard.errors import InputError
from camboard.explain.explainer import Explainer
from camboard.explain.study import LAST, LayerName, Question, with_owners
from camboard.models.tracing.defaults import class_branches
from camboard.models.tracing.stages import MOST_STAGES
from camboard.models.tracing.structure import ModelStructure
from camboard.util.text import listed, suggestion


def chosen_layers(question: Question, explainer: Explainer) -> list[str]:
    """The layers to capture, from shallow to deep. A model that has none of the named layers shows its stages."""
    structure, names = explainer.structure, question.layers_of(explainer.model.name)
    named, wants_last = structure.matching(names), _wants_last(names, structure)
    if named and not wants_last:
        return named
    # Before a transformer's last block, Grad-CAM of a likeness often lights the opposite object.
    is_misleading = explainer.task == "embedding" and len(structure[structure.stages[-1]].layout.shape) == 2
    only_last = (wants_last or is_misleading) and not _may_stop_short(explainer)
    stages = structure.stages[-1:] if only_last else structure.stages
    return structure.matching([*named, *stages]) if named else list(stages)


def layers_to_show(question: Question, explainer: Explainer, targets: Sequence[TargetChoice]) -> Sequence[str]:
    """As `chosen_layers`, but for a box or a function the default layers are only those that it depends on."""
    structure, names = explainer.structure, question.layers_of(explainer.model.name)
    named, wants_last = structure.matching(names), _wants_last(names, structure)
    if not _may_stop_short(explainer) or (named and not wants_last):
        return chosen_layers(question, explainer)
    if class_branches(structure.stages):
        return structure.matching([*named, *_yolo_layers(question, explainer, targets)])
    reached = _stages_in_use(explainer, targets)
    return structure.matching([*named, reached[-1]]) if wants_last else reached


def targets_by_layers(explainer: Explainer, targets: Sequence[TargetChoice]) -> list[Sequence[TargetChoice]]:
    """The targets in their order, in groups that are shown at the same layers. Each of a YOLO's boxes has its own."""
    return [[target] for target in targets] if class_branches(explainer.structure.stages) else [targets]


def _yolo_layers(question: Question, explainer: Explainer, targets: Sequence[TargetChoice]) -> list[str]:
    """For each box, the level of the neck that it was found at. Grad-CAM misses there, so it gets the class branch."""
    structure, stages = explainer.structure, explainer.structure.stages
    captures, branches = explainer.captures(stages, targets), class_branches(stages)
    used = [name for name in stages if any(capture.gradients[name].any() for capture in captures)]
    own = [name for name in branches if name in used] or branches[-1:]
    if "gradcam" in question.methods:
        return own
    neck = {structure[name].shape[1:]: name for name in used if name not in branches}
    return [neck.get(structure[name].shape[1:], name) for name in own]


def _stages_in_use(explainer: Explainer, targets: Sequence[TargetChoice]) -> Sequence[str]:
    """The model's last few stages, without the deep ones that some target does not use.

    A detector finds a small box at a shallow stage, so the deeper ones get no gradient and their maps would be blank.
    """
    stages = explainer.structure.stages
    captures = [capture for capture in explainer.captures(stages, targets) if not capture.target.missing]
    used = [at for at, name in enumerate(stages) if all(capture.gradients[name].any() for capture in captures)]
    return (stages[: used[-1] + 1] if used else stages)[-MOST_STAGES:]


def check_layer_names(question: Question, explainers: Sequence[Explainer]) -> None:
    """Raises InputError for a layer name that none of the models has that it is meant for."""
    for owner, name in map(LayerName.parse, question.layers):
        structures = [explainer.structure for explainer in explainers if owner in ("", explainer.model.name)]
        if name == LAST or not structures or any(structure.matching([name]) for structure in structures):
            continue
        stages = listed(structures[0].stages)
        if any(name in structure.flat for structure in structures):
            raise InputError(f"The output of {name!r} is not laid out over the image, so it has no map. Try {stages}.")
        known = [layer.name for structure in structures for layer in structure.layers]
        lacks = f"{owner} has no layer" if owner else "No model has a layer"
        raise InputError(f"{lacks} {name!r}.{suggestion(name, known) or f' The stages are {stages}.'}")


def layer_notices(question: Question, structures: Mapping[str, ModelStructure]) -> Iterator[str]:
    """Sentences on models that have none of the chosen layers, on a YOLO's, and on a name with different depths."""
    for model, structure in structures.items():
        names = question.layers_of(model)
        if question.layers and LAST not in names and not structure.matching(names):
            why = f"{model} has none of the chosen layers" if names else f"No layer was chosen for {model}"
            yield f"{why}, so it shows its stages."
        if class_branches(structure.stages) and "gradcam" in question.methods:
            yield (
                f"Grad-CAM of {model} can also light other objects of the box's class, and may miss the object at "
                "layers before the head. LayerCAM, the default, shows what the one box rests on."
            )
    for name in with_owners(question.layers, {}):
        depths = {model: _depth(one, found[-1]) for model, one in structures.items() if (found := one.matching([name]))}
        if len(set(depths.values())) > 1:
            places = listed((f"{depth} in {model}" for model, depth in depths.items()), len(depths))
            yield (
                f"The layers called {name} share only their name. They are {places}. "
                f"To compare like with like, choose “{LAST}”, or each model's own layer as MODEL::LAYER."
            )


def _depth(structure: ModelStructure, name: str) -> str:
    """Where a layer lies among its model's stages, in words."""
    order = [layer.name for layer in structure.layers]
    later = [stage for stage in structure.stages if order.index(stage) >= order.index(name)]
    if not later:
        return "after the last stage"
    place = "at the end of" if later[0] == name else "within"
    return f"{place} stage {len(structure.stages) - len(later) + 1} of {len(structure.stages)}"


def _wants_last(names: Sequence[str], structure: ModelStructure) -> bool:
    """Whether the deepest stage is asked for. A model's own layer that is called "last" comes first."""
    return LAST in names and not structure.matching([LAST])


def _may_stop_short(explainer: Explainer) -> bool:
    return explainer.task in ("detection", "function")
