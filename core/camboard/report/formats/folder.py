"""Writes a result's files into a folder without harming what is there."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from camboard.errors import InputError
from camboard.util.files import write_together
from camboard.util.text import listed

# Any of these marks earlier work, also when the files about to be written go by other names.
RESULT_FILES = ("report.html", "study.json", "result.json", "maps.npz", "diagnosis.json", "batch.json")
# The files that belong with a result.json or a study.json. Left beside the next one, they would pass for part of it.
_COMPANIONS = {"result.json": ("tensors.npz", "evidence.json", "evidence.csv"), "study.json": ("replay.json",)}


def check_folder(folder: Path, force: bool, names: Iterable[str] = ()) -> None:
    """Raises InputError if the folder cannot be one, or if it contains earlier work and `force` is not given.

    `names` are the files that will be written. Call it before long work too, so that a refusal comes at once.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so nothing can be written into it.")
    taken = [name for name in dict.fromkeys([*RESULT_FILES, *names]) if (folder / name).exists()]
    if taken and not force:
        raise InputError(f"{folder} already holds {listed(taken)}. Choose another folder, or overwrite with --force.")


def write_folder(folder: Path, files: Mapping[str, bytes], force: bool = False) -> None:
    """Writes the files together, making the folder if need be, and removes what belonged to a result they replace."""
    check_folder(folder, force, files)
    replaced = [name for name in _COMPANIONS if name in files and (folder / name).exists()]
    outdated = {companion for name in replaced for companion in _COMPANIONS[name]} - files.keys()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_together({folder / name: data for name, data in files.items()})
        for name in outdated:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
