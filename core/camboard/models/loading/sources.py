"""From a model's source to a loaded model. A source is a spec, a function that returns a model, or a live model.

To add a kind of spec, parse it in `spec.py` and give it a line in `_LOADERS`.
"""

import functools
import importlib
import inspect
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from camboard.errors import InputError
from camboard.models.loading.loaded import LoadedModel
from camboard.models.loading.recipe_file import call_recipe_file, latest_code_digest
from camboard.models.loading.spec import ModelSpec
from camboard.models.locks import IMPORT_LOCK, recipe_running
from camboard.models.randomness import seeded
from camboard.util.imports import collector_paused
from camboard.util.user_code import users_code_digest, users_traceback

# The module under `backends/` that loads each library's models, or each kind of file. It has `load(spec, device)`,
# and for a library also `fetch(spec)`, which checks the name and downloads the weights. It is imported on first use.
_LOADERS = {
    "timm": "pytorch.library",
    "torchvision": "pytorch.library",
    "keras": "keras3.library",
    "hf": "pytorch.hugging_face",
    "exported": "pytorch.exported",
    "onnx": "onnx_file",
    "yolo": "pytorch.yolo_file",
    "keras-file": "keras3.files",
}


def load_deployed(source: Any, name: str, device: str) -> LoadedModel:
    """Loads a model as a new launch would, and leaves this process's random generators as they were."""
    spec = source if isinstance(source, ModelSpec) else None
    if spec and spec.library:
        _loader(spec).fetch(spec)  # before taking a lock, which a download must not hold
    # These take all their weights from a file, so they need not wait for the generators while a recipe has them.
    if is_live(source) or (spec and spec.kind in ("library", "checkpoint")):
        return load(source, name, device)
    with seeded(None):
        return load(source, name, device)


def load(source: Any, name: str, device: str, as_given: bool = False) -> LoadedModel:
    """Loads a model with the random generators as they stand. `as_given` leaves a recipe's model on its own device."""
    if is_live(source):
        return _wrapped(source, None)
    if not isinstance(source, ModelSpec):
        with recipe_running(), _fresh_layer_names(), users_traceback(f"The recipe {name}"):
            return _wrapped(source(), None)
    recipe_device = None if as_given and device == "auto" else device
    if source.kind == "example":
        return _wrapped(getattr(_backend_module("pytorch.examples"), source.member)(), recipe_device)
    if source.path and not source.path.is_file():
        raise InputError(f"There is no {'recipe ' * (source.path.suffix == '.py')}file {str(source.path)!r}.")
    if source.kind == "recipe" and source.path:
        with recipe_running(), _fresh_layer_names():
            made = call_recipe_file(source.script or source.path, source.member)
        loaded = _wrapped(made, recipe_device, source.script and source.path)
        return loaded.describe(code=latest_code_digest(source.script or source.path))
    loaded = _loader(source).load(source, device)
    return loaded.describe(files=(source.path, *loaded.description.files)) if source.path else loaded


def is_live(source: Any) -> bool:
    """Whether the source is a model that exists already, alone or with its preprocess. It cannot be built again."""
    return isinstance(source, tuple) or framework_of(source) is not None


def framework_of(network: Any) -> str | None:
    """Gives "torch" or "keras" for a model of that framework, and None for anything else. It imports neither."""
    for name, package, base in (("keras", "keras.layers", "Layer"), ("torch", "torch.nn", "Module")):
        if isinstance(network, getattr(sys.modules.get(package), base, ())):
            return name
    return None


def refuse_other_models(value: Any) -> None:
    """Raises InputError, saying what to give instead, for another library's object that holds a model."""
    for kind in type(value).__mro__:
        if kind.__name__ == "Learner" and kind.__module__.startswith("fastai."):
            raise InputError(
                "This is a fastai Learner, and no model. Give (learn.model, preprocess), or the file that "
                "`learn.save` writes, as in torchvision:resnet34@model.pth."
            )
        if kind.__module__.startswith(("tf_keras.", "tensorflow.python.keras.")):
            raise InputError(
                "This is a Keras 2 model, and camboard runs Keras 3. "
                'Save it with model.save("model.h5"), and give that file.'
            )


def network_name(network: Any) -> str:
    """What to call a live model: its timm architecture, its Keras name, or else its class."""
    config = getattr(network, "pretrained_cfg", None) or {}
    keras_name = network.name if framework_of(network) == "keras" else None
    return str(config.get("architecture") or keras_name or type(network).__name__)


def module_name(source: Any, module: Any) -> str | None:
    """What a live model calls this module or Keras layer of its own; None if it has no such part."""
    modules = _wrapped(source, None).backend.modules
    return next((name for name, own in modules.items() if own is module), None)


def _wrapped(made: Any, device: str | None, weights: Path | None = None) -> LoadedModel:
    """What a recipe returned, with these `weights`, behind its backend. With `device` None it stays where it is."""
    network, preprocess = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if preprocess is not None and not callable(preprocess):
        raise InputError(f"In (model, preprocess), the preprocess must be callable, not a {type(preprocess).__name__}.")
    if (framework := framework_of(network)) is None:
        refuse_other_models(network)
        raise InputError(
            f"A recipe must return a torch or Keras model, or (model, preprocess), not {type(network).__name__}."
        )
    filling = "keras3.files" if framework == "keras" else "pytorch.checkpoints.own_network"
    said = _backend_module(filling).load_into(network, weights) if weights else {}
    wrapping = _backend_module("keras3.wrapping" if framework == "keras" else "pytorch.wrapping")
    loaded: LoadedModel = wrapping.wrap_network(network, preprocess, device).describe(**said)
    kinds = dict.fromkeys(map(type, (network, *loaded.backend.modules.values())))
    functions = [*(inspect.getattr_static(kind, loaded.backend.entry, None) for kind in kinds), preprocess]
    return loaded.describe(code=users_code_digest([*functions, *getattr(preprocess, "transforms", ())]))


def _loader(spec: ModelSpec) -> ModuleType:
    return _backend_module(_LOADERS[spec.library or spec.kind])


@functools.cache
def _backend_module(name: str) -> ModuleType:
    with IMPORT_LOCK, collector_paused():
        return importlib.import_module(f"camboard.models.backends.{name}")


def _fresh_layer_names() -> AbstractContextManager[None]:
    """Makes Keras, if it is loaded, number its layers from the start again, as it would in a new launch."""
    if "keras" not in sys.modules:
        return nullcontext()
    fresh: AbstractContextManager[None] = _backend_module("keras3.generators").fresh_layer_names()
    return fresh
