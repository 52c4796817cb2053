"""Reads the state dicts in a file of weights, without running any code that the file contains."""

import argparse
import pickle
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from camboard.errors import InputError
from camboard.models.backends.pytorch.fitting import State
from camboard.models.backends.pytorch.wrapping import torchscript_refusal
from camboard.models.loading.spec import MAX_MODEL_BYTES, recipe_hint
from camboard.util.files import check_archive, check_size
from camboard.util.text import listed

_ALLOWED_TYPES_LOCK = threading.Lock()  # torch keeps one global list of the types that a file may contain
_MOST_NESTING = 3  # how many dicts deep a state dict is looked for
# What it takes to unpickle NumPy's arrays and numbers, whether NumPy 1 or NumPy 2 wrote them.
_NUMPY_TYPES: list[Any] = [
    np.ndarray,
    np.dtype,
    *(type(np.dtype(kind)) for kind in "?bBhiIlLqefdU"),
    *(
        (getattr(np._core.multiarray, name), f"numpy.{core}.multiarray.{name}")  # type: ignore[attr-defined]
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
]
# Settings that trainers store beside the weights. They are read as empty stand-ins and never imported.
_SETTINGS = (
    *("lightning.", "lightning_fabric.", "pytorch_lightning.", "omegaconf.", "easydict.", "yacs.", "datetime."),
    *("pathlib.", "typing.", "collections.defaultdict", "builtins.dict", "builtins.list", "builtins.int"),
    *(
        "builtins.long",
        "builtins.range",
        "builtins.xrange",
        "builtins.slice",
        "types.SimpleNamespace",
        "torch.torch_version.",
    ),
)


def read_checkpoint(path: Path) -> list[State]:
    """Every state dict in the file. Averaged (EMA) copies are included only if there is nothing else."""
    check_size(path.name, path.stat().st_size, MAX_MODEL_BYTES)
    try:
        content = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise many types on a broken file
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise _refusal(path, "Python objects") from error
        raise InputError(f"{path.name} is damaged, truncated or not a PyTorch checkpoint.") from error
    tables = _state_dicts(content, "")
    if not tables:
        raise InputError(f"{path.name} holds no weights.")
    return [table for name, table in tables.items() if "ema" not in name.lower()] or list(tables.values())


def _unpickled(path: Path) -> Any:
    """The content of a file that `torch.save` wrote. It is refused if it names a type that is not known to be safe."""
    unknown: list[str] = []
    if zipfile.is_zipfile(path):
        if any(name.endswith("constants.pkl") for name in check_archive(path, MAX_MODEL_BYTES)):
            raise torchscript_refusal(path.name)
        with _ALLOWED_TYPES_LOCK, torch.serialization.safe_globals([argparse.Namespace, *_NUMPY_TYPES]):
            unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if refused := sorted(name for name in unknown if not name.startswith(_SETTINGS)):
        raise _refusal(path, listed(refused, 2), any(name.startswith("torch.nn.modules") for name in refused))
    stand_ins = [(type("StandIn", (), {"__new__": lambda *_: OrderedDict()}), name) for name in unknown]
    with _ALLOWED_TYPES_LOCK, torch.serialization.safe_globals([argparse.Namespace, *_NUMPY_TYPES, *stand_ins]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _refusal(path: Path, content: str, whole_model: bool = False) -> InputError:
    loaded = f"torch.load({path.name!r}, weights_only=False)"
    loading = f"model = {loaded}" if whole_model else f'model = MyNet(); model.load_state_dict({loaded}["state_dict"])'
    return InputError(
        f"{path.name} is a pickle of more than weights ({content}), and opening it could run code. "
        "If you trust it, load it in a recipe:" + recipe_hint(loading)
    )


def _state_dicts(content: Any, name: str, depth: int = 0) -> dict[str, State]:
    """Searches nested dicts for those of tensors with dotted keys, and gives each under the path that leads to it."""
    if not isinstance(content, Mapping) or depth > _MOST_NESTING:
        return {}
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    tensors = {key: value for key, value in named.items() if isinstance(value, torch.Tensor)}
    tables = {name: tensors} if any("." in key for key in tensors) else {}
    for key, value in named.items():
        tables |= _state_dicts(value, f"{name}/{key}", depth + 1)
    return tables
