"""Stores nested dataclasses that contain arrays and pictures, as JSON beside an .npz file, and never with pickle.

The names of the dataclasses' fields are then part of a stored format: a new field needs a default.
"""

import dataclasses
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ConfigDict, TypeAdapter

from camboard.errors import InputError
from camboard.util.arrays import Array, npz_bytes
from camboard.util.files import read_bytes
from camboard.util.versioned import MAX_BYTES, parse_versioned

FORMAT = 1
_VALUES_NAME, _ARRAYS_NAME = "values.json", "arrays.npz"


def packed(value: Any, outside: Sequence[object] = ()) -> dict[str, bytes]:
    """The two files that store the value. Those of its parts that are in `outside` are stored only by their place."""
    arrays: dict[str, Array] = {}
    places = {id(one): at for at, one in enumerate(outside)}

    def plain(part: Any) -> Any:
        if id(part) in places:
            return {"$outside": places[id(part)]}
        if isinstance(part, np.ndarray | Image.Image):
            arrays[name := str(len(arrays))] = np.asarray(part)
            return {"$array" if isinstance(part, np.ndarray) else "$picture": name}
        if isinstance(part, np.generic):
            return part.item()
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}

    text = json.dumps({"format": FORMAT, "value": value}, default=plain, indent=1)
    return {_VALUES_NAME: text.encode(), _ARRAYS_NAME: npz_bytes(arrays)}


def unpacked(kind: Any, folder: Path, outside: Sequence[object] = ()) -> Any:
    """Reads a value of this type from the files of `packed`. Raises InputError if they are missing or damaged."""

    def restored(part: Any, arrays: Mapping[str, Array]) -> Any:
        match part:
            case {"$outside": int(place)}:
                return outside[place]
            case {"$array": str(name)}:
                return arrays[name]
            case {"$picture": str(name)}:
                return Image.fromarray(arrays[name])
            case dict():
                return {key: restored(item, arrays) for key, item in part.items()}
            case list():
                return [restored(item, arrays) for item in part]
        return part

    content = parse_versioned(read_bytes(folder / _VALUES_NAME, MAX_BYTES), _VALUES_NAME, "result", FORMAT)
    try:
        with np.load(folder / _ARRAYS_NAME, allow_pickle=False) as arrays:
            value = restored(content["value"], arrays)
        return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
    except (OSError, LookupError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"A stored result is damaged ({type(error).__name__}).") from error
