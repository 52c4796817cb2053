"""Answers from the cache without building the model, since importing a framework takes most of a cached run.

When a model is built, a description of it goes into the cache, with the SHA-256 of each file that it came from. A later
process that finds those files unchanged takes the description for the model, and builds it only once a pass must run.

Only the command and the dashboard do this, and only until a recipe has run: other code may have changed a framework's
global settings, and with them what the same files compute.
"""

import os
import platform
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from camboard.errors import InputError
from camboard.models.backends.scorer import Scorer
from camboard.models.loading.loaded import Description, LoadedModel
from camboard.models.loading.sources import load_deployed
from camboard.models.loading.spec import ModelSpec
from camboard.models.locks import recipe_ran_since
from camboard.util.arrays import digest
from camboard.util.cache import TensorCache
from camboard.util.files import content_digest, file_stamp
from camboard.version import code_digest, versions_of

# The variables that decide where a library finds its weights, how it builds a model, or which device it sees.
_ENVIRONMENT = (
    *("HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TORCH_HOME"),
    *("KERAS_HOME", "KERAS_BACKEND", "CUDA_VISIBLE_DEVICES"),
)


@dataclass(frozen=True)
class _Memory:
    """What the cache keeps of a built model."""

    description: Description
    weights_digest: str
    device: str
    libraries: tuple[str, ...]
    versions: dict[str, str]
    files: dict[Path, str | None]  # the SHA-256 of each; None for one that must not exist


_JSON = TypeAdapter(_Memory)


class RememberedModel(LoadedModel):
    """A model that is known from the cache. It is built when its `scorer` is first asked for."""

    def __init__(self, name: str, memory: _Memory, build: Callable[[], LoadedModel]) -> None:
        super().__init__(memory.description, None)
        self._name, self._memory, self._build = name, memory, build
        self._built: LoadedModel | None = None
        self._lock = threading.Lock()
        self.weights_digest = memory.weights_digest

    @property
    def outdated(self) -> bool:
        """Whether the real model has turned out to be another than was described, as when a file was just replaced."""
        then, now = self._memory, self._built or self._memory
        return (
            now.weights_digest != then.weights_digest or now.description.architecture != then.description.architecture
        )

    @property
    def scorer(self) -> Scorer:
        """The real model's scorer. Raises InputError if that is `outdated`, so that no result mixes two models."""
        with self._lock:
            self._built = self._built or self._build()
        if self.outdated:
            raise InputError(f"The files of {self._name} changed while it was in use. Try again.")
        return self._built.scorer

    @property
    def device(self) -> str:
        """Where the model runs, or else where it ran when it was described."""
        return (self._built or self._memory).device

    @property
    def versions(self) -> dict[str, str]:
        """The versions that it was described with, which `recall` has found to be the installed ones."""
        return self._memory.versions


def recall(source: Any, name: str, device: str, cache: TensorCache) -> LoadedModel:
    """The model as the cache describes it, if that description is current. Otherwise it is built, and described."""
    if not isinstance(source, ModelSpec) or source.kind in ("recipe", "example") or recipe_ran_since(0):
        return load_deployed(source, name, device)
    spec = replace(source, path=source.path and source.path.absolute())
    surroundings = platform.node(), [os.environ.get(variable) for variable in _ENVIRONMENT]
    key = digest("description", spec, device, code_digest(), surroundings)

    def build() -> LoadedModel:
        before = spec.path and file_stamp(spec.path)
        loaded = load_deployed(source, name, device)
        own = loaded.description
        if own.files and own.architecture and not loaded.lazy:
            files = {path.absolute(): content_digest(path) for path in own.files}
            memory = _Memory(own, loaded.weights_digest, loaded.device, loaded.scorer.libraries, loaded.versions, files)
            if before == (spec.path and file_stamp(spec.path)) and not recipe_ran_since(0):
                cache.put(key, {"json": np.frombuffer(_JSON.dump_json(memory), np.uint8)})
        return loaded

    if entry := cache.get(key):
        memory = _JSON.validate_json(entry["json"].tobytes())
        same_files = all(content_digest(path) == then for path, then in memory.files.items())
        if same_files and memory.versions == versions_of(memory.libraries):
            return RememberedModel(name, memory, build)
    return build()
