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
from camboard.methods import METHODS, Attribution, Probe
from camboard.models.model import Backbone
from camboard.models.runtime.inputs import ModelInput
from camboard.models.runtime.resume import Resumption
from camboard.models.tracing.structure import Survey
from camboard.util.arrays import Array, digest, relative_gap
from camboard.util.cache import Entry, TensorCache
from camboard.util.progress import Progress, silent

_SURVEY = TypeAdapter(Survey)


class Subject:
    def __init__(
        self, backbone: Backbone, model_input: ModelInput, score: Score = "logit", cache: TensorCache | None = None
    ) -> None:
        self.backbone, self.input, self.score, self._cache = backbone, model_input, score, cache
        self._captured: dict[tuple[int, str], Capture] = {}
        self._prediction: Prediction | None = None
        self._resumption: Resumption | None = None

    @cached_property
    def survey(self) -> Survey:
        planes, surveys = self.input.planes, self.backbone.built.notes.surveys

        def compute() -> Entry:
            return {"json": np.frombuffer(_SURVEY.dump_json(self.backbone.survey(planes)), np.uint8)}

        if planes.shape not in surveys and self._cache and self.backbone.built.architecture:
            entry = self._through(self._cache, compute, "survey", planes.shape)
            surveys[planes.shape] = _SURVEY.validate_json(entry["json"].tobytes())
        return self.backbone.survey(planes)

    @cached_property
    def labels(self) -> Labels:
        return self.backbone.labels(self.survey.classes)

    @property
    def varies(self) -> bool:
        """Whether two passes on one input differ. Libraries' models do not; others are tried once per build."""
        built = self.backbone.built
        if built.varies is None:
            passes = [self.backbone.predict(self.input.planes).logits for _ in range(0 if built.architecture else 2)]
            built.varies = bool(passes) and relative_gap(*passes) > 1e-5
        return built.varies

    @property
    def repeats(self) -> bool:
        """Whether both the preprocess and the pass give the same again."""
        again = (self.backbone.prepare(self.input.photo).digest for _ in range(8))
        return not self.varies and all(digest == self.input.digest for digest in again)

    @property
    def prediction(self) -> Prediction:
        if not self._known_prediction():
            self.captures(self.survey.stages[-1:], [None])
        assert self._prediction
        return self._prediction

    def captures(self, layers: Sequence[str], classes: Sequence[int | None]) -> list[Capture]:
        """One per class; None is the top class. All that is missing comes from one forward pass."""
        known = self._known_prediction()
        wanted = [known.top_class if c is None and known else c for c in classes]
        missing = [c for c in dict.fromkeys(wanted) if c is None or not all(self._recall(c, name) for name in layers)]
        if missing:
            chosen = [self.survey[name] for name in layers]
            for capture in self.backbone.capture(self.input.planes, chosen, missing, self.score):
                self.adopt(capture)
        return [self._joined(self.prediction.top_class if c is None else c, layers) for c in wanted]

    def adopt(self, capture: Capture) -> None:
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
            resumption = self._resumption_at(layers[0]) if any(METHODS[m].resumes for m in methods) else None
            chosen = [self.survey[name] for name in layers]
            captures = self.backbone.look(self.input.planes, chosen, classes, self.score, resumption)
            self._prediction = captures[0].prediction
        for slot, capture in enumerate(captures):
            for at, layer in enumerate(layers):
                for method in methods:
                    try:
                        made = self._attribute(method, layer, capture, seed, progress)
                        note = blank_reason(made.map, capture, layer, method)
                    except InputError as error:  # the method does not apply to this model
                        made, note = Attribution(np.zeros(self.survey[layer].shape[1:], np.float32), None), str(error)
                    yield Cell(
                        self.backbone.name,
                        layer,
                        method,
                        self.labels.title(capture.class_index),
                        np.zeros_like(made.map) if note == NOT_FINITE else made.map,
                        note,
                        made.channel_weights,
                        capture,
                        self.input,
                        WHOLE if METHODS[method].input_sized else self.survey[layer].window,
                        depth=len(layers) - 1 - at,
                        last_stage=layer == self.survey.stages[-1],
                        class_slot=slot,
                    )

    def _attribute(self, name: str, layer: str, capture: Capture, seed: int, progress: Progress) -> Attribution:
        def captures_of(classes: Sequence[int]) -> list[Capture]:
            return self.captures([layer], classes)

        def compute() -> Entry:
            made = method.compute(probe)
            return {"map": made.map} | ({} if made.channel_weights is None else {"weights": made.channel_weights})

        method = METHODS[name]
        resumption = self._resumption_at(layer)
        probe = Probe(
            self.backbone, self.input.planes, self.survey[layer], capture, captures_of, resumption, seed, progress
        )
        with np.errstate(all="ignore"):  # NaN is reported in the cell
            if method.formula or not self._usable_cache:
                return method.compute(probe)
            key = self._scoped(name, layer, capture.class_index, self.score, seed * method.samples)
            entry = self._through(self._usable_cache, compute, *key)
        return Attribution(entry["map"], entry.get("weights"))

    def _resumption_at(self, layer: str) -> Resumption:
        """Only the latest is kept: each can hold much of a pass."""
        if self._resumption is None or self._resumption.layer.name != layer:
            self._resumption = Resumption(self.backbone.runner, self.input.planes, self.survey[layer])
        return self._resumption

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
        return self.input.digest, self.backbone.multi_label, *parts

    def _key(self, *parts: object) -> str:
        return digest(self.backbone.built.identity, *parts)

    @property
    def _on_disk(self) -> bool:
        return self.backbone.built.architecture is not None

    def _get(self, *parts: object) -> Entry | None:
        cache = self._usable_cache
        return cache.get(self._key(*self._scoped(*parts)), self._on_disk) if cache else None

    def _put(self, entry: Entry, *parts: object) -> None:
        if self._usable_cache:
            self._usable_cache.put(self._key(*self._scoped(*parts)), entry, self._on_disk)

    def _through(self, cache: TensorCache, compute: Callable[[], Entry], *parts: object) -> Entry:
        key = self._key(*parts)
        return cache.get(key, self._on_disk) or cache.put(key, compute(), self._on_disk)
