"""`Model`: all that the rest of camboard can ask of a built model, in NumPy arrays, whatever its framework."""

import contextlib
import copy
import re
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from camboard.data.capture import Capture
from camboard.data.images import Photo
from camboard.data.input_values import InputBatch, InputValues
from camboard.data.labels import Labels
from camboard.data.masks import Masks
from camboard.data.prediction import Prediction, Task
from camboard.data.preprocessing import Preprocessing, parse_preprocess, takes_file_values
from camboard.data.targets import SimilarityTarget, Target, TargetChoice
from camboard.errors import InputError
from camboard.models.advice import Advice
from camboard.models.backends.wiring import ChannelMean, Readout
from camboard.models.inputs.built_in import NoPreprocess, StandardPreprocess
from camboard.models.inputs.given import GivenPreprocess
from camboard.models.inputs.model_input import ModelInput, Preprocess, picture_of
from camboard.models.interventions import Intervention
from camboard.models.loading.loaded import LoadedModel, TextEmbedding
from camboard.models.meaning import Meaning
from camboard.models.runtime import capturing, input_gradients, predicting
from camboard.models.runtime.attention import Attention
from camboard.models.runtime.head import LinearHead
from camboard.models.runtime.inspection import Inspector
from camboard.models.runtime.passes import Passes
from camboard.models.runtime.resume import PartialPass
from camboard.models.settings import Needs, Settings
from camboard.models.tracing.origins import arriving
from camboard.models.tracing.structure import Layer, ModelStructure
from camboard.models.tracing.trace import SAME_OUTPUT
from camboard.models.training import counters_kept
from camboard.util.arrays import Array, digest, relative_gap
from camboard.util.cache import Entry, TensorCache
from camboard.util.lazy import cached_property

_STRUCTURE_JSON = TypeAdapter(ModelStructure)
_NO_NEEDS = Needs()
_SHAPES = {
    "channels first": "({}, height, width)",
    "channels last": "(height, width, {})",
    "no channels": "(height, width)",
}


