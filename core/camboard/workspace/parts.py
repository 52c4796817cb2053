"""The report in a workspace: its parts, their order, and the texts that its author wrote."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from camboard.report.blocks import Report, Section, Text
from camboard.report.formats.bundle import Bundle, read_bundle
from camboard.report.formats.parts import DATA_FILES, Part, parts_of
from camboard.workspace.state import SavedPart
from camboard.workspace.store import Workspace, new_id

_MOST_READ = 64  # parts that stay in memory, for all visitors together


def add_part(workspace: Workspace, part: Part, title: str = "", notes: str = "") -> tuple[int, bool]:
    """Adds a part at the end. Gives its number, and whether it is new: the very same part is not added twice."""
    part_id = new_id(part.section.model_dump_json(), title, notes)
    return _add(workspace, replace(part, section=part.section.model_copy(update={"id": part_id})), title, notes)


def add_bundle(workspace: Workspace, bundle: Bundle) -> tuple[int, int]:
    """Adds an opened study's parts after the visitor's own. Gives how many are new, and how many were here already.

    Those that were here stay as the visitor has edited them, and the study's texts fill only what is empty.
    """
    parts, theirs = parts_of(bundle), bundle.content.report
    own_notes = workspace.state.texts.get("notes")
    if theirs.notes and own_notes and theirs.notes != own_notes:
        notes = Section(
            id=new_id(theirs.notes), title=f"Notes from “{theirs.title or 'a study'}”", blocks=[Text(text=theirs.notes)]
        )
        parts.insert(0, Part.of(notes))
    is_empty = not any(workspace.state.texts.values()) and not workspace.state.parts
    new = sum(_add(workspace, part, part.section.title, part.section.notes)[1] for part in parts)
    with workspace.editing() as state:
        # A name, a date and a summary are about one whole report, and would be false of a mixed one.
        for key in ("title", "notes", "author", "date", "summary") if is_empty else ("title", "notes"):
            state.texts[key] = state.texts.get(key) or getattr(theirs, key)
    return new, len(parts) - new


def edit_part(workspace: Workspace, part_id: str, **changes: Any) -> None:
    """Changes a part's `title`, `notes` or whether it is `removed`. Nothing happens if it is gone."""
    with workspace.editing() as state:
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
        state.texts[key] = text


def read_part(workspace: Workspace, saved: SavedPart) -> Part:
    """A part under its present title and notes. Raises InputError if its files are damaged."""
    part = _stored_part(workspace.item("parts", saved.id))
    return replace(part, section=part.section.model_copy(update={"title": saved.title, "notes": saved.notes}))


def report_of(workspace: Workspace, parts: list[Part]) -> Report:
    """The report with the workspace's texts and these parts."""
    return Report(**workspace.state.texts, sections=[part.section for part in parts])


def _add(workspace: Workspace, part: Part, title: str, notes: str) -> tuple[int, bool]:
    part_id = part.section.id
    if not workspace.item("parts", part_id).exists():
        workspace.write_item("parts", part_id, part.files())
    with workspace.editing() as state:
        known = next((saved for saved in state.parts if saved.id == part_id), None)
        if known is None:
            state.parts.append(SavedPart(id=part_id, title=title or part.section.title, notes=notes))
        else:
            state.parts[state.parts.index(known)] = known.model_copy(update={"removed": False})
        shown = [saved.id for saved in state.parts if not saved.removed]
    return shown.index(part_id) + 1, known is None or known.removed


@functools.lru_cache(_MOST_READ)
def _stored_part(folder: Path) -> Part:
    bundle = read_bundle(folder)

    def data() -> dict[str, bytes]:
        return {name: (folder / name).read_bytes() for name in DATA_FILES if (folder / name).exists()}

    return Part(bundle.content.report.sections[0], lambda: bundle, data)
