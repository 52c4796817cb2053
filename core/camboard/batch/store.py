"""Keeps a batch's output folder, so that a batch that was stopped can be resumed.

Each finished chunk is a file of its own, called a part, so a killed process loses only the work in hand.
"""

import itertools
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import ValidationError

from camboard.batch.image_set import Scan
from camboard.batch.schema import FORMAT, PART_SCHEMA, SCHEMA, BatchLog, BatchSettings, Experiments
from camboard.errors import InputError
from camboard.migrations import Content, batch_from_0_1
from camboard.options import reworded
from camboard.util.files import PARTIAL_PATTERN, csv_bytes, partial_path, put_in_place, read_bytes, write_atomically
from camboard.util.output_folder import (
    BATCH_FILES,
    EXPERIMENTS_NAME,
    FINDINGS_NAME,
    MARK_PREFIX,
    PARTS_NAME,
    REPORT_NAME,
    check_output_folder,
    own_files,
    remove_own_files,
)
from camboard.util.versioned import MAX_BYTES, StoredValue, parse_versioned

SETTINGS_NAME, TABLE_NAME, SKIPPED_NAME, LOG_NAME = BATCH_FILES
T = TypeVar("T", bound=StoredValue)
_GROUP_ROWS = 4096  # rows that are gathered in memory before they are written to the table


def read_experiments(out: Path) -> Experiments:
    """Reads the experiments of the batch in the folder `out`. They are empty for a batch that has none."""
    return _read_json(out / EXPERIMENTS_NAME, Experiments) if (out / EXPERIMENTS_NAME).exists() else Experiments()


def read_settings(out: Path, successor: BatchSettings | None = None) -> BatchSettings:
    """Reads the settings of the batch in the folder `out`. Raises InputError if they are missing or damaged.

    `successor` has the settings of the batch that is to resume it, if one is.
    """
    theirs = successor.model_dump() if successor else None
    return _read_json(out / SETTINGS_NAME, BatchSettings, lambda content: batch_from_0_1(content, theirs))


def read_log(out: Path) -> BatchLog:
    """Reads the log of the batch in the folder `out`. It is empty for a batch that has none."""
    log = _read_json(out / LOG_NAME, BatchLog) if (out / LOG_NAME).exists() else BatchLog()
    notices = {name: list(map(reworded, getattr(log, name))) for name in ("notices", "row_notices")}
    return log.model_copy(update=notices | {"failures": {name: reworded(why) for name, why in log.failures.items()}})


def read_table(out: Path, groups: Sequence[str] = ()) -> pa.Table:
    """Reads the table of the finished batch in the folder `out`. A column that an earlier release lacked is null."""
    try:
        return pq.read_table(out / TABLE_NAME, schema=_with_groups(groups))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{out.name} holds no finished table. Run its batch command again to finish it.") from error


def check_batch_folder(out: Path, force: bool) -> set[str]:
    """Raises InputError unless a batch can start or resume in `out`. Gives the names of camboard's files there."""
    names = (*BATCH_FILES, FINDINGS_NAME, EXPERIMENTS_NAME, PARTS_NAME, REPORT_NAME)
    own = own_files(out)
    marks = [name for name in own if name.startswith(MARK_PREFIX)]
    return check_output_folder(out, force, names, may_keep=[*names, *marks] if SETTINGS_NAME in own else [PARTS_NAME])


def _with_groups(groups: Sequence[str]) -> pa.Schema:
    return pa.schema([*SCHEMA, *((name, pa.string()) for name in groups)])


def _read_json(path: Path, kind: type[T], migrated: Callable[[Content], Content] = dict) -> T:
    try:
        return kind.model_validate(migrated(parse_versioned(read_bytes(path, MAX_BYTES), path.name, "batch", FORMAT)))
    except ValidationError as error:
        raise InputError(f"{path.name} is damaged: {error.errors()[0]['msg']}.") from error


