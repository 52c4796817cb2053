"""The format of study.json: what was asked, and enough of what came out to check a replay. Reading one runs nothing.

One file holds a report and any number of studies, since each part of a report has its own images, models and settings.
"""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from camboard.explain.photos import MOST_IMAGES
from camboard.explain.provenance import ModelRecord
from camboard.explain.study import MOST_MODELS, Question
from camboard.methods import find_method
from camboard.migrations import study_from_format_1
from camboard.models.loading.entries import ModelEntry
from camboard.report.blocks import Report
from camboard.report.formats.stored_maps import MapEntry
from camboard.report.formats.study_image import ImageEntry
from camboard.report.style import Style
from camboard.util.versioned import StoredValue, parse_versioned, validated

FORMAT = 2
STUDY_NAME = "study.json"
StudyTask = Literal["compare", "evidence", "diagnose"]


class DiagnosisEntry(StoredValue):
    """Enough of a diagnosis to run it again and see whether it finds the same."""

    runs: int
    findings: list[str]  # "kind: where"


class StoredStudy(StoredValue):
    """One study, with what came of it."""

    id: str  # by which the report's parts refer to it
    task: StudyTask = "compare"
    images: Annotated[list[ImageEntry], Field(min_length=1, max_length=MOST_IMAGES)]
    models: Annotated[list[ModelEntry], Field(min_length=1, max_length=MOST_MODELS)]
    question: Question = Question()
    classes_by_image: tuple[tuple[int, ...], ...] = ()
    style: Style = Style()
    records: list[ModelRecord] = []  # what each model ran with, to explain a replay that differs
    maps: list[MapEntry] = []
    endorsed: list[str] | None = None  # for the evidence, the titles of the maps that passed every check
    diagnosis: DiagnosisEntry | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "StoredStudy":
        models = {model.name for model in self.models}
        for entry in self.maps:
            find_method(entry.method)
            if entry.image >= len(self.images) or entry.model not in models:
                raise ValueError("a map is of an image or a model that the study does not have")
        return self

    @property
    def weights(self) -> list[str | None]:
        """The digest of each model's weights, where it was taken."""
        by_name = {record.name: record.weights for record in self.records}
        return [by_name.get(model.name) for model in self.models]


class StudyFile(StoredValue):
    """The content of study.json."""

    format: Literal[2] = 2
    studies: list[StoredStudy]
    report: Report = Report()  # it has parts only if it was composed in the dashboard


def parse_study(data: bytes, name: str = STUDY_NAME) -> StudyFile:
    """Reads the bytes of a study.json. Raises InputError with the file's `name` and the first thing wrong in it."""
    content = parse_versioned(data, name, "study", FORMAT)
    return validated(StudyFile, study_from_format_1(content) if content["format"] == 1 else content, name, "study")
