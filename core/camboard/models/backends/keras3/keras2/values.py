"""Reads the plain values in a Keras 2 configuration, and refuses every other object."""

from typing import Any


class Untranslatable(Exception):
    """A part of a Keras 2 file that camboard cannot rebuild. Its text names the part, and follows the word "holds"."""


def plain(value: Any) -> Any:
    """The Python value that this JSON stands for. Raises Untranslatable if it is an object of some class.

    >>> plain([{"class_name": "__ellipsis__"}, {"start": None, "stop": None, "step": -1}])
    [Ellipsis, slice(None, None, -1)]
    """
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if set(value) == {"start", "stop", "step"}:
        return slice(plain(value["start"]), plain(value["stop"]), plain(value["step"]))
    match value.get("class_name"):
        case None:
            return {key: plain(item) for key, item in value.items()}
        case "__ellipsis__":
            return ...
        case "__tuple__" | "TensorShape":
            return tuple(plain(value["items"] if "items" in value else value["config"]["value"]))
        case "__slice__":
            return plain(value["config"])
        case "__numpy__" | "__tensor__":
            return plain(value["config"]["value"])
        case name:
            raise Untranslatable(f"a {name} object, which camboard cannot rebuild")
