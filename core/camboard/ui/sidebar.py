"""The sidebar, with the choices that follow the visitor across pages."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from camboard.data.imagenet import imagenet_labels
from camboard.data.images import MAX_BYTES, decode_photo
from camboard.data.targets import SCORES
from camboard.data.windowing import parse_window
from camboard.errors import InputError
from camboard.explain.study import LAST, MOST_CLASSES, MOST_MODELS, OF_MODEL, OWN_TOP
from camboard.methods import METHODS
from camboard.models.names import short_names
from camboard.models.recipe import DEVICES
from camboard.samples import PREFIX, SAMPLES
from camboard.ui.address import write_address
from camboard.ui.frame import callback
from camboard.ui.other_targets import object_picker, other_targets
from camboard.ui.session import MOST_SHOWN, SUGGESTED, Session, current_session
from camboard.ui.show import text
from camboard.util.cache import default_cache
from camboard.util.text import numbered_apart

_SHORT_LIST = 20  # so many classes can be read at a glance, and are offered in their own order


def sidebar() -> None:
    """Draws the sidebar, and writes its choices into the page's URL."""
    session = current_session()
    with st.sidebar:
        _images(session)
        _models(session)
        classes = _class_options(session)
        st.multiselect(
            "Classes",
            classes,
            format_func=classes.__getitem__,
            key="classes",
            placeholder="The first model's top class",
            filter_mode="contains",  # which keeps the order of `_class_options`
            max_selections=MOST_CLASSES,
            select_all=False,
        )
        object_picker(session)
        other_targets(session)
        methods = {name: method.title for name, method in METHODS.items()}
        st.multiselect(
            "Methods", methods, format_func=methods.__getitem__, key="methods", placeholder="Grad-CAM", select_all=False
        )
        layers = _layer_options(session)
        st.multiselect(
            "Layers",
            layers,
            format_func=layers.__getitem__,
            key="layers",
            placeholder="Each model's stages",
            filter_mode="contains",
            select_all=False,
            wrap=True,
        )
        _options(session)
        _cache()
    write_address(session)


def _options(session: Session) -> None:
    """Draws the folded box with the score, the crop and the device."""

    def tied(field: str) -> dict[str, Any]:
        return session.tied(
            field, lambda value: setattr(session, "options", replace(session.options, **{field: value}))
        )

    with st.expander("Score, crop and device"):
        saturates = "A confident model's probability is flat, so its gradient is tiny. The logit's is not."
        looks: dict[str, Any] = {"format_func": str.title, "required": True, "help": saturates}
        st.segmented_control("Score", SCORES, default=session.options.score, **looks, **tied("score"))
        st.toggle("Centre crop", session.options.crop, help="The map then covers only the crop.", **tied("crop"))
        device = session.tied("device", partial(setattr, session, "device"))
        st.selectbox(
            "Device", DEVICES, DEVICES.index(session.device), help="Auto takes a GPU if there is one.", **device
        )


def _images(session: Session) -> None:
    """Draws the choice among the samples and the visitor's photos, and the uploader that adds photos."""

    def uploaded(key: str) -> None:
        st.session_state["uploads"] = st.session_state.get("uploads", 0) + 1  # a new key empties the uploader
        photos = []
        for file in st.session_state[key]:
            try:
                photos.append(decode_photo(file.getvalue(), file.name))
            except InputError as error:
                session.messages.append(str(error))
        if photos:
            session.show_photos(photos)

    own = session.workspace.photos
    names = {PREFIX + name: title for name, title in SAMPLES.items()}
    names |= dict(zip(own, numbered_apart(photo.name for photo in own.values()), strict=True))
    st.session_state["images"] = [key for key in st.session_state["images"] if key in names]
    with st.container(gap="xsmall"):
        several: dict[str, Any] = {"max_selections": MOST_SHOWN, "select_all": False, "wrap": True}
        st.multiselect("Images", names, format_func=names.__getitem__, key="images", **several)
        key = f"upload-{st.session_state.get('uploads', 0)}"
        st.file_uploader(
            "Upload images",
            accept_multiple_files=True,
            key=key,
            on_change=uploaded,
            args=(key,),
            max_upload_size=MAX_BYTES // 10**6,
            label_visibility="collapsed",
        )
        photos = session.photos if st.session_state["images"] else ()
        if window := next((photo.window for photo in photos if photo.window), None):
            store = callback(lambda typed: setattr(session, "window", parse_window(typed.strip() or None)))
            st.text_input(
                "Window",
                f"{window.low:g}, {window.high:g}",
                help="The values that become black and white. Leave it empty for one that fits the images.",
                **session.tied(f"window-{window}", store),
            )
        if changes := dict.fromkeys(change for photo in photos for change in photo.changes):
            text(f"On reading: {'; '.join(changes)}.", "help")


