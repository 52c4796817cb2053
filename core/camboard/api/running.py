"""The functions of the Python interface that run models."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from camboard import tasks
from camboard.api.arguments import (
    Asked,
    Classes,
    Function,
    Images,
    Layers,
    Names,
    PathLike,
    as_tuple,
    functions_of,
    image_set_of,
    number,
    path_of,
    question_of,
    study_of,
    text_of,
)
from camboard.channel_meaning import ChannelMeaning, at_hand
from camboard.data.targets import Score
from camboard.data.tensors import is_tensor
from camboard.data.windowing import parse_window
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence
from camboard.explain.cell import Cell
from camboard.explain.photos import photos_from
from camboard.explain.result import Result
from camboard.models.names import with_unique_names
from camboard.models.pool import ModelPool
from camboard.models.recipe import checked_device, recipes_of
from camboard.report.formats.bundle import read_bundle
from camboard.report.formats.replay import Replay
from camboard.report.sections.channels import split_cell
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.script.diagnosis import ScriptDiagnosis
from camboard.util.progress import progress_bar

if TYPE_CHECKING:
    from camboard.batch.summary import BatchSummary


def compare(
    image: Images,
    models: Any,
    layers: Layers = None,
    methods: Names = (),
    classes: Classes = None,
    cache: bool = True,
    *,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: Images = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
) -> Result:
    """Makes a heatmap for every image, model, layer, method and class.

    Args:
        image: One image, a batch, a list, or a dict by name. An image is a path, a PIL image, a bundled photo such as
            "sample:cat", or an RGB array of uint8. A float tensor or array is the model's input as it stands.
        models: One model, a list, or a dict by name. Each is a spec, a live PyTorch or Keras model,
            `(model, preprocess)`, a function that returns one of the last two, or the result of `camboard.model`.
        layers: Modules, names, "MODEL::NAME" for one model's own, or "last" for each model's deepest stage. By
            default, the end of each of a model's stages.
        methods: Method names, such as "gradcam", "hirescam" or "scorecam". By default each model gets the one that
            suits it: for most, Grad-CAM.
        classes: Class indices or labels, or "own-top" for each model's own top class. Each is explained in
            every image, but a tensor with a row per image gives each image its own. By default, the first model's top
            class in each image.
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
        >>> result = camboard.compare(["sample:cat", "sample:coffee"], "timm:resnet18.a1_in1k", layers="last")
        >>> [(cell.image, cell.label, cell.heatmap.shape) for cell in result.cells]
        [('cat.png', 'Egyptian cat', (300, 451)), ('coffee.png', 'espresso', (400, 600))]
    """
    asked = Asked(layers, methods, classes, score, crop, seed, window, like, text, region, target)
    study = study_of(image, models, asked)
    with progress_bar() as progress:
        return tasks.compare(study, cache=cache, progress=progress)


def channel(result: Result, index: int, *, cell: Cell | None = None, images: Any = None) -> ChannelMeaning:
    """Finds what one channel stands for: the classes that it raises, and the patches that excite it most.

    Args:
        result: What `compare` has returned.
        index: The channel's number.
        cell: One of the result's cells, which gives the model, the layer and the image. By default, `result.cell()`.
        images: A folder, or images as for `compare`, to take the patches from. By default, the result's own.

    Returns:
        The channel's `map`, `classes` and `patches`. Its `target` makes `compare` show what makes it fire.

    Example:
        >>> import camboard
        >>> result = camboard.compare("sample:cat", "timm:resnet18.a1_in1k", layers="layer4")
        >>> found = camboard.channel(result, 168, images=["sample:cat", "sample:coffee", "sample:rocket"])
        >>> len(found.classes), found.patches[0].image
        (5, 'coffee.png')
        >>> camboard.compare("sample:coffee", "timm:resnet18.a1_in1k", "layer3", target=found.target).cell().label
        'channel 168 of layer4'
    """
    if not isinstance(result, Result) or (cell is not None and cell not in result.cells):
        raise InputError("Give a result of camboard.compare, and as `cell` one of its cells.")
    cell, load, index = (
        split_cell(result, cell or result.cell()),
        ModelPool(1).load,
        int(number(index, "index", Integral)),
    )
    if isinstance(images, str | os.PathLike) and Path(images).is_dir():
        photos = tasks.folder_photos(Path(images))
    else:
        photos = at_hand(result.study.photos if images is None else photos_from(images))
    with progress_bar() as progress:
        peaks = tasks.channel_peaks(result, cell, photos, load, progress)
        return tasks.explain_channel(result, cell, index, photos, peaks, load)


def assess(
    image: Images,
    models: Any,
    *,
    layers: Layers = None,
    methods: Names = (),
    classes: Classes = None,
    cache: bool = True,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: Images = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
) -> Evidence:
    """Makes one image's heatmaps, and tests which of them deserve belief. The arguments are `compare`'s.

    A map should find the pixels that matter, change with the weights and the class, and survive small changes to the
    image.

    Returns:
        The evidence. Its `recommended` has each model's best map. Its `ranked` has all maps, best first within each
        model and class, each with a `verdict` and a sentence in `flags` for each doubt.
        Its `untested` says why any other map was left out.

    Example:
        >>> import camboard
        >>> evidence = camboard.assess("sample:cat-and-coffee", ["timm:resnet18.a1_in1k"], layers="layer4")
        >>> best = evidence.ranked[0]
        >>> best.cell.label, best.flags
        ('espresso', [])
    """
    asked = Asked(layers, methods, classes, score, crop, seed, window, like, text, region, target)
    study = study_of(image, models, asked, one_image=True)
    with progress_bar() as progress:
        return tasks.assess(study, cache=cache, progress=progress)


def diagnose(
    image: Images,
    recipe: Any,
    runs: int = 16,
    *,
    layer: Layers = None,
    method: str = "gradcam",
    class_: Classes = None,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: Images = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
) -> Diagnosis:
    """Builds and runs a model again and again, and finds by experiment what makes its heatmap change.

    Args:
        image: One image, in any form that `compare` takes.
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
        [('forward', ('fc.0',), 'model.eval()  # again, after fc.0 is added')]
    """
    asked = Asked(layer, method, class_, score, crop, seed, window, like, text, region, target)
    study = study_of(image, [recipe], asked, one_image=True)
    with progress_bar() as progress:
        return tasks.diagnose(study, number(runs, "runs", Integral), progress)


def diagnose_script(
    path: PathLike, arguments: Iterable[str] = (), runs: int = 3, *, timeout: float = 120, experiments: bool = True
) -> ScriptDiagnosis:
    """Launches a script or a notebook several times, and finds the modules and lines that make its heatmap change.

    The script really runs, so its side effects happen each time. Its windows do not open.

    Args:
        path: The Python script, or the .ipynb file.
        arguments: Its command-line arguments.
        runs: How many launches to compare, from 2 to 32.
        timeout: How many seconds each launch may take.
        experiments: Whether to launch it up to 13 more times, to prove each cause.

    Returns:
        What `diagnose` returns, with each launch's heatmap in `pictures` and without the variance.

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
    script, words = path_of(path, "path"), list(map(str, as_tuple(arguments)))
    runs, timeout = number(runs, "runs", Integral), number(timeout, "timeout")
    with progress_bar() as progress:
        return tasks.diagnose_script(script, words, runs, timeout, experiments, progress)


