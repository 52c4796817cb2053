"""A model fresh from its loader, with what the loader knows about it and what passes have taught since."""

import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from camboard.data.input_values import Order
from camboard.data.labels import Labels
from camboard.data.prediction import TaskName
from camboard.data.preprocessing import Preprocessing
from camboard.errors import InputError
from camboard.models.backends.base import Backend
from camboard.models.backends.scorer import Scorer
from camboard.models.backends.wiring import Readout
from camboard.models.tracing.structure import ONLY_SCORES, ModelStructure
from camboard.util.arrays import Array, digest
from camboard.util.lazy import cached_property
from camboard.version import code_digest, versions_of

UserPreprocess = Callable[[Image.Image], Any]


@dataclass
class KnownFacts:
    """What passes have shown about one output of a model. Builds with the same structure can share it."""

    structures: dict[Hashable, ModelStructure] = field(default_factory=dict)  # by the input's form
    own_structures: dict[Hashable, ModelStructure] = field(default_factory=dict)  # by its form and digest
    fast_paths: dict[Hashable, bool] = field(default_factory=dict)  # whether each gives the plain path's answer


@dataclass(frozen=True)
class TextEmbedding:
    """A text as an image-text model sees it. The logit of a pair is their cosine, times `gain`, plus `offset`."""

    vector: Array
    gain: float
    offset: float


@dataclass(frozen=True)
class Description:
    """What a model's library or file says about it. Nothing here needs the model to be built."""

    preprocess: Preprocessing | UserPreprocess
    channels: int = 3  # of its input, as far as its first layer shows
    order: Order = "channels first"  # of its input, unless a user's preprocess or tensor has another
    labels: Labels | None = None
    task: TaskName | None = None  # what its library or configuration says that the output means
    has_head: bool = False  # whether they say that it ends in a classifier or a regression head
    output: str | None = None  # which of its outputs they say is the main one
    embed_text: Callable[[str], TextEmbedding] | None = None  # only for an image-text model
    # Set when a library's code or a file fixes what the model computes from its weights. A user's `forward` can
    # be edited, so without it captures are good only while this build lives.
    architecture: str | None = None
    code: str | None = None  # a digest of the user's own code; for a recipe file, all of it and of its neighbours
    caveats: tuple[str, ...] = ()  # what its loader had to assume, as sentences for the user
    file_wraps_weights: bool = False  # its checkpoint is no plain state dict that `torch.load` gives
    files: tuple[Path, ...] = ()  # all that it was made from, if that is known, so that it can be remembered


class LoadedModel:
    """A model behind its backend, with its description. Users may share it, and `Model` adds each one's settings."""

    def __init__(self, description: Description, scorer: Scorer | None) -> None:
        self.description, self._scorer = description, scorer
        self.facts: dict[Readout, KnownFacts] = {}
        self.varies: dict[Readout, bool] = {}  # whether two passes differ, once that has been tried
        self.lazy = isinstance(scorer, Backend) and scorer.lazy  # whether the first pass has yet to make some weights

    def describe(self, **fields: Any) -> "LoadedModel":
        """Adds what a loader knows to the description, and returns this model."""
        self.description = replace(self.description, **fields)
        return self

    @property
    def scorer(self) -> Scorer:
        """What runs the model. Only a `RememberedModel` starts without one."""
        assert self._scorer
        return self._scorer

    @property
    def backend(self) -> Backend:
        """The scorer, for work that looks inside the model. Raises InputError if it cannot."""
        if not isinstance(scorer := self.scorer, Backend):
            raise InputError(ONLY_SCORES)
        return scorer

    @property
    def device(self) -> str:
        """Where the model runs, as in "cpu" or "cuda"."""
        return self.scorer.device

    @property
    def versions(self) -> dict[str, str]:
        """The versions of camboard and of the libraries that run this model."""
        return versions_of(self.scorer.libraries)

    @cached_property
    def weights_digest(self) -> str:
        """The SHA-256 of all weights and buffers."""
        return self.scorer.weights_digest()

    @cached_property
    def identity(self) -> str:
        """With the device, the model's part of every cache key. It is equal only for models that compute the same."""
        if self.description.architecture is None:
            return uuid.uuid4().hex
        return digest(self.description.architecture, self.weights_digest, self.versions, code_digest())
