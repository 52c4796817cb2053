"""One browser tab's choices and results.

The sidebar's widgets keep their values in `st.session_state`, under "images", "models", "layers", "methods" and
"classes". A `Session` reads and sets those, and keeps the other choices itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st

from camboard.data.images import Photo
from camboard.data.labels import Labels
from camboard.data.windowing import Window
from camboard.errors import InputError
from camboard.explain.photos import under_one_window, with_unique_photo_names
from camboard.explain.study import Question, Study
from camboard.models.loading.spec import parse_spec
from camboard.models.names import with_unique_names
from camboard.models.recipe import Recipe
from camboard.report.style import Style
from camboard.samples import PREFIX, sample
from camboard.ui import server
from camboard.ui.workspace import Workspace, own_workspace

# The models that are chosen at first, unless the command line names some.
STARTERS = ("timm:resnet18.a1_in1k", "timm:mobilenetv3_large_100.ra_in1k", "timm:efficientnet_b0.ra_in1k")
# The models that the sidebar lists.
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
FIRST_IMAGE = f"{PREFIX}cat-and-coffee"
MOST_SHOWN = 16  # images in one comparison
MOST_UPLOADS = 64
_LISTS = ("layers", "methods", "classes")


@dataclass
class Session:
    """What one tab remembers from click to click. `current_session` gives it."""

    workspace: Workspace
    device: str
    options: Question = field(default_factory=Question)  # its layers, methods and classes are not used
    # Each model's labels and layer names, which are learnt from its results and offered in the sidebar.
    labels: dict[str, Labels] = field(default_factory=dict)
    layers: dict[str, list[str]] = field(default_factory=dict)
    window: Window | None = None  # for the images with more than 8 bits; None chooses one that fits them all
    # What each detector or segmenter found, by the model's name and the photo's key. See `other_targets.Found`.
    found: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    style: Style = field(default_factory=Style)
    revision: int = 0  # see `tied`
    memos: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # by name: what was asked, and the answer
    picked: dict[str, str] = field(default_factory=dict)  # the cell that is chosen in each `pick_cell` box
    stopped: dict[str, Any] = field(default_factory=dict)  # by name: what was asked when the visitor clicked Stop
    messages: list[str] = field(default_factory=list)  # from callbacks, which cannot draw

    def tied(self, name: str, store: Callable[[Any], None]) -> dict[str, Any]:
        """The `key` and `on_change` for a widget whose value lives in the session. `store` gets each new value.

        A widget in a closed popover never hears of a value that is set from here, and would send its old one back. So
        each change from elsewhere raises `revision`, which makes new widgets.
        """
        key = f"{name}-{self.revision}"
        return {"key": key, "on_change": lambda: store(st.session_state[key])}

    def show_photos(self, photos: Sequence[Photo]) -> None:
        """Adds photos to the visitor's own, and chooses them. Only the latest `MOST_UPLOADS` are kept."""
        added = {photo.key: photo for photo in photos}
        self.workspace.photos = dict([*(self.workspace.photos | added).items()][-MOST_UPLOADS:])
        st.session_state["images"], self.window = list(added)[:MOST_SHOWN], None

    def add_recipe(self, recipe: Recipe) -> Recipe:
        """Adds a model to the visitor's own, and gives it back, with a number after its name if that was taken."""
        recipe = with_unique_names([*self.workspace.recipes.values(), recipe])[-1]
        self.workspace.recipes[recipe.name] = recipe
        return recipe

    def recipe(self, name: str) -> Recipe:
        """The recipe for a model's name, with the visitor's settings and device.

        Raises InputError for the name of a local file that is not among the visitor's models, so that nobody can make
        the server read a file by typing its path.
        """
        if name not in self.workspace.recipes and parse_spec(name).local:
            raise InputError("A file is named on the command line (camboard -m MODEL), or uploaded on the Models page.")
        recipe = self.workspace.recipes.get(name) or Recipe.of(name)
        return replace(recipe, settings=self.workspace.settings.get(name, recipe.settings), device=self.device)

    @property
    def photos(self) -> tuple[Photo, ...]:
        """The chosen images, each a sample or one of the visitor's own. Raises InputError if there is none."""
        if not st.session_state["images"]:
            raise InputError("Choose an image in the sidebar.")
        keys, own = st.session_state["images"], self.workspace.photos
        photos = [sample(key.removeprefix(PREFIX)) if key.startswith(PREFIX) else own[key] for key in keys]
        windowed = [photo.with_window(self.window) for photo in photos] if self.window else under_one_window(photos)
        return with_unique_photo_names(windowed)

    @property
    def photo(self) -> Photo:
        """The one of the chosen images that a page for a single image shows."""
        return next((photo for photo in self.photos if photo.name == self.picked.get("image")), self.photos[0])

    @property
    def question(self) -> Question:
        """The chosen layers, methods, classes, score, crop and seed."""
        state = st.session_state
        layers, methods, classes = (tuple(state[key]) for key in _LISTS)
        return replace(self.options, layers=layers, methods=methods or Question().methods, classes=classes)

    @property
    def study(self) -> Study:
        """The chosen images, models and question together. Raises InputError if no model is chosen."""
        if not st.session_state["models"]:
            raise InputError("Choose a model in the sidebar.")
        return Study(self.photos, tuple(map(self.recipe, st.session_state["models"])), self.question)

    def choose(
        self, models: list[Recipe] | None = None, question: Question | None = None, style: Style | None = None
    ) -> None:
        """Changes the choices that are given, and leaves the others.

        It sets the values of widgets, which Streamlit allows only in a callback or before they are drawn.
        """
        if models is not None:
            # The workspace must keep each recipe that could not be made again from its name alone.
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
    """This tab's session. The first call makes it, with the default choices."""
    if "session" not in st.session_state:
        new = st.session_state["session"] = Session(own_workspace(), server.launch.device)
        first = [recipe.name for recipe in server.launch.recipes] or STARTERS
        st.session_state.update(images=[FIRST_IMAGE], models=list(first))
        new.choose(question=Question())
    session: Session = st.session_state["session"]
    return session
