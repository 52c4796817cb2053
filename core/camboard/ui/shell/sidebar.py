"""The sidebar, with the choices that follow the visitor across pages."""

import re
from collections import Counter
from collections.abc import Container
from functools import partial
from typing import Any

import streamlit as st

from camboard.data.imagenet import imagenet_labels
from camboard.data.targets import SCORES
from camboard.data.windowing import parse_window
from camboard.errors import InputError
from camboard.explain.study import LAST, MOST_CLASSES, MOST_MODELS, OWN_TOP, LayerName
from camboard.methods import METHODS, Purpose
from camboard.models.names import short_names
from camboard.models.recipe import DEVICES
from camboard.report.style import colour_of
from camboard.ui import show
from camboard.ui.dataset.sources import chosen_source
from camboard.ui.session import Session, current_session
from camboard.ui.shell.frame import guarded
from camboard.ui.shell.other_targets import object_picker, other_targets
from camboard.ui.view import FIRST_IMAGE, MOST_SHOWN, STARTERS
from camboard.ui.widgets import choose_several, image_uploader, tied
from camboard.util.cache import default_cache
from camboard.util.text import listed
from camboard.workspace.images import image_names

# The libraries' models that the sidebar lists.
SUGGESTED = (
    *STARTERS,
    "timm:resnet34",
    "timm:resnet50.a1_in1k",
    "timm:convnext_tiny.fb_in1k",
    "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm:swin_tiny_patch4_window7_224.ms_in1k",
    "timm:vgg16.tv_in1k",
    "keras:VGG16@timm:vgg16.tv_in1k",
    "keras:MobileNetV2",
    "torchvision:densenet121",
    "hf:facebook/dinov2-small",
    "hf:google/siglip-base-patch16-224",
    "hf:facebook/detr-resnet-50",
    "example:tutorial",
)
_SHORT_LIST = 20  # so many classes can be read at a glance, and are offered in their own order


def sidebar(page: str) -> None:
    """Draws the sidebar, without the controls that do nothing on the page of this title."""
    session = current_session()
    if page == "Dataset" and not chosen_source(session).images:
        with st.sidebar:
            show.text("This batch has its own models and settings. Upload your images to choose them here.", "help")
        return

    def several(label: str, field: str, options: dict[str, str], **looks: Any) -> None:
        chosen = getattr(session.view, field)
        choose_several(label, field, options, chosen, lambda new: session.change(**{field: new}), **looks)

    with st.sidebar:
        with st.container(gap="xsmall"):
            if page != "Dataset":
                several("Images", "images", image_names(session.workspace), max_selections=MOST_SHOWN, wrap=True)
                image_uploader(
                    session, "Upload images", "upload", partial(_choose_too, session), label_visibility="collapsed"
                )
                with guarded():
                    _window(session)
        _models(session)
        # "contains" keeps the order of the options, where the usual filter would sort them by its own idea of a match.
        first = "Each image's own, from the study" if session.view.own_classes else "The first model's top class"
        first = "Each model's own answer" if page == "Dataset" else first
        several(
            "Classes",
            "classes",
            _class_options(session),
            placeholder=first,
            filter_mode="contains",
            max_selections=MOST_CLASSES,
        )
        object_picker(session)
        other_targets(session)
        several(
            "Methods",
            "methods",
            _method_options(session),
            placeholder="Each model's default",
            wrap=True,
            help="\n\n".join(f"**{purpose.title}.** {purpose.meaning}" for purpose in Purpose),
        )
        several(
            "Layers",
            "layers",
            _layer_options(session),
            placeholder="Each model's stages",
            filter_mode="contains",
            wrap=True,
        )
        _options(session)
        if page != "Dataset":
            _cache()


def _choose_too(session: Session, added: list[str]) -> None:
    """Adds uploads to the chosen images. They replace only the sample that a new visitor starts with."""
    kept = () if session.view.images == (FIRST_IMAGE,) else session.view.images
    images = tuple(dict.fromkeys([*kept, *added]))
    session.change(images=images[:MOST_SHOWN], window=session.view.window if kept else None)
    if len(images) > MOST_SHOWN:
        session.say(f"All {len(images)} images are kept. The first {MOST_SHOWN} are shown.", tone="warning")


def _window(session: Session) -> None:
    """Draws the window, if an image has more than 8 bits, and says what was done to the images on reading."""
    photos = session.photos.values() if session.view.images else ()
    if window := next((photo.window for photo in photos if photo.window), None):
        now = f"{window.low:g}, {window.high:g}"
        st.text_input(
            "Window",
            now,
            help="The values that become black and white. Leave it empty for one that fits the images.",
            **tied("window", now, lambda typed: session.change(window=parse_window(typed.strip() or None))),
        )
    if changes := dict.fromkeys(change for photo in photos for change in photo.changes):
        show.text(f"On reading: {'; '.join(changes)}.", "help")


