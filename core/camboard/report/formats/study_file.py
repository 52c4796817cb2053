"""The format of study.json: what was asked, and enough of what came out to check a replay. Reading one runs nothing."""

import base64
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError, model_validator

from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import MOST_MODELS, Question, Study
from camboard.models.loading.entries import ModelEntry
from camboard.report.blocks import Report
from camboard.report.formats.study_image import ImageEntry
from camboard.report.style import Style
from camboard.util.arrays import Array
from camboard.util.versioned import StoredValue, parse_versioned

FORMAT = 1
STUDY_NAME = "study.json"
_ROOM_FOR_MAPS = 50_000_000  # bytes of study.json, which is half of what may be read again
_BYTES_PER_VALUE = 4 * 4 / 3  # float32 in base64


class MapEntry(StoredValue):
    """One cell's raw map, stored so that a replay can be compared with it."""

    model: str
    layer: str
    method: str
    class_slot: int  # which of the study's classes it answers
    class_index: int | None
    shape: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]]
    step: Annotated[int, Field(gt=0)] = 1  # only every so many rows and columns are stored
    values: str  # little-endian float32, in base64

    @classmethod
    def of(cls, cell: Cell, step: int = 1) -> "MapEntry":
        """The entry that stores this cell's map."""
        names = {key: getattr(cell, key) for key in ("model", "layer", "method", "class_slot", "class_index")}
        values = base64.b64encode(cell.map[::step, ::step].astype("<f4").tobytes()).decode()
        return cls(**names, shape=cell.map.shape, step=step, values=values)

    @property
    def map(self) -> Array:
        """The stored values, decoded, as (height, width)."""
        return np.frombuffer(base64.b64decode(self.values), "<f4").reshape(
            [math.ceil(side / self.step) for side in self.shape]
        )

    @model_validator(mode="after")
    def _readable(self) -> "MapEntry":
        self.map  # noqa: B018  (raises ValueError if the values do not fill the shape)
        return self


def map_entries(cells: Sequence[Cell]) -> list[MapEntry]:
    """An entry for each cell. If together they would make the study too large to read, the largest are thinned out."""
    most_values = _ROOM_FOR_MAPS / _BYTES_PER_VALUE
    if sum(cell.map.size for cell in cells) <= most_values:
        return [MapEntry.of(cell) for cell in cells]
    return [MapEntry.of(cell, math.ceil(math.sqrt(cell.map.size * len(cells) / most_values))) for cell in cells]


class DiagnosisEntry(StoredValue):
    """Enough of a diagnosis to run it again and see whether it finds the same."""

    runs: int
    findings: list[str]  # "kind: where"


class StudyFile(StoredValue):
    """The content of study.json."""

    format: Literal[1] = 1
    task: Literal["compare", "evidence", "diagnose"] = "compare"
    image: ImageEntry
    models: Annotated[list[ModelEntry], Field(min_length=1, max_length=MOST_MODELS)]
    question: Question = Question()
    style: Style = Style()
    report: Report | None = None  # as composed in the dashboard
    records: list[ModelRecord] = []  # what each model ran with, to explain a replay that differs
    maps: list[MapEntry] = []
    diagnosis: DiagnosisEntry | None = None

    @classmethod
    def of(cls, study: Study, channels: int = 3, **outcome: Any) -> "StudyFile":
        """The content for this study. `channels` is the most that a model took, and `outcome` sets further fields."""
        image = ImageEntry.of(study.photo, with_fourth=channels == 4)
        return cls(image=image, models=list(map(ModelEntry.of, study.recipes)), question=study.question, **outcome)


def parse_study(data: bytes, name: str = STUDY_NAME) -> StudyFile:
    """Reads the bytes of a study.json. Raises InputError with the file's `name` and the first thing wrong in it."""
    try:
        return StudyFile.model_validate(parse_versioned(data, name, "study", FORMAT))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(
            f"{name} is not a usable study: {place}: {first['msg'].removeprefix('Value error, ')}"
        ) from error
