"""What is known about one model and one input, so that nothing is computed twice."""

from collections.abc import Callable, Sequence

import numpy as np

from camboard.data.capture import Capture
from camboard.data.prediction import Prediction, Task
from camboard.data.targets import Target
from camboard.models.inputs.model_input import ModelInput
from camboard.models.model import Model
from camboard.util.cache import Entry, TensorCache


class InputCache:
    """Keeps the prediction, the captures and any slow results while it lives, and in the tensor cache if it has one.

    The tensor cache is not used for a model whose passes vary.
    """

    def __init__(self, cache: TensorCache | None, model: Model, model_input: ModelInput) -> None:
        self.tensor_cache, self._model, self._input = cache, model, model_input
        self._prediction: Prediction | None = None
        self._captures: dict[tuple[Target, str], Capture] = {}  # by target and layer
        self._results: dict[tuple[object, ...], Entry] = {}

    @property
    def is_in_use(self) -> bool:
        """Whether it has any captures, or a tensor cache that would store them."""
        return bool(self.tensor_cache or self._captures)

    def prediction(self, task: Callable[[], Task]) -> Prediction | None:
        """The model's output, if it is known."""
        if self._prediction is None and (entry := self._get("prediction")):
            self._prediction = Prediction(entry["logits"], bool(entry["independent"][0]), task(), entry.get("boxes"))
        return self._prediction

    def keep_prediction(self, prediction: Prediction) -> Prediction:
        """Keeps the model's output, and gives it back."""
        self._prediction = prediction
        entry = {"logits": prediction.logits, "independent": np.array([prediction.independent])}
        self._put(entry | ({} if prediction.boxes is None else {"boxes": prediction.boxes}), "prediction")
        return prediction

    def capture(self, target: Target, layers: Sequence[str]) -> Capture | None:
        """One capture of all these layers, if the prediction and their tensors are known, from whichever passes."""
        for layer in (layer for layer in layers if (target, layer) not in self._captures):
            if not self._prediction or not (entry := self._get("layer", layer, target.key)):
                return None
            tensors = {layer: entry["activation"]}, {layer: entry["gradient"]}
            self._captures[target, layer] = Capture(self._prediction, target, *tensors)
        parts = {name: self._captures[target, name] for name in layers}
        activations = {name: part.activations[name] for name, part in parts.items()}
        gradients = {name: part.gradients[name] for name, part in parts.items()}
        return Capture(parts[layers[-1]].prediction, target, activations, gradients)

    def keep_capture(self, capture: Capture) -> None:
        """Keeps a capture's prediction, and its tensors layer by layer."""
        self.keep_prediction(capture.prediction)
        for name in capture.activations:
            self._captures[capture.target, name] = capture
            tensors = {"activation": capture.activations[name], "gradient": capture.gradients[name]}
            self._put(tensors, "layer", name, capture.target.key)

    def result(self, name: tuple[object, ...], compute: Callable[[], Entry]) -> Entry:
        """What `compute` gives, which is called only if no result is known under this name.

        The name must cover all that the answer depends on besides the model and the input.
        """
        if name not in self._results:
            self._results[name] = self._get(*name) or self._put(compute(), *name)
        return self._results[name]

    def _get(self, *name: object) -> Entry | None:
        cache = self._usable()
        return cache.get(self._key(name), self._model.cacheable_on_disk) if cache else None

    def _put(self, arrays: Entry, *name: object) -> Entry:
        cache = self._usable()
        return cache.put(self._key(name), arrays, self._model.cacheable_on_disk) if cache else arrays

    def _usable(self) -> TensorCache | None:
        return self.tensor_cache if self.tensor_cache and not self._model.varies(self._input.values) else None

    def _key(self, name: tuple[object, ...]) -> str:
        return self._model.cache_key(self._input.digest, self._input.values.order, *name)
