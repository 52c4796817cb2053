"""One model looking at one image: its layers, its prediction and its captures."""

from collections.abc import Sequence

import numpy as np

from camboard.data.capture import Capture
from camboard.data.labels import Labels
from camboard.data.prediction import Prediction, Task
from camboard.data.targets import TargetChoice
from camboard.explain.input_cache import InputCache
from camboard.models.inputs.model_input import ModelInput
from camboard.models.model import Model
from camboard.models.tracing.structure import ModelStructure
from camboard.util.cache import Entry, TensorCache
from camboard.util.lazy import cached_property

_PREPROCESS_TRIES = 8  # a random flip can give the same input several times in a row


class Explainer:
    """Runs one model on one input, no more often than it must. `method_cells.cells_of` makes maps with it."""

    def __init__(self, model: Model, model_input: ModelInput, cache: TensorCache | None = None) -> None:
        self.model, self.input, self.known = model, model_input, InputCache(cache, model, model_input)

    @cached_property
    def structure(self) -> ModelStructure:
        """The model's layers and stages for this input."""
        return self.model.structure(self.input.values, self.known.tensor_cache)

    @cached_property
    def labels(self) -> Labels:
        """The names of the model's classes or values."""
        return self.model.labels(self.structure)

    @cached_property
    def task(self) -> Task:
        """What the model's output means."""
        return self.model.task(self.structure)

    @cached_property
    def guesses_classes(self) -> bool:
        """See `Model.guesses_classes`."""
        return self.model.guesses_classes(self.structure, self.prediction)

    @cached_property
    def head_training(self) -> str:
        """What the weights of the model's last layer show: "untrained", "unclear" or "trained"."""

        def looked_at() -> Entry:
            return {"word": np.frombuffer(self.model.inspector.head_training(self.input.values).encode(), np.uint8)}

        if not self.structure.last_layers:
            return "trained"
        return self.known.result(("head",), looked_at)["word"].tobytes().decode()

    @property
    def untrained_head(self) -> str | None:
        """The name of the model's last layer, if its weights show that it was never trained."""
        return self.structure.last_layers[-1] if self.head_training == "untrained" else None

    def of_another(self, model_input: ModelInput) -> "Explainer":
        """An explainer of the same model, with the same cache, for another input."""
        return Explainer(self.model, model_input, self.known.tensor_cache)

    @property
    def prediction(self) -> Prediction:
        """The model's output for this input."""
        known = self.known.prediction(lambda: self.task)
        return known or self.known.keep_prediction(self.model.predict(self.input.values))

    def repeats(self) -> bool:
        """Whether both the preprocess and the pass give the same result when they run again."""
        again = (self.model.prepare(self.input.photo).digest for _ in range(_PREPROCESS_TRIES))
        return not self.model.varies(self.input.values) and all(digest == self.input.digest for digest in again)

    def captures(self, layers: Sequence[str], targets: Sequence[TargetChoice]) -> list[Capture]:
        """A capture of these layers for each target. All that is not at hand comes from one forward pass."""
        if self.structure.only_scores:
            return [Capture(self.prediction, target.resolved(self.prediction), {}, {}) for target in targets]
        if missing := self.missing(layers, targets):
            for capture in self.model.capture(self.input.values, [self.structure[name] for name in layers], missing):
                self.known.keep_capture(capture)
        found = [self.known.capture(target.resolved(self.prediction), layers) for target in targets]
        assert all(found)
        return list(filter(None, found))

    def missing(self, layers: Sequence[str], targets: Sequence[TargetChoice]) -> list[TargetChoice]:
        """Those of the targets whose tensors at these layers are neither here nor in the cache."""
        if (prediction := self.known.prediction(lambda: self.task)) is None:
            return list(dict.fromkeys(targets))
        wanted = dict.fromkeys(target.resolved(prediction) for target in targets)
        return [target for target in wanted if not self.known.capture(target, layers)]
