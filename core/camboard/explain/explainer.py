"""One model looking at one image: its captures and maps, through the cache where that is safe."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from pydantic import TypeAdapter

from camboard.data.capture import Capture, Prediction, Score
from camboard.data.geometry import WHOLE
from camboard.data.labels import Labels
from camboard.errors import InputError
from camboard.explain.cell import NOT_FINITE, Cell, blank_reason
from camboard.methods import METHODS, Attribution, MethodContext
from camboard.models.model import Model
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.resume import PartialPass
from camboard.models.tracing.structure import ModelStructure
from camboard.util.arrays import Array, digest, relative_gap
from camboard.util.cache import Entry, TensorCache
from camboard.util.progress import Progress, silent

_STRUCTURE = TypeAdapter(ModelStructure)


class Explainer:
    def __init__(
        self, model: Model, model_input: ModelInput, score: Score = "logit", cache: TensorCache | None = None
    ) -> None:
        self.model, self.input, self.score, self._cache = model, model_input, score, cache
        self._captured: dict[tuple[int, str], Capture] = {}
        self._prediction: Prediction | None = None
        self._partial_pass: PartialPass | None = None

    @cached_property
    def structure(self) -> ModelStructure:
        input_tensor, structures = self.input.tensor, self.model.loaded.facts.structures

        def compute() -> Entry:
            return {"json": np.frombuffer(_STRUCTURE.dump_json(self.model.structure(input_tensor)), np.uint8)}

        if input_tensor.shape not in structures and self._cache and self.model.loaded.architecture:
            entry = self._through(self._cache, compute, "survey", input_tensor.shape)
            structures[input_tensor.shape] = _STRUCTURE.validate_json(entry["json"].tobytes())
        return self.model.structure(input_tensor)

    @cached_property
    def labels(self) -> Labels:
        return self.model.labels(self.structure.classes)

    @property
    def varies(self) -> bool:
        """Whether two passes on one input differ. Libraries' models do not; others are tried once per build."""
        loaded = self.model.loaded
        if loaded.varies is None:
            passes = [self.model.predict(self.input.tensor).logits for _ in range(0 if loaded.architecture else 2)]
            loaded.varies = bool(passes) and relative_gap(*passes) > 1e-5
        return loaded.varies

    @property
    def repeats(self) -> bool:
        """Whether both the preprocess and the pass give the same again."""
        again = (self.model.prepare(self.input.photo).digest for _ in range(8))
        return not self.varies and all(digest == self.input.digest for digest in again)

    @property
    def prediction(self) -> Prediction:
        if not self._known_prediction():
            self.captures(self.structure.stages[-1:], [None])
        assert self._prediction
        return self._prediction

    def captures(self, layers: Sequence[str], classes: Sequence[int | None]) -> list[Capture]:
        """One per class; None is the top class. All that is missing comes from one forward pass."""
        known = self._known_prediction()
        wanted = [known.top_class if c is None and known else c for c in classes]
        missing = [c for c in dict.fromkeys(wanted) if c is None or not all(self._recall(c, name) for name in layers)]
        if missing:
            chosen = [self.structure[name] for name in layers]
            for capture in self.model.capture(self.input.tensor, chosen, missing, self.score):
                self.remember(capture)
        return [self._joined(self.prediction.top_class if c is None else c, layers) for c in wanted]

    def remember(self, capture: Capture) -> None:
        """Takes a capture of this input as its own."""
        self._prediction = prediction = capture.prediction
        self._put({"logits": prediction.logits, "independent": np.array([prediction.independent])}, "prediction")
        for name in capture.activations:
            self._captured[capture.class_index, name] = capture
            tensors = {"activation": capture.activations[name], "gradient": capture.gradients[name]}
            self._put(tensors, "layer", name, capture.class_index, self.score)

    def cells(
        self,
        layers: Sequence[str],
        methods: Sequence[str],
        classes: Sequence[int | None],
        seed: int = 0,
        progress: Progress = silent,
    ) -> Iterator[Cell]:
        if self._cache or self._captured or any(METHODS[method].needs_gradient for method in methods):
            captures = self.captures(layers, classes)
        else:
            partial_pass = self._partial_pass_at(layers[0]) if any(METHODS[m].resumes for m in methods) else None
            chosen = [self.structure[name] for name in layers]
            captures = self.model.look(self.input.tensor, chosen, classes, self.score, partial_pass)
            self._prediction = captures[0].prediction
        for slot, capture in enumerate(captures):
            for at, layer in enumerate(layers):
                for method in methods:
                    try:
                        made = self._attribute(method, layer, capture, seed, progress)
                        note = blank_reason(made.map, capture, layer, method)
                    except InputError as error:  # the method does not apply to this model
                        made, note = (
                            Attribution(np.zeros(self.structure[layer].shape[1:], np.float32), None),
                            str(error),
                        )
                    yield Cell(
                        self.model.name,
                        layer,
                        method,
                        self.labels.title(capture.class_index),
                        np.zeros_like(made.map) if note == NOT_FINITE else made.map,
                        note,
                        made.channel_weights,
                        capture,
                        self.input,
                        WHOLE if METHODS[method].input_sized else self.structure[layer].window,
                        depth=len(layers) - 1 - at,
                        last_stage=layer == self.structure.stages[-1],
                        class_slot=slot,
                    )

    def _attribute(self, name: str, layer: str, capture: Capture, seed: int, progress: Progress) -> Attribution:
        def captures_of(classes: Sequence[int]) -> list[Capture]:
            return self.captures([layer], classes)

        def compute() -> Entry:
            made = method.compute(context)
            return {"map": made.map} | ({} if made.channel_weights is None else {"weights": made.channel_weights})

        method = METHODS[name]
        partial_pass = self._partial_pass_at(layer)
        context = MethodContext(
            self.model, self.input.tensor, self.structure[layer], capture, captures_of, partial_pass, seed, progress
        )
        with np.errstate(all="ignore"):  # NaN is reported in the cell
            if method.formula or not self._usable_cache:
                return method.compute(context)
            key = self._scoped(name, layer, capture.class_index, self.score, seed * method.samples)
            entry = self._through(self._usable_cache, compute, *key)
        return Attribution(entry["map"], entry.get("weights"))

    def _partial_pass_at(self, layer: str) -> PartialPass:
        """Only the latest is kept: each can hold much of a pass."""
        if self._partial_pass is None or self._partial_pass.layer.name != layer:
            self._partial_pass = PartialPass(self.model.backend, self.input.tensor, self.structure[layer])
        return self._partial_pass

    @cached_property
    def _usable_cache(self) -> TensorCache | None:
        return self._cache if self._cache and not self.varies else None

    def _known_prediction(self) -> Prediction | None:
        if self._prediction is None and (entry := self._get("prediction")):
            self._prediction = Prediction(entry["logits"], bool(entry["independent"][0]))
        return self._prediction

    def _recall(self, class_index: int, layer: str) -> bool:
        if (class_index, layer) in self._captured:
            return True
        if not self._prediction or not (entry := self._get("layer", layer, class_index, self.score)):
            return False
        tensors = {layer: entry["activation"]}, {layer: entry["gradient"]}
        self._captured[class_index, layer] = Capture(self._prediction, class_index, self.score, *tensors)
        return True

    def _joined(self, class_index: int, layers: Sequence[str]) -> Capture:
        parts = {name: self._captured[class_index, name] for name in layers}
        activations: dict[str, Array] = {name: part.activations[name] for name, part in parts.items()}
        gradients = {name: part.gradients[name] for name, part in parts.items()}
        return Capture(parts[layers[-1]].prediction, class_index, self.score, activations, gradients)

    def _scoped(self, *parts: object) -> tuple[object, ...]:
        return self.input.digest, self.model.multi_label, *parts

    def _key(self, *parts: object) -> str:
        return digest(self.model.loaded.identity, *parts)

    @property
    def _on_disk(self) -> bool:
        return self.model.loaded.architecture is not None

    def _get(self, *parts: object) -> Entry | None:
        cache = self._usable_cache
        return cache.get(self._key(*self._scoped(*parts)), self._on_disk) if cache else None

    def _put(self, entry: Entry, *parts: object) -> None:
        if self._usable_cache:
            self._usable_cache.put(self._key(*self._scoped(*parts)), entry, self._on_disk)

    def _through(self, cache: TensorCache, compute: Callable[[], Entry], *parts: object) -> Entry:
        key = self._key(*parts)
        return cache.get(key, self._on_disk) or cache.put(key, compute(), self._on_disk)
