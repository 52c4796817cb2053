"""Which files in a folder camboard wrote. It replaces only those, and never takes them for a user's images.

A name alone proves nothing, since anyone may have a `report.html` or a `figure.png`. Each of camboard's JSON files is
recognised by its content, and vouches for the files that are written with it.
"""

import contextlib
import hashlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from camboard.errors import InputError
from camboard.options import option
from camboard.util.files import check_replaceable, read_bytes, write_atomically
from camboard.util.text import listed
from camboard.util.versioned import MAX_BYTES

REPORT_NAME, PARTS_NAME = "report.html", ".parts"
STUDY_FILES = ("study.json", "study-image.png")
RESULT_FILES = ("result.json", "maps.npz", "cells.csv", "figure.png", "figure.pdf", "figure.svg")
EVIDENCE_FILES = ("evidence.json", "evidence.csv")
BATCH_FILES = ("batch.json", "table.parquet", "skipped.csv", "batch-log.json")
FINDINGS_NAME, EXPERIMENTS_NAME = "findings.json", "experiments.json"
MARK_PREFIX = "mark-"  # of the picture of a proved mark
# Each group's first file is JSON with a format number and these keys.
_GROUPS = {
    RESULT_FILES: {"image", "cells", "notices"},
    EVIDENCE_FILES: {"cells", "untested"},
    BATCH_FILES: {"folder", "models", "question"},
    (FINDINGS_NAME,): {"conclusions", "shortcuts"},
    (EXPERIMENTS_NAME,): {"stamp", "search", "layers"},
    ("diagnosis.json",): {"verdict", "causes"},
    ("replay.json",): {"matches", "checks"},
}
_CHECKSUM = b"\n<!-- SHA-256 of the above: "
_SIGNATURE = re.compile(rb"<th>Made with</th><td>camboard ")


def own_files(folder: Path) -> set[str]:
    """The names of the files in this folder that camboard wrote."""
    names: set[str] = set()
    for group, keys in _GROUPS.items():
        content = _json_object(folder / group[0])
        if "format" in content and keys <= content.keys():
            names.update(group)
            # These are not always written, and the JSON file says whether they were.
            if group == RESULT_FILES and '"activation"' in json.dumps(content["cells"]):
                names.add("tensors.npz")
            if group == RESULT_FILES and "images" not in content:
                names.discard("figure.svg")
    if EXPERIMENTS_NAME in names:
        names.update(path.name for path in folder.glob(f"{MARK_PREFIX}{'[0-9a-f]' * 8}.png"))
    names |= _study_files(_json_object(folder / STUDY_FILES[0]))
    if _SIGNATURE.search(_content(folder / REPORT_NAME)):
        names.add(REPORT_NAME)
    in_parts = r"lock|images|.+\.part(ial)?" if BATCH_FILES[0] in names else "lock|images"
    if (parts := folder / PARTS_NAME).is_dir() and all(re.fullmatch(in_parts, path.name) for path in parts.iterdir()):
        names.add(PARTS_NAME)
    return {name for name in names if (folder / name).exists()}


def check_output_folder(folder: Path, force: bool, names: Iterable[str], may_keep: Collection[str] = ()) -> set[str]:
    """Raises InputError unless files of these names can be written there. Gives the names of camboard's earlier files.

    Those need `force`, except for the ones in `may_keep`. Anyone else's file is never replaced. Call this before long
    work too, so that a refusal comes at once.
    """
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists() or path.is_symlink())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder, so nothing can be written into it.")
        tempfile.TemporaryFile(dir=nearest).close()
        own = own_files(folder)
        check_replaceable(folder / name for name in own if force or name in may_keep)
        foreign = [name for name in names if name not in own and (folder / name).exists()]
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    if foreign:
        raise InputError(
            f"{folder} already holds {listed(foreign)}, which camboard did not write and so will not replace. "
            "Choose another folder, or move that away."
        )
    if (earlier := own.difference(may_keep)) and not force:
        raise InputError(
            f"{folder} already holds {listed(sorted(earlier))}. "
            f"Choose another folder, or overwrite with {option('force')}."
        )
    return own


def write_report(folder: Path, html: str) -> None:
    """Writes a report that each run makes again, with a checksum by which an edit shows."""
    write_atomically(folder / REPORT_NAME, html.encode() + _CHECKSUM + _checksum(html.encode()))


def keep_edited_report(folder: Path, force: bool) -> str | None:
    """Renames a report that may have been edited, and gives its new name. With `force`, only one that surely was."""
    body, found, mark = _content(path := folder / REPORT_NAME).rpartition(_CHECKSUM)
    if not path.exists() or mark == _checksum(body) or (force and not found):
        return None
    kept = next(name for at in itertools.count(1) if not (folder / (name := f"report-edited-{at}.html")).exists())
    path.rename(folder / kept)
    return kept


def _checksum(body: bytes) -> bytes:
    return f"{hashlib.sha256(body).hexdigest()} -->\n".encode()


def remove_own_files(folder: Path, names: Iterable[str]) -> None:
    """Deletes these of `own_files`. The JSON files go last, so that what an interruption leaves is still known."""
    for name in sorted(names, key=lambda name: name.endswith(".json")):
        if name == PARTS_NAME:
            shutil.rmtree(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def _study_files(content: dict[str, Any]) -> set[str]:
    """The names of study.json and of the images that it lists, if this is its content in either format."""
    if "format" not in content or not ({"image", "models", "question"} <= content.keys() or "studies" in content):
        return set()
    names = {STUDY_FILES[0]}
    with contextlib.suppress(KeyError, TypeError):  # of a damaged file, only what it lists rightly
        for study in content.get("studies", [{"images": [content.get("image")]}]):
            for image in study["images"]:
                if re.fullmatch(r"study-image(-\d+)?\.png", image["file"]):
                    names.add(image["file"])
                    if image.get("values") or image.get("is_tensor"):
                        names.add(image["file"].replace("image", "values").replace(".png", ".npy"))
    return names


def _content(path: Path) -> bytes:
    try:
        return read_bytes(path, 5 * MAX_BYTES) if path.is_file() else b""
    except InputError:
        return b""


def _json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(_content(path))
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
