"""Puts the checks of a replay into words: which parts of the report came out the same, and which were not checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from camboard.report.blocks import Block, Section, Table, Text, warning
from camboard.report.formats.contents import Outcome
from camboard.report.formats.replay_checks import Check, Rerun
from camboard.report.formats.study_file import StudyFile
from camboard.util.display import ShowsItself, dataframe
from camboard.util.text import counted, listed

if TYPE_CHECKING:
    import pandas as pd

_NO_STUDY = (
    "A part about a folder or a script, or one from an older camboard, does not carry what is needed to run it again."
)
_MOST_LISTED = 50


@dataclass(frozen=True, repr=False)
class Replay(ShowsItself):
    """What came of running all the studies in a study.json again, as `camboard.replay` returns it."""

    stored: StudyFile
    reruns: list[Rerun]
    not_run: dict[str, str]  # by a study's id, why it could not be run, or not with all its models
    numbers: Sequence[str] = ()  # what to call each of the report's parts, if not by its place there

    def __repr__(self) -> str:
        return "\n  ".join([f"<Replay: {self.summary}>", *self.differences[:3]])

    @property
    def outcome(self) -> Outcome:
        """What came of the first study that was run. A command's study.json has only one."""
        return self.reruns[0].outcome

    @property
    def checks(self) -> list[Check]:
        """Every check. If there is a report, each says which of its parts it is about."""
        return [
            replace(check, what=f"{parts}: {check.what}") if (parts := self._parts_of(rerun.stored.id)) else check
            for rerun in self.reruns
            for check in rerun.checks
        ]

    @property
    def differences(self) -> list[str]:
        """A sentence for each thing that differs in what the runs were made from, with its parts if not all."""
        found = []
        for sentence in dict.fromkeys(sentence for rerun in self.reruns for sentence in rerun.differences):
            studies = [rerun.stored.id for rerun in self.reruns if sentence in rerun.differences]
            parts = self._parts_of(*studies) if len(studies) < len(self.reruns) else ""
            found.append(f"In {parts}: {sentence}" if parts else sentence)
        return found

    @property
    def unchecked(self) -> dict[str, str]:
        """Each part of the report that was not checked, or not wholly, with the reason."""
        found, known = {}, {study.id for study in self.stored.studies}
        for number, section in self._numbered:
            reasons = [self.not_run[study] for study in section.studies if study in self.not_run]
            has_results = section.findings or not all(isinstance(block, Text) for block in section.blocks)
            if reasons or (has_results and not known.intersection(section.studies)):
                found[f"part {number}, “{section.title}”"] = next(iter(reasons), _NO_STUDY)
        return found | {
            f"study {id_}" if known - {id_} else "the study": why
            for id_, why in self.not_run.items()
            if not self._parts_of(id_)
        }

    @property
    def matches(self) -> bool:
        """Whether every study was run and passed every check. `differences` alone do not make a replay fail."""
        return not self.not_run and all(check.matches for check in self.checks)

    @property
    def summary(self) -> str:
        """How many checks passed, and which parts had none."""
        checks = self.checks
        said = f"{sum(check.matches for check in checks)} of {counted(len(checks), 'check')} came out the same."
        is_partial = any(rerun.stored.id in self.not_run for rerun in self.reruns)
        return f"{said} Not {'fully ' * is_partial}checked: {'; '.join(self.unchecked)}." if self.unchecked else said

    def as_json(self) -> dict[str, Any]:
        """The content of replay.json."""
        found = {"format": 1, "matches": self.matches, "checks": [vars(check) for check in self.checks]}
        return found | {"differences": self.differences, "unchecked": self.unchecked}

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each check."""
        return dataframe([vars(check) for check in self.checks])

    @property
    def _numbered(self) -> list[tuple[str, Section]]:
        sections = self.stored.report.sections
        return [(self.numbers[at] if self.numbers else str(at + 1), one) for at, one in enumerate(sections)]

    def _parts_of(self, *studies: str) -> str:
        """Which parts of the report show these studies, as in "part 2". It is empty if none does."""
        numbers = [number for number, section in self._numbered if {*studies} & {*section.studies}]
        return f"{'parts' if numbers[1:] else 'part'} {listed(numbers, 9)}" if numbers else ""


def replay_section(replay: Replay) -> Section:
    """The report's section on a replay: what matched, what differs, and what was not checked."""
    blocks: list[Block] = [warning(f"Left unchecked in {part}: {why}") for part, why in replay.unchecked.items()]
    if differing := [[check.what, check.detail] for check in replay.checks if not check.matches]:
        blocks.append(Table.model_validate({"columns": ["What differs", "How"], "rows": differing[:_MOST_LISTED]}))
    return Section(
        title="The replay", summary=replay.summary, findings=[replay.summary, *replay.differences], blocks=blocks
    )