def _layer_options(session: Session, chosen: bool = True) -> dict[str, str]:
    """The layers to offer, as a caption for each value that `Question.layers` could be given. Each names its model."""
    options = {LAST: "Each model's last stage"}
    for model, short in short_names(st.session_state["models"]).items():
        options |= {f"{model}{OF_MODEL}{name}": f"{name} · {short}" for name in session.layers.get(model, [])}
    return options | {name: name for name in st.session_state["layers"] if chosen and name not in options}


def _models(session: Session) -> None:
    """Draws the choice of models. A change drops the chosen layers and labels that no chosen model is known to have."""

    def changed() -> None:
        usable = []
        for name in st.session_state["models"]:
            try:
                usable.append(session.recipe(name).name)
            except InputError as error:
                session.messages.append(str(error))
        st.session_state["models"] = list(dict.fromkeys(usable))
        known = {name for model in usable for name in session.layers.get(model, [])}
        known.update(_layer_options(session, chosen=False))
        st.session_state["layers"] = [name for name in st.session_state["layers"] if name in known]
        offered = _class_options(session, chosen=False)
        st.session_state["classes"] = [c for c in st.session_state["classes"] if c in offered or "label:" not in c]

    st.multiselect(
        "Models",
        list(dict.fromkeys([*session.workspace.recipes, *SUGGESTED, *st.session_state["models"]])),
        key="models",
        on_change=changed,
        accept_new_options=True,
        max_selections=MOST_MODELS,
        select_all=False,
        wrap=True,
        help="Or type any timm:, torchvision:, keras: or hf: name. Your own models come in on the Models page.",
    )


def _class_options(session: Session, chosen: bool = True) -> dict[str, str]:
    """The classes to offer, as a caption for each value that `Question.classes` could be given.

    Until a model has run, its classes are taken to be ImageNet's. With `chosen`, the classes that are already chosen
    stay on offer even if no model has them.
    """
    options = {OWN_TOP: "Each model's own top class"}
    for labels in {session.labels.get(model, imagenet_labels()) for model in st.session_state["models"]}:
        repeats = Counter(labels.names)
        numbered = list(enumerate(labels.names))
        for index, name in sorted(numbered, key=_shortest_noun) if len(labels) > _SHORT_LIST else numbered:
            if repeats[name] == 1:
                options[f"label:{name}"] = name
            else:  # Only the index tells apart classes that share a name.
                options[f"index:{index}"] = f"{name} ({index})"
    shown = set(options.values())
    for value in st.session_state["classes"]:
        if chosen and value not in options:
            caption = value.removeprefix("label:").replace("index:", "class ")
            options[value] = f"{caption} (chosen)" if caption in shown else caption
    return options


def _shortest_noun(numbered: tuple[int, str]) -> int:
    """The length of the shortest last word among a class's names.

    In this order, a class that ends in a typed word comes before those that only contain it: "tabby cat" before
    "catamaran".
    """
    return min(len(name.replace("_", " ").rsplit(" ", 1)[-1]) for name in numbered[1].split(","))


def _cache() -> None:
    """Draws the folded box with the cache's size, which is measured only while the box is open."""

    def clear() -> None:
        default_cache().clear()
        current_session().memos.pop("result", None)

    box = st.expander("Cache", key="cache-open", on_change="rerun")
    with box:
        if box.open:
            usage = default_cache().usage()
            sizes = f"{usage.memory_bytes / 1e6:.0f} MB in memory, {usage.disk_bytes / 1e6:.0f} MB on disk"
            text(f"{sizes}\n{usage.hits} hits, {usage.misses} misses", "help")
            st.button("Clear the cache", on_click=clear)
