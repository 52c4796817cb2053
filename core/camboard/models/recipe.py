"""How to build a model and its preprocessing. Building it again is what "another run" means."""

import importlib
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from camboard.errors import InputError
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.recipe_file import call_recipe_file
from camboard.models.loading.spec import ModelSpec, parse_spec
from camboard.models.locks import PASS_LOCK
from camboard.models.model import Model, Settings
from camboard.models.randomness import seeded
from camboard.models.runtime.inputs import callable_name
from camboard.util.user_code import users_traceback

DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True, eq=False)
class Recipe:
    """`source` is a spec, a function that returns a model, or a live model (alone or with its preprocess)."""

    name: str
    source: ModelSpec | Callable[[], Any] | Any
    settings: Settings = field(default_factory=Settings)
    device: str = "auto"

    @classmethod
    def of(cls, model: Any) -> "Recipe":
        if isinstance(model, Recipe):
            return model
        if isinstance(model, str | os.PathLike):
            spec = parse_spec(os.fspath(model))
            return cls(spec.name, spec)
        first = model[0] if isinstance(model, tuple) and model else model
        if framework_of(first):
            config = getattr(first, "pretrained_cfg", None) or {}
            keras_name = first.name if framework_of(first) == "keras" else None
            return cls(config.get("architecture") or keras_name or type(first).__name__, model)
        if callable(model):
            return cls(callable_name(model).removeprefix("the "), model)
        raise InputError(
            f"A model is a spec, a torch or Keras model, or (model, preprocess), not {type(first).__name__}."
        )

    @property
    def spec(self) -> ModelSpec | None:
        return self.source if isinstance(self.source, ModelSpec) else None

    @property
    def live(self) -> bool:
        """A live model cannot be built again."""
        return isinstance(self.source, tuple) or framework_of(self.source) is not None

    def build(self, as_given: bool = False) -> LoadedModel:
        """Draws from the random generators as they stand. `as_given` leaves a recipe's model on its own device."""
        if self.live:
            return _wrapped(self.source, None)
        if self.spec is None:
            with _fresh_layer_names(), users_traceback(f"The recipe {self.name}"):
                return _wrapped(self.source(), None)  # type: ignore[operator]
        if self.spec.kind == "example":
            from camboard.models.backends.pytorch import examples

            made = getattr(examples, self.spec.member)()
        elif self.spec.kind == "recipe" and self.spec.path:
            with _fresh_layer_names():
                made = call_recipe_file(self.spec.path, self.spec.member)
        else:
            return _load(self.spec, self.device)
        return _wrapped(made, None if as_given and self.device == "auto" else self.device)

    def build_deployed(self) -> LoadedModel:
        """As a new launch would build it, leaving this process's generators alone."""
        if self.spec and self.spec.library:
            _loader(self.spec).fetch(self.spec)  # before taking the lock, which a download must not hold
        # Keras downloads as it builds, and so must not hold the lock either. Its weights come from the file alone.
        if self.live or (self.spec and (self.spec.kind, self.spec.library) == ("library", "keras")):
            return self.build()
        with seeded(None):
            return self.build()

    def model(self, loaded: LoadedModel, as_given: bool = False) -> Model:
        return Model(self.name, loaded, self.settings, as_given)


def framework_of(model: Any) -> str | None:
    """A model's framework is already imported, so asking imports none."""
    for name, package, base in (("keras", "keras.layers", "Layer"), ("torch", "torch.nn", "Module")):
        if isinstance(model, getattr(sys.modules.get(package), base, ())):
            return name
    return None


def _wrapped(made: Any, device: str | None) -> LoadedModel:
    model, preprocess = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if preprocess is not None and not callable(preprocess):
        raise InputError(f"In (model, preprocess), the preprocess must be callable, not a {type(preprocess).__name__}.")
    if framework_of(model) == "torch":
        from camboard.models.backends.pytorch.wrapping import wrap_network

        return wrap_network(model, preprocess, device)
    if framework_of(model) == "keras":
        from camboard.models.backends.keras3.wrapping import wrap_network as wrap_keras_network

        return wrap_keras_network(model, preprocess, device)
    raise InputError(
        f"A recipe must return a torch or Keras model, or (model, preprocess), not {type(model).__name__}."
    )


def _loader(spec: ModelSpec) -> Any:
    package = "keras3" if spec.library == "keras" or spec.kind == "keras-file" else "pytorch"
    with PASS_LOCK:  # another thread would find a half-imported framework in sys.modules, and use it
        return importlib.import_module(f"camboard.models.backends.{package}.library")


def _load(spec: ModelSpec, device: str) -> LoadedModel:
    if spec.path and not spec.path.is_file():
        raise InputError(f"There is no file {str(spec.path)!r}.")
    loaded: LoadedModel = _loader(spec).load(spec, device)
    return loaded


def _fresh_layer_names() -> AbstractContextManager[None]:
    if "keras" not in sys.modules:
        return nullcontext()
    from camboard.models.backends.keras3.generators import fresh_layer_names

    return fresh_layer_names()
