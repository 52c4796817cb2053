"""The Python interface. Each function takes plain values and returns one."""

import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from camboard.data.images import ImageSource
from camboard.data.label_files import read_labels
from camboard.data.preprocessing import parse_preprocess
from camboard.data.targets import Score
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence, gather_evidence
from camboard.explain.cell import Cell
from camboard.explain.comparison import run_study
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.models.model import Settings
from camboard.models.pool import ModelPool
from camboard.models.recipe import DEVICES, Recipe, recipes_of
from camboard.report.blocks import Report
from camboard.report.formats.exports import files_of
from camboard.report.formats.folder import write_folder
from camboard.report.render import heatmap
from camboard.report.replay import Replay, replay_study
from camboard.report.style import Style
from camboard.samples import photo_from
from camboard.stability.conclusion import Conclusion
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.recipe.procedure import diagnose_study
from camboard.stability.script import procedure as script
from camboard.util.cache import default_cache

if TYPE_CHECKING:
    from camboard.batch.job import BatchSummary

PathLike = str | os.PathLike[str]


def model(
    source: Any,
    *,
    name: str | None = None,
    preprocess: str | None = None,
    labels: Any = None,
    multi_label: bool = False,
    device: str = "auto",
) -> Recipe:
    """A model with settings of its own, to use wherever a model is taken. `labels` is a file or a list of names."""
    if device not in DEVICES:
        raise InputError(f"The device is one of {', '.join(DEVICES)}, not {device!r}.")
    parse_preprocess(preprocess or "")
    names = None if labels is None else tuple(map(str, labels)) if _is_many(labels) else read_labels(labels)
    recipe = Recipe.of(source)
    return replace(recipe, name=name or recipe.name, settings=Settings(preprocess, names, multi_label), device=device)


def compare(
    image: ImageSource,
    models: Any,
    layers: Iterable[str] | str | None = None,
    methods: Iterable[str] | str = ("gradcam",),
    classes: Iterable[int | str] | int | str | None = None,
    cache: bool = True,
    *,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
) -> Result:
    """A map for every model, layer, method and class.

    A model is a spec, a live torch or Keras model, `(model, preprocess)` or a function that returns one of the last
    two. A model that fails is listed in `result.failures`; InputError is raised when none works.
    """
    question = _question(layers, methods, classes, score=score, crop=crop, seed=seed)
    return run_study(Study(photo_from(image), recipes_of(models), question), default_cache() if cache else None)


def assess(image: ImageSource, models: Any, **question: Any) -> Evidence:
    """Tests each map for faithfulness, sanity and sensitivity. Takes `compare`'s layers, methods, classes and so on."""
    study = Study(photo_from(image), recipes_of(models), _question(**question))
    load = ModelPool(len(study.recipes)).load
    return gather_evidence(run_study(study, default_cache(), load), load)


def diagnose(
    image: ImageSource,
    recipe: Any,
    runs: int = 16,
    *,
    layer: str | None = None,
    method: str = "gradcam",
    class_: int | str | None = None,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
) -> Diagnosis:
    """Builds and runs a recipe `runs` times, and names by experiment whatever makes its map change.

    The model is taken exactly as the recipe gives it. A live model is accepted too, but its weights go untested.
    """
    question = _question(layer, method, class_, score=score, crop=crop, seed=seed)
    return diagnose_study(Study(photo_from(image), (Recipe.of(recipe),), question), runs)


def diagnose_script(
    path: PathLike, arguments: Iterable[str] = (), runs: int = 3, *, timeout: float = 120, experiments: bool = True
) -> Conclusion:
    """Launches an unmodified script, side effects and all, and names the first stage at which the launches part."""
    return script.diagnose_script(Path(path), list(arguments), runs, timeout, experiments)


def run_batch(
    folder: PathLike,
    models: Any,
    out: PathLike,
    *,
    faithfulness: bool = False,
    scheduler: str | None = None,
    force: bool = False,
    **question: Any,
) -> "BatchSummary":
    """Compares the models over a folder, and writes `table.parquet` under `out`. Called again, it resumes."""
    from camboard.batch import job

    options: dict[str, Any] = {"faithfulness": faithfulness, "scheduler": scheduler, "force": force}
    return job.run_batch(Path(folder), recipes_of(models), Path(out), _question(**question), **options)


def replay(study: PathLike, models: Any = ()) -> Replay:
    """Runs a stored study again. Any of its models that is not a library's must be given."""
    return replay_study(Path(study), recipes_of(models))


def save(
    outcome: Result | Evidence | Conclusion,
    folder: PathLike,
    *,
    title: str = "",
    notes: str = "",
    tensors: bool = False,
    force: bool = False,
    **style: Any,
) -> None:
    """Writes the files that the commands write. `style` is as for `picture`."""
    write_folder(Path(folder), files_of(outcome, Style(**style), Report(title=title, notes=notes), tensors), force)


def picture(cell: Cell, side: int = 800, **style: Any) -> Image.Image:
    """A cell as a PIL image. `style` takes view, colour_map, opacity and signed."""
    return heatmap.picture(cell, Style(**style), side=side)


def _question(layers: Any = None, methods: Any = "gradcam", classes: Any = None, **rest: Any) -> Question:
    wanted = tuple(int(c) if isinstance(c, Integral) else str(c) for c in _several(classes))
    return Question(_several(layers), _several(methods), wanted, **rest)


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _several(value: Any) -> tuple[Any, ...]:
    return () if value is None else tuple(value) if _is_many(value) else (value,)
