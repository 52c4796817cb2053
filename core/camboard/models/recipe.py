"""`Recipe`: how to build a model and its preprocessing. Building it again is what "another run" means."""

import gc
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.models.inputs.given import callable_name
from camboard.models.loading.remembered import recall
from camboard.models.loading.sources import (
    framework_of,
    is_live,
    load,
    load_deployed,
    module_name,
    network_name,
    refuse_other_models,
)
from camboard.models.loading.spec import ModelSpec, parse_spec
from camboard.models.loading.unseeding import ignore_seeds
from camboard.models.locks import GENERATOR_LOCK
from camboard.models.model import Model
from camboard.models.observer.log import SkippedKeys
from camboard.models.randomness import loaded_frameworks, seeded
from camboard.models.settings import Needs, Settings
from camboard.util.cache import default_cache
from camboard.util.files import matching_files

DEVICES = ("auto", "cpu", "cuda", "mps")


class NotBuiltYet(InputError):
    """A model has lazy layers, which have not run."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """A model as the user named it, with their settings. Making a recipe builds nothing and imports no framework.

    `source` is a `ModelSpec`, a function that returns a model, or a live model (alone or with its preprocess).
    """

    name: str
    source: Any
    settings: Settings = field(default_factory=Settings)
    device: str = "auto"
    series: str | None = None  # what to call the pattern of files that it is one of

    def __repr__(self) -> str:
        return f"<Recipe {self.name}>"

    @classmethod
    def of(cls, source: Any) -> "Recipe":
        """The recipe for anything that the Python interface takes as one model, a spec's text included."""
        if isinstance(source, Recipe):
            return source
        if isinstance(source, str | os.PathLike):
            spec = parse_spec(os.fspath(source))
            return cls(spec.name, spec)
        first = source[0] if isinstance(source, tuple) and source else source
        if framework_of(first):
            return cls(network_name(first), source)
        refuse_other_models(first)
        if callable(source):
            return cls(callable_name(source).removeprefix("the "), source)
        raise InputError(
            f"A model is a spec, a torch or Keras model, or (model, preprocess), not {type(first).__name__}."
        )

    @property
    def spec(self) -> ModelSpec | None:
        """The spec that names the model; None for a model or a function that was given in Python."""
        return self.source if isinstance(self.source, ModelSpec) else None

    @property
    def full_source(self) -> Any:
        """What a loader is given: the source, and for a checkpoint also the user's answers on how to build it."""
        if self.settings.transform and framework_of(self.source):  # A model with several inputs is refused without one.
            return self.source, self.settings.transform
        if self.spec is None or self.spec.kind != "checkpoint":
            return self.source
        return replace(self.spec, answers=self.settings.for_building)

    @property
    def live(self) -> bool:
        """Whether the model existed before, and so cannot be built again."""
        return is_live(self.source)

    def name_of(self, module: Any) -> str | None:
        """The name of a module or a Keras layer within this live model. It is None if it is not one of the model's."""
        return module_name(self.source, module) if self.live else None

    def build(self) -> Model:
        """Builds the model as a new launch would, to be run in eval mode."""
        return Model(self.name, load_deployed(self.full_source, self.name, self.device), self.settings)

    def build_unless_same(self, earlier: Model | None, needs: Needs) -> Model:
        """A live model's `earlier` build, with all that was traced, if its modules are still those. Else a new one.

        The build's digest of the weights may be old. Raises InputError for a model that a pass would change or block.
        """
        model = self.build().serving(needs)
        backend = model._loaded.backend
        if backend.lazy:
            raise NotBuiltYet("The model makes its weights in its first pass. Record it after that.")
        if any(
            re.match("FSDP|FullySharded", backend.kind(one)) for one in (backend.network, *backend.modules.values())
        ):
            raise InputError("A sharded model runs only on all ranks at once. Record a copy with its full weights.")
        ours, theirs = ([one.network, *one.modules.values()] for one in (backend, (earlier or model)._loaded.backend))
        return earlier if earlier and list(map(id, ours)) == list(map(id, theirs)) else model

    def recall(self) -> Model:
        """As `build`, but a model that the cache describes is built only once it must run. See `remembered.py`."""
        return Model(self.name, recall(self.full_source, self.name, self.device, default_cache()), self.settings)

    def build_as_given(
        self, seed: int, photo: Photo, needs: Needs, like: Model | None = None, module_names: Sequence[str] = ()
    ) -> Model:
        """Builds the model for a diagnosis: from seeded generators, and left in the mode that the recipe gave it.

        A model with lazy modules is run once on `photo`, since the weights that this makes belong to the build.
        `like` is an earlier build, whose module names and traced structure the new one takes over. In another
        process, `module_names` gives those names.
        """
        if like and like._loaded.backend.has_reference_cycles:
            gc.collect()  # or the builds before this one would pile up
        frameworks = loaded_frameworks()
        with seeded(seed):
            loaded = load(self.full_source, self.name, self.device, as_given=True)
            if loaded.lazy:
                model = Model(self.name, loaded, self.settings, needs)
                model._passes.make_lazy_weights(model.prepare(photo).values)
        if loaded_frameworks() != frameworks:  # the seed did not reach a framework that the recipe imported
            return self.build_as_given(seed, photo, needs, like, module_names)
        names = like.inspector.module_names if like else list(module_names)
        loaded.backend.rename_modules(names)
        if like and list(loaded.backend.modules) == names:
            loaded.facts = like._loaded.facts
        return Model(self.name, loaded, self.settings, needs, as_given=True)

    def build_ignoring_seeds(
        self, seed: int, photo: Photo, like: Model, skipped: list[SkippedKeys]
    ) -> tuple[Model, bool]:
        """As `build_as_given`, but under `ignore_seeds`. Also says whether the recipe trained the model."""
        with GENERATOR_LOCK, ignore_seeds(seed, skipped) as was_trained:
            model = self.build_as_given(seed, photo, like.needs, like)
        return model, was_trained(model._loaded.backend.network)


