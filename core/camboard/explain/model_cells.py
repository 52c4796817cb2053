"""One model's cells for one or several images. A comparison and a batch both make their cells here."""

from collections.abc import Iterator, Sequence

import numpy as np

from camboard.data.images import Photo
from camboard.data.targets import TargetChoice
from camboard.explain.cell import Cell
from camboard.explain.choices import TargetChooser, chosen_layers, layers_to_show
from camboard.explain.explainer import Explainer
from camboard.explain.study import Question
from camboard.models.model import Model
from camboard.util.cache import TensorCache
from camboard.util.progress import Progress, silent
from camboard.util.text import listed

_EMBEDDING_WIDTHS = (128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
_NO_LOGITS = 5  # a classifier next to never has all its logits above this
_BACKWARD_COST = 3  # a batch is this many times smaller for a backward pass, which keeps every activation


def traced_explainer(model: Model, photo: Photo, cache: TensorCache | None = None) -> Explainer:
    """An explainer whose model has been traced and whose labels fit, so that a model that cannot work fails here."""
    explainer = Explainer(model, model.prepare(photo), cache)
    explainer.labels  # noqa: B018  (computing them traces the model)
    return explainer


def explain_images(
    explainers: Sequence[Explainer], choosers: Sequence[TargetChooser], question: Question, progress: Progress = silent
) -> Iterator[tuple[int, Cell]]:
    """Makes one model's cells, and yields each as it is finished, with the index of its image.

    `explainers` all have the same model, each with another image. `choosers` keep each image's choice of targets, which
    lasts from model to model. Several images go through the model in batches.
    """
    targets = [chooser.targets(explainer) for explainer, chooser in zip(explainers, choosers, strict=True)]
    # Other inputs belong to one image each, so such images cannot share a pass.
    if len(explainers) > 1 and not any(explainer.input.others for explainer in explainers):
        _capture_in_batches(dict(zip(explainers, targets, strict=True)), question)
    for at, explainer in enumerate(explainers):
        layers = layers_to_show(question, explainer, targets[at])
        for cell in explainer.cells(layers, question.methods, targets[at], question.seed, progress):
            yield at, cell
        choosers[at].model_worked(explainer)


def _capture_in_batches(targets: dict[Explainer, list[TargetChoice]], question: Question) -> None:
    """Hands each explainer its captures in advance. Only inputs of one shape can share a batch."""
    by_shape: dict[tuple[int, ...], list[Explainer]] = {}
    for explainer in targets:
        by_shape.setdefault(explainer.input.tensor.shape, []).append(explainer)
    for alike in by_shape.values():
        model, structure = alike[0].model, alike[0].structure
        layers = [structure[name] for name in chosen_layers(question, alike[0])]
        size = max(1, model.batch_size(structure.layers) // _BACKWARD_COST)
        for start in range(0, len(alike), size):
            members = alike[start : start + size]
            batch = np.stack([explainer.input.tensor for explainer in members])
            for one_each in zip(*(targets[explainer] for explainer in members), strict=True):
                for explainer, capture in zip(members, model.capture_batch(batch, layers, one_each), strict=True):
                    explainer.remember(capture)


def output_notices(explainer: Explainer) -> Iterator[str]:
    """Sentences on whatever camboard decided about how to read the model's output."""
    name, form, task = explainer.model.name, explainer.structure.output, explainer.task
    if form.passed_over:
        others = listed(map(repr, form.passed_over))
        yield f"Of the outputs of {name}, {form.name!r} is explained, and not {others}. --output chooses another."
    if form.activation in ("shares", "chances"):
        score = "log-probability" if form.activation == "shares" else "log-odds"
        yield f"{name} returns probabilities with no logits behind them, so the score is the {score}."
    if task == "embedding" and form.kind != "vector":
        yield f"{name} gives a vector for each position, and their mean is taken as its embedding."
    if explainer.labels.source or explainer.model.task_is_stated or form.activation != "none":
        return
    if task == "regression" and form.kind == "map":
        yield f"The output of {name} is taken for a map of values. If it is a mask's logits, give --task segmentation."
    elif task == "classification" and form.width in _EMBEDDING_WIDTHS:
        yield f"The {form.width} outputs of {name} are taken for classes. If they are an embedding, give --like."
    elif task == "classification" and form.width > 1 and explainer.prediction.logits.min() > _NO_LOGITS:
        yield f"The outputs of {name} are taken for classes, but are all large. For values, give --task regression."