def _models(session: Session) -> None:
    """Draws the choice of models. A change drops the chosen layers that no chosen model is known to have."""
    own = session.models.own

    def store(chosen: tuple[str, ...]) -> None:
        usable: list[str] = []
        for model in chosen:
            try:
                usable.append(model if model in own else session.recipe(model).name)
            except InputError as error:
                session.say(str(error))
        session.change(models=tuple(dict.fromkeys(usable)))
        layers = {
            *_layer_options(session, chosen=False),
            *(name for model in usable for name in session.layers.get(model, [])),
        }
        if dropped := [LayerName.parse(name).name for name in session.view.layers if name not in layers]:
            session.say(f"No chosen model is known to have {listed(dropped)}, so that layer was dropped.", tone="plain")
        session.change(layers=tuple(name for name in session.view.layers if name in layers))

    # Once it is chosen, a model has the short name and the colour that it has in the grid.
    captions = own | {model: model for model in (*SUGGESTED, *session.view.models) if model not in own}
    short = short_names(captions[model] for model in session.view.models)
    for model in session.view.models:
        if (name := short[captions[model]]) not in captions.values():
            captions[model] = name
    chip = '[data-testid="stSidebar"] [class*="st-key-models"] [data-tag-index="{}"] {{ border-left: 6px solid {} }}'
    st.html(f"<style>{' '.join(chip.format(at, colour_of(at)) for at in range(MOST_MODELS))}</style>")
    choose_several(
        "Models",
        "models",
        captions,
        session.view.models,
        store,
        accept_new_options=True,
        max_selections=MOST_MODELS,
        wrap=True,
        help="Or type any timm:, torchvision:, keras: or hf: name. Your own models come in on the Models page.",
    )


def _method_options(session: Session) -> dict[str, str]:
    """Each method's caption. In the list it follows its purpose, and once it is chosen it stands alone."""
    return {
        name: method.title if name in session.view.methods else f"{method.purpose.title} · {method.title}"
        for name, method in METHODS.items()
    }


def _layer_options(session: Session, chosen: bool = True) -> dict[str, str]:
    """The layers to offer, as a caption for each value that `View.layers` could be given. Each names its model."""
    names = session.names
    short, options = short_names(names.values()), {LAST: "Each model's last stage"}

    def caption(model: str, layer: str) -> str:
        return f"{layer} · {short[names[model]]}" if model in names else layer

    # A block comes before its parts, so that typing its name offers it first.
    owned = [(model, layer) for model in names for layer in session.layers.get(model, [])]
    for model, layer in sorted(owned, key=lambda pair: len(re.findall(r"[./(]", pair[1]))):
        options[str(LayerName(model, layer))] = caption(model, layer)
    for value in session.view.layers if chosen else ():
        options.setdefault(value, caption(*LayerName.parse(value)))
    return options


def _class_options(session: Session) -> dict[str, str]:
    """The classes to offer, as a caption for each value that `Question.classes` could be given.

    Until a model has run, its classes are taken to be ImageNet's. The classes that are already chosen stay on offer
    even if no model has them.
    """
    options = {OWN_TOP: "Each model's own top class"}
    for labels in dict.fromkeys(session.labels.get(model, imagenet_labels()) for model in session.view.models):
        repeats, numbered = Counter(labels.names), list(enumerate(labels.names))
        for index, name in (
            sorted(numbered, key=partial(_shortest_noun, repeats)) if len(labels) > _SHORT_LIST else numbered
        ):
            if repeats[name] == 1:
                options[f"label:{name}"] = name
            else:  # Only the index tells apart classes that share a name.
                options[f"index:{index}"] = f"{name} ({index})"
    shown = set(options.values())
    for value in session.view.classes:
        if value not in options:
            caption = value.removeprefix("label:").replace("index:", "class ")
            options[value] = f"{caption} (chosen)" if caption in shown else caption
    return options


def _shortest_noun(every: Container[str], numbered: tuple[int, str]) -> int:
    """The length of the shortest last word among a class's names.

    In this order, a class that ends in a typed word comes before those that only contain it: "tabby cat" before
    "catamaran". A name that starts with a whole other class, as "espresso maker" does, comes after that one.
    """
    names = [name.replace("_", " ").split() or [""] for name in numbered[1].split(",")]
    return min(max([len(words[-1]), *(len(one) + 1 for one in words[:-1] if one in every)]) for words in names)


def _options(session: Session) -> None:
    """Draws the folded box with the score, the crop and the device."""
    view = session.view

    def ties(field: str) -> dict[str, Any]:
        return tied(field, getattr(view, field), lambda value: session.change(**{field: value}))

    with st.expander("Score, crop and device"):
        saturates = "A confident model's probability is flat, so its gradient is tiny. The logit's is not."
        looks: dict[str, Any] = {"format_func": str.title, "required": True, "help": saturates}
        st.segmented_control("Score", SCORES, default=view.score, **looks, **ties("score"))
        st.toggle("Centre crop", view.crop, help="The map then covers only the crop.", **ties("crop"))
        device = tied("device", session.device, lambda value: session.workspace.update(device=value))
        st.selectbox(
            "Device", DEVICES, DEVICES.index(session.device), help="Auto takes a GPU if there is one.", **device
        )


def _cache() -> None:
    """Draws the folded box with the cache's size, which is measured only while the box is open."""

    def clear() -> None:
        default_cache().clear()
        current_session().answers.pop("result", None)

    box = st.expander("Cache", key="cache-open", on_change="rerun")
    with box:
        if box.open:
            usage = default_cache().usage()
            sizes = f"{usage.memory_bytes / 1e6:.0f} MB in memory, {usage.disk_bytes / 1e6:.0f} MB on disk"
            show.text(f"{sizes}\n{usage.hits} hits, {usage.misses} misses", "help")
            st.button("Clear the cache", on_click=clear)
