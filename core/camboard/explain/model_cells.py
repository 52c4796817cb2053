"""One model's cells for one or several images. A comparison and a batch both make their cells here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from camboard.data.images import Photo
from camboard.data.input_values import batches_of
from camboard.data.targets import TargetChoice
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser
from camboard.explain.explainer import Explainer
from camboard.explain.layers import chosen_layers, layers_to_show, targets_by_layers
from camboard.explain.method_cells import cells_of
from camboard.explain.study import Question
from camboard.models.model import Model
from camboard.options import option
from camboard.util.cache import TensorCache
from camboard.util.progress import Progress, part_of, silent
from camboard.util.text import listed

_EMBEDDING_WIDTHS = (128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048)


def traced_explainer(model: Model, photo: Photo, cache: TensorCache | None = None) -> Explainer:
    """Prepares the photo, traces the model and checks its labels, so that a model that cannot work fails early."""
    explainer = Explainer(model, model.prepare(photo), cache)
    explainer.labels  # noqa: B018  (computing them traces the model)
    return explainer


def check_has_a_place(explainer: Explainer) -> None:
    """Raises InputError for a model whose maps would land somewhere else on each pass. Only a diagnosis takes one."""
    if explainer.structure.moves_at_random:
        raise InputError(
            f"{explainer.model.name} flips, crops or rearranges the image at random before its first layer, even "
            "in eval mode. So its maps have no known place on the photo. Diagnose it first."
        )


def explain_images(
    explainers: Sequence[Explainer], choosers: Sequence[TargetChooser], question: Question, progress: Progress = silent
) -> Iterator[tuple[int, Cell]]:
    """Makes one model's cells, and yields each as it is finished, with the index of its image.

    `explainers` all have the same model, each with another image. `choosers` keep each image's choice of targets, which
    lasts from model to model. Several images go through the model in batches.
    """
    targets = [chooser.targets(explainer) for explainer, chooser in zip(explainers, choosers, strict=True)]
    count, captured = len(explainers), set[int]()
    for at, explainer in enumerate(explainers):
        step = part_of(progress, at / count, (at + 1) / count)
        step(f"{explainer.model.name}: image {at + 1} of {count}" if count > 1 else explainer.model.name, 0)
        # Other inputs and the model's own decisions belong to one image each, so such images cannot share a pass.
        is_alone = explainer.input.values.others or explainer.structure.is_per_input or explainer.structure.only_scores
        if at not in captured and count > 1 and not is_alone:
            alike = [
                other
                for other in range(at, count)
                if other not in captured
                and (explainers[other].input.values.form, len(targets[other]))
                == (explainer.input.values.form, len(targets[at]))
            ]
            members = alike[: explainer.model.batch_size(explainer.input.values, backward=True)]
            _capture_together({explainers[member]: targets[member] for member in members}, question)
            captured.update(members)
        methods = question.methods_of(explainer.model.name, explainer.structure)
        for first_slot, group in enumerate(targets_by_layers(explainer, targets[at])):
            layers = layers_to_show(question, explainer, group)
            for cell in cells_of(explainer, layers, methods, group, question.seed, step):
                yield at, replace(cell, class_slot=first_slot + cell.class_slot)
        choosers[at].model_worked(explainer)


def _capture_together(targets: dict[Explainer, list[TargetChoice]], question: Question) -> None:
    """Hands each explainer the captures that it lacks, from one batch. Their inputs must have one form."""
    first = next(iter(targets))
    names = chosen_layers(question, first)
    if members := [explainer for explainer, own in targets.items() if explainer.missing(names, own)]:
        [batch] = batches_of((explainer.input.values for explainer in members), len(members))
        layers = [first.structure[name] for name in names]
        for one_each in zip(*(targets[explainer] for explainer in members), strict=True):
            for explainer, capture in zip(members, first.model.capture_batch(batch, layers, one_each), strict=True):
                explainer.known.keep_capture(capture)


def output_notices(explainer: Explainer) -> Iterator[str]:
    """Sentences on whatever camboard decided about how to run the model and read its output."""
    name, form, task = explainer.model.name, explainer.structure.output, explainer.task
    if explainer.structure.parallel:
        branches = listed(explainer.structure.stages)
        yield f"{name} has parallel branches ({branches}). A map shows only its own branch's part."
    if explainer.structure.ends_early:
        yield (
            f"After {explainer.structure.layers[-1].name}, the tokens of {name} have no place over the image, as when "
            "they are reordered or dropped. So only early layers are drawn, and may miss the object. Try occlusion."
        )
    if explainer.model.ignores_steps:
        yield f"{name} brings its own preprocess, so the crop, size or scaling that was asked for is not applied to it."
    if explainer.structure.lacks_gradients:
        why = "shows no layer that lies over the image" if explainer.structure.only_scores else "is quantised"
        yield (
            f"{name} {why}, so it has no Grad-CAM. Its default is occlusion, which hides each part of the image in "
            "turn to see how far the score falls."
        )
    if kept := explainer.structure.kept_in_training:
        yield (
            f"{name} calls {kept[0]} with training=True, and camboard has run it with False. Your own predict "
            "may give other answers and maps: diagnose it."
        )
    if form.passed_over:
        others, advice = listed(map(repr, form.passed_over)), f"{option('output')} chooses another."
        yield f"Of the outputs of {name}, {form.name!r} is explained, and not {others}. {advice}"
    if form.activation in ("shares", "chances"):
        score = "log-probability" if form.activation == "shares" else "log-odds"
        yield f"{name} returns probabilities whose logits cannot be reached, so the score is the {score}."
    if task == "embedding" and form.kind != "vector":
        yield f"{name} gives a vector for each position, and their mean is taken as its embedding."
    if task == "regression" and form.kind == "map" and not (explainer.labels.source or explainer.model.task_is_stated):
        advice = f"If it is a mask's logits, give {option('task', 'segmentation')}."
        yield f"The output of {name} is taken for a map of values. {advice}"
    elif explainer.guesses_classes:
        stated = "multi-label" if task == "classification" and form.activation != "none" else task
        embedding = f" If they are an embedding, give {option('like')}." if form.width in _EMBEDDING_WIDTHS else ""
        outputs = f"the {form.width} outputs of {name} are, so they are"
        outputs = f"the output of {name} is, so its two signs are" if form.width == 1 else outputs
        unknown = "The labels do not settle" if explainer.labels.source else "Nothing says"
        yield (
            f"{unknown} what {outputs} taken for classes. A probability "
            f"has a meaning only if they are. Say so with {option('task', stated)}, or give "
            f"{option('task', 'regression')}.{embedding}"
        )
