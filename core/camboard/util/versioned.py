"""What all stored JSON files have in common: a format number, a size limit, and frozen values."""

import json
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from camboard.errors import InputError
from camboard.util.files import check_size

MAX_BYTES = 100_000_000


class StoredValue(BaseModel):
    """The base of every value that is stored as JSON. It is frozen, and writes NaN and infinity as strings."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    @classmethod
    def checked(cls, **choices: Any) -> Self:
        """The value with these choices of a user's. Raises InputError for the first that cannot be used."""
        try:
            return cls(**choices)
        except ValidationError as error:
            first = error.errors()[0]
            if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
                raise cause from None
            raise InputError(f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from error


T = TypeVar("T", bound=StoredValue)


def validated(kind: type[T], content: dict[str, Any], name: str, what: str) -> T:
    """A parsed file as a value of this kind. Raises InputError with the first thing that is wrong in it."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place, fault = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise InputError(f"{name} is not a usable {what}: {place}: {fault}") from error


def parse_versioned(data: bytes, name: str, what: str, newest: int) -> dict[str, Any]:
    """Parses a stored JSON file, and raises InputError unless its format number is from 1 to `newest`.

    The messages call the file `name`, and its kind `what`, as in "batch". The caller validates the other fields.
    """
    check_size(name, len(data), MAX_BYTES)
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not a camboard {what}: it is not valid JSON ({error}).") from error
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is not a camboard {what}: it has no format number.")
    if version > newest:
        raise InputError(f"{name} has format {version}, newer than this camboard reads ({newest}). Upgrade camboard.")
    return dict(content)
