"""The sidebar's choice of targets that are not classes: a reference image, a text, a region, or a found object."""

from dataclasses import astuple

import streamlit as st

from camboard.data.geometry import WHOLE, Frame
from camboard.data.targets.objects import detections
from camboard.explain.asked import parse_region
from camboard.explain.result import ModelRun
from camboard.explain.study import MOST_CLASSES
from camboard.ui.session import PICKED_REGION, Session
from camboard.ui.widgets import choose_several, image_uploader, tied
from camboard.util.text import percent
from camboard.workspace.images import image_names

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
    """Draws a box of what the chosen detectors and segmenters have found in the one chosen image, if there are any."""
    view, names = session.view, session.names
    found = {
        caption if len(names) == 1 else f"{caption} · {names[model]}": choice
        for model in names
        for caption, choice in session.found.get((model, view.images), {}).items()
    }

    def pick(caption: str | None) -> None:
        name, region = found[caption] if caption else (None, None)
        session.change(classes=(name,) if name else (), region=region)
        session.pick(PICKED_REGION, ["on"] if region else [])

    if found and len(view.images) == 1:
        now = next((caption for caption, choice in found.items() if choice == (*view.classes, view.region)), None)
        at = list(found).index(now) if now else None
        st.selectbox(
            "Found in the image", found, at, placeholder="Pick one to explain", **tied("found", now, pick, found)
        )


def other_targets(session: Session) -> None:
    """Draws the folded box with the reference images, the texts and the region."""
    view = session.view
    with st.expander("Other targets", expanded=bool(view.like or view.texts or view.region)):
        choose_several(
            "Like the image",
            "like",
            image_names(session.workspace),
            view.like,
            lambda like: session.change(like=like),
            max_selections=MOST_CLASSES,
            placeholder="For an embedding",
            help="The map shows what makes the image resemble this one.",
        )
        image_uploader(
            session,
            "Or upload a reference",
            "reference-upload",
            lambda added: session.change(like=tuple(dict.fromkeys([*view.like, *added]))[-MOST_CLASSES:]),
        )
        choose_several(
            "Matching the text",
            "texts",
            {text: text for text in view.texts},
            view.texts,
            lambda texts: session.change(texts=tuple(filter(str.strip, texts))),
            max_selections=MOST_CLASSES,
            accept_new_options=True,
            placeholder="For CLIP or SigLIP",
        )
        region = ", ".join(f"{edge:g}" for edge in astuple(view.region)) if view.region else ""
        st.text_input(
            "Region",
            region,
            placeholder=", ".join(f"{edge:g}" for edge in astuple(WHOLE)),
            help="Left, top, right and bottom, in shares of the image. It narrows a segment or the search for a box.",
            **tied("region", region, lambda text: session.change(region=parse_region(text.strip() or None))),
        )
