"""Checks one study that was run again against what it stored, and looks for the reason if it differs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from camboard.data.images import Photo
from camboard.explain.provenance import ModelRecord
from camboard.explain.result import Result
from camboard.report.formats.contents import Outcome, contents_of
from camboard.report.formats.study_file import StoredStudy
from camboard.util.arrays import relative_gap
from camboard.util.text import listed

TOLERANCE = 1e-3  # of a map's peak: above rounding on other hardware, below one step of colour


@dataclass(frozen=True)
class Check:
    """Whether one stored thing, such as a map or a diagnosis's findings, came out the same again."""

    what: str
    matches: bool
    detail: str


@dataclass(frozen=True)
class Rerun:
    """One of a file's studies, what came of running it again, and how the two compare."""

    stored: StoredStudy
    outcome: Outcome
    checks: list[Check]
    differences: list[str]  # between what the two runs were made from


def compared(stored: StoredStudy, outcome: Outcome) -> Rerun:
    """Checks what came of running a study again against what it stored."""
    now = contents_of(outcome)
    assert now.study
    checks = _check_maps(stored, now.result) if now.result else []
    if stored.diagnosis and now.diagnosis:
        checks.append(_same("causes and warnings", stored.diagnosis.findings, now.diagnosis.findings))
    if stored.endorsed is not None and now.endorsed is not None:
        checks.append(_same("maps that pass every check", stored.endorsed, now.endorsed))
    return Rerun(stored, outcome, checks, _differences(stored, now.study.photos, now.records))


def _same(what: str, stored: Sequence[str], fresh: Sequence[str]) -> Check:
    then, now = ("; ".join(found) or "none" for found in (stored, fresh))
    return Check(what, then == now, now if then == now else f"were {then}, and are {now}")


def _check_maps(stored: StoredStudy, result: Result) -> list[Check]:
    """A check for each stored map, which compares it with the result's, and a failed one for each map not stored."""
    images = result.images
    cells = {(cell.image, cell.model, cell.layer, cell.method, cell.class_slot): cell for cell in result.cells}
    checks = []
    for entry in stored.maps:
        target = f"target {entry.class_slot + 1}" if entry.class_index is None else f"class {entry.class_index}"
        what = f"{entry.model} · {entry.layer} · {entry.method} · {target}"
        what = f"{images[entry.image]} · {what}" if len(images) > 1 else what
        cell = cells.pop((images[entry.image], entry.model, entry.layer, entry.method, entry.class_slot), None)
        if cell is None:
            why = "the model failed" if entry.model in result.failures else "no such layer now"
            checks.append(Check(what, False, why))
        elif cell.class_index != entry.class_index:
            leader = result.cells[0]
            follows = not stored.question.asked and cell.model != leader.model and cell.class_index is not None
            why = f", and by default that follows {leader.model}" if follows else ""
            checks.append(Check(what, False, f"the class is now {cell.class_index} ({cell.label}){why}"))
        elif cell.map.shape != entry.shape:
            checks.append(Check(what, False, f"the map is now {cell.map.shape[0]}×{cell.map.shape[1]}"))
        else:
            gap = relative_gap(entry.map, cell.map[:: entry.step, :: entry.step])
            checks.append(Check(what, gap <= TOLERANCE, f"off by {gap:.2g} of the peak" if gap else "identical"))
    return checks + [Check(cell.title, False, "the study holds no map to compare") for cell in cells.values()]


def _differences(stored: StoredStudy, photos: Sequence[Photo], records: Sequence[ModelRecord]) -> list[str]:
    """A sentence for each thing that differs from the stored run and could explain another result.

    These are the images, and each model's weights, preprocessing, library versions and device.
    """
    changed = [photo.name for photo, entry in zip(photos, stored.images, strict=True) if photo.digest != entry.sha256]
    then = {record.name: record for record in stored.records}
    found = [
        f"{now.name}: {what}"
        for now in records
        if now.name in then
        for what in _changes(then[now.name], now, not changed)
    ]
    return [f"The image differs: {listed(changed)}.", *found] if changed else found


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
