"""One workspace's folder. Tabs, threads and several servers may change it at once, and may be killed at any moment."""

import contextlib
import datetime
import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

import filelock

from camboard.errors import InputError
from camboard.util.arrays import digest
from camboard.util.files import PARTIAL_PATTERN, partial_path, patiently, read_bytes, write_atomically, write_together
from camboard.util.versioned import MAX_BYTES, parse_versioned, validated
from camboard.workspace.state import FORMAT, Address, State

Kind = Literal["images", "models", "parts", "diagnoses", "evidence", "folders", "batches"]
STATE_NAME, _VIEW_NAME = "workspace.json", "view.json"
_ABANDONED_SECONDS = 3600  # a half-written item that is this old has lost its writer


def new_id(*content: object) -> str:
    """The id of an item with this content. Adding the same thing twice, as a double click does, so adds it once."""
    return digest(*content)[:16]


class Workspace:
    """Reads and writes the files of one workspace. Its folder is made on the first change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._known: tuple[bytes | None, State] = None, State()

    @property
    def state(self) -> State:
        """What workspace.json says now. Raises InputError if it is damaged or from a later release."""
        path = self.folder / STATE_NAME
        data, (known_data, known) = read_bytes(path, MAX_BYTES) if path.exists() else None, self._known
        if data == known_data:
            return known
        content = {} if data is None else parse_versioned(data, STATE_NAME, "workspace", FORMAT)
        self._known = data, (state := validated(State, content, STATE_NAME, "workspace"))
        return state

    @contextmanager
    def editing(self) -> Iterator[State]:
        """Gives a copy of the latest state, whose lists and dicts may be changed, and stores it afterwards.

        Others wait meanwhile, so no change overwrites another. For a plain field, use `update`.
        """
        with self._locked():
            yield (state := self.state.model_copy(deep=True))
            self._store(state)

    def update(self, **fields: object) -> None:
        """Sets these fields of the state."""
        with self._locked():
            self._store(self.state.model_copy(update=fields))

    @property
    def last_view(self) -> Address:
        """The address of the view that was last chosen in any tab. It is empty if there is none."""
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads((self.folder / _VIEW_NAME).read_bytes())
            return {key: list(map(str, values)) for key, values in stored.items()}
        return {}

    def keep_view(self, address: Address) -> None:
        """Stores the `last_view`. It changes on every click, so it is not forced onto the disk, and may fail."""
        with contextlib.suppress(InputError), self._writing():
            write_atomically(self.folder / _VIEW_NAME, json.dumps(address).encode(), durable=False)

    def item(self, kind: Kind, item_id: str) -> Path:
        """The folder of one item."""
        return self.folder / kind / item_id

    def write_item(self, kind: Kind, item_id: str, files: Mapping[str, bytes]) -> None:
        """Writes an item's folder, whole or not at all. One that exists already has the same content, and stays."""
        with self.making_item(kind, item_id) as partial:
            write_together({partial / name: data for name, data in files.items()})

    @contextmanager
    def making_item(self, kind: Kind, item_id: str) -> Iterator[Path]:
        """Gives an empty folder to fill, which becomes the item's if the block ends without an error."""
        folder = self.item(kind, item_id)
        with self._writing():
            folder.parent.mkdir(0o700, exist_ok=True)
            (partial := partial_path(folder)).mkdir(0o700)
            try:
                yield partial
                with self._locked():
                    if not folder.exists():
                        patiently(lambda: partial.rename(folder))
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def delete_item(self, kind: Kind, item_id: str) -> None:
        """Deletes an item's folder, if it has one. Take it out of the state first."""
        folder = self.item(kind, item_id)
        with contextlib.suppress(FileNotFoundError):  # It is renamed first, so that no half of it is ever found.
            shutil.rmtree(patiently(lambda: folder.rename(partial_path(folder))), ignore_errors=True)

    def size(self, within: Path | None = None) -> int:
        """The bytes in one of its folders, by default in all."""
        total = 0
        for path in (within or self.folder).rglob("*"):
            with contextlib.suppress(OSError):
                total += path.stat().st_size if path.is_file() else 0
        return total

    def clear(self) -> None:
        """Deletes all that it holds."""
        with self._locked():
            self._store(State())
        (self.folder / _VIEW_NAME).unlink(missing_ok=True)
        for kind in get_args(Kind):
            shutil.rmtree(self.folder / kind, ignore_errors=True)

    def sweep(self) -> None:
        """Deletes what a killed process left half written."""
        for path in [*self.folder.glob(PARTIAL_PATTERN), *self.folder.glob(f"*/{PARTIAL_PATTERN}")]:
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Makes the folder, which only its owner can read, and names the cause of any failure to write."""
        try:
            make_private(self.folder.parent)
            make_private(self.folder)
            yield
        except OSError as error:
            raise InputError(f"Cannot write to the workspace: {error.strerror}. It is as it was before.") from error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._writing(), filelock.FileLock(self.folder / "lock"):
            yield

    def _store(self, state: State) -> None:
        created = state.created or datetime.datetime.now().isoformat()
        data = state.model_copy(update={"created": created}).model_dump_json(indent=1).encode()
        if len(data) > MAX_BYTES:  # or it could not be read again
            raise InputError("The workspace has too many labels and notes to take more. Delete a model first.")
        write_atomically(self.folder / STATE_NAME, data)


def make_private(folder: Path) -> None:
    """Makes the folder if need be, and lets only its owner into it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
