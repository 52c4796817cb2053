"""The Channels page's one picked channel, and its map by concept."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import streamlit as st

from camboard import tasks
from camboard.batch.concepts.choices import with_names
from camboard.batch.concepts.results import ModelConcepts
from camboard.batch.listing import tree_stamp
from camboard.batch.store import read_experiments, read_settings
from camboard.channel_meaning import ChannelMeaning, Photos, at_hand
from camboard.errors import InputError
from camboard.explain.cell import Cell
from camboard.explain.result import Result
from camboard.report.blocks import Block, Grid, Text
from camboard.report.sections import channels
from camboard.report.sections.concepts import taken_apart
from camboard.ui import show
from camboard.ui.dataset.sources import sources
from camboard.ui.server import POOL
from camboard.ui.session import Session, current_session
from camboard.ui.widgets import pick_one
from camboard.ui.work import answer_to, study_key
from camboard.util.arrays import Array
from camboard.util.output_folder import EXPERIMENTS_NAME
from camboard.util.progress import Progress
from camboard.workspace.images import image_names, photo_of
from camboard.workspace.store import new_id

_AT_HAND, _COLLAGE = "hand", "sample:cat-and-coffee"
_MOST_AT_HAND = 24


def draw_gallery(cell: Cell) -> list[Block]:
    """Draws the strongest channels, each with a button that picks it. Gives what it drew."""
    session = current_session()

    def pick(channel: str) -> None:
        session.pick(_pick_name(cell), [channel])
        st.rerun()

    blocks = channels.gallery(cell, session.style)
    for block in blocks:
        if isinstance(block, Grid):
            numbers = list(channels.channel_options(cell))[: channels.GALLERY_CHANNELS]
            show.grid(block, {(0, at): partial(pick, one) for at, one in enumerate(numbers, 1)}, "channel-")
        else:
            show.blocks([block], "gallery")
    return blocks


def draw_channel(result: Result, cell: Cell) -> tuple[ChannelMeaning, list[Block]]:
    """Draws the box that picks a channel, and what that channel stands for. Gives it, with what was drawn."""
    session = current_session()
    folders = {one: source for one, source in sources(session).items() if source.images}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        show.text("What one channel stands for", "heading")
        index = int(pick_one("Channel", _pick_name(cell), channels.channel_options(cell), width=230))
        offered = {_AT_HAND: "The images at hand"} | {one: source.name for one, source in folders.items()}
        source = folders.get(pick_one("Patches from", "channels.patches", offered, width=230) if folders else "")
    folder = source and source.images
    stamp = (folder, tree_stamp(folder)) if folder else _at_hand(session)

    def search(progress: Progress) -> tuple[Photos, dict[str, Array]]:
        own = (session.photos.get(one) or photo_of(session.workspace, one) for one in _at_hand(session))
        photos = tasks.folder_photos(folder) if folder else at_hand(own)
        return photos, tasks.channel_peaks(result, cell, photos, partial(POOL.load, progress=progress), progress)

    asked = study_key(result.study)[1], result.study.question.needs, cell.model, cell.layer, session.view.window, stamp
    photos, peaks = answer_to("channel peaks", lambda: asked, search)
    channel = answer_to(
        "channel",
        lambda: (asked, study_key(result.study), cell.title, cell.image, index),
        lambda progress: tasks.explain_channel(
            result, cell, index, photos, peaks, partial(POOL.load, progress=progress)
        ),
    )
    where = f"of {source.name}" if source else "at hand"
    said = channels.meaning_sentence(channel, bool(result.runs[cell.model].untrained_head))
    blocks: list[Block] = [Text(text=said), *channels.meaning_blocks(channel, session.style, where)]
    show.blocks(blocks, "channel")
    if not folders:
        show.text("Add a folder on the Dataset page, and the patches can come from that.", "help")
    return channel, blocks


def target_blocks(result: Result, channel: ChannelMeaning) -> list[Block]:
    """The maps that have the channel as their target."""
    maps = answer_to(
        "channel maps",
        lambda: channel,
        lambda progress: tasks.channel_maps(result, channel, partial(POOL.load, progress=progress), progress),
    )
    return channels.target_blocks(maps, current_session().style)


def concept_blocks(result: Result, cell: Cell) -> list[Block]:
    """The map taken apart into the concepts that a batch has found in this very model, or how to get those."""
    found = list(_concepts_with(result.runs[cell.model].record.weights))
    same = [one for one in result.cells if (one.model, one.class_slot) == (cell.model, cell.class_slot)]
    for one in sorted(same, key=lambda one: one.layer != cell.layer):
        for own in (own for own in found if (own.layer, "gradcam") == (one.layer, one.method)):
            return taken_apart(own, one)
    if found:
        return [Text(text=f"Its concepts split a Grad-CAM map at {found[0].layer}. Choose those in the sidebar.")]
    said = "A map can be split into the things that a model recognises, such as ears, fur or a watermark."
    return [
        Text(text=f"{said} To find those, run this model on a folder on the Dataset page, and click Find concepts.")
    ]


def _concepts_with(weights: str | None) -> Iterator[ModelConcepts]:
    """The concepts of a model with these weights, from each of the visitor's batches, the latest first."""
    session, files = current_session(), list[Path]()
    for source in sources(session).values():
        runs = [source.batch] if source.batch else session.workspace.item("batches", source.id).glob("*")
        files += [file for out in runs if (file := out / EXPERIMENTS_NAME).exists()]
    for file in sorted(files, key=lambda file: -file.stat().st_mtime):
        with contextlib.suppress(InputError):  # The Dataset page says what is wrong with a batch.
            settings = read_settings(file.parent)
            names = [one.name for one, its in zip(settings.models, settings.weights, strict=True) if its == weights]
            if names and (found := read_experiments(file.parent).concepts):
                yield from (own for name, own in with_names(found, file.parent).models.items() if name in names)


def _pick_name(cell: Cell) -> str:
    """A channel's number means something only in its own layer."""
    model = next(model for model, name in current_session().names.items() if name == cell.model)
    return f"channels.one-{new_id(model, cell.layer)[:6]}"


def _at_hand(session: Session) -> list[str]:
    """The ids of the chosen images, and then of the visitor's others."""
    others = (one for one in image_names(session.workspace) if one != _COLLAGE)
    return list(dict.fromkeys([*session.view.images, *others]))[:_MOST_AT_HAND]
