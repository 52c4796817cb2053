"""Arrays stored by key, in memory and on disk, within a size limit. Any entry may vanish at any time."""

import contextlib
import functools
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from camboard.errors import InputError
from camboard.util.arrays import Array, digest, frozen
from camboard.util.files import PARTIAL_SUFFIX, write_atomically

Entry = Mapping[str, Array]

MEMORY_LIMIT = 500_000_000
DISK_LIMIT = 2_000_000_000
_CHECKSUM = "checksum"
_ABANDONED_SECONDS = 600


@dataclass(frozen=True)
class CacheUsage:
    memory_bytes: int
    disk_bytes: int
    hits: int
    misses: int


class MemoryCache:
    """The most recently used entries that fit in `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.size, self._limit = 0, limit
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Entry | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: str, entry: Entry) -> Entry:
        with self._lock:
            self.size += _size(entry) - _size(self._entries.pop(key, {}))
            self._entries[key] = entry
            while self.size > self._limit:
                self.size -= _size(self._entries.popitem(last=False)[1])
        return entry


class TensorCache:
    """Threads and processes may share a folder. When it cannot be written, the memory tier works alone."""

    def __init__(self, folder: Path, memory_limit: int = MEMORY_LIMIT, disk_limit: int = DISK_LIMIT) -> None:
        self.folder = folder / "tensors"
        self._memory_limit, self._disk_limit = memory_limit, disk_limit
        self._memory = MemoryCache(memory_limit)
        self._hits = self._misses = 0
        self._written_since_sweep = disk_limit

    def get(self, key: str, disk: bool = True) -> Entry | None:
        entry = self._memory.get(key)
        if entry is None and disk and (entry := self._read(key)):
            self._memory.put(key, entry)
        self._hits += entry is not None
        self._misses += entry is None
        return entry

    def put(self, key: str, arrays: Entry, disk: bool = True) -> Entry:
        # safetensors silently scrambles arrays that are not C-contiguous.
        entry = self._memory.put(key, {name: frozen(np.asarray(array, order="C")) for name, array in arrays.items()})
        if disk and _size(entry) < self._disk_limit:
            with contextlib.suppress(OSError):
                self._write(key, entry)
        return entry

    def usage(self) -> CacheUsage:
        on_disk = sum(stat.st_size for _, stat in self._files())
        return CacheUsage(self._memory.size, on_disk, self._hits, self._misses)

    def clear(self) -> None:
        self._memory = MemoryCache(self._memory_limit)
        self._hits = self._misses = 0
        for path, _ in self._files():
            with contextlib.suppress(OSError):
                path.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def _check_owner(self) -> None:
        if hasattr(os, "geteuid") and self.folder.stat().st_uid != os.geteuid():
            raise PermissionError("the cache folder belongs to another user")

    def _read(self, key: str) -> Entry | None:
        try:
            self._check_owner()
            entry = safetensors.numpy.load(self._path(key).read_bytes())
            if entry.pop(_CHECKSUM).tobytes() != _checksum(key, entry):
                return None
        except (OSError, SafetensorError, KeyError, ValueError):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(key))
        return {name: frozen(array) for name, array in entry.items()}

    def _write(self, key: str, entry: Entry) -> None:
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        self._check_owner()
        self.folder.chmod(0o700)
        data = safetensors.numpy.save({**entry, _CHECKSUM: np.frombuffer(_checksum(key, entry), np.uint8)})
        write_atomically(self._path(key), data, durable=False)
        # Listing the folder on every write would cost more than the write, so sweeps leave a margin.
        margin = self._disk_limit // 20
        self._written_since_sweep += len(data)
        if self._written_since_sweep > margin:
            self._written_since_sweep = 0
            self._sweep(self._disk_limit - margin)

    def _sweep(self, room: int) -> None:
        for path, stat in sorted(self._files(), key=lambda file: -file[1].st_mtime_ns):
            room -= stat.st_size
            abandoned = time.time() - stat.st_mtime > _ABANDONED_SECONDS
            if abandoned if path.suffix == PARTIAL_SUFFIX else room < 0:
                path.unlink(missing_ok=True)

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in [*self.folder.glob(f"{'[0-9a-f]' * 64}.safetensors"), *self.folder.glob(f".*{PARTIAL_SUFFIX}")]:
            with contextlib.suppress(OSError):
                found.append((path, path.stat()))
        return found


def _size(entry: Entry) -> int:
    return sum(array.nbytes + 200 for array in entry.values())


def _checksum(key: str, entry: Entry) -> bytes:
    return digest(key, *(part for name in sorted(entry) for part in (name, entry[name]))).encode()


def default_cache() -> TensorCache:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("CAMBOARD_CACHE") or base / "camboard").expanduser().absolute()
    megabytes = os.environ.get("CAMBOARD_CACHE_MB") or str(DISK_LIMIT // 10**6)
    if not megabytes.isdecimal():
        raise InputError(f"CAMBOARD_CACHE_MB must be a whole number of megabytes, not {megabytes!r}.")
    return _shared_cache(folder, int(megabytes) * 10**6)


@functools.lru_cache(maxsize=1)
def _shared_cache(folder: Path, disk_limit: int) -> TensorCache:
    return TensorCache(folder, disk_limit=disk_limit)
