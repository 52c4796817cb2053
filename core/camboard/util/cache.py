"""The cache that saves running a model twice for the same answer.

It stores arrays by key, in memory and on disk, within a size limit. Any entry may vanish at any time, so a caller must
always be able to compute it again.
"""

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
from camboard.util.files import PARTIAL_PATTERN, PARTIAL_SUFFIX, write_atomically

Entry = Mapping[str, Array]  # what is stored under one key: arrays by name

MEMORY_LIMIT = 500_000_000  # bytes
DISK_LIMIT = 2_000_000_000  # bytes
_CHECKSUM = "checksum"
_ABANDONED_SECONDS = 600  # a partial file this old is taken to have lost its writer
_ARRAY_OVERHEAD = 200  # bytes counted for each array beyond its data, so that tiny arrays are not free


@dataclass(frozen=True)
class CacheUsage:
    """How full the cache is, and how many look-ups found an entry (hits) or did not (misses)."""

    memory_bytes: int
    disk_bytes: int
    hits: int
    misses: int


class MemoryCache:
    """Keeps in memory the most recently used entries that fit in `limit` bytes. Threads may share it."""

    def __init__(self, limit: int) -> None:
        self.size, self._limit = 0, limit
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Entry | None:
        """The entry with this key, or None. It then counts as the most recently used."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: str, entry: Entry) -> Entry:
        """Stores the entry and returns it. The least recently used entries are dropped to stay within the limit."""
        with self._lock:
            self.size += _size(entry) - _size(self._entries.pop(key, {}))
            self._entries[key] = entry
            while self.size > self._limit:
                self.size -= _size(self._entries.popitem(last=False)[1])
        return entry


class TensorCache:
    """Stores named arrays under a key, in memory for speed and on disk for later processes.

    A key must come from `digest`, since only files with such names are counted and deleted. Threads and processes may
    share a folder. When it cannot be written, the cache works from memory alone.
    """

    def __init__(self, folder: Path, memory_limit: int = MEMORY_LIMIT, disk_limit: int = DISK_LIMIT) -> None:
        self.folder = folder / "tensors"
        self._memory_limit, self._disk_limit = memory_limit, disk_limit
        self._memory = MemoryCache(memory_limit)
        self._hits = self._misses = 0
        self._written_since_sweep = disk_limit  # so that the first write sweeps

    def get(self, key: str, disk: bool = True) -> Entry | None:
        """The entry with this key, or None. It looks in memory first, and then on disk if `disk` is set."""
        entry = self._memory.get(key)
        if entry is None and disk and (entry := self._read(key)):
            self._memory.put(key, entry)
        if entry is None:
            self._misses += 1
        else:
            self._hits += 1
        return entry

    def put(self, key: str, arrays: Entry, disk: bool = True) -> Entry:
        """Stores the arrays in memory, and on disk too if `disk` is set. It returns them made read-only."""
        # safetensors silently scrambles arrays that are not C-contiguous.
        entry = self._memory.put(key, {name: frozen(np.asarray(array, order="C")) for name, array in arrays.items()})
        if disk and _size(entry) < self._disk_limit:
            with contextlib.suppress(OSError):
                self._write(key, entry)
        return entry

    def usage(self) -> CacheUsage:
        """The bytes in memory and on disk, and this process's counts of hits and misses."""
        on_disk = sum(stat.st_size for _, stat in self._files())
        return CacheUsage(self._memory.size, on_disk, self._hits, self._misses)

    def clear(self) -> None:
        """Deletes every entry from memory and from disk, and resets the counts."""
        self._memory = MemoryCache(self._memory_limit)
        self._hits = self._misses = 0
        for path, _ in self._files():
            with contextlib.suppress(OSError):
                path.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def _check_owner(self) -> None:
        """Refuses a folder that belongs to another user, who could read the entries or plant false ones."""
        if hasattr(os, "geteuid") and self.folder.stat().st_uid != os.geteuid():
            raise PermissionError("the cache folder belongs to another user")

    def _read(self, key: str) -> Entry | None:
        """The entry on disk, or None if it is missing or damaged. Reading marks the file as recently used."""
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
        """Deletes all but the most recently used files that fit in `room` bytes, and any abandoned partial file."""
        for path, stat in sorted(self._files(), key=lambda file: -file[1].st_mtime_ns):
            room -= stat.st_size
            abandoned = time.time() - stat.st_mtime > _ABANDONED_SECONDS
            unwanted = abandoned if path.suffix == PARTIAL_SUFFIX else room < 0
            if unwanted:
                path.unlink(missing_ok=True)

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        """The cache's own files, finished or partial. Anything else in the folder is left alone."""
        found = []
        for path in [*self.folder.glob(f"{'[0-9a-f]' * 64}.safetensors"), *self.folder.glob(PARTIAL_PATTERN)]:
            with contextlib.suppress(OSError):
                found.append((path, path.stat()))
        return found


def _size(entry: Entry) -> int:
    return sum(array.nbytes + _ARRAY_OVERHEAD for array in entry.values())


def _checksum(key: str, entry: Entry) -> bytes:
    return digest(key, *(part for name in sorted(entry) for part in (name, entry[name]))).encode()


def default_cache() -> TensorCache:
    """The cache that all of this process shares.

    Its folder is CAMBOARD_CACHE, or else camboard's in the user's cache folder. CAMBOARD_CACHE_MB limits its size on
    disk.
    """
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("CAMBOARD_CACHE") or base / "camboard").expanduser().absolute()
    megabytes = os.environ.get("CAMBOARD_CACHE_MB") or str(DISK_LIMIT // 10**6)
    if not megabytes.isdecimal():
        raise InputError(f"CAMBOARD_CACHE_MB must be a whole number of megabytes, not {megabytes!r}.")
    return _shared_cache(folder, int(megabytes) * 10**6)


@functools.lru_cache(maxsize=1)
def _shared_cache(folder: Path, disk_limit: int) -> TensorCache:
    return TensorCache(folder, disk_limit=disk_limit)
