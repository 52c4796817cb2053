"""Checks one study that was run again against what it stored, and looks for the reason if it differs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from camboard.data.images import Photo
from camboard.explain.provenance import ModelRecord
from camboard.explain.result import Result
from camboard.explain.study import LayerName, Question, Study
from camboard.methods import METHODS
from camboard.report.formats.contents import Outcome, contents_of
from camboard.report.formats.study_file import StoredStudy
from camboard.util.arrays import relative_gap
from camboard.util.text import listed

TOLERANCE = 1e-3  # of a map's peak: above rounding on other hardware, below one step of colour
_SAME_INGREDIENTS = (
    "Weights, image, preprocessing and versions are the same, so a model's own code has changed or is random."
)
_NO_WEIGHTS = "The study has no record of a live model's weights, as it was made without the cache. They may differ."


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


def question_for(stored: StoredStudy, question: Question, models: Collection[str]) -> Question:
    """The question for only some of a study's models. It names their own layers, as the others' may suit none."""
    if not question.layers or len(models) == len(stored.models):
        return question
    own = (entry for entry in stored.maps if entry.model in models and not METHODS[entry.method].reads)
    return replace(question, layers=tuple(dict.fromkeys(str(LayerName(one.model, one.layer)) for one in own)))


def studies_of_followers(stored: StoredStudy, result: Result) -> list[Study]:
    """A study for each model that explains another class now only because the first model is missing or has changed.

    By default all explain the first model's top class. Each of these studies asks for the stored class instead.
    """
    if stored.question.asked or stored.classes_by_image:
        return []
    studies = []
    for recipe in (
        one for one in result.study.recipes if one.name in result.runs and one.name != stored.models[0].name
    ):
        then = {entry.image: entry.class_index for entry in stored.maps if entry.model == recipe.name}
        now = {result.images.index(cell.image): cell.class_index for cell in result.cells if cell.model == recipe.name}
        prediction = result.runs[recipe.name].prediction
        classes = tuple((one,) for _, one in sorted(then.items()) if one is not None and one < len(prediction.logits))
        if then != now and prediction.task == "classification" and len(classes) == len(result.images):
            question = question_for(stored, stored.question, [recipe.name])
            studies.append(Study(result.study.photos, (recipe,), question, classes))
    return studies


def compared(stored: StoredStudy, outcome: Outcome, apart: Sequence[Outcome] = ()) -> Rerun:
    """Checks what came of running a study again against what it stored. Only the models that were at hand count.

    A model that was also run `apart` is judged by that.
    """
    now = contents_of(outcome)
    assert now.study
    by_model = {recipe.name: now for recipe in now.study.recipes}
    by_model |= {one.study.recipes[0].name: one for one in map(contents_of, apart) if one.study}
    checks = [one for model, own in by_model.items() if own.result for one in _check_maps(stored, own.result, model)]
    if stored.diagnosis and now.diagnosis:
        checks.append(_same("causes and warnings", stored.diagnosis.findings, now.diagnosis.findings))
    if stored.endorsed is not None and now.endorsed is not None:
        then = [title for model in by_model for title in stored.endorsed if title.startswith(f"{model} · ")]
        fresh = [one for model, own in by_model.items() for one in own.endorsed or () if one.startswith(f"{model} · ")]
        checks.append(_same("maps that pass every check", then, fresh))
    differences = _differences(stored, now.study.photos, now.records)
    if not differences and not all(check.matches for check in checks):
        differences = [_SAME_INGREDIENTS if all(stored.weights) else _NO_WEIGHTS]
    return Rerun(stored, outcome, checks, differences)


def _same(what: str, stored: Sequence[str], fresh: Sequence[str]) -> Check:
    then, now = ("; ".join(found) or "none" for found in (stored, fresh))
    return Check(what, then == now, now if then == now else f"were {then}, and are {now}")


def _check_maps(stored: StoredStudy, result: Result, model: str) -> list[Check]:
    """A check for each of one model's stored maps against the result's, and a failed one for each map not stored."""
    images = result.images
    cells = {
        (cell.image, cell.model, cell.layer, cell.method, cell.class_slot): cell
        for cell in result.cells
        if cell.model == model
    }
    checks = []
    for entry in (entry for entry in stored.maps if entry.model == model):
        target = f"target {entry.class_slot + 1}" if entry.class_index is None else f"class {entry.class_index}"
        what = f"{entry.model} · {entry.layer} · {entry.method} · {target}"
        what = f"{images[entry.image]} · {what}" if len(images) > 1 else what
        cell = cells.pop((images[entry.image], entry.model, entry.layer, entry.method, entry.class_slot), None)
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
        yield "the weights differ from those of the model that was given for it."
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
