"""The report in a workspace: its parts, their order, and the texts that its author wrote."""

import functools
import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from camboard.report.blocks import Report, Section
from camboard.report.formats.bundle import Bundle, read_bundle
from camboard.report.formats.parts import DATA_FILES, Part, parts_of
from camboard.report.sections.stability import as_old, is_old
from camboard.util.files import differs_from
from camboard.workspace.state import SavedPart, State
from camboard.workspace.store import Workspace, new_id

_MOST_EARLIER = 2000
_MOST_READ = 64  # parts that stay in memory, for all visitors together


def add_part(workspace: Workspace, part: Part, title: str = "", notes: str = "") -> tuple[int, bool]:
    """Adds a part at the end. Gives its number, and whether it is new: the very same part is not added twice."""
    part_id = new_id(part.section.model_dump_json(), title, notes)
    return _add(workspace, replace(part, section=part.section.model_copy(update={"id": part_id})), title, notes)


@dataclass
class Added:
    """What opening a study did to the report. The first three count parts, and the others texts."""

    new: int = 0
    known: int = 0
    left: int = 0  # that came with an earlier study, and that this revision does not have
    replaced: int = 0  # by a revision, since the visitor had not edited them
    joined: int = 0  # with a revision, since both had
    is_earlier: bool = False  # the study was opened before, and a text of the report has been revised since


def add_bundle(workspace: Workspace, bundle: Bundle) -> Added:
    """Adds an opened study's parts after the visitor's own, and takes in the revised texts of those that are here."""
    parts, theirs, before = parts_of(bundle), bundle.content.report, workspace.state
    added = Added(known=len({part.section.id for part in parts} & {part.id for part in before.parts}))
    is_empty, here = not any(before.texts.values()) and not before.parts, {part.id for part in before.parts}
    ids = [part.section.id for part in parts]
    # In a report with other parts, the study's summary and notes become parts, which its revisions find again.
    homes: dict[Any, str | None] = {
        key: next((one for part in ids if (one := new_id(key, part)) in here), None) for key in ("notes", "summary")
    }
    others = [part for part in before.parts if part.id not in (*ids, *homes.values()) and not part.removed]
    added.left = sum(part.is_received for part in others) if added.known else 0
    # A name, a date and a summary are about one whole report, and would be false of one with the visitor's own parts.
    is_whole = is_empty or (added.known and added.left == len(others))
    # The visitor's own study may come back from several readers, none of whom has seen another's comments.
    is_own = any(part.id in ids and not part.is_received for part in before.parts)
    needs_a_part = {
        "notes": not added.known and before.texts.get("notes"),
        "summary": not is_whole and new_id("", "summary", theirs.summary) not in before.earlier,
    }
    for kind, text in ((kind, getattr(theirs, kind)) for kind in homes):
        if homes[kind] or (needs_a_part[kind] and text and text != before.texts.get(kind)):
            homes[kind] = home = homes[kind] or new_id(kind, next(iter(ids), text))
            parts.insert(
                0, Part.of(Section(id=home, title=f"{kind.title()} from “{theirs.title or 'a study'}”", notes=text))
            )
    for part in (part for part in parts if part.section.id not in here):  # One that was removed stays so.
        added.new += _add(workspace, part, part.section.title, part.section.notes, is_received=True)[1]
    all_texts = [(part.section.id, part.section.title, part.section.notes) for part in parts]
    revision = new_id(all_texts, theirs.title, theirs.notes, theirs.summary)
    with workspace.editing() as state:
        is_revision = revision not in state.received
        state.received.extend({revision}.difference(state.received))

        def merged(owner: str, key: str, own: str, text: str, first: str = "") -> str:
            """The text to keep. `first` is the one that the part was stored with."""
            was_received = (owner and text == first) or new_id(owner, key, text) in (*state.received, *state.earlier)
            is_unedited = own == first or (not is_own and new_id(owner, key, own) in state.received)
            state.received.extend({new_id(owner, key, text)}.difference(state.received))
            is_note = key in ("notes", "summary")
            if was_received and is_unedited and own and text != own and not is_own:
                # A revision may go back to an earlier wording, as when it withdraws a claim.
                was_received = not is_revision
                added.is_earlier |= was_received
            if was_received or text == own or (is_note and not is_unedited and text in own):
                return own
            _note_as_earlier(state, owner, key, own)
            if is_unedited or (is_note and own in text):
                added.replaced += bool(added.known)
                return text
            added.joined += is_note
            new_lines = [line for line in text.splitlines() if line not in own.splitlines()]
            return "\n".join([own, "", *new_lines]).rstrip() if is_note else own

        for part in parts:
            at = [saved.id for saved in state.parts].index(part.section.id)
            saved, first = state.parts[at], _stored_part(workspace.item("parts", part.section.id)).section
            texts = {
                key: merged(saved.id, key, *(getattr(one, key) for one in (saved, part.section, first)))
                for key in ("title", "notes")
            }
            state.parts[at] = saved.model_copy(update=texts | {"is_old": saved.is_old or is_old(part.section)})
        for key in ("title", "notes", "author", "date", "summary") if is_whole else ("title", "notes"):
            if (added.known or not state.texts.get(key)) and not homes.get(key):
                state.texts[key] = merged("", key, state.texts.get(key, ""), getattr(theirs, key))
    return added


def edit_part(workspace: Workspace, part_id: str, **changes: Any) -> None:
    """Changes a part's `title`, `notes` or whether it is `removed`. Nothing happens if it is gone."""
    with workspace.editing() as state:
        for part, key in itertools.product(state.parts, changes.keys() & {"title", "notes"}):
            if part.id == part_id:
                _note_as_earlier(state, part_id, key, getattr(part, key))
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
        _note_as_earlier(state, "", key, state.texts.get(key, ""))
        state.texts[key] = text


def read_part(workspace: Workspace, saved: SavedPart) -> Part:
    """A part under its present title and notes. Raises InputError if its files are damaged."""
    part = _stored_part(workspace.item("parts", saved.id))
    section = part.section.model_copy(update={"title": saved.title, "notes": saved.notes})
    has_changed = saved.is_old or differs_from(saved.made_from)
    return replace(part, section=as_old(section, ["the model's file"] if has_changed else []))


def report_of(workspace: Workspace, parts: list[Part]) -> Report:
    """The report with the workspace's texts and these parts."""
    return Report(**workspace.state.texts, sections=[part.section for part in parts])


def _note_as_earlier(state: State, owner: str, key: str, text: str) -> None:
    """Remembers a text that is being replaced, so that a study which was sent with it does not bring it back."""
    if text:
        state.earlier[:] = [*state.earlier[-_MOST_EARLIER:], new_id(owner, key, text)]


def _add(workspace: Workspace, part: Part, title: str, notes: str, is_received: bool = False) -> tuple[int, bool]:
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
            state.parts[state.parts.index(known)] = known.model_copy(update={"removed": False})
        shown = [saved.id for saved in state.parts if not saved.removed]
    return shown.index(part_id) + 1, known is None or known.removed


@functools.lru_cache(_MOST_READ)
def _stored_part(folder: Path) -> Part:
    bundle = read_bundle(folder)

    def data() -> dict[str, bytes]:
        return {name: (folder / name).read_bytes() for name in DATA_FILES if (folder / name).exists()}

    return Part(bundle.content.report.sections[0], lambda: bundle, data)
