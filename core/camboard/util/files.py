"""Safe reading and writing: a read has a size limit, and a write leaves either the old file or the whole new one."""

import contextlib
import csv
import functools
import hashlib
import io
import os
import re
import time
import uuid
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from camboard.errors import InputError

T = TypeVar("T")
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # seconds
PARTIAL_SUFFIX = ".partial"
PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"  # matches the names that `partial_path` gives, and no others


def read_bytes(path: str | os.PathLike[str], limit: int) -> bytes:
    """The content of a file. Raises InputError if it cannot be read, or if its size is over `limit` bytes."""
    path = Path(path)
    try:
        check_size(path.name, path.stat().st_size, limit)
        with patiently(lambda: path.open("rb")) as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror}.") from error


def check_size(name: str, size: int, limit: int) -> None:
    """Raises InputError, naming the file, if `size` is over `limit`. Both are in bytes."""
    if size > limit:
        raise InputError(f"{name} is larger than the limit of {limit // 10**6} MB.")


def check_archive(path: Path, limit: int) -> list[str]:
    """Lists the names in a zip file. Raises InputError if it would unpack to more than `limit` bytes."""
    with zipfile.ZipFile(path) as archive:
        check_size(f"{path.name}, unpacked,", sum(member.file_size for member in archive.infolist()), limit)
        return archive.namelist()


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Writes one file so that no reader ever sees half of it. `durable` is as for `write_together`."""
    write_together({path: data}, durable)


def write_together(files: Mapping[Path, bytes], durable: bool = True) -> None:
    """Writes several files that belong together.

    No file takes its place until all are written and can do so. So a full disk, or a file that is open in a
    spreadsheet, leaves the old ones as they were. With `durable` the data is forced onto the disk first, which is
    slower but guards against a power cut.
    """
    partials = {path: partial_path(path) for path in files}
    try:
        for path, data in files.items():
            with partials[path].open("xb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        check_replaceable(files if len(files) > 1 else ())
        for path, partial in partials.items():
            put_in_place(partial, path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def patiently(action: Callable[[], T]) -> T:
    """Does this, and tries again for a moment if it is refused. Windows refuses while another has the file open."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def put_in_place(partial: Path, path: Path) -> None:
    """Renames a finished file over the old one. If Windows keeps refusing, the error names the file and the cause."""
    try:
        patiently(lambda: partial.replace(path))
    except PermissionError as error:
        raise PermissionError(error.errno, f"{path.name} is open in another program, or is protected") from error


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raises PermissionError if one of these files could not be replaced or deleted now. It changes none of them."""
    for path in filter(Path.is_file, paths):
        put_in_place(path, path)


def partial_path(path: Path) -> Path:
    """A new hidden name in the same folder as `path`, to write to before the file is renamed into place."""
    return path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """The rows as a CSV file that is safe to open in Excel.

    It starts with the byte order mark by which Excel knows UTF-8. Text that Excel would run as a formula gets a
    leading apostrophe.
    """

    def escaped(value: object) -> object:
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value

    text = io.StringIO()
    csv.writer(text).writerows(map(escaped, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def matching_files(pattern: Path) -> list[Path]:
    """The files that match an absolute pattern, in natural order, so that epoch2 comes before epoch10."""

    def natural(path: Path) -> list[tuple[int, str]]:
        return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(path))]

    # A folder that exists is meant as it is written, even if its name has brackets.
    start = next(folder for folder in pattern.parents if folder.is_dir())
    return sorted(filter(Path.is_file, start.glob(str(pattern.relative_to(start)))), key=natural)


def content_digest(path: Path) -> str | None:
    """The SHA-256 of a file's content, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def differs_from(digests: Mapping[str, str | None]) -> bool:
    """Whether one of the files at these paths no longer has its `content_digest`. Each version is read only once."""
    return any(_digest_of(Path(path), file_stamp(Path(path))) != then for path, then in digests.items())


@functools.lru_cache(1024)
def _digest_of(path: Path, _stamp: object) -> str | None:
    return content_digest(path)


def file_stamp(path: Path) -> tuple[int, ...]:
    """Numbers that change when a file is edited or replaced. A missing file gives none."""
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
