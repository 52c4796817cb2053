"""study.json: what was asked, and enough of what came out to check a replay. Reading one runs nothing."""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError, model_validator

from camboard.arrays import Array
from camboard.cell import Cell
from camboard.errors import InputError
from camboard.figures.blocks import Report, Value
from camboard.figures.style import Style
from camboard.files import check_size
from camboard.models.backbone import Settings
from camboard.models.recipe import Recipe
from camboard.models.spec import parse_spec
from camboard.provenance import ModelRecord
from camboard.study import MOST_MODELS, Question, Study

FORMAT = 1
MAX_BYTES = 100_000_000
STUDY_NAME = "study.json"
IMAGE_NAME = "study-image.png"


class ImageEntry(Value):
    name: str
    file: Annotated[str, Field(pattern=r"^\w[\w.-]*\.png$")] = IMAGE_NAME  # beside the study, never a path
    sha256: str  # of its pixels
    changes: tuple[str, ...] = ()


class ModelEntry(Value):
    name: str
    spec: str | None  # with a base name for its path; None for a model given in Python
    preprocess: str | None = None
    labels: tuple[str, ...] | None = None
    multi_label: bool = False

    @classmethod
    def of(cls, recipe: Recipe) -> "ModelEntry":
        settings, spec = recipe.settings, recipe.spec.name if recipe.spec else None
        return cls(
            name=recipe.name,
            spec=spec,
            preprocess=settings.preprocess,
            labels=settings.labels,
            multi_label=settings.multi_label,
        )

    @property
    def registered(self) -> bool:
        """Whether it is a library's model, the only kind that a file may ask for by itself."""
        return self.spec is not None and not parse_spec(self.spec).local


class MapEntry(Value):
    model: str
    layer: str
    method: str
    class_slot: int
    class_index: int
    shape: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]]
    values: str  # little-endian float32, in base64

    @classmethod
    def of(cls, cell: Cell) -> "MapEntry":
        names = {key: getattr(cell, key) for key in ("model", "layer", "method", "class_slot", "class_index")}
        return cls(**names, shape=cell.map.shape, values=base64.b64encode(cell.map.astype("<f4").tobytes()).decode())

    @property
    def map(self) -> Array:
        return np.frombuffer(base64.b64decode(self.values), "<f4").reshape(self.shape)

    @model_validator(mode="after")
    def _readable(self) -> "MapEntry":
        self.map  # noqa: B018  (raises ValueError if the values do not fill the shape)
        return self


class DiagnosisEntry(Value):
    runs: int
    findings: list[str]  # "kind: where"


class StudyFile(Value):
    format: Literal[1] = 1
    task: Literal["compare", "evidence", "diagnose"] = "compare"
    image: ImageEntry
    models: Annotated[list[ModelEntry], Field(min_length=1, max_length=MOST_MODELS)]
    question: Question = Question()
    style: Style = Style()
    report: Report | None = None  # as composed in the dashboard
    records: list[ModelRecord] = []
    maps: list[MapEntry] = []
    diagnosis: DiagnosisEntry | None = None

    @classmethod
    def of(cls, study: Study, **outcome: Any) -> "StudyFile":
        image = ImageEntry(name=study.photo.name, sha256=study.photo.digest, changes=study.photo.changes)
        return cls(image=image, models=list(map(ModelEntry.of, study.recipes)), question=study.question, **outcome)


def parse_versioned(data: bytes, name: str, what: str, newest: int) -> dict[str, Any]:
    check_size(name, len(data), MAX_BYTES)
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not a camboard {what}: it is not valid JSON ({error}).") from error
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is not a camboard {what}: it has no format number.")
    if version > newest:
        raise InputError(f"{name} has format {version}, newer than this camboard reads ({newest}). Upgrade camboard.")
    return dict(content)


def parse_study(data: bytes, name: str = STUDY_NAME) -> StudyFile:
    try:
        return StudyFile.model_validate(parse_versioned(data, name, "study", FORMAT))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(
            f"{name} is not a usable study: {place}: {first['msg'].removeprefix('Value error, ')}"
        ) from error


def matched_recipes(
    entries: Sequence[ModelEntry], offered: Sequence[Recipe], device: str = "auto", by_position: bool = False
) -> tuple[list[Recipe], list[ModelEntry]]:
    """The entries' recipes, and the entries that have none. Local files come only from what the user has offered.

    Offers are matched by base name, and with `by_position` the rest in order, so that a file may be renamed.
    """
    spare, matches = list(offered), {}
    for at, entry in enumerate(entries):
        same = [r for r in spare if (r.spec.name if r.spec else r.name) == (entry.spec or entry.name)]
        if same:
            matches[at] = next((recipe for recipe in same if recipe.name == entry.name), same[0])
            spare.remove(matches[at])
    recipes, missing = [], []
    for at, entry in enumerate(entries):
        if at not in matches and entry.registered:
            matches[at] = replace(Recipe.of(entry.spec), device=device)
        elif at not in matches and spare and by_position:
            matches[at] = spare.pop(0)
        if at not in matches:
            missing.append(entry)
            continue
        own = matches[at].settings
        settings = Settings(own.preprocess or entry.preprocess, own.labels or entry.labels, entry.multi_label)
        recipes.append(replace(matches[at], name=entry.name, settings=settings))
    if spare and by_position:
        raise InputError(f"The study has no place for {spare[0].name}.")
    return recipes, missing
