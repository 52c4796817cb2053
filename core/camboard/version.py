"""The versions of camboard and of the libraries that a result depends on."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

__version__ = "0.2.0.dev0"


@functools.cache
def versions_of(libraries: tuple[str, ...]) -> dict[str, str]:
    """The installed versions of camboard, these libraries, NumPy and Pillow, by package name."""
    return {"camboard": __version__} | {name: version(name) for name in (*libraries, "numpy", "pillow")}


@functools.cache
def code_digest() -> str:
    """A SHA-256 of camboard's source, for cache keys. In a clone the code changes more often than its version does."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
