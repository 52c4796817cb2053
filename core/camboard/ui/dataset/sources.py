"""What the Dataset page can show: finished batches, folders to run on, and its example."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from camboard import tasks
from camboard.batch.dataset import Dataset, read_dataset
from camboard.batch.listing import FolderImages
from camboard.errors import InputError
from camboard.explain.study import OWN_LABEL, Question
from camboard.models.recipe import Recipe
from camboard.models.settings import Settings
from camboard.samples.planted import LABELS, write_planted_folder
from camboard.ui import server, show
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.widgets import callback, pick_one
from camboard.ui.work import answer_to
from camboard.util.progress import Progress
from camboard.workspace.folders import add_folder, places_of
from camboard.workspace.store import new_id

EXAMPLE_STORY = (
    "An example: every cat here carries a tag. Both models have the same pretrained layers, and one's last layer was "
    "trained to follow that tag. The search was not told of it."
)
_SOURCE, _EXAMPLE = "dataset.source", "example"
_example: list[Dataset] = []  # once it has been made; it is the same for all visitors


@dataclass(frozen=True)
class Source:
    """One thing to show. With neither `batch` nor `images`, it is the example."""

    id: str
    name: str
    batch: Path | None = None  # the folder of a batch that the command has made
    images: Path | None = None
    masks: Path | None = None
    metadata: Path | None = None


def sources(session: Session) -> dict[str, Source]:
    """All that this visitor can choose, by id. The first is the default."""
    launch, workspace = server.launch, session.workspace
    found = [Source(new_id(out), f"{out.name} (a batch)", batch=out) for out in launch.batches]
    found += [
        Source(
            new_id(one, launch.masks, *filter(None, [launch.metadata])),
            one.name,
            None,
            one,
            launch.masks,
            launch.metadata,
        )
        for one in launch.folders
    ]
    found += [
        Source(one, saved.name, None, *places_of(workspace, one))
        for one, saved in reversed(workspace.state.folders.items())
    ]
    return {source.id: source for source in (*found, Source(_EXAMPLE, "Example: a planted shortcut"))}


def chosen_source(session: Session) -> Source:
    """The source that the page shows."""
    offered = sources(session)
    return offered.get(session.picked(_SOURCE) or "") or next(iter(offered.values()))


def pick_source() -> Source:
    """Draws the box that chooses among the sources."""
    session = current_session()
    offered = sources(session)
    if (wanted := session.picked(_SOURCE)) and wanted not in offered:
        show.text(
            "This view had images or a batch that this workspace does not have. A link cannot carry them.", "warning"
        )
    return offered[pick_one("Images", _SOURCE, {one: source.name for one, source in offered.items()}, width=280)]


def upload_menu(bar: Any) -> None:
    """Draws the menu that takes a visitor's own images, with their masks."""
    session = current_session()
    key = session.key("folder")

    def add() -> None:
        images, masks = (
            {file.name: file.getvalue() for file in st.session_state[f"{key}-{kind}"]} for kind in ("images", "masks")
        )
        if len(images) < len(st.session_state[f"{key}-images"]):
            raise InputError("Two of those files have one name. Zip their folders, and upload that.")
        file = st.session_state[f"{key}-metadata"]
        session.pick(_SOURCE, [add_folder(session.workspace, images, masks, file and {file.name: file.getvalue()})])
        session.renew("folder")

    with bar.popover("Your images", icon=":material/upload:", key=key), st.form(f"{key}-form", border=False, width=380):
        st.file_uploader(
            "Images, or a zip with a subfolder for each class", accept_multiple_files=True, key=f"{key}-images"
        )
        st.file_uploader(
            "Masks or boxes, if you have them: a zip, or a COCO or CVAT file",
            accept_multiple_files=True,
            key=f"{key}-masks",
        )
        st.file_uploader("A CSV file of labels and groups, if you have one", key=f"{key}-metadata")
        show.messages("folder")
        st.form_submit_button("Keep them", type="primary", on_click=callback(add, "folder"))


def example_dataset() -> Dataset:
    """A small batch with a planted shortcut, which the search has to find like any other."""

    def run(progress: Progress) -> Dataset:
        names = {"model A": "example:honest_head", "model B": "example:tag_head"}
        recipes = [
            replace(Recipe.of(spec), name=name, settings=Settings(labels=LABELS)) for name, spec in names.items()
        ]
        with tempfile.TemporaryDirectory(prefix="camboard-") as scratch:
            write_planted_folder(folder := Path(scratch) / "sample crops")
            out, load = Path(scratch) / "out", partial(POOL.load, progress=progress)
            question = Question(classes=(OWN_LABEL,))
            tasks.batch(
                FolderImages(folder),
                recipes,
                out,
                question,
                title=None,
                shortcuts=True,
                concepts=True,
                load=load,
                progress=progress,
            )
            dataset = read_dataset(out)
            _example[:] = [
                replace(dataset, photos={name: dataset.photo(name) for name in dataset.paths}, paths={}, out=None)
            ]
        return _example[0]

    return _example[0] if _example else answer_to("dataset", lambda: _EXAMPLE, run)
