"""Keeps a batch's output folder, so that a batch that was stopped can be resumed.

Each finished chunk is a file of its own, called a part, so a killed process loses only the work in hand.
"""

import itertools
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import ValidationError

from camboard.batch.rows import SCHEMA
from camboard.errors import InputError
from camboard.explain.study import Question
from camboard.models.loading.entries import ModelEntry
from camboard.util.files import PARTIAL_SUFFIX, partial_path, read_bytes, write_atomically
from camboard.util.text import listed
from camboard.util.versioned import MAX_BYTES, StoredValue, parse_versioned

FORMAT = 1
TABLE_NAME, SETTINGS_NAME, SKIPPED_NAME = "table.parquet", "batch.json", "skipped.csv"
_PART_SCHEMA = SCHEMA.append(pa.field("stamp", pa.string()))
_GROUP_ROWS = 4096  # rows that are gathered in memory before they are written to the table


class BatchSettings(StoredValue):
    """What a batch's rows were made from, stored as batch.json. A batch resumes only if all of it is the same."""

    format: Literal[1] = 1
    folder: str  # the base name of the images' folder
    models: list[ModelEntry]
    weights: list[str]  # the digest of each model's weights
    preprocessing: list[str]  # each model's, in words
    question: Question
    faithfulness: bool  # whether deletion and insertion are measured too


def read_settings(out: Path) -> BatchSettings:
    """Reads the settings of the batch in the folder `out`. Raises InputError if they are missing or damaged."""
    content = parse_versioned(read_bytes(out / SETTINGS_NAME, MAX_BYTES), SETTINGS_NAME, "batch", FORMAT)
    try:
        return BatchSettings.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{SETTINGS_NAME} is damaged: {error.errors()[0]['msg']}.") from error


class BatchStore:
    """Stores a batch's rows in the folder `out` as they are finished, and merges them into the table."""

    def __init__(self, out: Path) -> None:
        self.out, self._parts = out, out / ".parts"

    @contextmanager
    def opened(self, settings: BatchSettings, images: Path, force: bool) -> Iterator[None]:
        """Locks the folder for one run, and records its settings and where its images are.

        Raises InputError if another batch is writing there. Unless `force` is set, it does so too if the folder
        contains the results of other settings.
        """
        self._parts.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._parts / "lock", timeout=0):
                self._check(settings, force)
                for partial in [*self._parts.glob(f".*{PARTIAL_SUFFIX}"), *self.out.glob(f".*{PARTIAL_SUFFIX}")]:
                    partial.unlink()
                write_atomically(self.out / SETTINGS_NAME, settings.model_dump_json(indent=1).encode())
                write_atomically(self._parts / "images", os.fsencode(images.absolute()))
                yield
        except filelock.Timeout as error:
            raise InputError(f"Another batch is writing to {self.out} just now.") from error

    def _check(self, settings: BatchSettings, force: bool) -> None:
        """Refuses to mix this batch with other results in the folder. With `force`, it deletes the old rows."""
        if force:
            for part in [*self._parts.glob("*.part"), self.out / TABLE_NAME]:
                part.unlink(missing_ok=True)
        elif (self.out / SETTINGS_NAME).exists():
            then, now = (vars(found) | vars(found.question) for found in (read_settings(self.out), settings))
            if changed := [name for name in now if name != "question" and now[name] != then[name]]:
                raise InputError(
                    f"{self.out} holds a batch with other settings ({listed(changed)}). "
                    "Choose another folder, or start afresh with --force."
                )
        elif taken := [name for name in (TABLE_NAME, SKIPPED_NAME, "report.html") if (self.out / name).exists()]:
            raise InputError(f"{self.out} already holds {listed(taken)}. Choose another folder, or use --force.")

    @property
    def images(self) -> Path | None:
        """The folder that the images came from, if it is on this machine."""
        pointer = self._parts / "images"
        folder = Path(os.fsdecode(pointer.read_bytes())) if pointer.is_file() else None
        return folder if folder and folder.is_dir() else None

    def add(self, rows: list[dict[str, Any]]) -> None:
        """Stores one chunk's rows as a new part. Each row has the `stamp` of its image's file."""
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, _PART_SCHEMA), sink, write_page_checksum=True)
        write_atomically(self._parts / f"{uuid.uuid4().hex}.part", sink.getvalue().to_pybytes())

    def finished(self, stamps: Mapping[str, str]) -> dict[str, Path]:
        """For each image whose rows are stored and up to date, the one part to take them from.

        `stamps` has each image's present stamp, which changes whenever its file does.
        """
        found: dict[str, Path] = {}
        for part in sorted(self._parts.glob("*.part")):
            try:
                table = _read(part)
            except (OSError, pa.ArrowException):  # a damaged part's images are computed again
                continue
            pairs = zip(table["image"].to_pylist(), table["stamp"].to_pylist(), strict=True)
            found |= {name: part for name, stamp in pairs if stamps.get(name) == stamp}
        return found

    def merge(self, stamps: Mapping[str, str]) -> int:
        """Writes the table in the order of `stamps`, a little at a time, and gives the number of rows."""
        parts, partial, count = self.finished(stamps), partial_path(self.out / TABLE_NAME), 0
        pending: list[pa.Table] = []
        names = [name for name in stamps if name in parts]
        with pq.ParquetWriter(partial, SCHEMA) as writer:
            for part, run in itertools.groupby(names, parts.__getitem__):
                table = _read(part)
                pending.append(table.filter(pc.field("image").isin(list(run))).drop_columns("stamp"))
                count += len(pending[-1])
                if sum(map(len, pending)) >= _GROUP_ROWS:
                    writer.write_table(pa.concat_tables(pending))
                    pending.clear()
            if pending:
                writer.write_table(pa.concat_tables(pending))
        partial.replace(self.out / TABLE_NAME)
        return count


def _read(part: Path) -> pa.Table:
    return pq.ParquetFile(part, page_checksum_verification=True).read(use_threads=False)