class BatchStore:
    """Stores a batch's rows in the folder `out` as they are finished, and merges them into the table."""

    def __init__(self, out: Path) -> None:
        self.out, self._parts = out, out / PARTS_NAME

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other batches out of the folder. Raises InputError if one is writing there."""
        self._parts.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._parts / "lock", timeout=0):
                yield
        except filelock.Timeout as error:
            raise InputError(f"Another batch is writing to {self.out} just now.") from error

    def clear(self) -> None:
        """Deletes all of camboard's earlier results in the folder."""
        for part in self._parts.glob("*.part"):
            part.unlink()
        remove_own_files(self.out, own_files(self.out) - {PARTS_NAME})

    def begin(self, settings: BatchSettings, images: Path | None) -> None:
        """Records the settings and where the images are, and deletes what a killed run left half written."""
        for partial in [*self._parts.glob(PARTIAL_PATTERN), *self.out.glob(PARTIAL_PATTERN)]:
            partial.unlink()
        write_atomically(self.out / SETTINGS_NAME, settings.model_dump_json(indent=1).encode())
        if images:
            write_atomically(self._parts / "images", os.fsencode(images.resolve()))

    def write_log(self, log: BatchLog) -> None:
        """Writes the log, and its skipped files as a table too."""
        write_atomically(self.out / LOG_NAME, log.model_dump_json(indent=1).encode())
        write_atomically(self.out / SKIPPED_NAME, csv_bytes([("image", "reason"), *log.skipped.items()]))

    def write_experiments(self, experiments: Experiments) -> None:
        """Writes experiments.json."""
        write_atomically(self.out / EXPERIMENTS_NAME, experiments.model_dump_json().encode())

    @property
    def images(self) -> Path | None:
        """The folder that the images came from, if it is on this machine."""
        pointer = self._parts / "images"
        folder = Path(os.fsdecode(pointer.read_bytes())) if pointer.is_file() else None
        return folder if folder and folder.is_dir() else None

    def add(self, rows: list[dict[str, Any]]) -> None:
        """Stores one chunk's rows as a new part. Each row has the `stamp` of its image's file."""
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, PART_SCHEMA), sink, write_page_checksum=True)
        write_atomically(self._parts / f"{uuid.uuid4().hex}.part", sink.getvalue().to_pybytes())

    def finished(self, stamps: Mapping[str, str]) -> dict[str, Path]:
        """For each image whose rows are stored and up to date, the one part to take them from.

        `stamps` has each image's present stamp, which changes whenever its file does.
        """
        found: dict[str, Path] = {}
        for part in sorted(self._parts.glob("*.part")):
            try:
                table = read_part(part)
            except (OSError, pa.ArrowException):  # a damaged part's images are computed again
                continue
            if table.column_names != PART_SCHEMA.names:
                continue
            pairs = zip(table["image"].to_pylist(), table["stamp"].to_pylist(), strict=True)
            found |= {name: part for name, stamp in pairs if stamps.get(name) == stamp}
        return found

    def merge(self, scan: Scan, parts: Mapping[str, Path]) -> int:
        """Writes the table from the `finished` parts, with each image's split and groups. Gives the number of rows."""
        partial, count = partial_path(self.out / TABLE_NAME), 0
        pending: list[pa.Table] = []
        names = [name for name in scan.stamps if name in parts]

        def completed(tables: list[pa.Table]) -> pa.Table:
            table = pa.concat_tables(tables).drop_columns("split")
            images = table["image"].to_pylist()
            table = table.append_column("split", pa.array(map(scan.splits.get, images), pa.string()))
            for column in scan.columns:
                values = (scan.groups.get(image, {}).get(column) or None for image in images)
                table = table.append_column(column, pa.array(values, pa.string()))
            return table

        with pq.ParquetWriter(partial, _with_groups(scan.columns)) as writer:
            for part, run in itertools.groupby(names, parts.__getitem__):
                table = read_part(part)
                pending.append(table.filter(pc.field("image").isin(list(run))).select(SCHEMA.names))
                count += len(pending[-1])
                if sum(map(len, pending)) >= _GROUP_ROWS:
                    writer.write_table(completed(pending))
                    pending.clear()
            if pending:
                writer.write_table(completed(pending))
        put_in_place(partial, self.out / TABLE_NAME)
        return count


def read_part(part: Path) -> pa.Table:
    """The rows of one part. Raises an OSError or an ArrowException if it is damaged."""
    return pq.ParquetFile(part, page_checksum_verification=True).read(use_threads=False)
