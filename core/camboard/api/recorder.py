"""`camboard.Recorder`, which follows a model's maps while it trains."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any

from camboard import tasks
from camboard.api import models
from camboard.api.arguments import (
    Asked,
    Classes,
    Function,
    Layers,
    Names,
    PathLike,
    image_set_of,
    number,
    path_of,
    question_of,
)
from camboard.data.prediction import TaskName
from camboard.errors import InputError
from camboard.explain.study import LAST
from camboard.models import training
from camboard.models.recipe import NotBuiltYet

if TYPE_CHECKING:
    from camboard.batch.summary import BatchSummary


class Recorder:
    """Keeps a model's maps of a few images at each step of its training. `camboard --batch OUT` shows them meanwhile.

    The training is the same with and without it. Of a distributed run, only the first rank records.

    Args:
        images: Up to 256, best of all held-out ones: a folder, a Dataset, a list or a tensor, as for `run_batch`.
        out: The folder to write to. If it holds a recording of the same images, that goes on.
        preprocess: As for `camboard.model`, and so are `name`, `labels`, `task` and `output`.
        layers: As for `compare`, and so are `methods` and `classes`. By default it is the last stage.
        writer: A TensorBoard writer, PyTorch's or TensorFlow's, which then gets the pictures too.
        masks: Where the objects are, as for `run_batch`, to learn when the maps leave them.
        force: Whether to start afresh if `out` holds something else of camboard's.

    Example:
        >>> import camboard, timm
        >>> network = timm.create_model("resnet18.a1_in1k", pretrained=True)
        >>> recorder = camboard.Recorder(["sample:cat", "sample:coffee"], "out")
        >>> for epoch in range(3):
        ...     recorder.record(network, epoch)
        >>> recorder.report().to_dataframe()["step"].tolist()
        [0, 0, 1, 1, 2, 2]
    """

    def __init__(
        self,
        images: Any,
        out: PathLike,
        *,
        preprocess: str | Function | None = None,
        layers: Layers = None,
        methods: Names = (),
        classes: Classes = None,
        writer: Any = None,
        name: str = "model",
        labels: PathLike | Iterable[str] | None = None,
        task: TaskName | None = None,
        output: str | int | None = None,
        masks: PathLike | None = None,
        force: bool = False,
    ) -> None:
        if writer is not None and not (hasattr(writer, "add_image") or hasattr(writer, "as_default")):
            raise InputError(f"`writer` takes a TensorBoard writer, not a {type(writer).__name__}.")
        self._settings: dict[str, Any] = {"name": name, "preprocess": preprocess, "labels": labels}
        self._settings |= {"task": task, "output": output}
        self._asked = Asked(
            LAST if layers is None else layers, methods, classes, "logit", False, 0, None, None, None, None, None
        )
        masks = None if masks is None else path_of(masks, "masks")
        self._recording = tasks.recording(image_set_of(images, "images"), path_of(out, "out").absolute(), masks, force)
        self._writer, self._offset = writer, 0
        self._trained: Any = None  # the model that a callback saw last

    def record(self, model: Any, step: int) -> None:
        """Adds the model as it is now, under this number of an epoch or an iteration.

        The first call raises InputError if something is wrong. Later ones only warn, so that no training is lost.
        """
        step = int(number(step, "step", Integral))
        if not training.is_first_rank():
            return
        try:
            recipe = models.model(model, **self._settings)
            self._recording.add(recipe, question_of([recipe], self._asked), step)
            for tag, pixels in tasks.recorded_pictures(self._recording.out, step) if self._writer else ():
                training.write_picture(self._writer, f"camboard/{tag}", pixels, step)
        except Exception as error:
            if not self._recording.has_begun:
                raise
            warnings.warn(f"camboard could not record step {step}. {error}", stacklevel=2)

    def report(self) -> "BatchSummary":
        """Writes report.html and findings.json for the steps so far, as the callbacks do at the end."""
        summary = self._recording.summary()
        return tasks.report_batch(summary, "") if training.is_first_rank() else summary

    def keras_callback(self) -> Any:
        """A callback for `model.fit`, which records before the first epoch and after each. A step counts epochs."""
        return training.keras_callback(self._hooks)

    def lightning_callback(self) -> Any:
        """The same for Lightning's `Trainer`. The module needs a `forward` that takes the images."""
        return training.lightning_callback(self._hooks)

    @property
    def _hooks(self) -> training.EpochHooks:
        return training.EpochHooks(self._first_epoch_begins, self._epoch_ends, self._training_ends)

    def _first_epoch_begins(self, model: Any, epochs: int) -> None:
        """A second `fit` of the same model, as for fine-tuning, goes on from the last step though it counts from 0."""
        goes_on, self._trained = model is self._trained, model
        self._offset = max(0, self._recording.last_step - epochs) if goes_on else 0
        if not goes_on:
            with suppress(NotBuiltYet):
                self._epoch_ends(model, epochs)

    def _epoch_ends(self, model: Any, epochs: int) -> None:
        self.record(model, epochs + self._offset)

    def _training_ends(self) -> None:
        try:
            if self._recording.has_begun:
                self.report()
        except InputError as error:  # The trained model may not have been saved yet.
            warnings.warn(f"camboard could not write its report. {error}", stacklevel=2)
