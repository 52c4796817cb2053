"""What the user has said of suspects and of concepts. It lies in the batch's folder, and no run deletes it."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from camboard.batch.shortcuts.results import Nature
from camboard.errors import InputError
from camboard.util.files import read_bytes, write_atomically
from camboard.util.versioned import MAX_BYTES, StoredValue, parse_versioned

ANSWERS_NAME = "answers.json"


class ConceptName(StoredValue):
    """A name that the user has given, with the concept that it was given to."""

    name: str
    layer: str
    pattern: list[float]
    time: float = 0  # when it was given, in seconds since 1970


class _File(StoredValue):
    format: Literal[1] = 1
    is_the_object: dict[str, bool] = {}  # by a suspect's key
    concept_names: list[ConceptName] = []  # the latest last


def read_answers(out: Path) -> dict[str, Nature]:
    """The nature of each suspect that has an answer. Raises InputError if the file is damaged."""
    return {key: "object" if is_object else "foreign" for key, is_object in _read(out).is_the_object.items()}


def add_answers(out: Path, answers: dict[str, Nature]) -> None:
    """Keeps these answers with the earlier ones."""
    _change(out, is_the_object={key: nature == "object" for key, nature in (read_answers(out) | answers).items()})


def read_concept_names(out: Path) -> list[ConceptName]:
    """The names that the user has given to concepts, the latest last."""
    return _read(out).concept_names


def write_concept_names(out: Path, names: list[ConceptName]) -> None:
    """Keeps these names in place of the earlier ones."""
    _change(out, concept_names=sorted(names, key=lambda one: one.time))


def _read(out: Path) -> _File:
    if not (path := out / ANSWERS_NAME).exists():
        return _File()
    try:
        return _File.model_validate(parse_versioned(read_bytes(path, MAX_BYTES), path.name, "answer", 1))
    except ValidationError as error:
        raise InputError(f"{ANSWERS_NAME} must give true or false for each suspect, under is_the_object.") from error


def _change(out: Path, **fields: object) -> None:
    content = _read(out).model_copy(update=fields)
    write_atomically(out / ANSWERS_NAME, content.model_dump_json(indent=1).encode())
