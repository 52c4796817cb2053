"""The report in a workspace: its parts, their order, and the texts that its author wrote."""

import functools
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from camboard.report.blocks import Report
from camboard.report.formats.bundle import read_bundle
from camboard.report.formats.parts import DATA_FILES, Part
from camboard.report.sections.stability import as_old
from camboard.util.files import differs_from
from camboard.workspace.state import SavedPart, State
from camboard.workspace.store import Workspace, new_id

_MOST_EARLIER = 2000
_MOST_READ = 64  # parts that stay in memory, for all visitors together


def add_part(workspace: Workspace, part: Part, title: str = "", notes: str = "") -> tuple[int, bool]:
    """Adds a part at the end. Gives its number, and whether it is new: the very same part is not added twice."""
    part_id = new_id(part.section.model_dump_json(), title, notes)
    return store_part(workspace, replace(part, section=part.section.model_copy(update={"id": part_id})), title, notes)


def edit_part(workspace: Workspace, part_id: str, **changes: Any) -> None:
    """Changes a part's `title`, `notes` or whether it is `removed`. Nothing happens if it is gone."""
    with workspace.editing() as state:
        for part, key in itertools.product(state.parts, changes.keys() & {"title", "notes"}):
            if part.id == part_id:
                note_as_earlier(state, part_id, key, getattr(part, key))
        state.parts[:] = [part.model_copy(update=changes) if part.id == part_id else part for part in state.parts]


def move_part(workspace: Workspace, part_id: str, past: str) -> None:
    """Swaps a part with its neighbour `past`. Nothing happens if either is gone."""
    with workspace.editing() as state:
        places = {part.id: at for at, part in enumerate(state.parts)}
        if part_id in places and past in places:
            state.parts.insert(places[past], state.parts.pop(places[part_id]))


def delete_part(workspace: Workspace, part_id: str) -> None:
    """Deletes a part for good."""
    with workspace.editing() as state:
        state.parts[:] = [part for part in state.parts if part.id != part_id]
    workspace.delete_item("parts", part_id)


def set_text(workspace: Workspace, key: Any, text: str) -> None:
    """Sets the report's title, author, date, summary or notes."""
    with workspace.editing() as state:
        note_as_earlier(state, "", key, state.texts.get(key, ""))
        state.texts[key] = text


def read_part(workspace: Workspace, saved: SavedPart) -> Part:
    """A part under its present title and notes. Raises InputError if its files are damaged."""
    part = stored_part(workspace.item("parts", saved.id))
    section = part.section.model_copy(update={"title": saved.title, "notes": saved.notes})
    has_changed = saved.is_old or differs_from(saved.made_from)
    return replace(part, section=as_old(section, ["the model's file"] if has_changed else []))


def report_of(workspace: Workspace, parts: list[Part]) -> Report:
    """The report with the workspace's texts and these parts."""
    sections = [part.section for part in parts]
    return Report(**workspace.state.texts, sections=sections, writer=new_id("writer", workspace.folder.name))


def note_as_earlier(state: State, owner: str, key: str, text: str) -> None:
    """Remembers a text that is being replaced, so that a study which was sent with it does not bring it back."""
    if text:
        state.earlier[:] = [*state.earlier[-_MOST_EARLIER:], new_id(owner, key, text)]


def store_part(workspace: Workspace, part: Part, title: str, notes: str, is_received: bool = False) -> tuple[int, bool]:
    """As `add_part`, for a part that has its id already."""
    part_id = part.section.id
    if not workspace.item("parts", part_id).exists():
        workspace.write_item("parts", part_id, part.files())
    with workspace.editing() as state:
        known = next((saved for saved in state.parts if saved.id == part_id), None)
        if known is None:
            state.parts.append(
                SavedPart(
                    id=part_id,
                    title=title or part.section.title,
                    notes=notes,
                    made_from=dict(part.made_from),
                    is_received=is_received,
                )
            )
        else:
            state.parts[state.parts.index(known)] = known.model_copy(
                update={"removed": False, "made_from": dict(part.made_from), "is_old": False}
            )
        shown = [saved.id for saved in state.parts if not saved.removed]
    return shown.index(part_id) + 1, known is None or known.removed


@functools.lru_cache(_MOST_READ)
def stored_part(folder: Path) -> Part:
    """The part in this folder, with the title and the notes that it was stored with."""
    bundle = read_bundle(folder)

    def data() -> dict[str, bytes]:
        return {name: (folder / name).read_bytes() for name in DATA_FILES if (folder / name).exists()}

    return Part(bundle.content.report.sections[0], lambda: bundle, data)
