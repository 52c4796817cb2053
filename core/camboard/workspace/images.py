"""The images in a workspace. An image's id is `sample:NAME` for a bundled photo, and `own:` and a digest otherwise."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from camboard.data.images import MAX_BYTES, Photo, decode_photo
from camboard.report.formats.study_image import read_image, stored_image
from camboard.samples import PREFIX, SAMPLES, sample
from camboard.util.files import read_bytes
from camboard.util.text import numbered_apart
from camboard.workspace.items import list_item
from camboard.workspace.state import SavedImage
from camboard.workspace.store import Workspace, new_id

OWN = "own:"
_ORIGINAL = "original"
_MOST_DECODED = 20  # images that stay in memory, for all visitors together


def image_names(workspace: Workspace) -> dict[str, str]:
    """What to call each image on offer, by its id: the samples, and then the visitor's own."""
    own = {OWN + image_id: image.name for image_id, image in workspace.state.images.items()}
    names = {PREFIX + name: title for name, title in SAMPLES.items()} | own
    return dict(zip(names, numbered_apart(names.values()), strict=True))


def photo_of(workspace: Workspace, image_id: str) -> Photo:
    """The photo with this id, which must be one of `image_names`."""
    if image_id.startswith(PREFIX):
        return sample(image_id.removeprefix(PREFIX))
    own_id = image_id.removeprefix(OWN)
    return _decoded(workspace.item("images", own_id), workspace.state.images[own_id])


def add_upload(workspace: Workspace, data: bytes, name: str) -> str:
    """Keeps an uploaded file as it came, and gives its id. Raises InputError unless it is an image."""
    photo = decode_photo(data, name)
    return _add(workspace, photo, SavedImage(name=photo.name), {_ORIGINAL: data})


def add_photo(workspace: Workspace, photo: Photo) -> str:
    """Keeps a photo from a study or a batch, and gives its id. One that is at hand already is not kept twice."""
    if same := next(
        (name for name in SAMPLES if (sample(name).name, sample(name).key) == (photo.name, photo.key)), None
    ):
        return PREFIX + same
    entry, contents = stored_image(photo, with_fourth=True)
    return _add(
        workspace, photo, SavedImage(name=photo.name, entry=entry), dict(zip(entry.files, contents, strict=True))
    )


def _add(workspace: Workspace, photo: Photo, saved: SavedImage, files: Mapping[str, bytes]) -> str:
    own_id = new_id(photo.key, photo.name)
    if own_id not in workspace.state.images:
        workspace.delete_item("images", own_id)  # what a kill left unlisted may be in the other form
        workspace.write_item("images", own_id, files)
        with workspace.editing() as state:
            list_item(state, "images", own_id, saved)
    return OWN + own_id


@functools.lru_cache(_MOST_DECODED)
def _decoded(folder: Path, saved: SavedImage) -> Photo:
    if saved.entry:
        return replace(read_image(saved.entry, lambda name: read_bytes(folder / name, MAX_BYTES)), name=saved.name)
    return decode_photo(read_bytes(folder / _ORIGINAL, MAX_BYTES), saved.name)
