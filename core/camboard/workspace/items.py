"""Lists, renames and deletes the named things in a workspace. No two of a kind get the same name."""

from collections.abc import Iterable
from typing import Any, Literal

from camboard.util.text import unused_name
from camboard.workspace.state import State
from camboard.workspace.store import Workspace

NamedKind = Literal["images", "models", "diagnoses", "folders"]


def list_item(state: State, kind: NamedKind, item_id: str, saved: Any, reserved: Iterable[str] = ()) -> None:
    """Lists a new item. A name that is taken or `reserved` gets a number, which stays when its namesake is deleted."""
    items = getattr(state, kind)
    items.setdefault(item_id, _named(saved, saved.name, [*reserved, *(one.name for one in items.values())]))


def rename_item(workspace: Workspace, kind: NamedKind, item_id: str, name: str, reserved: Iterable[str] = ()) -> None:
    """Gives an item another name, numbered as in `list_item`. Nothing happens if it is gone."""
    with workspace.editing() as state:
        if item_id in (items := getattr(state, kind)):
            others = (one.name for other, one in items.items() if other != item_id)
            items[item_id] = _named(items[item_id], name, [*reserved, *others])


def delete_item(workspace: Workspace, kind: NamedKind, item_id: str) -> None:
    """Deletes an item with its folder. A part of the report keeps its own copy of what it shows."""
    with workspace.editing() as state:
        getattr(state, kind).pop(item_id, None)
    workspace.delete_item(kind, item_id)


def _named(saved: Any, name: str, taken: Iterable[str]) -> Any:
    return saved.model_copy(update={"name": unused_name(name, taken)})
