"""The conditions under which a model's passes run: its mode, the interventions, checked fast paths and batch sizes."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy as np

from camboard.data.input_values import InputValues
from camboard.data.prediction import Prediction
from camboard.data.targets import Target
from camboard.errors import LOG
from camboard.models.backends.base import Backend
from camboard.models.backends.graph import INPUT
from camboard.models.backends.scorer import Pass, Scorer
from camboard.models.backends.wiring import Readout, Wiring
from camboard.models.interventions import Intervention
from camboard.models.loading.loaded import KnownFacts, LoadedModel
from camboard.models.locks import GENERATOR_LOCK
from camboard.models.meaning import Meaning
from camboard.models.tracing.structure import Layer, ModelStructure
from camboard.models.tracing.trace import may_move, of_scores, trace_model
from camboard.util.arrays import Array, frozen

T = TypeVar("T")
_BACKWARD_COST = 3  # a batch is this many times smaller for a backward pass, which keeps every activation
SAME_ANSWER = 1e-3  # rounding differs between batch sizes; a broken fast path is far further off
_BATCH_BYTES = {"cpu": 40_000_000, "gpu": 600_000_000}  # of a batch's largest activation
_UNSEEN_GROWTH = 8  # how much larger than the input a layer that cannot be seen is taken to be
_MOST_OWN_STRUCTURES = 64


class Passes:
    """Runs passes through one loaded model. The other modules of this package do their work through it.

    The model runs in eval mode, unless `as_given` leaves each module in the mode that the user's code left it in.
    """

    def __init__(self, loaded: LoadedModel, meaning: Meaning, readout: Readout, as_given: bool) -> None:
        self.loaded = loaded
        self.meaning, self.readout, self.as_given = meaning, readout, as_given
        # A user's function may have been edited, or may depend on variables, so nothing is kept about it.
        self.facts = KnownFacts() if readout.functions else loaded.facts.setdefault(readout, KnownFacts())
        self.varies = {} if readout.functions else loaded.varies
        self.interventions: tuple[Intervention, ...] = ()
        self._batch_limit = 1024

    @property
    def backend(self) -> Backend:
        """The model's backend. Asking for it builds a model that is only remembered so far."""
        return self.loaded.backend

    @property
    def scorer(self) -> Scorer:
        """As `backend`, for work that needs only the model's scores."""
        return self.loaded.scorer

    def under(self, interventions: Sequence[Intervention]) -> "Passes":
        """A copy that applies these interventions too."""
        changed = copy.copy(self)
        changed.interventions = (*self.interventions, *interventions)
        return changed

    @property
    def wiring(self) -> Wiring:
        """How the backend is to be connected, with what tracing has found out so far."""
        traced = next(iter(list(self.facts.structures.values())), None)
        if not traced:
            return Wiring(self.readout)
        return Wiring(self.readout, self.meaning.as_meant(traced.output), traced.forces_gradients)

    @contextmanager
    def running(self) -> Iterator[None]:
        """To be entered around a pass. It takes the locks, sets the model's mode and applies the interventions."""
        scorer = self.scorer  # before any lock, since a build takes locks of its own
        with ExitStack() as stack:
            is_random = any(list(self.varies.values()))
            if self.as_given or is_random or any(one.uses_generators for one in self.interventions):
                stack.enter_context(GENERATOR_LOCK)
            stack.enter_context(scorer.wired(self.wiring))
            stack.enter_context(scorer.running(self.as_given))
            for intervention in self.interventions:
                stack.enter_context(intervention.applied(self.backend))
            yield

    def run_frozen(self, values: InputValues, work: Callable[[], T]) -> T:
        """Does `work` inside `running`, with the weights frozen if the model allows it, which makes it quicker."""
        if not self.as_given and self.structure(values).runs_frozen:
            try:
                with self.running(), self.backend.frozen():
                    return work()
            except Exception:  # Tracing tried only the forward pass. Gradient checkpointing breaks in the backward one.
                LOG.info("%s failed with frozen weights, so it runs without.", self.meaning.model, exc_info=True)
        with self.running():
            return work()

    def make_lazy_weights(self, values: InputValues) -> None:
        """Runs a first pass if the model has lazy modules, which make their weights then."""
        if self.loaded.lazy:
            with GENERATOR_LOCK:  # the new weights are random
                self.backend.materialise(values.batch())
            self.loaded.lazy = False

    def structure(self, values: InputValues) -> ModelStructure:
        """The model's layers for inputs of this form. The model is traced the first time."""
        if (structure := self.facts.structures.get(values.form)) is None:
            self.make_lazy_weights(values)
            with (scorer := self.scorer).wired(self.wiring):
                structure = trace_model(scorer, values) if isinstance(scorer, Backend) else of_scores(scorer, values)
            self.facts.structures[values.form] = structure
            if structure.is_per_input:
                self.facts.own_structures[values.form, values.digest] = structure
        if structure.runs_frozen and not self.as_given:  # Tracing has seen two passes agree.
            self.varies.setdefault(self.readout, False)
        return structure

    def own_structure(self, values: InputValues) -> ModelStructure:
        """As `structure`, but traced on this very input if the model may move each image in another way."""
        shared, known = self.structure(values), self.facts.own_structures
        if not shared.is_per_input:
            return shared
        if (key := (values.form, values.digest)) not in known:
            with self.backend.wired(self.wiring):
                is_plain = not shared.may_move and not may_move(self.backend, values)
                known[key] = shared if is_plain else trace_model(self.backend, values)
            for old in list(known)[:-_MOST_OWN_STRUCTURES]:
                known.pop(old, None)
        return known[key]

    def predictions(self, run: Pass) -> list[Prediction]:
        """One prediction for each image of a pass."""
        task, logits = self.meaning.task(run.form), run.logits
        binary = task in ("classification", "segmentation") and logits.shape[1] == 1
        independent = self.meaning.multi_label or run.form.activation in ("sigmoid", "chances") or binary
        logits = np.concatenate([-logits, logits], 1) if binary else logits
        boxes = [None] * len(logits) if run.boxes is None else list(frozen(run.boxes))
        return [Prediction(frozen(row), independent, task, own) for row, own in zip(logits, boxes, strict=True)]

    def output_gradient(self, run: Pass, targets: Sequence[Target]) -> Array:
        """The gradient of each image's target with respect to the pass's logits, in their shape."""
        pairs = zip(targets, self.predictions(run), strict=True)
        gradient = np.stack([target.gradient(prediction) for target, prediction in pairs])
        # The two classes of a binary model, with logits -z and z, both come from its one output.
        return gradient if gradient.shape == run.logits.shape else gradient[:, 1:] - gradient[:, :1]

    def fast_path_works(self, name: str, values: InputValues, gap: Callable[[], float], detail: Hashable = ()) -> bool:
        """Whether a fast path gives the plain path's answer. If it does not, the log says why.

        `gap` measures the difference. It is called once for each name, form of input and `detail`, such as a layer.
        """
        known, key, model = self.facts.fast_paths, (name, values.form, detail, self.as_given), self.meaning.model
        if key not in known:
            try:
                known[key] = (found := gap()) < SAME_ANSWER
                if not known[key]:
                    LOG.info("%s does not take the fast path %r, which is off by %.2g.", model, name, found)
            except Exception:  # whatever breaks, the plain path will either work or say why not
                known[key] = False
                LOG.info("%s does not take the fast path %r, which fails.", model, name, exc_info=True)
        return known[key]

    def can_be_tuned(self, name: str, values: InputValues, gap: Callable[[], float], detail: Hashable = ()) -> bool:
        """Whether `Backend.run_tuned` may be used. A compiled graph would not see what changes from pass to pass."""
        changes = self.as_given or self.interventions or values.others or self.readout.functions
        return not (self.backend.compiles and changes) and self.fast_path_works(f"tuned {name}", values, gap, detail)

    def batch_size(self, layers: Sequence[Layer], backward: bool = False, values: InputValues | None = None) -> int:
        """How many images to send through these layers at once, so that memory stays bounded.

        `values` is one of the inputs, if each image has its own. An input can be larger than any layer.
        """
        sizes = (math.prod(layer.layout.shape) * (_UNSEEN_GROWTH if layer.site == INPUT else 1) for layer in layers)
        largest = 4 * max(values.tensor.size if values else 1, *sizes)
        room = _BATCH_BYTES["cpu" if self.loaded.device == "cpu" else "gpu"]
        return max(1, min(self._batch_limit, room // largest // (_BACKWARD_COST if backward else 1)))

    def in_batches(self, count: int, size: int, work: Callable[[slice], list[T]]) -> Iterator[T]:
        """Does `work` on `count` items, `size` at a time, or fewer once the device has run out of memory."""
        start = 0
        while start < count:
            taken = min(size, self._batch_limit, count - start)
            try:
                results = work(slice(start, start + taken))
            except Exception as error:
                if taken == 1 or not self.scorer.out_of_memory(error):
                    raise
                self._batch_limit = taken // 2
            else:
                start += taken
                yield from results


def trial_batch(example: Array) -> Array:
    """Three clearly different rows made from one, whose last shows it if a model mixes the rows of a batch."""
    noise = np.random.default_rng(0).random(example.shape, np.float32) * (float(example.std()) or 1.0)
    return np.stack([example, np.flip(example) * 0.5, example * 0.25 + noise]).astype(example.dtype)
