"""One browser tab's choices and results. The sidebar's widgets keep their values under the keys named here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st

from camboard.data.images import Photo
from camboard.data.labels import Labels
from camboard.errors import InputError
from camboard.explain.study import Question, Study, named_apart
from camboard.models.loading.spec import parse_spec
from camboard.models.recipe import Recipe
from camboard.report.style import Style
from camboard.samples import PREFIX, sample
from camboard.ui import server
from camboard.ui.workspace import Workspace, own_workspace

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
class Session:
    workspace: Workspace
    device: str
    options: Question = field(default_factory=Question)  # its score, crop and seed
    labels: dict[str, Labels] = field(default_factory=dict)  # learnt from results, for the sidebar
    layers: dict[str, list[str]] = field(default_factory=dict)
    style: Style = field(default_factory=Style)
    revision: int = 0  # see `tied`
    memos: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # by name: what was asked, and the answer
    picked: dict[str, str] = field(default_factory=dict)  # the cell that each page looks at
    stopped: dict[str, Any] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)  # from callbacks, which cannot draw

    def tied(self, name: str, store: Callable[[Any], None]) -> dict[str, Any]:
        """Arguments for a widget whose value lives on the desk.

        A widget in a closed popover never hears of a value set from here, and would send its old one back. So each
        change from elsewhere raises `revision`, which makes new widgets.
        """
        key = f"{name}-{self.revision}"
        return {"key": key, "on_change": lambda: store(st.session_state[key])}

    def show_photo(self, photo: Photo) -> None:
        others = [item for item in self.workspace.photos.items() if item[0] != photo.digest]
        self.workspace.photos = dict([*others, (photo.digest, photo)][-MOST_UPLOADS:])
        st.session_state["image"] = photo.digest

    def add_recipe(self, recipe: Recipe) -> Recipe:
        recipe = named_apart([*self.workspace.recipes.values(), recipe])[-1]
        self.workspace.recipes[recipe.name] = recipe
        return recipe

    def recipe(self, name: str) -> Recipe:
        if name not in self.workspace.recipes and parse_spec(name).local:
            raise InputError("A file is named on the command line (camboard -m MODEL), or uploaded on the Models page.")
        recipe = self.workspace.recipes.get(name) or Recipe.of(name)
        return replace(recipe, settings=self.workspace.settings.get(name, recipe.settings), device=self.device)

    @property
    def photo(self) -> Photo:
        key = st.session_state["image"]
        return sample(key.removeprefix(PREFIX)) if key.startswith(PREFIX) else self.workspace.photos[key]

    @property
    def question(self) -> Question:
        state = st.session_state
        layers, methods, classes = (tuple(state[key]) for key in _LISTS)
        return replace(self.options, layers=layers, methods=methods or Question().methods, classes=classes)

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
            self.workspace.recipes |= {
                recipe.name: recipe for recipe in models if recipe.spec and recipe.spec.name != recipe.name
            }
            self.workspace.recipes |= {recipe.name: recipe for recipe in models if not recipe.spec or recipe.spec.local}
            self.workspace.settings |= {recipe.name: recipe.settings for recipe in models}
            st.session_state["models"] = [recipe.name for recipe in models]
        if question is not None:
            classes = [f"index:{c}" if isinstance(c, int) else c for c in question.classes]
            st.session_state.update(layers=list(question.layers), methods=list(question.methods), classes=classes)
            self.options = question
        self.revision += 1
        self.style = style or self.style


def current_session() -> Session:
    if "session" not in st.session_state:
        new = st.session_state["session"] = Session(own_workspace(), server.launch.device)
        first = [recipe.name for recipe in server.launch.recipes] or STARTERS
        st.session_state.update(image=FIRST_IMAGE, models=list(first))
        new.choose(question=Question())
    session: Session = st.session_state["session"]
    return session
