"""NumPy arrays as values: their type and their identity."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def digest(*parts: object) -> str:
    """SHA-256 over arrays (type, shape and every element) and over the repr of anything else."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(repr(part).encode())
        sha.update(b"\0")
    return sha.hexdigest()


def frozen(array: Array) -> Array:
    """The array, read-only: cached arrays are shared between visitors."""
    array.flags.writeable = False
    return array


def in_type_of(input_tensor: Array, values: Array) -> Array:
    """An edited input, fit for the model that takes `planes`. Some models take bytes."""
    return (values if input_tensor.dtype.kind == "f" else np.clip(np.rint(values), 0, 255)).astype(
        input_tensor.dtype, copy=False
    )


def relative_gap(first: Array, second: Array) -> float:
    """The largest difference, as a share of the largest magnitude. Infinite where shapes or NaNs disagree."""
    if first.shape != second.shape:
        return float("inf")
    if np.array_equal(first, second, equal_nan=True):
        return 0.0
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = float(np.abs(a - b).max() / max(np.abs(a).max(), np.abs(b).max()))
    return gap if np.isfinite(gap) else float("inf")


_SIGNS = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), 4099)


def fingerprint(array: Array) -> Array:
    """Up to 64 sums that differ about as much as two arrays do, to compare arrays across processes."""
    flat = array.reshape(-1).astype(np.float64)
    starts = np.arange(0, len(flat), max(1, -(-len(flat) // 64)))
    return np.add.reduceat(flat * np.resize(_SIGNS, len(flat)), starts) if len(flat) else flat
