"""The Python interface. Each function takes plain values, and raises `camboard.InputError` for bad input.

A **model**, wherever one is taken, is any of these:

- a spec, such as "timm:resnet18.a1_in1k", "timm:resnet18@best.pt", "model.keras" or "recipe.py:load";
- a live PyTorch or Keras model, which is left as it was found;
- `(model, preprocess)`, where `preprocess` turns a PIL image into one unbatched input;
- a function that takes nothing and returns either of the last two;
- the result of `camboard.model`, which adds settings to any of the above.

An **image** is a path, a PIL image, or a bundled photo such as "sample:cat".
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from camboard import tasks
from camboard.data.images import ImageSource
from camboard.data.label_files import read_labels
from camboard.data.prediction import TaskName
from camboard.data.preprocessing import parse_preprocess
from camboard.data.targets import Score
from camboard.data.windowing import parse_window
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence
from camboard.explain.asked import OutputFunction, Reference, parse_region
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.explain.study import Question, Study
from camboard.models.model import Settings
from camboard.models.recipe import DEVICES, Recipe, recipes_of
from camboard.report.blocks import Report
from camboard.report.formats.replay import Replay
from camboard.report.render import heatmap
from camboard.report.style import Axis, ColourMap, Style, View
from camboard.samples import photo_from
from camboard.stability.conclusion import Conclusion
from camboard.stability.recipe.diagnosis import Diagnosis

if TYPE_CHECKING:
    from camboard.batch.job import BatchSummary

PathLike = str | os.PathLike[str]
Function = Callable[[Any], Any]
Names = Iterable[str] | str
Classes = Iterable[int | str] | int | str
_STYLE = Style()  # holds the defaults


def model(
    source: Any,
    *,
    name: str | None = None,
    preprocess: str | Function | None = None,
    labels: PathLike | Iterable[str] | None = None,
    multi_label: bool = False,
    head_activation: str | None = None,
    transform_input: bool | None = None,
    task: TaskName | None = None,
    output: str | int | None = None,
    device: str = "auto",
) -> Recipe:
    """Gives a model settings of its own. Pass the result wherever a model is taken. Nothing is built yet.

    Args:
        source: A spec, a live model, `(model, preprocess)`, or a function that returns one of the last two.
        name: What to call the model in results and reports.
        preprocess: How to prepare its input, as for --preprocess: "imagenet", "unit,size=128" and so on. Or a
            function of a PIL image, a torchvision transform or an albumentations pipeline.
        labels: The class names in order, or a text, CSV, JSON or YAML file of them.
        multi_label: Whether each logit goes through a sigmoid of its own, and not through one softmax.
        head_activation: For a checkpoint whose head has several Linear layers, what lies between them: "relu", "gelu",
            "none" and so on. camboard asks when it needs to know.
        transform_input: For a checkpoint of torchvision's GoogLeNet or Inception, whether it was built with that
            option, as it is when it starts from the pretrained weights.
        task: What its output means: "classification", "multi-label", "regression", "embedding", "segmentation" or
            "detection". By default, what the model's library or the output itself shows.
        output: The key or position of the output to explain, if it has several.
        device: "auto", "cpu", "cuda" or "mps". A live model stays where it is.

    Example:
        >>> import camboard
        >>> small = camboard.model("timm:resnet18.a1_in1k", name="small", preprocess="size=128")
        >>> cell = camboard.compare("sample:cat", [small]).cell()
        >>> cell.model, cell.map.shape
        ('small', (4, 4))
    """
    if device not in DEVICES:
        raise InputError(f"The device is one of {', '.join(DEVICES)}, not {device!r}.")
    words, transform = (None, preprocess) if callable(preprocess) else (preprocess, None)
    parse_preprocess(words or "")  # so that a mistake shows here, and not when the model is built
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels)
    names = None if labels is None else tuple(map(str, labels))
    settings = Settings(
        words,
        names,
        multi_label,
        head_activation=head_activation,
        transform_input=transform_input,
        task=task,
        output=None if output is None else str(output),
        transform=transform,
    )
    recipe = Recipe.of(source)
    return replace(recipe, name=name or recipe.name, settings=settings, device=device)


def compare(
    image: ImageSource,
    models: Any,
    layers: Names | None = None,
    methods: Names = ("gradcam",),
    classes: Classes | None = None,
    cache: bool = True,
    *,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: ImageSource | Iterable[ImageSource] | None = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
) -> Result:
    """Makes a heatmap for every model, layer, method and class.

    Args:
        image: A path, a PIL image, or a bundled photo such as "sample:cat".
        models: One model or a list. Each is a spec, a live PyTorch or Keras model, `(model, preprocess)`, a function
            that returns one of the last two, or the result of `camboard.model`.
        layers: Layer names. By default, the end of each of a model's stages.
        methods: Method names, such as "gradcam", "hirescam" or "scorecam".
        classes: Class indices or labels, or "own-top" for each model's own top class. By default, the first model's
            top class.
        cache: Whether to read and write the tensor cache.
        score: Whether to explain the class's "logit" or its "probability".
        crop: Whether to give each model the centre crop, and not the whole image.
        seed: For methods that draw random samples.
        window: The values that become black and white in an image with more than 8 bits. By default, the window that
            the file states, or else the smallest usual range that contains its values.
        like: Reference images. Each map shows what makes the image's embedding resemble one of them.
        text: Texts for an image-text model. Each map shows what makes the image match one of them.
        region: Left, top, right and bottom, in shares of the image. It narrows a segment or the search for a box.
        target: Functions that each make one number of the output, with the framework's own operations. A tensor comes
            without its batch axis. pytorch-grad-cam's target objects are such functions.

    Returns:
        A result with one cell per map. A model that fails is listed in its `failures`, unless all of them fail, which
        raises InputError.

    Example:
        >>> import camboard
        >>> result = camboard.compare("sample:cat", ["timm:resnet18.a1_in1k"], methods=["gradcam", "layercam"])
        >>> len(result.cells)  # four stages, two methods
        8
        >>> cell = result.cell(layer="layer4", method="gradcam")
        >>> cell.label, cell.map.shape, cell.activation.shape
        ('Egyptian cat', (7, 7), (512, 7, 7))
    """
    question = _question(layers, methods, classes, score, crop, seed, window, like, text, region, target)
    return tasks.compare(Study(photo_from(image, parse_window(window)), recipes_of(models), question), cache=cache)


def assess(
    image: ImageSource,
    models: Any,
    *,
    layers: Names | None = None,
    methods: Names = ("gradcam",),
    classes: Classes | None = None,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: ImageSource | Iterable[ImageSource] | None = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
) -> Evidence:
    """Makes the heatmaps that `compare` would, and tests which of them deserve belief. The arguments are `compare`'s.

    A map should find the pixels that matter, change with the weights and the class, and survive small changes to the
    image.

    Returns:
        The evidence. Its `ranked` holds each map's figures, best first, with a sentence in `flags` for each test that
        the map failed. Its `untested` says why any other map was left out.

    Example:
        >>> import camboard
        >>> evidence = camboard.assess("sample:cat-and-coffee", ["timm:resnet18.a1_in1k"], layers="layer4")
        >>> best = evidence.ranked[0]
        >>> best.cell.label, best.flags
        ('espresso', [])
    """
    question = _question(layers, methods, classes, score, crop, seed, window, like, text, region, target)
    return tasks.assess(Study(photo_from(image, parse_window(window)), recipes_of(models), question))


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
    window: tuple[float, float] | None = None,
    like: ImageSource | Iterable[ImageSource] | None = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
) -> Diagnosis:
    """Builds and runs a model again and again, and finds by experiment what makes its heatmap change.

    Args:
        image: A path, a PIL image, or a bundled photo such as "sample:cat".
        recipe: A spec, or a function that returns a model or `(model, preprocess)`. The model is taken exactly as it
            comes, without `eval()`. A live model is accepted too, but its weights go untested.
        runs: How many times to build and run it, from 2 to 256. Up to three runs are in fresh processes.
        layer: The layer to watch. By default, the deepest stage.
        method: The method that draws the heatmap.
        class_: The class to explain. By default, the first run's top class.
        score: Whether to explain the class's "logit" or its "probability".
        crop: Whether to give the model the centre crop, and not the whole image.
        seed: The same seed gives the same diagnosis.
        window: As for `compare`, and so are `like`, `text`, `region` and `target`, with one target in all.

    Returns:
        A diagnosis, with its `verdict` in words, and a fix for each of its `causes` and `warnings`.

    Example:
        >>> import camboard
        >>> diagnosis = camboard.diagnose("sample:cat", "example:dropout", runs=2)
        >>> diagnosis.stable
        False
        >>> [(cause.kind, cause.where, cause.fix) for cause in diagnosis.causes]
        [('forward', ('fc.0',), 'model.eval()')]
    """
    question = _question(layer, method, class_, score, crop, seed, window, like, text, region, target)
    return tasks.diagnose(Study(photo_from(image, parse_window(window)), (Recipe.of(recipe),), question), runs)


def diagnose_script(
    path: PathLike, arguments: Iterable[str] = (), runs: int = 3, *, timeout: float = 120, experiments: bool = True
) -> Conclusion:
    """Launches a script as it stands, several times, and finds the modules and lines that make its result change.

    The script really runs, so its side effects happen each time. Its windows do not open.

    Args:
        path: The Python script.
        arguments: Its command-line arguments.
        runs: How many launches to compare, from 2 to 32.
        timeout: How many seconds each launch may take.
        experiments: Whether to launch it up to ten more times, to prove each cause.

    Returns:
        What `diagnose` returns, without the maps and their variance.

    Example:
        >>> import camboard
        >>> from pathlib import Path
        >>> _ = Path("untrained.py").write_text(
        ...     "import torch\\n"
        ...     "model = torch.nn.Conv2d(3, 2, 3)\\n"
        ...     "model(torch.ones(1, 3, 8, 8))\\n"
        ... )
        >>> [cause] = camboard.diagnose_script("untrained.py", runs=2, experiments=False).causes
        >>> cause.kind, cause.lines
        ('weights', ('untrained.py:2',))
    """
    return tasks.diagnose_script(Path(path), list(arguments), runs, timeout, experiments)


def run_batch(
    folder: PathLike,
    models: Any,
    out: PathLike,
    *,
    layers: Names | None = None,
    methods: Names = ("gradcam",),
    classes: Classes | None = None,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: ImageSource | Iterable[ImageSource] | None = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
    faithfulness: bool = False,
    scheduler: str | None = None,
    title: str = "",
    force: bool = False,
) -> "BatchSummary":
    """Compares models over a folder of images, and writes `table.parquet` and `report.html`. Called again, it resumes.

    Args:
        folder: The images. The name of an image's subfolder is its label.
        models: As for `compare`, and so are `layers`, `methods`, `classes`, `score`, `crop` and `seed`.
        out: The folder to write to.
        window: As for `compare`. By default one is chosen for the whole folder.
        like: As for `compare`, and so are `text`, `region` and `target`.
        faithfulness: Whether to add deletion and insertion scores, which is slow.
        scheduler: The address of a Dask scheduler, to spread the work over its workers.
        title: The report's title.
        force: Whether to start afresh if `out` holds a batch already.

    Returns:
        A summary: the path of the `table`, its number of `rows`, the `skipped` images and the models' `failures`.

    Example:
        >>> import camboard
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> Path("photos").mkdir()
        >>> for colour in ("red", "green"):
        ...     Image.new("RGB", (64, 64), colour).save(f"photos/{colour}.png")
        >>> summary = camboard.run_batch("photos", ["timm:resnet18.a1_in1k"], "out", layers="layer4")
        >>> summary.rows, summary.table.name, Path("out/report.html").exists()
        (2, 'table.parquet', True)
    """
    return tasks.batch(
        Path(folder),
        recipes_of(models),
        Path(out),
        _question(layers, methods, classes, score, crop, seed, window, like, text, region, target),
        window=parse_window(window),
        title=title,
        faithfulness=faithfulness,
        scheduler=scheduler,
        force=force,
    )


def replay(study: PathLike, models: Any = (), target: Function | Iterable[Function] | None = None) -> Replay:
    """Runs a stored study again, without the cache, and checks that it gives the same maps.

    Args:
        study: A study.json, or the folder that holds it and its image.
        models: Those of the study's models that are not a library's. A study never runs a file by itself.

    Returns:
        Whether it `matches`, one of the `checks` per map, the `differences` in what the two runs were made from, and
        the new `outcome`.

    Example:
        >>> import camboard
        >>> camboard.save(camboard.compare("sample:coffee", ["timm:resnet18.a1_in1k"], "layer4"), "out")
        >>> again = camboard.replay("out/study.json")
        >>> again.matches, again.differences
        (True, [])
    """
    return tasks.replay(Path(study), recipes_of(models), functions=tuple(map(OutputFunction.of, _as_tuple(target))))


def save(
    outcome: Result | Evidence | Conclusion,
    folder: PathLike,
    *,
    title: str = "",
    notes: str = "",
    tensors: bool = False,
    force: bool = False,
    view: View = _STYLE.view,
    colour_map: ColourMap = _STYLE.colour_map,
    opacity: float = _STYLE.opacity,
    signed: bool = _STYLE.signed,
    shared_scale: bool = _STYLE.shared_scale,
    rows: Axis = _STYLE.rows,
    columns: Axis = _STYLE.columns,
) -> None:
    """Writes `report.html` and the data behind it, as the commands do.

    Args:
        outcome: What `compare`, `assess`, `diagnose` or `diagnose_script` returned.
        folder: Where to write. It is made if need be.
        title: The report's title.
        notes: Text to put under the title.
        tensors: Whether to write the activations and gradients too.
        force: Whether to replace an earlier result in that folder.
        view: As for `picture`, and so are `colour_map`, `opacity` and `signed`.
        shared_scale: Whether all maps share one colour scale. Otherwise each fills its own.
        rows: What the grid's rows are: "model", "layer", "method" or "class".
        columns: What its columns are.

    Example:
        >>> import camboard
        >>> from pathlib import Path
        >>> result = camboard.compare("sample:coffee", ["timm:resnet18.a1_in1k"], "layer4")
        >>> camboard.save(result, "out", title="Where is the cup?", colour_map="viridis")
        >>> "Where is the cup?" in Path("out/report.html").read_text(encoding="utf-8")
        True
    """
    style = Style(
        view=view,
        colour_map=colour_map,
        opacity=opacity,
        signed=signed,
        shared_scale=shared_scale,
        rows=rows,
        columns=columns,
    )
    tasks.save(outcome, Path(folder), style, Report(title=title, notes=notes), tensors=tensors, force=force)


def picture(
    cell: Cell,
    side: int = 800,
    *,
    view: View = _STYLE.view,
    colour_map: ColourMap = _STYLE.colour_map,
    opacity: float = _STYLE.opacity,
    signed: bool = _STYLE.signed,
) -> Image.Image:
    """Draws one cell's heatmap as a PIL image.

    Args:
        cell: One of a result's cells.
        side: The length of the picture's longer side, in pixels.
        view: "overlay" lays the map on a grey copy of the photo, "heatmap" shows the map alone, "matrix" shows its raw
            values as squares, and "added" adds its colours to the photo's own.
        colour_map: "inferno", "viridis", "magma", "cividis" or "jet".
        opacity: How strongly the map covers the photo, from 0 to 1.
        signed: Whether to show evidence against the class too, in blue.

    Example:
        >>> import camboard
        >>> cell = camboard.compare("sample:cat-and-coffee", ["timm:resnet18.a1_in1k"]).cell()
        >>> camboard.picture(cell, side=400, colour_map="viridis").size
        (400, 200)
    """
    return heatmap.picture(cell, Style(view=view, colour_map=colour_map, opacity=opacity, signed=signed), side=side)


def _question(
    layers: Names | None,
    methods: Names,
    classes: Classes | None,
    score: Score,
    crop: bool,
    seed: int,
    window: tuple[float, float] | None,
    like: ImageSource | Iterable[ImageSource] | None,
    text: Names | None,
    region: tuple[float, float, float, float] | None,
    target: Function | Iterable[Function] | None,
) -> Question:
    wanted = tuple(int(one) if isinstance(one, Integral) else str(one) for one in _as_tuple(classes))
    return Question(
        _as_tuple(layers),
        _as_tuple(methods),
        wanted,
        score,
        crop,
        seed,
        like=tuple(Reference.of(photo_from(source, parse_window(window))) for source in _as_tuple(like)),
        texts=_as_tuple(text),
        region=parse_region(region),
        functions=tuple(map(OutputFunction.of, _as_tuple(target))),
    )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    """Nothing, one value or several, as a tuple. A string counts as one value."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