def run_batch(
    folder: Any,
    models: Any,
    out: PathLike,
    *,
    layers: Layers = None,
    methods: Names = (),
    classes: Classes = None,
    score: Score = "logit",
    crop: bool = False,
    seed: int = 0,
    window: tuple[float, float] | None = None,
    like: Images = None,
    text: Names | None = None,
    region: tuple[float, float, float, float] | None = None,
    target: Function | Iterable[Function] | None = None,
    faithfulness: bool = False,
    masks: PathLike | None = None,
    metadata: PathLike | None = None,
    split: str | None = None,
    shortcuts: bool = False,
    repair: bool = False,
    concepts: bool = False,
    min_agreement: float | None = None,
    scheduler: str | None = None,
    title: str = "",
    force: bool = False,
) -> "BatchSummary":
    """Compares models over many images, and writes a table, its findings and a report. Called again, it resumes.

    Args:
        folder: A folder, in which an image's subfolder is its label. Or a Dataset, a DataLoader or a list, whose items
            are images, `(image, label)` or batches of those.
        models: As for `compare`, and so are `layers`, `methods`, `classes`, `score`, `crop` and `seed`. The class
            "label" is each image's own.
        out: The folder to write to.
        window: As for `compare`. By default one is chosen for the whole folder.
        like: As for `compare`, and so are `text`, `region` and `target`.
        faithfulness: Whether to add deletion and insertion scores, which is slow.
        masks: Where the objects are: mask images, or COCO, YOLO, Pascal VOC, LabelMe or CVAT files.
        metadata: A CSV file with a row for each image. One column names the image, one called `label` gives its class,
            and each other is a group, such as the hospital.
        split: The split that the verdict rests on. By default it is the held-out one.
        shortcuts: Whether to look for what a model should not rely on, such as a watermark or a tint.
        repair: Whether to do that, and then refit the last layer of each model that does. The models stay as they are,
            and the new weights are written to `out`.
        concepts: Whether to find what each model recognises, and how much that counts for each class. The summary's
            `concepts()` gives them.
        min_agreement: How far every other model's maps must agree with the first's in every class, up to 1. The
            summary's `too_different` says whether one falls short.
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
    recipes = with_unique_names(recipes_of(models))
    if is_tensor(classes) and np.prod(classes.shape) > 1:
        raise InputError("In a batch, each class is explained in every image. Give `classes` as a list.")
    asked = Asked(layers, methods, classes, score, crop, seed, window, like, text, region, target)
    question = question_of(recipes, asked)
    with progress_bar() as progress:
        return tasks.batch(
            image_set_of(folder, "folder"),
            recipes,
            path_of(out, "out"),
            question,
            window=parse_window(window),
            title=text_of(title, "title"),
            faithfulness=faithfulness,
            masks=None if masks is None else path_of(masks, "masks"),
            metadata=None if metadata is None else path_of(metadata, "metadata"),
            split=split and text_of(split, "split"),
            shortcuts=shortcuts,
            repair=repair,
            concepts=concepts,
            min_agreement=None if min_agreement is None else float(number(min_agreement, "min_agreement")),
            scheduler=scheduler and text_of(scheduler, "scheduler"),
            force=force,
            progress=progress,
        )


def replay(
    study: PathLike, models: Any = (), target: Function | Iterable[Function] | None = None, *, device: str = "auto"
) -> Replay:
    """Runs a stored study again, without the cache, and checks that it gives the same maps.

    Args:
        study: A study.json, the folder that holds it and its images, or the dashboard's study.zip.
        models: Those of the study's models that are not a library's. A study never runs a file by itself.
        target: The study's target functions, if it has any, since they cannot be stored.
        device: Where a library's model runs.

    Returns:
        Whether it `matches`, one of the `checks` per map, the `differences` in what the two runs were made from, the
        report's parts that went `unchecked`, and the new `outcome`.

    Example:
        >>> import camboard
        >>> camboard.save(camboard.compare("sample:coffee", ["timm:resnet18.a1_in1k"], "layer4"), "out")
        >>> again = camboard.replay("out/study.json")
        >>> again.matches, again.differences
        (True, [])
    """
    bundle, functions = read_bundle(path_of(study, "study")), functions_of(target)
    with progress_bar() as progress:
        return tasks.replay(bundle, recipes_of(models), checked_device(device), progress, functions)
