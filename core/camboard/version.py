"""The versions of camboard and of the libraries that a result depends on."""

import functools
from importlib.metadata import version

__version__ = "0.1.0"


@functools.cache
def versions_of(libraries: tuple[str, ...]) -> dict[str, str]:
    return {"camboard": __version__} | {name: version(name) for name in (*libraries, "numpy", "pillow")}
