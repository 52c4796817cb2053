"""Writes a result's files into a folder without harming what is there."""

from collections.abc import Mapping
from pathlib import Path

from camboard.errors import InputError
from camboard.util.files import write_together
from camboard.util.output_folder import check_output_folder, remove_own_files


def write_folder(folder: Path, files: Mapping[str, bytes], force: bool = False) -> None:
    """Writes the files together, making the folder if need be. With `force` they replace camboard's earlier files."""
    earlier = check_output_folder(folder, force, files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_together({folder / name: data for name, data in files.items()})
        remove_own_files(folder, earlier - files.keys())  # left beside the new result, they would pass for part of it
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
