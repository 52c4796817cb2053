"""What the user has said of suspects that may be the object. It lies in the batch's folder, and no run deletes it."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from camboard.batch.shortcuts.results import Nature
from camboard.errors import InputError
from camboard.util.files import read_bytes, write_atomically
from camboard.util.versioned import MAX_BYTES, StoredValue, parse_versioned

ANSWERS_NAME = "answers.json"


class _File(StoredValue):
    format: Literal[1] = 1
    is_the_object: dict[str, bool] = {}  # by a suspect's key


def read_answers(out: Path) -> dict[str, Nature]:
    """The nature of each suspect that has an answer. Raises InputError if the file is damaged."""
    if not (path := out / ANSWERS_NAME).exists():
        return {}
    try:
        content = _File.model_validate(parse_versioned(read_bytes(path, MAX_BYTES), path.name, "answer", 1))
    except ValidationError as error:
        raise InputError(f"{ANSWERS_NAME} must give true or false for each suspect, under is_the_object.") from error
    return {key: "object" if is_object else "foreign" for key, is_object in content.is_the_object.items()}


def add_answers(out: Path, answers: dict[str, Nature]) -> None:
    """Keeps these answers with the earlier ones."""
    said = {key: nature == "object" for key, nature in (read_answers(out) | answers).items()}
    write_atomically(out / ANSWERS_NAME, _File(is_the_object=said).model_dump_json(indent=1).encode())
