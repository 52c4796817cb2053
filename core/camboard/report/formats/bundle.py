"""Reads a study that was uploaded through a browser: its zip, or study.json with its image."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from camboard.data.images import MAX_BYTES, Photo
from camboard.errors import InputError
from camboard.report.formats.study_file import STUDY_NAME, StudyFile, parse_study
from camboard.report.formats.study_image import VALUES_NAME, read_image
from camboard.util.files import check_size


def read_bundle(uploads: Mapping[str, bytes]) -> tuple[StudyFile, Photo]:
    """The stored study and its photo, from the uploaded files' bytes by name.

    Raises InputError if either is missing, or if the image is not the one that the study was made from.
    """
    files = dict(uploads)
    for archive in (name for name in uploads if name.lower().endswith(".zip")):
        files |= _unzipped(archive, uploads[archive])
    name = STUDY_NAME if STUDY_NAME in files else next((name for name in files if name.lower().endswith(".json")), None)
    if name is None:
        raise InputError(f"Add the study's zip, or its {STUDY_NAME} together with its image.")
    stored = parse_study(files[name], name)

    def read_beside(name: str) -> bytes:
        if name not in files:
            raise InputError(f"Add the study's image too: {name}.")
        return files[name]

    photo = read_image(stored.image, read_beside)
    if photo.digest != stored.image.sha256:
        raise InputError(f"{stored.image.file} is not the image that this study was made from.")
    return stored, photo


def _unzipped(name: str, data: bytes) -> dict[str, bytes]:
    """The study.json and its image files in a zip, by base name. Their size is checked before they are unpacked."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [
                member for member in archive.infolist() if member.filename.endswith((STUDY_NAME, VALUES_NAME, ".png"))
            ]
            check_size(f"{name}, unpacked,", sum(member.file_size for member in members), MAX_BYTES)
            return {PurePosixPath(member.filename).name: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{name} is damaged or not a zip file.") from error
