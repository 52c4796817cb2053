"""Where the workspaces lie, and how a browser finds its own.

A workspace's folder is named by a secret key, which the browser keeps in a cookie. The owner's key is a second secret,
for the link that the server prints when it starts, before any workspace need exist.
"""

import contextlib
import os
import re
import secrets
from pathlib import Path

import platformdirs

from camboard.errors import InputError
from camboard.util.files import write_atomically
from camboard.workspace.store import STATE_NAME, Workspace, make_private

_KEY = re.compile(r"[0-9a-f]{32}")


def workspaces_folder() -> Path:
    """The folder of all workspaces: under CAMBOARD_HOME, or else in the user's data folder."""
    home = os.environ.get("CAMBOARD_HOME") or platformdirs.user_data_path("camboard", appauthor=False)
    return Path(home).expanduser().absolute() / "workspaces"


def new_key() -> str:
    """A key that nobody can guess."""
    return secrets.token_hex(16)


def is_key(text: object) -> bool:
    """Whether this has the form of a key, and so is safe as a folder's name."""
    return isinstance(text, str) and _KEY.fullmatch(text) is not None


def workspace_at(key: str) -> Workspace:
    """The workspace with this key. It is empty if the key is new."""
    assert is_key(key)
    return Workspace(workspaces_folder() / key)


def used_workspaces() -> list[Workspace]:
    """The workspaces that can be read and hold any work, the oldest first."""
    found = []
    for path in workspaces_folder().glob(f"*/{STATE_NAME}"):
        with contextlib.suppress(InputError):
            if is_key(path.parent.name) and (workspace := Workspace(path.parent)).state.holds_work:
                found.append(workspace)
    return sorted(found, key=lambda workspace: workspace.state.created)


def owner_key() -> str:
    """The owner's key, which is made on first use. Raises OSError if the folder cannot be written."""
    if not (key := _stored_key("owner-key")):
        _store_key("owner-key", key := new_key())
    return key


def workspace_for_link(key: str, own: str) -> str | None:
    """The key of the workspace that a link leads to, or None if it leads to none. `own` is the browser's present one.

    The owner's key leads to the workspace that it led to before. The first time, that is the browser's own if it holds
    work, or else the oldest that does.
    """
    if not is_key(key):
        return None
    if not secrets.compare_digest(key, _stored_key("owner-key") or ""):
        return key if workspace_at(key).folder.exists() else None
    used, before = [workspace.folder.name for workspace in used_workspaces()], _stored_key("owner-workspace")
    chosen = next((one for one in (before, own, *used) if one in used), None) or before or own
    _store_key("owner-workspace", chosen)
    return chosen


def _stored_key(name: str) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        if is_key(key := (workspaces_folder() / name).read_text()):
            return key
    return None


def _store_key(name: str, key: str) -> None:
    make_private(workspaces_folder())
    write_atomically(workspaces_folder() / name, key.encode())
