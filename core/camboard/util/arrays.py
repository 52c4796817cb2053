"""Small tools for NumPy arrays: hashing them, comparing them and making them read-only."""

import hashlib
import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def digest(*parts: object) -> str:
    """A SHA-256 that identifies these values. An array counts by type, shape and elements, anything else by repr."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(repr(part).encode())
        sha.update(b"\0")
    return sha.hexdigest()


def npy_bytes(array: Array) -> bytes:
    """The array as a .npy file."""
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def frozen(array: Array) -> Array:
    """Makes the array read-only and returns it, because cached arrays are shared between the dashboard's visitors."""
    array.flags.writeable = False
    return array


def cast_like_input(input_tensor: Array, values: Array) -> Array:
    """Converts an edited input back to the type of `input_tensor`, so that the same model can take it.

    Some models take bytes, so for an integer type the values are rounded and clipped to run from 0 to 255.
    """
    if input_tensor.dtype.kind != "f":
        values = np.clip(np.rint(values), 0, 255)
    return values.astype(input_tensor.dtype, copy=False)


def relative_gap(first: Array, second: Array) -> float:
    """How far apart two arrays are: their largest difference, as a share of their largest magnitude.

    It is 0 for equal arrays, even if both contain NaN. It is infinite if the shapes differ, or if the arrays differ
    and either contains a value that is not finite.
    """
    if first.shape != second.shape:
        return float("inf")
    if np.array_equal(first, second, equal_nan=True):
        return 0.0
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = float(np.abs(a - b).max() / max(np.abs(a).max(), np.abs(b).max()))
    return gap if np.isfinite(gap) else float("inf")


_FINGERPRINT_LENGTH = 64
# The signs repeat along a long array. Their number is a prime, so they do not fall in step with its rows.
_SIGNS = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), 4099)


def fingerprint(array: Array) -> Array:
    """A summary of an array in up to 64 numbers, small enough to send to another process for comparison.

    Each number sums one stretch of the array with fixed random signs. Unlike hashes, two fingerprints differ about
    as much as their arrays do, so a rounding error can be told from a real change.
    """
    flat = array.reshape(-1).astype(np.float64)
    if not len(flat):
        return flat
    starts = np.arange(0, len(flat), math.ceil(len(flat) / _FINGERPRINT_LENGTH))
    return np.add.reduceat(flat * np.resize(_SIGNS, len(flat)), starts)


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """The arrays, by name, as an .npz file that `numpy.load` reads without pickle."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