def is_module(value: Any) -> bool:
    """Whether it is a torch module or a Keras layer."""
    return framework_of(value) is not None


def checked_device(device: str) -> str:
    """The device's name. Raises InputError unless it is one of `DEVICES`."""
    if device not in DEVICES:
        raise InputError(f"The device is one of {', '.join(DEVICES)}, not {device!r}.")
    return device


def recipes_of(models: Any) -> tuple[Recipe, ...]:
    """The recipes for one model or for a list, a tuple or a dict by name. A list within that dict is a series."""
    if isinstance(models, Mapping):
        return expanded(one for name, source in models.items() for one in _named(str(name), source))
    return expanded(map(Recipe.of, models if _are_several(models) else [models]))


def _are_several(models: Any) -> bool:
    """`(model, preprocess)` counts as one."""
    pair = isinstance(models, tuple) and len(models) == 2 and framework_of(models[0]) and _is_preprocess(models[1])
    return isinstance(models, list | tuple) and not pair


def _named(name: str, source: Any) -> list[Recipe]:
    if not _are_several(source):
        return [replace(Recipe.of(source), name=name)]
    if not source:
        raise InputError(f"The list {name!r} has no model.")
    return [replace(one, name=f"{name} {at}", series=name) for at, one in enumerate(recipes_of(source), 1)]


def expanded(recipes: Iterable[Recipe]) -> tuple[Recipe, ...]:
    """The recipes, with each whose file is a pattern, such as `epoch*.pth`, replaced by one for each file in order."""
    found = []
    for recipe in recipes:
        spec = recipe.spec
        if not spec or not spec.path or not re.search(r"[*?[]", str(spec.path)) or spec.path.exists():
            found.append(recipe)
            continue
        paths = matching_files(spec.path)
        if not paths:
            raise InputError(f"No file matches {str(spec.path)!r}.")
        shared = Path(os.path.commonpath([path.parent for path in paths]))
        is_named = recipe.name != spec.name
        series = recipe.name if is_named else "/".join(spec.path.parts[len(shared.parts) - 1 :])
        for path in paths:
            own = replace(spec, path=path)
            name = f"{recipe.name} {path.relative_to(shared).with_suffix('').as_posix()}" if is_named else own.name
            found.append(replace(recipe, name=name, source=own, series=series))
    return tuple(found)


def _is_preprocess(value: Any) -> bool:
    """Whether it is callable and no model. torchvision's transforms are modules too, but they hold no weights."""
    if framework_of(value) == "torch":
        return not list(value.parameters())
    return callable(value) and framework_of(value) is None
