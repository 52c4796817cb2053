"""The sidebar's choice of targets that are not classes: a reference image, a text, a region, or a found object."""

from dataclasses import astuple, replace
from typing import Any

import streamlit as st

from camboard.data.geometry import WHOLE, Frame
from camboard.data.targets.objects import detections
from camboard.explain.asked import Reference, parse_region
from camboard.explain.result import ModelRun
from camboard.explain.study import MOST_CLASSES
from camboard.samples import SAMPLES, sample
from camboard.ui.frame import callback
from camboard.ui.session import Session
from camboard.util.text import percent

_MOST_FOUND = 12
Found = dict[str, tuple[str, Frame | None]]  # by caption: the class as `Question` takes it, and the region


def found_objects(run: ModelRun) -> Found:
    """The segments or the confident boxes in a model's output, for the visitor to pick from."""
    found: Found = {}

    def as_class(index: int) -> str:
        name = run.labels.names[index]
        return f"label:{name}" if run.labels.names.count(name) == 1 else f"index:{index}"

    if run.prediction.task == "segmentation":
        for index, share in run.areas()[:_MOST_FOUND]:
            found[f"{run.labels.title(index)} ({percent(share)} of the image)"] = as_class(index), None
    elif run.prediction.task == "detection" and run.input.frame:
        for number, target in enumerate(detections(run.prediction, _MOST_FOUND), 1):
            assert target.box
            assert target.index is not None
            edges = (round(min(1, max(0, edge)), 3) for edge in astuple(run.input.frame.around(target.box)))
            caption = f"{number}. {target.title(run.labels)} {percent(target.probability(run.prediction))}"
            found[caption] = as_class(target.index), Frame(*edges)
    return found


def object_picker(session: Session) -> None:
    """Draws a box of what the chosen detectors and segmenters have found, if there are any."""
    if len(st.session_state["images"]) != 1:
        return
    photo, models = session.photo.key, st.session_state["models"]
    found = {
        caption if len(models) == 1 else f"{caption} · {model}": choice
        for model in models
        for caption, choice in session.found.get((model, photo), {}).items()
    }

    def pick(caption: str | None) -> None:
        name, region = found[caption] if caption else (None, None)
        session.choose(question=replace(session.question, classes=(name,) if name else (), region=region))

    if found:
        now = (*session.question.classes, session.options.region)
        at = next((at for at, choice in enumerate(found.values()) if choice == now), None)
        tied = session.tied(f"found-{hash((*found, now))}", pick)
        st.selectbox("Found in the image", found, at, placeholder="Pick one to explain", **tied)


def other_targets(session: Session) -> None:
    """Draws the folded box with the reference images, the texts and the region."""
    options = session.options
    photos = {photo.name: photo for photo in (*map(sample, SAMPLES), *session.workspace.photos.values())}
    chosen = {reference.name: reference for reference in options.like}

    def tied(field: str, convert: Any) -> dict[str, Any]:
        def store(value: Any) -> None:
            session.choose(question=replace(session.question, **{field: convert(value)}))

        return session.tied(field, callback(store))

    def references(names: list[str]) -> tuple[Reference, ...]:
        return tuple(chosen.get(name) or Reference.of(photos[name]) for name in names)

    several: dict[str, Any] = {"max_selections": MOST_CLASSES, "select_all": False}
    with st.expander("Other targets", expanded=bool(options.like or options.texts or options.region)):
        st.multiselect(
            "Like the image",
            list(photos | chosen),
            list(chosen),
            placeholder="For an embedding",
            help="The map shows what makes the image resemble this one. Upload your own under Image first.",
            **several,
            **tied("like", references),
        )
        st.multiselect(
            "Matching the text",
            options.texts,
            options.texts,
            accept_new_options=True,
            placeholder="For CLIP or SigLIP",
            **several,
            **tied("texts", tuple),
        )
        st.text_input(
            "Region",
            ", ".join(f"{edge:g}" for edge in astuple(options.region)) if options.region else "",
            placeholder=", ".join(f"{edge:g}" for edge in astuple(WHOLE)),
            help="Left, top, right and bottom, in shares of the image. It narrows a segment or the search for a box.",
            **tied("region", lambda text: parse_region(text.strip() or None)),
        )
