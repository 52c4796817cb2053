"""Finished diagnoses and evidence in a workspace. Both take too long to be made again unasked."""

import functools
from collections.abc import Sequence
from pathlib import Path

from camboard.errors import InputError
from camboard.evidence.assessment import Evidence
from camboard.evidence.preconditions import is_by_log_odds
from camboard.evidence.verdict import CellEvidence
from camboard.explain.result import Result
from camboard.explain.study import Study
from camboard.models.recipe import Recipe
from camboard.report.blocks import Report
from camboard.report.formats.bundle import Bundle, bundle_of, read_bundle
from camboard.report.formats.diagnosis_file import DIAGNOSIS_NAME, parse_diagnosis
from camboard.report.formats.replay_checks import TOLERANCE
from camboard.report.style import Style
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.stability.script.diagnosis import ScriptDiagnosis
from camboard.util.arrays import Array, relative_gap
from camboard.util.files import read_bytes
from camboard.util.packing import packed, unpacked
from camboard.util.versioned import MAX_BYTES
from camboard.workspace.items import list_item
from camboard.workspace.state import DiagnosisRequest, SavedDiagnosis
from camboard.workspace.store import Workspace, new_id


def keep_diagnosis(workspace: Workspace, request: DiagnosisRequest, found: Sequence[Diagnosis]) -> None:
    """Keeps a diagnosis, with its twin's if it has one."""
    files = bundle_of(found, Style(), Report()).files() | packed(list(found), [one.study for one in found])
    workspace.write_item("diagnoses", request.id, files)
    name = f"{found[0].name} on {found[0].study.photo.name}"
    with workspace.editing() as state:
        list_item(state, "diagnoses", request.id, SavedDiagnosis(name=name, view=request.view, example=request.example))


def keep_opened_diagnosis(workspace: Workspace, data: bytes, file_name: str) -> str:
    """Keeps an uploaded diagnosis.json, and gives its id. Raises InputError if it cannot be read."""
    diagnosis, diagnosis_id = parse_diagnosis(data, file_name), new_id(data)
    if diagnosis_id not in workspace.state.diagnoses:
        workspace.write_item("diagnoses", diagnosis_id, {DIAGNOSIS_NAME: data})
        with workspace.editing() as state:
            list_item(state, "diagnoses", diagnosis_id, SavedDiagnosis(name=diagnosis.name, opened=True))
    return diagnosis_id


def read_opened_diagnosis(workspace: Workspace, diagnosis_id: str) -> ScriptDiagnosis:
    """What `keep_opened_diagnosis` was given."""
    return parse_diagnosis(read_bytes(workspace.item("diagnoses", diagnosis_id) / DIAGNOSIS_NAME, MAX_BYTES))


def read_diagnosis(workspace: Workspace, diagnosis_id: str) -> tuple[list[Diagnosis], Bundle]:
    """What `keep_diagnosis` was given, and its studies as a report stores them. Its recipes cannot be built."""
    return _stored_diagnosis(workspace.item("diagnoses", diagnosis_id))


@functools.lru_cache(4)
def _stored_diagnosis(folder: Path) -> tuple[list[Diagnosis], Bundle]:
    bundle = read_bundle(folder)
    studies = [
        Study(bundle.photos(stored), (Recipe(stored.models[0].name, None),), stored.question)
        for stored in bundle.content.studies
    ]
    return unpacked(list[Diagnosis], folder, studies), bundle


def evidence_id(result: Result) -> str:
    """The id of the evidence for this result. It covers the weights, the inputs and what each map is of."""
    records = [(record.weights, record.input, record.preprocessing) for record in result.records]
    cells = [(cell.title, cell.target.key) for cell in result.cells]
    # What was measured in probabilities, or of an untrained model, must not be judged as if it were not.
    rules = ["log-odds"] * any(map(is_by_log_odds, result.cells))
    rules += ["untrained"] * any(bool(run.untrained_head) for run in result.model_runs)
    return new_id(result.study.photo.key, result.study.question.seed, records, cells, *rules)


def keep_evidence(workspace: Workspace, evidence: Evidence) -> None:
    """Keeps the measurements, with the maps that they were made of."""
    cells, item_id = evidence.result.cells, evidence_id(evidence.result)
    files = packed((evidence.ranked, evidence.untested, [cell.map for cell in cells]), cells)
    workspace.delete_item("evidence", item_id)
    workspace.write_item("evidence", item_id, files)


def read_evidence(workspace: Workspace, result: Result) -> Evidence | None:
    """The evidence that was kept for this result. It is None if there is none, or if edited code gives other maps."""
    kind = tuple[list[CellEvidence], dict[str, str], list[Array]]
    try:
        ranked, untested, maps = unpacked(kind, workspace.item("evidence", evidence_id(result)), result.cells)
    except InputError:
        return None
    same = all(relative_gap(then, cell.map) <= TOLERANCE for then, cell in zip(maps, result.cells, strict=True))
    return Evidence(result, ranked, untested) if same else None
