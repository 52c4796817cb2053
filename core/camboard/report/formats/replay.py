"""Checks a study that was run again against what it stored, and says what came out differently and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from camboard.data import images
from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.evidence.assessment import Evidence
from camboard.explain.provenance import ModelRecord
from camboard.explain.result import Result
from camboard.explain.study import Study
from camboard.models.loading.entries import matched_recipes
from camboard.models.recipe import Recipe
from camboard.report.formats.exports import diagnosis_entry
from camboard.report.formats.study_file import STUDY_NAME, DiagnosisEntry, StudyFile, parse_study
from camboard.report.formats.study_image import read_image
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.util.arrays import relative_gap
from camboard.util.files import read_bytes
from camboard.util.text import listed
from camboard.util.versioned import MAX_BYTES

TOLERANCE = 1e-3  # of a map's peak: above rounding on other hardware, below one step of colour


@dataclass(frozen=True)
class Check:
    """Whether one stored thing, a map or a diagnosis's findings, came out the same again."""

    what: str
    matches: bool
    detail: str


@dataclass(frozen=True)
class Replay:
    """A stored study, what came of running it again, and how the two compare."""

    stored: StudyFile
    outcome: Result | Evidence | Diagnosis
    checks: list[Check]
    differences: list[str]  # between what the two runs were made from

    @property
    def matches(self) -> bool:
        """Whether every check passed. `differences` alone do not make a replay fail."""
        return all(check.matches for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        """The content of replay.json."""
        checks = [vars(check) for check in self.checks]
        return {"format": 1, "matches": self.matches, "checks": checks, "differences": self.differences}


def read_study(path: Path, offered: Sequence[Recipe], device: str) -> tuple[StudyFile, Study]:
    """Reads a study.json, or the folder that contains one. Gives the file's content, and the study to run again.

    A model that is a local file must be among those `offered` by the user, since a study never runs a file by itself.
    """
    path = path / STUDY_NAME if path.is_dir() else path
    stored = parse_study(read_bytes(path, MAX_BYTES), path.name)

    def read_beside(name: str) -> bytes:
        if (file := path.with_name(name)).is_symlink() or not file.is_file():
            raise InputError(f"The study's image, {name}, must lie beside {path.name}.")
        return read_bytes(file, images.MAX_BYTES)

    photo = read_image(stored.image, read_beside)
    recipes, missing = matched_recipes(stored.models, offered, device, by_position=True)
    if missing:
        names = listed(entry.spec or entry.name for entry in missing)
        raise InputError(
            f"This study uses {names}. A study never runs a file by itself: if you trust it, pass it with -m."
        )
    return stored, Study(photo, tuple(recipes), stored.question)


def check_findings(stored: DiagnosisEntry, diagnosis: Diagnosis) -> Check:
    """Compares a new diagnosis's causes and warnings with the stored ones."""
    then, now = ("; ".join(entry.findings) or "none" for entry in (stored, diagnosis_entry(diagnosis)))
    return Check("causes and warnings", then == now, now if then == now else f"were {then}, and are {now}")


def check_maps(stored: StudyFile, result: Result) -> list[Check]:
    """A check for each stored map, which compares it with the result's, and a failed one for each map not stored."""
    cells = {(cell.model, cell.layer, cell.method, cell.class_slot): cell for cell in result.cells}
    checks = []
    for entry in stored.maps:
        target = f"target {entry.class_slot + 1}" if entry.class_index is None else f"class {entry.class_index}"
        what = f"{entry.model} · {entry.layer} · {entry.method} · {target}"
        cell = cells.pop((entry.model, entry.layer, entry.method, entry.class_slot), None)
        if cell is None:
            why = "the model failed" if entry.model in result.failures else "no such layer now"
            checks.append(Check(what, False, why))
        elif cell.class_index != entry.class_index:
            checks.append(Check(what, False, f"the class is now {cell.class_index} ({cell.label})"))
        elif cell.map.shape != entry.shape:
            checks.append(Check(what, False, f"the map is now {cell.map.shape[0]}×{cell.map.shape[1]}"))
        else:
            gap = relative_gap(entry.map, cell.map[:: entry.step, :: entry.step])
            checks.append(Check(what, gap <= TOLERANCE, f"off by {gap:.2g} of the peak" if gap else "identical"))
    return checks + [Check(cell.title, False, "the study holds no map to compare") for cell in cells.values()]


def differences(stored: StudyFile, photo: Photo, records: Sequence[ModelRecord]) -> list[str]:
    """A sentence for each thing that differs from the stored run and could explain another result.

    These are the image, and each model's weights, preprocessing, library versions and device.
    """
    same_image = photo.digest == stored.image.sha256
    then = {record.name: record for record in stored.records}
    found = [
        f"{now.name}: {what}"
        for now in records
        if now.name in then
        for what in _changes(then[now.name], now, same_image)
    ]
    return found if same_image else ["The image differs.", *found]


def _changes(then: ModelRecord, now: ModelRecord, same_image: bool) -> Iterator[str]:
    if then.weights and now.weights and then.weights != now.weights:
        yield "the weights differ."
    if then.preprocessing != now.preprocessing:
        yield f"the preprocessing differs. It was: {then.preprocessing}. It is: {now.preprocessing}."
    elif same_image and then.input and now.input and then.input != now.input:
        yield "the preprocessing gives another input."
    changed = [
        f"{name} {old} → {now.versions.get(name)}"
        for name, old in then.versions.items()
        if now.versions.get(name) != old
    ]
    if changed:
        yield f"the versions differ ({', '.join(changed)})."
    if then.device != now.device:
        yield f"the device differs ({then.device} → {now.device})."