class Model:
    """A built model with the user's settings. `Recipe.build` and `ModelPool.load` make one.

    Each pass is given the `values` of an input that `prepare` has made, and keeps nothing of them. The model runs in
    eval mode unless it was built as given, and it is always left as it was found.
    """

    def __init__(
        self, name: str, loaded: LoadedModel, settings: Settings, needs: Needs = _NO_NEEDS, as_given: bool = False
    ) -> None:
        self.name, self.needs = name, needs
        self._settings, own = settings, loaded.description
        # What a library says is about its main output, and not about another that the user picks.
        is_main = settings.output in (None, own.output)
        said = settings.task or (own.task if is_main else None)
        self._meaning = Meaning(
            name,
            said,
            multi_label=settings.multi_label or said == "multi-label",
            given_labels=settings.labels,
            own_labels=own.labels,
            has_head=own.has_head and is_main,
            wants_classes=needs.classes,
            wants_likeness=needs.likeness,
        )
        if not (said or needs.classes) and len(settings.labels or ()) == 1 and self._meaning.labels_show == "values":
            said = "regression"  # such as an age, even if a sigmoid scales it
            self._meaning = replace(self._meaning, said=said)
        output = settings.output if needs.functions else settings.output or own.output
        self._readout = Readout(output, said in ("regression", "embedding"), needs.functions)
        self._loaded, self._description, self._passes = (
            loaded,
            own,
            Passes(loaded, self._meaning, self._readout, as_given),
        )
        self.references: dict[Hashable, SimilarityTarget] = {}  # embedded once, however many images are compared
        self._function_key = uuid.uuid4().hex if needs.functions else None

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def serving(self, needs: Needs) -> "Model":
        """The same build and settings, for a question with these needs."""
        return Model(self.name, self._loaded, self._settings, needs, self._passes.as_given)

    # What the model is.

    @cached_property
    def preprocess(self) -> Preprocess:
        """How a photo becomes the model's input. Raises InputError if that is not known, which a tensor never asks."""
        words, own = self._settings.preprocess, self._description
        if isinstance(function := self._settings.transform or own.preprocess, Preprocessing):
            steps = function.overridden(words)
            return StandardPreprocess(replace(steps, crop=steps.crop or self.needs.crop), own.order)
        return GivenPreprocess(function, own.channels, self._loaded.scorer.usual_order, takes_file_values(words))

    @property
    def ignores_steps(self) -> bool:
        """Whether a crop, a size or a scaling was asked for, though its preprocess is a function that runs as given."""
        asked = self.needs.crop or parse_preprocess(self._settings.preprocess or "").keys() - {"file_values"}
        return bool(asked) and not isinstance(self._settings.transform or self._description.preprocess, Preprocessing)

    @property
    def device(self) -> str:
        """Where the model runs, as in "cpu" or "cuda"."""
        return self._loaded.device

    @property
    def versions(self) -> dict[str, str]:
        """The versions of camboard and of the libraries that run this model."""
        return self._loaded.versions

    @property
    def advice(self) -> Advice:
        """The code that fixes each fault, written for this model's framework."""
        return self._loaded.backend.advice

    @property
    def left_in_training_mode(self) -> bool:
        """Whether a user's code left dropout or BatchNorm switched on. camboard's passes use eval mode all the same."""
        if self._description.code is None:
            return False
        backend = self._loaded.backend
        training = (backend.kind(one) for one in backend.modules.values() if getattr(one, "training", False))
        is_all_on = bool(getattr(backend.network, "training", False))
        return is_all_on or any(re.search("Drop|BatchNorm|StochasticDepth", kind) for kind in training)

    def counters_kept(self) -> AbstractContextManager[None]:
        """See `training.counters_kept`."""
        return counters_kept((self._loaded.backend.network, *self._loaded.backend.modules.values()))

    @property
    def weights_digest(self) -> str:
        """The SHA-256 of all weights and buffers. It is computed on first use."""
        return self._loaded.weights_digest

    @property
    def code_digest(self) -> str | None:
        """Identifies the model's architecture, or the user's code in its recipe, its `forward` and its preprocess."""
        return self._description.architecture or self._description.code

    @property
    def file_wraps_weights(self) -> bool:
        """Whether it is from a checkpoint that has more than a state dict, or has it in another format."""
        return self._description.file_wraps_weights

    def task(self, structure: ModelStructure) -> Task:
        """What the model's output means. Raises InputError if that cannot be told."""
        return self._meaning.task(structure.output)

    @property
    def task_is_stated(self) -> bool:
        """Whether the user or the model's library has said what its output means."""
        return self._meaning.said is not None

    def guesses_classes(self, structure: ModelStructure, prediction: Prediction) -> bool:
        """Whether its output is only taken for classes, so that no sentence may claim a probability."""
        return self._meaning.guesses_classes(structure.output, prediction.logits)

    def goes_by_labels(self, structure: ModelStructure) -> bool:
        """See `Meaning.goes_by_labels`."""
        return self.task(structure) == "classification" and self._meaning.goes_by_labels(structure.output)

    def labels(self, structure: ModelStructure) -> Labels:
        """The names of the model's classes or values. An embedding has none."""
        return self._meaning.labels(structure.output)

    @property
    def reads_text(self) -> bool:
        """Whether it can embed a text too, as CLIP and SigLIP can."""
        return self._description.embed_text is not None

    def embed_text(self, text: str) -> TextEmbedding:
        """A text in the space of the image's embedding. The model must be one that `reads_text`."""
        assert self._description.embed_text
        return self._description.embed_text(text)

    def structure(self, values: InputValues, cache: TensorCache | None = None) -> ModelStructure:
        """The model's layers and stages for inputs of this form. With a cache, a later process need not trace it."""

        def traced() -> Entry:
            return {"json": np.frombuffer(_STRUCTURE_JSON.dump_json(self._passes.structure(values)), np.uint8)}

        known = self._passes.facts.structures
        self._passes.make_lazy_weights(values)  # they are part of the key
        if values.form not in known and cache and self.cacheable_on_disk:
            key = self.cache_key("structure", values.form)
            entry = cache.get(key) or cache.put(key, traced())
            known[values.form] = _STRUCTURE_JSON.validate_json(entry["json"].tobytes())
        return self._passes.own_structure(values)

    # Whether its results may be used again.

    @property
    def cacheable_on_disk(self) -> bool:
        """Whether results stay good in later processes. They do not if the model's code is the user's, to be edited."""
        return self._description.architecture is not None and not self._readout.functions

    def cache_key(self, *parts: object) -> str:
        """A cache key for `parts` under this model. Another model gets the same key only if it computes the same."""
        assert not self._passes.interventions, "the results of an experiment must never be cached"
        meaning = replace(self._meaning, model="", given_labels=None, own_labels=None)
        reading = self._readout_key, self._function_key, meaning, self._meaning.labels_show
        return digest(self._loaded.identity, self.device, *reading, *parts)

    def varies(self, values: InputValues) -> bool:
        """Whether two passes on one input differ. Only a model with code of the user's is tried, once per build."""
        if self.known_to_vary is None:
            self._passes.varies[self._readout_key] = not self.cacheable_on_disk and (
                relative_gap(self.predict(values).logits, self.predict(values).logits) > SAME_OUTPUT
            )
        return bool(self.known_to_vary)

    @property
    def known_to_vary(self) -> bool | None:
        """The answer of `varies`, or None if it has not been asked yet. This runs nothing."""
        return self._passes.varies.get(self._readout_key)

    @property
    def _readout_key(self) -> Readout:
        return replace(self._readout, functions=())

    # Running it.

    def prepare(self, photo: Photo) -> ModelInput:
        """Preprocesses a photo. That changes nothing in the model, so inputs may be prepared and used in any order."""
        preprocess = self._no_preprocess if photo.tensor else self.preprocess
        if photo.refusal and self._description.channels != 4:
            raise InputError(photo.refusal)
        made = replace(preprocess.prepare(photo), model_caveats=self._description.caveats)
        if photo.tensor:
            self._check_tensor(made.values, photo.name, photo.tensor.array.shape)
        return made

    def prepares_in_threads(self, photo: Photo) -> bool:
        """Whether this photo may be prepared while others are. A user's own code is never run in that way."""
        with contextlib.suppress(InputError):  # `prepare` will say why
            return not photo.tensor and self.preprocess.is_thread_safe
        return False

    @cached_property
    def _no_preprocess(self) -> NoPreprocess:
        try:
            own = self.preprocess
        except InputError:  # its scaling is not known, which a tensor does not need
            own = None
        return NoPreprocess(own, self._description.order, self.name)

    def _check_tensor(self, values: InputValues, name: str, shape: tuple[int, ...]) -> None:
        """Raises InputError for a user's tensor that the model cannot take. If it is unexpected, a pass shows that."""
        order, channels = self._description.order, self._description.channels
        if self.needs.crop:
            raise InputError(f"{name} is a tensor, which is used as it stands. Crop it yourself.")
        if (values.order, len(values.tensor)) == (order, channels) or values.form in self._passes.facts.structures:
            return
        try:
            self.predict(values)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} has the shape {shape}, and {self.name} takes {_SHAPES[order].format(channels)}. Floats are "
                "given to the model as they stand, so give a photo as uint8. A batch has four axes, or is a list."
            ) from error

    def capture(self, values: InputValues, layers: Sequence[Layer], targets: Sequence[TargetChoice]) -> list[Capture]:
        """The layers' activations and gradients for each target, from one forward pass and a backward pass each."""
        return capturing.capture(self._passes, values, layers, targets)

    def capture_activations(
        self,
        values: InputValues,
        layers: Sequence[Layer],
        targets: Sequence[TargetChoice],
        partial_pass: PartialPass | None = None,
    ) -> list[Capture]:
        """As `capture`, but with no backward pass and so no gradients. `partial_pass` records the same pass."""
        return capturing.capture_activations(self._passes, values, layers, targets, partial_pass)

    def capture_batch(
        self, batch: InputBatch, layers: Sequence[Layer], targets: Sequence[TargetChoice]
    ) -> list[Capture]:
        """A capture for each image of a batch, each for its own target."""
        return capturing.capture_batch(self._passes, batch, layers, targets)

    def seen_by(self, values: InputValues, layer: Layer) -> Image.Image | None:
        """For a layer that has no fixed place over the input, the picture that it does lie over. Else None."""
        if (seen_at := layer.seen_at) is None:
            return None
        with self._passes.running():
            return picture_of(arriving(self._passes.backend, values, *seen_at))

    def guided_gradient(self, values: InputValues, target: Target) -> Array:
        """The guided gradient at the input, in the input's shape. Raises InputError unless it is a ReLU network."""
        return input_gradients.guided_gradient(self._passes, values, target)

    def input_gradients(self, values: InputValues, changed: Iterable[Array], target: Target) -> Iterator[Array]:
        """The target's gradient at each of these edits of the input's tensor, in the input's shape."""
        return input_gradients.input_gradients(self._passes, values, changed, target)

    def attention(self, values: InputValues) -> Attention:
        """The attention matrices for this input. Raises InputError unless it is a plain vision transformer."""
        return Attention(self._passes, values)

    def predict(self, values: InputValues) -> Prediction:
        """The model's output for one input."""
        return predicting.predict(self._passes, values)

    def predict_many(self, inputs: Iterable[InputValues], size: int) -> Iterator[Prediction]:
        """The output for each input, computed `size` at a time. `batch_size` gives a good size."""
        return predicting.predict_many(self._passes, inputs, size)

    def predict_masked(self, values: InputValues, masks: Masks) -> Iterator[Prediction]:
        """The output for the input multiplied by each mask."""
        return predicting.predict_masked(self._passes, values, masks)

    def partial_pass(self, values: InputValues, layer: Layer) -> PartialPass:
        """A way to edit this layer's output and run only what follows it. Nothing runs until it is used."""
        return PartialPass(self._passes, values, layer)

    def channel_mean(self, layer: Layer, index: int, sign: int) -> Callable[[Any], Any]:
        """A target function whose number is the mean of one of a layer's channels, times the sign."""
        return ChannelMean(layer.site, layer.layout.channel_part(index), sign)

    def batch_size(self, values: InputValues, backward: bool = False) -> int:
        """How many inputs like this one to send through the model at once, so that memory stays bounded."""
        return self._passes.batch_size(self._passes.structure(values).layers, backward, values)

    def linear_head(self, values: InputValues) -> LinearHead:
        """The last layer, to be refitted. Raises InputError unless the logits come straight from one linear layer."""
        return LinearHead(self._passes, values)

    # Experiments.

    def under(self, *interventions: Intervention) -> "Model":
        """The same model, with these interventions applied around each pass, after any that it has already."""
        changed = copy.copy(self)
        changed._passes = self._passes.under(interventions)
        return changed

    @property
    def inspector(self) -> Inspector:
        """Gives the model's weights, and observes what its modules do."""
        return Inspector(self._passes)
