"""The folders of images that a visitor has uploaded, loose or zipped, each with its masks if it has any."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from camboard.batch import splits
from camboard.batch.listing import FolderImages, list_folder
from camboard.batch.masks import MaskedImages
from camboard.batch.metadata import read_metadata
from camboard.errors import InputError
from camboard.options import option
from camboard.util.progress import silent
from camboard.util.text import counted, listed, size_in_words
from camboard.workspace.items import list_item
from camboard.workspace.state import SavedFolder
from camboard.workspace.store import Workspace, new_id

MOST_FILES, MOST_BYTES = 100_000, 4_000_000_000  # in one zip, unpacked
_IMAGES, _MASKS = "images", "masks"

Uploads = Mapping[str, bytes]  # each file's content, by its name


def add_folder(workspace: Workspace, images: Uploads, masks: Uploads, metadata: Uploads | None = None) -> str:
    """Keeps these files as a folder, and gives its id. Raises InputError, and keeps nothing, if they cannot be used."""
    if (masks or metadata) and not images:
        raise InputError("Masks and metadata are kept together with their images. Upload the images here again too.")
    hashes = (
        [(name, hashlib.sha256(data).hexdigest()) for name, data in sorted(files.items())] for files in (images, masks)
    )
    # Of its name, only a split counts, as in Kaggle's train.csv.
    kinds = {splits.kind_of_split(Path(name).stem): data for name, data in (metadata or {}).items()}
    tables = {f"{kind or 'metadata'}.csv": data for kind, data in kinds.items()}
    folder_id = new_id(*hashes, *((name, hashlib.sha256(data).hexdigest()) for name, data in tables.items()))
    if folder_id in workspace.state.folders:
        return folder_id
    with workspace.making_item("folders", folder_id) as folder:
        _unpack(images, folder / _IMAGES)
        if not (count := len(found := list_folder(folder / _IMAGES).images)):
            raise InputError("There are no images among those files.")
        for name, data in tables.items():
            (folder / name).write_bytes(data)
            read_metadata(folder / name, found)  # checks that it fits
        if masks:
            _unpack(masks, folder / _MASKS)
            MaskedImages(FolderImages(folder / _IMAGES), folder / _MASKS).scan(None, silent)  # checks that they fit
    name = next(iter(images)) if len(images) == 1 else f"{counted(count, 'uploaded image')}"
    saved = SavedFolder(name=f"{name} with masks" if masks else name, has_masks=bool(masks))
    with workspace.editing() as state:
        list_item(state, "folders", folder_id, saved)
    return folder_id


def places_of(workspace: Workspace, folder_id: str) -> tuple[Path, Path | None, Path | None]:
    """Where an uploaded folder's images lie, and its masks and its metadata if it has any."""
    folder = workspace.item("folders", folder_id)
    return folder / _IMAGES, next(folder.glob(_MASKS), None), next(folder.glob("*.csv"), None)


def contents_in_words(images: Path, metadata: Path | None) -> str:
    """How many images, classes and splits a folder has."""
    places = {name: one for name, one in splits.places_of(list_folder(images).images).items() if not one.is_annotation}
    records = read_metadata(metadata, places) if metadata else {}
    rows = [{"label": one.label, "split": one.split} | records.get(name, {}) for name, one in places.items()]
    labels, named = (sorted({row[key] or "" for row in rows} - {""}) for key in ("label", "split"))
    named = named or ([metadata.stem] if metadata and splits.kind_of_split(metadata.stem) else [])
    classes = (
        f"{len(labels)} {'class' if len(labels) == 1 else 'classes'} ({listed(labels, 5)})" if labels else "no classes"
    )
    in_splits = f"{counted(len(named), 'split')} ({listed(named)})" if named else "no splits"
    return f"It has {counted(len(rows), 'image')}, {classes} and {in_splits}."


def _unpack(files: Uploads, folder: Path) -> None:
    """Writes the files into the folder. One zip is its content, and each of several is a subfolder, and so a class."""
    folder.mkdir()
    for name, data in files.items():
        plain = PureWindowsPath(name).name.lstrip(".") or "file"
        if plain.lower().endswith(".zip"):
            _unzip(data, plain, folder if len(files) == 1 else folder / plain[:-4], len(files) == 1)
        else:
            (folder / plain).write_bytes(data)


def _unzip(data: bytes, name: str, folder: Path, is_alone: bool) -> None:
    try:
        try:  # macOS writes names in UTF-8, and does not say so.
            archive = zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(io.BytesIO(data))
        members = {member: member.filename.replace("\\", "/").strip("/").split("/") for member in archive.infolist()}
        members = {
            one: parts
            for one, parts in members.items()
            if one.file_size and parts[0] != "__MACOSX" and parts[-1][:1] not in ("", ".")
        }
        if len(members) > MOST_FILES or sum(member.file_size for member in members) > MOST_BYTES:
            raise InputError(
                f"{name} is past the limit of {MOST_FILES} files and {size_in_words(MOST_BYTES)}. Start camboard with "
                f"{option('folder')} in its place."
            )
        # Zipping a folder puts that folder around everything. It stays only if it may be their class or their split.
        while len(tops := {parts[0] for parts in members.values()}) == 1 and min(map(len, members.values())) > 1:
            if splits.kind_of_split(tops.pop()) or (is_alone and max(map(len, members.values())) == 2):
                break
            members = {member: parts[1:] for member, parts in members.items()}
        own = splits.places_of("/".join(parts) for parts in members.values()).values()
        if is_alone and splits.kind_of_split(name[:-4]) == "train" and not any(place.split for place in own):
            members = {member: ["train", *parts] for member, parts in members.items()}
        for member, parts in members.items():
            member.filename = "/".join(parts)
            archive.extract(member, folder)  # which never leaves the folder, whatever the name says
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{name} is not a zip that can be unpacked: {error}") from error
