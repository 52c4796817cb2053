"""One visitor's choices, uploads and results. Widgets keep their values in the session under the keys named here."""

import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import streamlit as st

from camboard.errors import InputError
from camboard.figures.blocks import Report
from camboard.figures.style import Style
from camboard.images import Photo
from camboard.labels import Labels
from camboard.models.backbone import Settings
from camboard.models.recipe import Recipe
from camboard.models.spec import parse_spec
from camboard.samples import PREFIX, sample
from camboard.study import Question, Study, named_apart
from camboard.ui import server

STARTERS = ("timm:resnet18.a1_in1k", "timm:mobilenetv3_large_100.ra_in1k", "timm:efficientnet_b0.ra_in1k")
SUGGESTED = (
    *STARTERS,
    "timm:resnet50.a1_in1k",
    "timm:convnext_tiny.fb_in1k",
    "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm:swin_tiny_patch4_window7_224.ms_in1k",
    "timm:vgg16.tv_in1k",
    "keras:VGG16@timm:vgg16.tv_in1k",
    "keras:MobileNetV2",
    "torchvision:densenet121",
    "example:tutorial",
)
FIRST_IMAGE = f"{PREFIX}cat-and-coffee"
MOST_UPLOADS = 4
_LISTS = ("layers", "methods", "classes")


@dataclass
class Desk:
    photos: dict[str, Photo] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)  # launched or uploaded
    settings: dict[str, Settings] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)  # learnt from results, for the sidebar
    layers: dict[str, list[str]] = field(default_factory=dict)
    style: Style = field(default_factory=Style)
    report: Report = field(default_factory=Report)
    memos: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # by name: what was asked, and the answer
    stopped: dict[str, Any] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)  # from callbacks, which cannot draw

    @cached_property
    def _uploads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="camboard-")

    def new_folder(self) -> Path:
        """Private to this visitor, and gone when they are."""
        return Path(tempfile.mkdtemp(dir=self._uploads.name))

    def show_photo(self, photo: Photo) -> None:
        self.photos.pop(photo.digest, None)
        self.photos = dict([*self.photos.items(), (photo.digest, photo)][-MOST_UPLOADS:])
        st.session_state["image"] = photo.digest

    def add_recipe(self, recipe: Recipe) -> Recipe:
        recipe = named_apart([*self.recipes.values(), recipe])[-1]
        self.recipes[recipe.name] = recipe
        return recipe

    def recipe(self, name: str) -> Recipe:
        if name not in self.recipes and parse_spec(name).local:
            raise InputError("A file is named on the command line (camboard -m MODEL), or uploaded on the Models page.")
        recipe = self.recipes.get(name) or Recipe.of(name)
        return replace(recipe, settings=self.settings.get(name, recipe.settings), device=st.session_state["device"])

    @property
    def photo(self) -> Photo:
        key = st.session_state["image"]
        return self.photos.get(key) or sample(key.removeprefix(PREFIX))

    @property
    def question(self) -> Question:
        state = st.session_state
        layers, methods, classes = (tuple(state[key]) for key in _LISTS)
        return Question(layers, methods or Question().methods, classes, state["score"], state["crop"], state["seed"])

    @property
    def study(self) -> Study:
        if not st.session_state["models"]:
            raise InputError("Choose a model in the sidebar.")
        return Study(self.photo, tuple(map(self.recipe, st.session_state["models"])), self.question)

    def choose(
        self, models: list[Recipe] | None = None, question: Question | None = None, style: Style | None = None
    ) -> None:
        """Sets the widgets, so it is for callbacks and for before they are drawn."""
        if models is not None:
            self.recipes |= {
                recipe.name: recipe for recipe in models if recipe.spec and recipe.spec.name != recipe.name
            }
            self.recipes |= {recipe.name: recipe for recipe in models if not recipe.spec or recipe.spec.local}
            self.settings |= {recipe.name: recipe.settings for recipe in models}
            st.session_state["models"] = [recipe.name for recipe in models]
        if question is not None:
            classes = [f"index:{c}" if isinstance(c, int) else c for c in question.classes]
            st.session_state.update(
                vars(question) | {key: list(getattr(question, key)) for key in _LISTS}, classes=classes
            )
        self.style = style or self.style


def desk() -> Desk:
    if "desk" not in st.session_state:
        new = st.session_state["desk"] = Desk()
        st.session_state.update(image=FIRST_IMAGE, device=server.launch.device)
        new.choose([*map(new.add_recipe, server.launch.recipes)] or [*map(Recipe.of, STARTERS)], Question(), Style())
    visitor: Desk = st.session_state["desk"]
    return visitor
