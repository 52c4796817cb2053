"""Opens a file of PyTorch weights without running any code that it contains."""

import argparse
import io
import pickle
import sys
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from camboard.errors import InputError
from camboard.models.backends.pytorch.checkpoints.protocols import in_protocol_2, is_newer
from camboard.models.loading.spec import MAX_MODEL_BYTES, recipe_hint
from camboard.util.files import check_archive, check_size
from camboard.util.text import listed

_ALLOWED_TYPES_LOCK = threading.Lock()  # torch keeps one global list of the types that a file may contain
_MOST_NESTING = 3  # how deep in a checkpoint's dicts weights are looked for
_PICKLE_BYTES = 4_000_000  # in torch's old format, the pickle comes first and is shorter than this
_PLAIN_TYPES: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    *(type(np.dtype(kind)) for kind in "?bBhiIlLqefdU"),
    *(
        (getattr(getattr(np._core, module), name), f"numpy.{core}.{module}.{name}")  # type: ignore[attr-defined]
        for core in ("core", "_core")
        for module, name in (("multiarray", "scalar"), ("multiarray", "_reconstruct"), ("numeric", "_frombuffer"))
    ),
]
# Trainers store losses, optimisers and settings beside the weights. Those are read as empty stand-ins, and their code
# is never imported. Of Python's own modules only these have any business there, so a file with others is refused.
_HARMLESS = (
    *("datetime.", "pathlib.", "typing.", "collections.", "enum.", "functools.partial", "types.SimpleNamespace"),
    *(f"builtins.{name}" for name in ("dict", "list", "int", "long", "float", "range", "xrange", "slice", "getattr")),
)


@dataclass(frozen=True, eq=False)
class SavedTensor:
    """One tensor of a checkpoint, and where it stands in the file."""

    table: tuple[str, ...]  # the keys that lead to its state dict, as in ("state_dict",)
    key: str  # its own key there, exactly as the file has it
    tensor: torch.Tensor


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A file's content, and all the tensors in it in the file's order."""

    path: Path
    content: Mapping[Any, Any]
    tensors: list[SavedTensor]

    @property
    def wraps_weights(self) -> bool:
        """Whether it has more than a state dict, or has it in another format than `torch.save` writes."""
        at_the_top = sum(not one.table for one in self.tensors)
        return self.path.suffix.lower() == ".safetensors" or len(self.content) != at_the_top

    def loading_code(self, table: tuple[str, ...]) -> str:
        """An expression that loads one of its state dicts, for a recipe."""
        if self.path.suffix.lower() == ".safetensors":
            return f"safetensors.torch.load_file({self.path.name!r})"
        only_tensors = all(map(torch.is_tensor, self.content.values()))
        return _torch_load(self.path, weights_only=only_tensors) + "".join(f"[{key!r}]" for key in table)


def read_checkpoint(path: Path) -> Checkpoint:
    """Reads a state dict, a training checkpoint or a safetensors file. Raises InputError if it has no weights."""
    check_size(path.name, path.stat().st_size, MAX_MODEL_BYTES)
    try:
        content = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise many types on a broken file
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            with path.open("rb") as file:
                whole = b"torch.nn.modules" in file.read(_PICKLE_BYTES)
            raise _refusal(path, "Python objects", () if whole else None) from error
        raise InputError(f"{path.name} is damaged, truncated or not a PyTorch checkpoint.") from error
    tensors = list(_tensors(content, ()))
    if any(saved.tensor.ndim > 1 for saved in tensors):
        return Checkpoint(path, content, tensors)
    places = [
        ((), content),
        *(((key,), value) for key, value in (dict.items(content) if isinstance(content, dict) else ())),
    ]
    for place, value in places:
        if getattr(value, "_modules", None):  # the stand-in for a module that has layers
            raise _refusal(path, "a whole model", place)
    raise InputError(f"{path.name} holds no weights.")


def _unpickled(path: Path) -> Any:
    unknown: list[str] = []
    source: Path | io.BytesIO = path
    if zipfile.is_zipfile(path):
        if any(name.endswith("constants.pkl") for name in check_archive(path, MAX_MODEL_BYTES)):
            raise InputError(
                f"{path.name} is TorchScript, and opening it could run code. If you trust it, load it in a recipe. It "
                "then gets occlusion. For Grad-CAM, load its state_dict() into the model's Python class."
                + recipe_hint(f"model = torch.jit.load({path.name!r}, map_location='cpu')")
            )
        source = in_protocol_2(path)
        try:
            with _ALLOWED_TYPES_LOCK, torch.serialization.safe_globals(_PLAIN_TYPES):
                unknown = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(source))
        except pickle.UnpicklingError as error:
            if source is path:
                raise
            raise _refusal(path, "Python objects in a newer pickle protocol", None) from error
        if isinstance(source, io.BytesIO):
            source.seek(0)
    else:
        _check_bare_pickle(path)
    whole = () if any(name.startswith("torch.nn.modules") for name in unknown) else None
    from_python = [name for name in unknown if name.split(".")[0] in sys.stdlib_module_names]
    if refused := [name for name in from_python if not name.startswith(_HARMLESS)]:
        raise _refusal(path, listed(refused, 2), whole)
    stand_ins = [(_stand_in(name), name) for name in unknown]
    try:
        with _ALLOWED_TYPES_LOCK, torch.serialization.safe_globals([*_PLAIN_TYPES, *stand_ins]):
            return torch.load(source, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, TypeError, ValueError) as error:
        if not unknown:
            raise
        raise _refusal(path, listed(unknown, 2), whole) from error


def _check_bare_pickle(path: Path) -> None:
    """Raises InputError for a pickle outside an archive, unless it is torch's old format with protocol 2."""
    with path.open("rb") as file:
        start = file.read(32)
    from_torch = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in start
    if is_newer(start) or (start.startswith(b"\x80\x02") and not from_torch):
        saved = _torch_load(path, weights_only=False) if from_torch else f"pickle.load(open({path.name!r}, 'rb'))"
        raise InputError(
            f"{path.name} is a bare pickle of protocol {start[1]}, and opening it could run code. Save the weights "
            "with torch.save(model.state_dict(), FILE). Or, if you trust the file, load it in a recipe:"
            + recipe_hint(f"model = MyNet(); model.load_state_dict({saved})", "torch" if from_torch else "pickle")
        )


