"""Copies a model's file with a few of its arrays changed, so that the copy loads wherever the file does.

PyTorch's, safetensors' and Keras' files all keep each array as its plain bytes. Swapping those leaves the keys, the
wrappers, the class names and the optimiser as they are, and needs nothing in the file to be unpickled.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from camboard.errors import InputError
from camboard.util.arrays import Array


def copy_with_arrays(source: Path, target: Path, changes: Sequence[tuple[Array, Array]]) -> None:
    """Writes the copy, with each (old, new) array swapped. Raises InputError unless each old one is there once."""
    if not zipfile.is_zipfile(source):
        target.write_bytes(_swapped([source.read_bytes()], changes)[0])
        return
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
        members = archive.infolist()
        for member, content in zip(members, _swapped(list(map(archive.read, members)), changes), strict=True):
            copy.writestr(member.filename, content)


def _swapped(contents: list[bytes], changes: Sequence[tuple[Array, Array]]) -> list[bytes]:
    for old, new in changes:
        for kind in (old.dtype, np.dtype(np.float16)):  # A file in half precision is loaded in full.
            before, after = old.astype(kind).tobytes(), new.astype(kind).tobytes()
            # A short array's bytes may also turn up by chance inside a long one.
            places = [at for at, content in enumerate(contents) if content == before]
            places = places or [at for at, content in enumerate(contents) if before in content]
            if len(places) == 1 and contents[places[0]].count(before) == 1:
                contents[places[0]] = contents[places[0]].replace(before, after)
                break
        else:
            raise InputError("The file does not hold these weights exactly once.")
    return contents
