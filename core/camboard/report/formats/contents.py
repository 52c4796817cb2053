"""What the files keep of each kind of outcome. This is the only place among the formats that tells the kinds apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from camboard.evidence.assessment import Evidence
from camboard.explain.provenance import ModelRecord
from camboard.explain.result import Result
from camboard.explain.study import Study
from camboard.report.blocks import Section
from camboard.report.formats.data_files import Files, evidence_json, json_bytes, table_csv
from camboard.report.formats.diagnosis_file import DIAGNOSIS_NAME
from camboard.report.formats.study_file import DiagnosisEntry, StudyTask
from camboard.report.sections.channels import channels_section, with_channels
from camboard.report.sections.comparison import comparison_section
from camboard.report.sections.evidence import evidence_section, evidence_table
from camboard.report.sections.stability import diagnosis_section
from camboard.report.sections.verdict import script_section
from camboard.report.style import Style
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.script.diagnosis import ScriptDiagnosis
from camboard.util.text import listed

Outcome = Result | Evidence | Diagnosis  # what comes of a study
Savable = Outcome | ScriptDiagnosis


@dataclass(frozen=True)
class Contents:
    """All that is written of one outcome. What its kind does not have is left empty."""

    subject: str  # for the report's title
    sections: Callable[[Style], list[Section]]  # of the report that a command writes
    own_files: Callable[[], Files] = dict  # besides the report, the study and the files of `result`
    result: Result | None = None
    # The rest goes into study.json, where `StoredStudy` explains it.
    study: Study | None = None
    task: StudyTask = "compare"
    records: Sequence[ModelRecord] = ()
    input_channels: int = 3
    endorsed: list[str] | None = None
    diagnosis: DiagnosisEntry | None = None


def contents_of(outcome: Savable) -> Contents:
    """What to write of this outcome."""
    match outcome:
        case Result():
            channels = max(len(run.input.tensor) for run in outcome.model_runs)
            maps = Contents(listed(outcome.images, 3), lambda style: _map_sections(outcome, style), result=outcome)
            return replace(maps, study=outcome.study, records=outcome.records, input_channels=channels)
        case Evidence():
            return replace(
                contents_of(outcome.result),
                sections=lambda style: _map_sections(outcome.result, style, evidence_section(outcome, style)),
                own_files=lambda: {
                    "evidence.json": evidence_json(outcome),
                    "evidence.csv": table_csv(evidence_table(outcome)),
                },
                task="evidence",
                endorsed=sorted(found.cell.title for found in outcome.ranked if not found.flags),
            )
        case Diagnosis():
            findings = [f"{one.kind}: {', '.join(one.where)}" for one in outcome.causes + outcome.warnings]
            return Contents(
                outcome.name,
                lambda style: [diagnosis_section(outcome, style)],
                lambda: {DIAGNOSIS_NAME: json_bytes(outcome.as_json())},
                study=outcome.study,
                task="diagnose",
                records=[outcome.record],
                input_channels=outcome.input_channels,
                diagnosis=DiagnosisEntry(runs=len(outcome.variance.runs), findings=findings),
            )
    return Contents(
        outcome.name, lambda _: [script_section(outcome)], lambda: {DIAGNOSIS_NAME: json_bytes(outcome.as_json())}
    )


def _map_sections(result: Result, style: Style, *tested: Section) -> list[Section]:
    layered = with_channels(result)
    channels = [channels_section(layered, layered.cell())] if layered.cells else []
    return [comparison_section(result, style), *tested, *channels]