def _stand_in(name: str) -> type:
    """A class that takes the place of this one. Its instances are dicts, which keep their items and attributes."""
    if name == "functools.partial":  # its state is a tuple, which a dict cannot take
        return type("StandIn", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})
    return type("StandIn", (), {"__new__": lambda *_: OrderedDict()})


def _refusal(path: Path, content: str, model_at: tuple[Any, ...] | None) -> InputError:
    """The error for an unsafe pickle. `model_at` are the keys that lead to its model; None if it has a state dict."""
    saved = _torch_load(path, weights_only=False)
    if model_at is None:
        keys = '("state_dict", "model_state_dict", "model")'
        state = f"next((saved[key] for key in {keys} if key in saved), saved)"
        loading = f"saved = {saved}; model = MyNet(); model.load_state_dict({state})"
    else:
        loading = f"model = {saved}" + "".join(f"[{key!r}]" for key in model_at)
    return InputError(
        f"{path.name} is a pickle of more than weights ({content}), and opening it could run code. "
        "If you trust it, load it in a recipe:" + recipe_hint(loading)
    )


def _torch_load(path: Path, weights_only: bool) -> str:
    return f"torch.load({path.name!r}, map_location='cpu', weights_only={weights_only})"


def _tensors(content: Any, table: tuple[str, ...]) -> Iterator[SavedTensor]:
    """Yields the tensors in nested dicts. An optimiser's state is passed over, since its keys are numbers."""
    if isinstance(content, dict) and len(table) <= _MOST_NESTING:
        for key, value in dict.items(content):  # a stand-in may have an attribute called `items`, as fastai's lists do
            if isinstance(key, str) and isinstance(value, torch.Tensor):
                yield SavedTensor(table, key, value)
            elif isinstance(key, str):
                yield from _tensors(value, (*table, key))
