"""Takes a colleague's study into a workspace's report: its new parts, and its revised texts for those that are here."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from camboard.report.blocks import Section
from camboard.report.formats.bundle import Bundle
from camboard.report.formats.parts import Part, parts_of
from camboard.report.sections.stability import is_old
from camboard.workspace.parts import note_as_earlier, store_part, stored_part
from camboard.workspace.state import State
from camboard.workspace.store import Workspace, new_id

_NOTES = ("notes", "summary")  # the texts of which both versions are kept; of a title, one must go


@dataclass
class Added:
    """What opening a study did to the report. The first three count parts, and the others texts."""

    new: int = 0
    known: int = 0
    left: int = 0  # that came with an earlier study, and that this revision does not have
    replaced: int = 0  # by a revision, since the visitor had not edited them
    joined: int = 0  # with a revision, since both had


def add_bundle(workspace: Workspace, bundle: Bundle) -> Added:
    """Adds an opened study's parts after the visitor's own, and takes in the revised texts of those that are here."""
    parts, theirs, before = parts_of(bundle), bundle.content.report, workspace.state
    ids, here = [part.section.id for part in parts], {part.id for part in before.parts}
    # A study that a command or Python saved has no parts, and is known by its questions and maps.
    known_by = ids or [new_id("study", study.id) for study in bundle.content.studies]
    added = Added(known=len((here if ids else set(before.received)).intersection(known_by)))
    # In a report with other parts, the study's summary and notes become parts, which its revisions find again.
    homes = {key: next((one for part in known_by if (one := new_id(key, part)) in here), None) for key in _NOTES}
    others = [part for part in before.parts if part.id not in (*ids, *homes.values()) and not part.removed]
    added.left = sum(part.is_received for part in others) if added.known else 0
    # A name, a date and a summary are about one whole report, and would be false of one with the visitor's own parts.
    is_empty = not any(before.texts.values()) and not before.parts
    is_whole = is_empty or bool(added.known and added.left == len(others))
    needs_a_part = {
        "notes": not added.known and before.texts.get("notes"),
        "summary": not is_whole and new_id("", "summary", theirs.summary) not in before.earlier,
    }
    own_texts: dict[Any, str] = before.texts
    for key, text in ((key, getattr(theirs, key)) for key in _NOTES):
        if homes[key] or (needs_a_part[key] and text and text != own_texts.get(key)):
            homes[key] = home = homes[key] or new_id(key, next(iter(known_by), text))
            title = f"{key.title()} from “{theirs.title or 'a study'}”"
            parts.insert(0, Part.of(Section(id=home, title=title, notes=text)))
    for part in (part for part in parts if part.section.id not in here):  # One that was removed stays so.
        added.new += store_part(workspace, part, part.section.title, part.section.notes, is_received=True)[1]
    is_own = any(part.id in ids and not part.is_received for part in before.parts)
    keys = ("title", "notes", "author", "date", "summary") if is_whole else ("title", "notes")
    with workspace.editing() as state:
        merger = _Merger(state, added, is_own, theirs.writer)
        state.received.extend(set(known_by).difference(state.received) if not ids else ())
        for part in parts:
            merger.merge_part(part.section, stored_part(workspace.item("parts", part.section.id)).section)
        for key in (key for key in keys if not homes.get(key)):
            merger.merge_report_text(key, getattr(theirs, key))
    return added


@dataclass
class _Merger:
    """Decides for each text whether the visitor's stays, the study's replaces it, or both are kept."""

    state: State
    added: Added
    # The visitor's own study may come back from several readers, none of whom has seen another's comments.
    is_own: bool
    writer: str  # of the study. Only a writer's own text is replaced by their revision.

    def merge_part(self, theirs: Section, first: Section) -> None:
        """Takes in a part's title and notes. `first` is the part as it was stored."""
        at = [saved.id for saved in self.state.parts].index(theirs.id)
        saved = self.state.parts[at]
        texts = {
            key: self._merged(saved.id, key, *(getattr(one, key) for one in (saved, theirs, first)))
            for key in ("title", "notes")
        }
        self.state.parts[at] = saved.model_copy(update=texts | {"is_old": saved.is_old or is_old(theirs)})

    def merge_report_text(self, key: Any, text: str) -> None:
        """Takes in one of the report's own texts. A study that is new here fills only an empty one."""
        if self.added.known or not self.state.texts.get(key):
            self.state.texts[key] = self._merged("", key, self.state.texts.get(key, ""), text)

    def _merged(self, owner: str, key: str, own: str, text: str, first: str = "") -> str:
        """The text to keep. `owner` is a part's id, and `first` the text that this part was stored with."""
        state, added, is_note = self.state, self.added, key in _NOTES
        was_received = (owner and text == first) or new_id(owner, key, text) in (*state.received, *state.earlier)
        signed = [new_id(owner, key, one, self.writer) for one in (own, text)]
        is_unedited = own == first if self.is_own or not (own and is_note) else False
        is_unedited |= not self.is_own and (signed[0] if is_note else new_id(owner, key, own)) in state.received
        state.received.extend({new_id(owner, key, text), signed[1]}.difference(state.received))
        # Nothing tells which revision is the later, and one may go back to an earlier wording. So a text that the
        # visitor has not edited follows the study that was opened last.
        was_received = was_received and not (is_unedited and own and not self.is_own)
        if was_received or text == own or (is_note and not is_unedited and text in own):
            return own
        note_as_earlier(state, owner, key, own)
        if is_unedited or (is_note and own in text):
            added.replaced += bool(added.known)
            return text
        added.joined += is_note
        # Only the opening that both share is left out. Further on, a line such as "ok" may repeat with another meaning.
        lines = text.splitlines()
        shared = sum(1 for _ in takewhile(bool, map(str.__eq__, lines, own.splitlines())))
        return "\n".join([own, "", *lines[shared:]]).rstrip() if is_note else own
