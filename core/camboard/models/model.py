"""A built model behind NumPy: list layers, capture, score a batch, resume from a layer."""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from camboard.data.capture import Capture, Prediction, Score
from camboard.data.imagenet import imagenet_labels
from camboard.data.images import Photo
from camboard.data.labels import Labels
from camboard.data.masks import Masks
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.backends.base import Intervention, Pass
from camboard.models.backends.graph import CallSite
from camboard.models.loading.loaded import LoadedModel
from camboard.models.runtime.inputs import GivenPreprocess, ModelInput
from camboard.models.runtime.resume import PartialPass
from camboard.models.tracing.structure import Layer, ModelStructure
from camboard.models.tracing.trace import trace_model, watch_sites
from camboard.util.arrays import Array, frozen, relative_gap

T = TypeVar("T")
_SAME = 1e-3  # rounding differs between batch sizes; a broken shortcut is far further off
_BATCH_BYTES = {"cpu": 40_000_000, "gpu": 600_000_000}  # of a batch's largest activation


@dataclass(frozen=True)
class Settings:
    """What the user says about a model, over what its loader knows."""

    preprocess: str | None = None
    labels: tuple[str, ...] | None = None
    multi_label: bool = False
    crop: bool = False


class Model:
    def __init__(self, name: str, loaded: LoadedModel, settings: Settings, as_given: bool = False) -> None:
        self.name, self.loaded, self.settings, self.as_given = name, loaded, settings, as_given
        self.backend = loaded.backend
        self.preprocess: Preprocessing | GivenPreprocess
        if isinstance(loaded.preprocess, Preprocessing):
            chosen = loaded.preprocess.overridden(settings.preprocess)
            self.preprocess = replace(chosen, crop=chosen.crop or settings.crop)
        else:
            self.preprocess = GivenPreprocess(loaded.preprocess)
        self._batch_limit = 1024
        self._holds: Sequence[Intervention] = ()

    @property
    def multi_label(self) -> bool:
        return self.settings.multi_label or self.loaded.multi_label

    def prepare(self, photo: Photo) -> ModelInput:
        input_tensor = frozen(self.preprocess(photo.image))
        if isinstance(self.preprocess, GivenPreprocess):
            self.backend.order = self.preprocess.order
        if self.loaded.lazy:
            self.backend.materialise(input_tensor[None])
            self.loaded.lazy = False
        return ModelInput(photo, input_tensor, self.preprocess)

    def structure(self, input_tensor: Array) -> ModelStructure:
        structures = self.loaded.facts.structures
        if input_tensor.shape not in structures:
            structures[input_tensor.shape] = trace_model(self.backend, input_tensor)
        return structures[input_tensor.shape]

    def labels(self, classes: int) -> Labels:
        given, known = self.settings.labels, self.loaded.labels
        if given is not None:
            given = (f"not {given[0]}", given[0]) if len(given) == 1 and classes == 2 else given
            if len(given) != classes:
                raise InputError(f"There are {len(given)} labels, but {self.name} has {classes} classes.")
            return Labels(given, "your own")
        if known and len(known) == classes:
            return known
        return imagenet_labels(assumed=True) if classes == 1000 else Labels.numbered(classes)

    def capture(
        self,
        input_tensor: Array,
        layers: Sequence[Layer],
        classes: Sequence[int | None] = (None,),
        score: Score = "logit",
    ) -> list[Capture]:
        """One forward pass, and one backward pass per class. None stands for the top class."""
        return [captures[0] for captures in self._capture(input_tensor[None], layers, [[c] for c in classes], score)]

    def look(
        self,
        input_tensor: Array,
        layers: Sequence[Layer],
        classes: Sequence[int | None],
        score: Score,
        partial_pass: PartialPass | None = None,
    ) -> list[Capture]:
        """As `capture`, with no backward pass and so no gradients. The pass can serve as a resumption's too."""

        def work() -> tuple[dict[CallSite, Array], object, Pass]:
            with partial_pass.recording() if partial_pass else nullcontext():
                return watch_sites(self.backend, input_tensor[None], [layer.site for layer in layers], handles=False)

        outputs, _, run = self._lean(input_tensor, work)
        [prediction] = self._predictions(run)
        activations = {layer.name: self._maps(layer, outputs.get(layer.site), 1)[0] for layer in layers}
        return [Capture(prediction, prediction.top_class if c is None else c, score, activations, {}) for c in classes]

    def capture_batch(
        self, batch: Array, layers: Sequence[Layer], classes: Sequence[int | None], score: Score = "logit"
    ) -> list[Capture]:
        """One capture per image, each for its own class."""

        def together(rows: Array, wanted: Sequence[int | None]) -> list[Capture]:
            return self._capture(rows, layers, [wanted], score)[0]

        def apart(rows: Array, wanted: Sequence[int | None]) -> list[Capture]:
            return [self.capture(row, layers, [c], score)[0] for row, c in zip(rows, wanted, strict=True)]

        def gap() -> float:
            trial = _unlike(batch[0])
            pairs = zip(together(trial, [0, 1, 0]), apart(trial, [0, 1, 0]), strict=True)
            return max(relative_gap(x, y) for a, b in pairs for x, y in zip(_summary(a), _summary(b), strict=True))

        if len(batch) == 1 or not self._agrees(("capture", batch.shape[1:]), gap):
            return apart(batch, classes)
        return list(self._in_batches(len(batch), len(batch), lambda part: together(batch[part], classes[part])))

    def predict(self, input_tensor: Array) -> Prediction:
        with self.running():
            return self._predictions(self.backend.run(input_tensor[None]))[0]

    def logits(self, inputs: Iterable[Array], size: int) -> Iterator[Array]:
        """The logits of each input, computed `size` at a time."""

        def score(batch: Array) -> Iterator[Array]:
            run = self._together if self._takes_batches(batch[0]) else self._one_by_one
            return self._in_batches(len(batch), size, lambda part: list(run(batch[part])))

        pending = iter(inputs)
        while rows := list(itertools.islice(pending, size)):
            yield from score(np.stack(rows))

    def masked_logits(self, input_tensor: Array, masks: Masks) -> Iterator[Array]:
        """The logits of the input times each mask."""

        def score(part: slice) -> list[Array]:
            if not self._takes_batches(input_tensor):
                return list(self._one_by_one(masks[part].applied(input_tensor)))
            with self.running():
                return list(_both_classes(self.backend.run_masked(input_tensor, masks[part]).logits))

        yield from self._in_batches(len(masks.cells), self.batch_size(self.structure(input_tensor).layers), score)

    def resume(self, partial_pass: PartialPass, count: int, edit: Callable[[Array, int], None]) -> Iterator[Array]:
        """The logits after each of `count` edits of a layer's output. `edit` changes (channels, height, width)."""
        input_tensor, layer = partial_pass.input_tensor, partial_pass.layer
        if not partial_pass.recorded:
            self.look(input_tensor, [], [], "logit", partial_pass)
        original = layer.layout.rows(partial_pass.output)

        def quickly(outputs: Array, copying: bool) -> Array:
            with self.running():
                return _both_classes(partial_pass.quickly(layer.layout.rows(outputs), copying).logits)

        def plainly(outputs: Array) -> Array:
            with self.running():
                return _both_classes(
                    np.concatenate([partial_pass.plainly(layer.layout.rows(row[None])).logits for row in outputs])
                )

        def holds(copying: bool) -> bool:
            key = ("resume", input_tensor.shape, layer.name, copying)
            return self._agrees(key, lambda: relative_gap(quickly(trial.copy(), copying), plainly(trial)))

        def score(part: slice) -> list[Array]:
            outputs = original.repeat(part.stop - part.start, 0)
            for index, maps in enumerate(layer.layout.maps(outputs), part.start):
                edit(maps, index)
            return list(plainly(outputs) if copying is None else quickly(outputs, copying))

        trial = _unlike(original[0])
        copying = next((copying for copying in (False, True) if holds(copying)), None)
        layers = self.structure(input_tensor).layers
        size = self.batch_size(layers if copying else layers[layers.index(layer) :])
        yield from self._in_batches(count, size, score)

    def guided_gradient(self, input_tensor: Array, class_index: int, score: Score) -> Array:
        """(channels, height, width). Raises InputError for a model that is not made of ReLUs."""
        with self.running():
            return self.backend.guided_gradient(input_tensor[None], lambda run: self._weigh(run, [class_index], score))

    def batch_size(self, layers: Sequence[Layer]) -> int:
        """How many images to send through these layers at once."""
        largest = max(4 * int(np.prod(layer.layout.shape)) for layer in layers)
        return max(1, min(self._batch_limit, _BATCH_BYTES["cpu" if self.backend.device == "cpu" else "gpu"] // largest))

    def holding(self, *holds: Intervention) -> "Model":
        """The same model, with these holds around every pass."""
        held = copy.copy(self)
        held._holds = holds
        return held

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.backend.running(self.as_given), ExitStack() as stack:
            for hold in self._holds:
                stack.enter_context(hold(self.backend))
            yield

    def _lean(self, input_tensor: Array, work: Callable[[], T]) -> T:
        """`work` in a session, with the weights frozen if the model allows it."""
        if not self.as_given and self.structure(input_tensor).runs_frozen:
            # The survey tried only the forward pass. Gradient checkpointing, for one, breaks in the backward.
            with suppress(Exception), self.running(), self.backend.frozen():
                return work()
        with self.running():
            return work()

    def _capture(
        self, batch: Array, layers: Sequence[Layer], rounds: Sequence[Sequence[int | None]], score: Score
    ) -> list[list[Capture]]:
        """Each round holds a class per image, and costs one backward pass."""

        def work() -> list[list[Capture]]:
            outputs, handles, run = watch_sites(self.backend, batch, [layer.site for layer in layers])
            predictions = self._predictions(run)
            activations = {layer.name: self._maps(layer, outputs.get(layer.site), len(batch)) for layer in layers}
            done: dict[tuple[int, ...], list[Capture]] = {}
            chosen = [
                tuple(p.top_class if c is None else c for p, c in zip(predictions, wanted, strict=True))
                for wanted in rounds
            ]
            for classes in dict.fromkeys(chosen):
                pulled = run.vjp(self._weigh(run, classes, score), list(handles.values()))
                by_site = dict(zip(handles, pulled, strict=True))
                gradients = {layer.name: self._maps(layer, by_site.get(layer.site), len(batch)) for layer in layers}
                done[classes] = [
                    Capture(predictions[row], class_index, score, _row(activations, row), _row(gradients, row))
                    for row, class_index in enumerate(classes)
                ]
            return [done[classes] for classes in chosen]

        return self._lean(batch[0], work)

    def _maps(self, layer: Layer, outputs: Array | None, count: int) -> Array:
        if outputs is None:
            return frozen(np.zeros((count, *layer.shape), np.float32))
        outputs = layer.layout.rows(outputs)
        if outputs.shape != (count, *layer.layout.shape):
            self.loaded.facts.structures.clear()
            raise InputError(f"The output of {layer.name} changed its shape between passes, to {outputs.shape}.")
        return frozen(np.ascontiguousarray(layer.layout.maps(outputs), np.float32))

    def _predictions(self, run: Pass) -> list[Prediction]:
        independent = self.multi_label or run.output_activation == "sigmoid" or run.logits.shape[1] == 1
        return [Prediction(frozen(logits), independent) for logits in _both_classes(run.logits)]

    def _weigh(self, run: Pass, classes: Sequence[int], score: Score) -> Array:
        pairs = zip(self._predictions(run), classes, strict=True)
        weights = np.stack([prediction.score_gradient(class_index, score) for prediction, class_index in pairs])
        return weights[:, 1:] - weights[:, :1] if run.logits.shape[1] == 1 else weights

    def _together(self, batch: Array) -> Array:
        with self.running():
            return _both_classes(self.backend.run(batch, gradients=False).logits)

    def _one_by_one(self, batch: Array) -> Array:
        return np.stack([self.predict(row).logits for row in batch])

    def _takes_batches(self, input_tensor: Array) -> bool:
        def gap() -> float:
            trial = _unlike(input_tensor)
            return relative_gap(self._together(trial), self._one_by_one(trial))

        return self._agrees(("batch", input_tensor.shape), gap)

    def _agrees(self, shortcut: Hashable, gap: Callable[[], float]) -> bool:
        """Whether a shortcut gives the plain path's answer. Tried once per model."""
        shortcuts, shortcut = self.loaded.facts.shortcuts, (shortcut, self.as_given)
        if shortcut not in shortcuts:
            try:
                shortcuts[shortcut] = gap() < _SAME
            except Exception:  # whatever breaks, the plain path will either work or say why not
                shortcuts[shortcut] = False
        return shortcuts[shortcut]

    def _in_batches(self, count: int, size: int, work: Callable[[slice], list[T]]) -> Iterator[T]:
        """`work` over `count` items, `size` at a time, or fewer once the device has run out of memory."""
        start = 0
        while start < count:
            taken = min(size, self._batch_limit, count - start)
            try:
                results = work(slice(start, start + taken))
            except Exception as error:
                if taken == 1 or not self.backend.out_of_memory(error):
                    raise
                self._batch_limit = taken // 2
            else:
                start += taken
                yield from results


def _both_classes(logits: Array) -> Array:
    return np.concatenate([-logits, logits], 1) if logits.shape[1] == 1 else logits


def _row(arrays: dict[str, Array], row: int) -> dict[str, Array]:
    return {name: array[row] for name, array in arrays.items()}


def _unlike(one: Array) -> Array:
    """Three clearly different rows, so that a model which mixes the rows of a batch gives itself away."""
    noise = np.random.default_rng(0).random(one.shape, np.float32) * (float(one.std()) or 1.0)
    return np.stack([one, np.flip(one) * 0.5, one * 0.25 + noise]).astype(one.dtype)


def _summary(capture: Capture) -> list[Array]:
    """Means, because rounding can tip a single ReLU or maximum and so change a single gradient entirely."""
    return [
        capture.prediction.logits,
        *(np.abs(gradient).mean((1, 2)).mean() for gradient in capture.gradients.values()),
    ]
