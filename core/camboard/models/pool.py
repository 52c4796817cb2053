"""Keeps a bounded number of built models for a long-running process, and rebuilds one when its files change."""

import gc
import threading
from collections import OrderedDict
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from camboard.models.loading.downloads import bytes_arriving
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.read_files import Stamps, changed_files, noting_files
from camboard.models.loading.remembered import RememberedModel, recall
from camboard.models.loading.sources import load_deployed
from camboard.models.model import Model
from camboard.models.recipe import Recipe
from camboard.util.cache import default_cache
from camboard.util.files import file_stamp
from camboard.util.progress import Progress, silent

MOST_LOADED = 6


@dataclass
class _Slot:
    """One model in the pool, which may still be loading."""

    recipe: Recipe  # kept so that its source's id stays its own
    loaded: Future[LoadedModel] = field(default_factory=Future)
    stamps: Stamps = field(default_factory=dict)  # of its files, at the time of the build
    building_ahead: bool = False

    @property
    def stale(self) -> bool:
        """Whether the model must be built again, because its build failed or one of its files has changed since."""
        changed = bool(changed_files(self.stamps))
        failed = self.loaded.done() and self.loaded.exception() is not None
        return failed or (self.loaded.done() and changed) or bool(self.remembered and self.remembered.outdated)

    @property
    def remembered(self) -> RememberedModel | None:
        """The model, if it is one that was taken from its description."""
        model = self.loaded.result() if self.loaded.done() and not self.loaded.exception() else None
        return model if isinstance(model, RememberedModel) else None


class ModelPool:
    """The models that were used most recently, up to `most` of them. Several threads may share one pool.

    Recipes that differ only in their name or settings share one build. A pool that `remembers` takes a model's
    description from the cache where it can, as `Recipe.recall` does.
    """

    def __init__(self, most: int = MOST_LOADED, remembers: bool = False) -> None:
        self._most, self._remembers = most, remembers
        self._slots: OrderedDict[tuple[object, str], _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._slots)

    def load(self, recipe: Recipe, progress: Progress = silent) -> Model:
        """The recipe's model, which is built only if the pool has no current one.

        The build goes on in a thread of its own, so it survives a caller who stops waiting.
        """
        key = _key(recipe)
        with self._lock:
            slot = self._slots.pop(key, None)
            if slot is None or slot.stale:
                evicted, slot = slot is not None or len(self._slots) >= self._most, _Slot(recipe)
                threading.Thread(target=_build_into, args=(slot, recipe, self._remembers, evicted), daemon=True).start()
            self._slots[key] = slot
            while len(self._slots) > self._most:
                self._slots.popitem(last=False)
        while not wait([slot.loaded], timeout=0.5).done:
            megabytes = bytes_arriving() // 10**6
            progress(f"Downloading {recipe.name}: {megabytes} MB" if megabytes else f"Loading {recipe.name}", 0)
        return Model(recipe.name, slot.loaded.result(), recipe.settings)

    def build_remembered(self) -> None:
        """Starts to build the models that are only described so far, so that the next question need not wait."""
        with self._lock:
            waiting = [slot for slot in self._slots.values() if slot.remembered and not slot.building_ahead]
            for slot in waiting:
                slot.building_ahead = True

        def build() -> None:
            for slot in waiting:
                with suppress(Exception):  # whoever needs the model will meet the error again
                    slot.loaded.result().scorer  # noqa: B018

        if waiting:
            threading.Thread(target=build, daemon=True).start()

    def files(self, recipe: Recipe) -> list[Path]:
        """The files that the model is known to be made from. Asking for them builds nothing."""
        slot, path = self._slots.get(_key(recipe)), recipe.spec and recipe.spec.path
        return sorted({*(slot.stamps if slot else ()), *([path] if path else [])})

    def revision(self, recipe: Recipe) -> list[tuple[int, ...]]:
        """A value that changes when one of the model's `files` does."""
        return [file_stamp(file) for file in self.files(recipe)]

    def is_outdated(self, recipe: Recipe) -> bool:
        """Whether one of the model's files has changed since its build began."""
        slot = self._slots.get(_key(recipe))
        return bool(slot and slot.loaded.done() and changed_files(slot.stamps))

    def forget(self, recipe: Recipe) -> None:
        """Drops the recipe's model from the pool, if it is there."""
        with self._lock:
            self._slots.pop(_key(recipe), None)


def _key(recipe: Recipe) -> tuple[object, str]:
    return recipe.full_source if recipe.spec else id(recipe.source), recipe.device


def _build_into(slot: _Slot, recipe: Recipe, remembers: bool, evicted: bool) -> None:
    """Builds the model, notes the files that it came from, and puts the result or the error in the slot."""
    if evicted:
        gc.collect()  # models are full of cycles, so they would linger
    try:
        with noting_files(recipe.spec) as slot.stamps:
            if remembers:
                loaded = recall(recipe.full_source, recipe.name, recipe.device, default_cache())
            else:
                loaded = load_deployed(recipe.full_source, recipe.name, recipe.device)
        slot.loaded.set_result(loaded)
    except Exception as error:
        slot.loaded.set_exception(error)
