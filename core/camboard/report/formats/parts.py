"""A report as a list of parts that each carry their own studies, and the files that are made of such a report."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from camboard.errors import InputError
from camboard.models.names import short_names
from camboard.report.blocks import Report, Section, Table
from camboard.report.formats.bundle import Bundle, bundle_of, merged
from camboard.report.formats.contents import Outcome, contents_of
from camboard.report.formats.data_files import Files, data_files, table_csv
from camboard.report.formats.stored_maps import stored_cells
from camboard.report.formats.study_file import StoredStudy, StudyFile
from camboard.report.render.drawable import ModelNames, StoredCell
from camboard.report.render.html import report_html
from camboard.report.sections.predictions import prediction_table
from camboard.report.style import Style
from camboard.util.arrays import digest, npz_bytes
from camboard.util.files import csv_bytes

_TABLES = ("cells.csv", "predictions.csv")
DATA_FILES = (*_TABLES, "result.json", "maps.npz", "tensors.npz", "evidence.json")
_MOST_TENSOR_BYTES = 500_000_000  # of one part


@dataclass(frozen=True, eq=False)
class Part:
    """One part of a report, with what it was made from. That is made or read only when it is needed."""

    section: Section
    bundle: Callable[[], Bundle]  # its studies
    data: Callable[[], Files] = dict  # some of DATA_FILES; none if it came with an opened study
    made_from: Mapping[str, str | None] = field(default_factory=dict)  # for a verdict, as in `Diagnosis.files`

    @classmethod
    def of(cls, section: Section, outcome: Outcome | None = None, style: Style | None = None) -> "Part":
        """The part that shows this outcome in this style. Without an outcome it has no study."""
        bundle = cache(lambda: bundle_of([outcome] if outcome else [], style or Style(), Report()))
        return cls(section, bundle, lambda: _data_of(outcome) if outcome else {})

    @property
    def studies(self) -> list[StoredStudy]:
        """What it shows, as it is stored."""
        return self.bundle().content.studies

    @property
    def has_figure(self) -> bool:
        """Whether it has maps that can be drawn again."""
        return any(entry.drawing for study in self.studies[:1] for entry in study.maps)

    def drawable(self) -> tuple[list[StoredCell], ModelNames, Style]:
        """Its maps, its models' names and its style, for a figure. It must be a part that `has_figure`."""
        study = self.studies[0]
        cells = stored_cells(study.maps, self.bundle().photos(study))
        return cells, short_names(model.name for model in study.models), study.style

    def files(self) -> Files:
        """A study of this part alone, with its data."""
        return _merged([self], Report()).files() | self.data()


def parts_of(bundle: Bundle) -> list[Part]:
    """The parts of an opened study's report. Raises InputError if one of its images is missing or has been changed."""
    for study in bundle.content.studies:
        for photo, entry in zip(bundle.photos(study), study.images, strict=True):
            if photo.digest != entry.sha256:
                raise InputError(f"{entry.file} is not the image that this study was made from.")

    def part(section: Section) -> Part:
        studies = [study for study in bundle.content.studies if study.id in section.studies]
        # A part that never lay in a workspace has no id, and is known by what it shows.
        content = section.model_dump_json(include={"findings", "blocks", "facts"})
        own_id = section.id if re.fullmatch("[0-9a-f]{16}", section.id) else digest(content)[:16]
        return Part(section.model_copy(update={"id": own_id}), lambda: Bundle(StudyFile(studies=studies), bundle.read))

    return list(map(part, bundle.content.report.sections))


def study_files(parts: Sequence[Part], report: Report) -> Files:
    """study.json with every part's studies and images, and the report that it describes."""
    bundle = _merged(parts, report)
    return bundle.files() | {"report.html": report_html(bundle.content.report).encode()}


def table_files(parts: Sequence[Part]) -> Files:
    """A folder for each part, with its tables as CSV. Every row names its image."""
    files: Files = {}
    for folder, part in _by_folder(parts).items():
        data = part.data() or _stored_data(part)
        files |= {f"{folder}/{name}": data[name] for name in _TABLES if name in data}
        images = "; ".join(dict.fromkeys(image.name for study in part.studies for image in study.images))
        for number, table in enumerate((block for block in part.section.blocks if isinstance(block, Table)), 1):
            if images and "Image" not in table.columns:
                table = Table(
                    title=table.title, columns=[*table.columns, "Image"], rows=[[*row, images] for row in table.rows]
                )
            files[f"{folder}/{_file_name(number, table.title or 'table')}.csv"] = table_csv(table)
    return files


def array_files(parts: Sequence[Part]) -> Files:
    """A folder for each part that has maps, with those and, where they were kept, the activations and gradients."""
    by_folder = {folder: part.data() or _stored_data(part) for folder, part in _by_folder(parts).items()}
    return {f"{folder}/{name}": content for folder, files in by_folder.items() for name, content in files.items()}


def _merged(parts: Sequence[Part], report: Report) -> Bundle:
    sections = [part.section.model_copy(update={"studies": [study.id for study in part.studies]}) for part in parts]
    return merged([part.bundle() for part in parts], report.model_copy(update={"sections": sections}))


def _data_of(outcome: Outcome) -> Files:
    contents = contents_of(outcome)
    if (result := contents.result) is None:
        return {}
    # Methods share their tensors, and there is an activation and a gradient for each.
    sizes = {(c.input, c.layer, c.class_slot): c.activation.nbytes for c in result.cells if c.has_layer}
    files = data_files(result, tensors=2 * sum(sizes.values()) <= _MOST_TENSOR_BYTES) | contents.own_files()
    files["predictions.csv"] = table_csv(prediction_table(result))
    return {name: files[name] for name in files if name in DATA_FILES}


def _stored_data(part: Part) -> Files:
    """The maps in a part's study, with a table that says what each is. A study has no activations or gradients."""
    entries = [(study.images[entry.image].name, entry) for study in part.studies for entry in study.maps]
    rows = [
        (
            f"map{at}",
            image,
            entry.model,
            entry.layer,
            entry.method,
            entry.class_index,
            entry.drawing and entry.drawing.label,
        )
        for at, (image, entry) in enumerate(entries)
    ]
    maps = npz_bytes({f"map{at}": entry.map for at, (_, entry) in enumerate(entries)})
    table = csv_bytes([("map", "image", "model", "layer", "method", "class", "label"), *rows])
    return {"maps.npz": maps, "cells.csv": table} if entries else {}


def _by_folder(parts: Sequence[Part]) -> dict[str, Part]:
    return {_file_name(number, part.section.title): part for number, part in enumerate(parts, 1)}


def _file_name(number: int, title: str) -> str:
    return "-".join([str(number), *re.findall(r"\w+", title.lower())])[:60]
