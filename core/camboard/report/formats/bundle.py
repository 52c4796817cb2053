"""study.json together with its images: made of results, merged, and read from a folder or from uploaded files."""

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from camboard.data import images
from camboard.data.images import Photo
from camboard.errors import InputError
from camboard.models.loading.entries import ModelEntry
from camboard.report.blocks import Report
from camboard.report.formats.contents import Savable, contents_of
from camboard.report.formats.stored_maps import map_entries
from camboard.report.formats.study_file import STUDY_NAME, StoredStudy, StudyFile, parse_study
from camboard.report.formats.study_image import ImageEntry, read_image, stored_image
from camboard.report.style import Style
from camboard.util.arrays import digest
from camboard.util.files import check_size, read_bytes
from camboard.util.versioned import MAX_BYTES


class FileMissing(InputError):
    """The files that were uploaded may be right, but are not all of the study's."""


@dataclass(frozen=True)
class Bundle:
    """The content of a study.json, and a way to the files beside it."""

    content: StudyFile
    read: Callable[[str], bytes]  # raises InputError for a file that is missing

    def photos(self, study: StoredStudy) -> tuple[Photo, ...]:
        """The images of one of its studies."""
        return tuple(read_image(entry, self.read) for entry in study.images)

    def files(self) -> dict[str, bytes]:
        """All of its files by name. Raises InputError if study.json would be too large to open again."""
        stored = self.content.model_dump_json(indent=1).encode()
        check_size("This study", len(stored), MAX_BYTES)
        names = (name for study in self.content.studies for image in study.images for name in image.files)
        return {name: self.read(name) for name in names} | {STUDY_NAME: stored}


class _Images:
    """Gives each distinct image file names of its own, and keeps its files."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._numbers: dict[tuple[bytes, ...], int] = {}

    def add(self, entry: ImageEntry, contents: Sequence[bytes]) -> ImageEntry:
        entry = entry.numbered(self._numbers.setdefault(tuple(contents), len(self._numbers) + 1))
        self.files.update(zip(entry.files, contents, strict=True))
        return entry


def bundle_of(outcomes: Sequence[Savable], style: Style, report: Report) -> Bundle:
    """A bundle with the study of each outcome that has one, in order."""
    studies, kept = [], _Images()
    for contents in map(contents_of, outcomes):
        if (study := contents.study) is None:
            continue
        stored = StoredStudy(
            id="",
            images=[kept.add(*stored_image(photo, contents.input_channels == 4)) for photo in study.photos],
            models=list(map(ModelEntry.of, study.recipes)),
            question=study.question,
            classes_by_image=study.classes_by_image,
            style=style,
            task=contents.task,
            records=list(contents.records),
            maps=map_entries(contents.result) if contents.result else [],
            endorsed=contents.endorsed,
            diagnosis=contents.diagnosis,
        )
        studies.append(stored.model_copy(update={"id": digest(stored.model_dump_json())[:16]}))
    return Bundle(StudyFile(studies=studies, report=report), kept.files.__getitem__)


def merged(bundles: Sequence[Bundle], report: Report) -> Bundle:
    """One bundle with this report and all their studies. A study or an image that several have is kept once."""
    studies, kept = {}, _Images()
    for bundle in bundles:
        for study in bundle.content.studies:
            entries = [kept.add(image, list(map(bundle.read, image.files))) for image in study.images]
            studies[study.id] = study.model_copy(update={"images": entries})
    return Bundle(StudyFile(studies=list(studies.values()), report=report), kept.files.__getitem__)


def read_bundle(path: Path) -> Bundle:
    """Reads a study.json, the folder that contains one, or the zip that the dashboard gives."""
    if path.suffix.lower() == ".zip" and path.is_file():
        return uploaded_bundle({path.name: read_bytes(path, images.MAX_BYTES)})
    path = path / STUDY_NAME if path.is_dir() else path

    def read_beside(name: str) -> bytes:
        if (file := path.with_name(name)).is_symlink() or not file.is_file():
            raise InputError(f"The study's image, {name}, must lie beside {path.name}.")
        return read_bytes(file, images.MAX_BYTES)

    return Bundle(parse_study(read_bytes(path, MAX_BYTES), path.name), read_beside)


def uploaded_bundle(uploads: Mapping[str, bytes]) -> Bundle:
    """Reads a study's zip, or study.json with its images, from the files' bytes by name."""
    files = dict(uploads)
    for archive in (name for name in uploads if name.lower().endswith(".zip")):
        files |= _unzipped(archive, uploads[archive])
    name = STUDY_NAME if STUDY_NAME in files else next((name for name in files if name.lower().endswith(".json")), None)
    if name is None:
        raise FileMissing(f"Add the study's zip, or its {STUDY_NAME} together with its images.")

    def read_beside(name: str) -> bytes:
        if name not in files:
            raise FileMissing(f"Add the study's image too: {name}.")
        return files[name]

    return Bundle(parse_study(files[name], name), read_beside)


def _unzipped(name: str, data: bytes) -> dict[str, bytes]:
    """The study.json and its image files in a zip, by base name. Their size is checked before they are unpacked."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [one for one in archive.infolist() if one.filename.endswith((STUDY_NAME, ".npy", ".png"))]
            check_size(f"{name}, unpacked,", sum(member.file_size for member in members), images.MAX_BYTES)
            return {PureWindowsPath(member.filename).name: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{name} is damaged or not a zip file.") from error
