"""One browser tab: its view, its workspace, and what it has computed lately."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st

from camboard.data.images import Photo
from camboard.data.labels import Labels
from camboard.errors import InputError
from camboard.explain.asked import Reference
from camboard.explain.photos import under_one_window, with_unique_photo_names
from camboard.explain.study import Question, Study, with_owners
from camboard.models.names import with_unique_names
from camboard.models.recipe import Recipe
from camboard.report.style import Style
from camboard.ui import server
from camboard.ui.shell.entry import own_workspace
from camboard.ui.view import STARTERS, View
from camboard.workspace.images import photo_of
from camboard.workspace.models import Models, launched_by_id
from camboard.workspace.state import Address
from camboard.workspace.store import Workspace

SHOWN_IMAGE = "page.image"  # the pick of one of several images, on the pages that are about one
PICKED_REGION = "found.region"  # set while the region is that of a picked box, and so ends with its class or its image


class Lacking(NamedTuple):
    """The models of a stored study that the visitor does not have."""

    models: list[tuple[str, str | None]]  # each one's name, and the digest of its weights
    again: Callable[[], None]  # shows the study once more, with the `stand_ins`


@dataclass
class Session:
    """What one tab has from click to click. `current_session` gives it. Its methods never call Streamlit."""

    models: Models
    view: View
    address: Address | None = None  # as it was last written; None before the tab's first run
    went_back: str | None = None  # the mark of the latest press of Back or Forward
    # What each model's results have shown, by its id, for the sidebar to offer.
    labels: dict[str, Labels] = field(default_factory=dict)
    layers: dict[str, list[str]] = field(default_factory=dict)
    # What each detector or segmenter found, by the ids of the model and the images. See `other_targets.Found`.
    found: dict[tuple[str, tuple[str, ...]], dict[str, Any]] = field(default_factory=dict)
    # By name: what was asked, and the answer. It is only a cache, so it may be emptied at any time.
    answers: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    study_files: dict[str, bytes] = field(default_factory=dict)  # uploaded, and waiting for the rest of their study
    lacking: Lacking | None = None
    stand_ins: dict[tuple[str, str | None], str] = field(default_factory=dict)  # the visitor's model for a lacking one
    evidence_task: str = ""  # the name of the tests that this tab started last
    wanted_search: Path | None = None  # a batch in which a concept was just suspected, until its search has started
    removed_parts: set[str] = field(default_factory=set)  # the ids of those that this tab took out of the report
    stopped: dict[str, Any] = field(default_factory=dict)  # by name: what was asked when the visitor clicked Stop
    # From callbacks, which cannot draw: the place to show it at, the text, and its tone.
    messages: list[tuple[str, str, str]] = field(default_factory=list)
    revisions: Counter[str] = field(default_factory=Counter)  # see `key`
    shown: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # each widget's value and options, as last drawn
    changing: AbstractContextManager[bool] = field(default_factory=threading.RLock)  # held by a callback
    download_clicked: threading.Event = field(default_factory=threading.Event)  # see `report.files.downloads`

    @property
    def workspace(self) -> Workspace:
        """All that this tab's visitor has made."""
        return self.models.workspace

    @property
    def first_view(self) -> View:
        """The view of a visitor who has chosen nothing."""
        return View(models=tuple(self.models.launched) or STARTERS)

    def key(self, name: str) -> str:
        """A widget's key. After `renew` it is another, which makes Streamlit draw a fresh widget."""
        return f"{name}-{self.revisions[name]}" if self.revisions[name] else name

    def renew(self, name: str) -> None:
        """Empties a form or an uploader, or closes a menu, whose key comes from `key`."""
        self.revisions[name] += 1

    def say(self, text: str, place: str = "top", tone: str = "error") -> None:
        """Leaves a message for `show.messages` to draw at this place."""
        self.messages.append((place, text, tone))

    def change(self, **choices: Any) -> None:
        """Changes these fields of the view."""
        if "images" in choices or "classes" in choices:
            choices.setdefault("own_classes", ())
        elif self.view.own_classes and set(choices.get("models", ())) - set(self.view.models):
            choices = self._without_class_numbers() | choices
        if self.picked(PICKED_REGION) and choices.keys() & {"images", "classes", "region"}:
            choices.setdefault("region", None)
            choices.setdefault("picks", {key: own for key, own in self.view.picks.items() if key != PICKED_REGION})
        self.view = self.view.model_copy(update=choices)

    def _without_class_numbers(self) -> dict[str, Any]:
        """Each image's own classes are numbers, which mean other classes to a new model. Names may take their place."""
        labels = next((self.labels[model] for model in self.view.models if model in self.labels), None)
        first, *others = dict.fromkeys(self.view.own_classes)
        if labels and not others and max(first) < len(labels):
            return {"own_classes": (), "classes": tuple(f"label:{labels.names[at]}" for at in first)}
        self.say("The images' own classes were those of the earlier models, and are no longer used.", tone="warning")
        return {"own_classes": ()}

    def pick(self, name: str, values: Sequence[str]) -> None:
        """Changes one of the view's picks."""
        self.change(picks={key: own for key, own in (self.view.picks | {name: tuple(values)}).items() if own})

    def picked(self, name: str) -> str | None:
        """The value of a pick that has one at most."""
        return next(iter(self.view.picks.get(name, ())), None)

    @property
    def style(self) -> Style:
        """How the maps are drawn."""
        return self.view.style

    @property
    def device(self) -> str:
        """Where the models run."""
        return self.workspace.state.device or server.launch.device

    def recipe(self, model_id: str) -> Recipe:
        """The recipe for a model's id, with the visitor's settings and device."""
        return replace(self.models.recipe(model_id), device=self.device)

    @property
    def names(self) -> dict[str, str]:
        """The full name of each chosen model, by its id."""
        return {model: recipe.name for model, recipe in self._recipes(self.view).items()}

    @property
    def photos(self) -> dict[str, Photo]:
        """The chosen images by their ids. Raises InputError if there is none."""
        return self._photos(self.view)

    @property
    def shown_image(self) -> str:
        """The id of the one image that a page for a single image shows."""
        photos, picked = self.photos, self.picked(SHOWN_IMAGE)
        return picked if picked and picked in photos else next(iter(photos))

    @property
    def study(self) -> Study:
        """The chosen images, models and question together. Raises InputError if no image or no model is chosen."""
        return self.study_of(self.view)

    def study_of(self, view: View) -> Study:
        """The study that a view asks for."""
        photos, recipes = self._photos(view), self._recipes(view)
        if not recipes:
            raise InputError("Choose a model in the sidebar.")
        question = Question(
            with_owners(view.layers, {model: recipe.name for model, recipe in recipes.items()}),
            view.methods,
            view.classes,
            view.score,
            view.crop,
            view.seed,
            like=tuple(_reference(photo_of(self.workspace, image)) for image in view.like),
            texts=view.texts,
            region=view.region,
        )
        return Study(tuple(photos.values()), tuple(recipes.values()), question, view.own_classes)

    def _recipes(self, view: View) -> dict[str, Recipe]:
        return dict(zip(view.models, with_unique_names(map(self.recipe, view.models)), strict=True))

    def _photos(self, view: View) -> dict[str, Photo]:
        if not view.images:
            raise InputError("Choose an image in the sidebar.")
        own = tuple(photo_of(self.workspace, image) for image in view.images)
        # Windowing and renaming make new photos, whose digests would be taken again on every click.
        asked, photos = self.answers.get("photos", (None, ()))
        if asked != (own, view.window):
            windowed = [photo.with_window(view.window) for photo in own] if view.window else under_one_window(own)
            self.answers["photos"] = (own, view.window), (photos := with_unique_photo_names(windowed))
        return dict(zip(view.images, photos, strict=True))


_reference = functools.lru_cache(16)(Reference.of)


def current_session() -> Session:
    """This tab's session. The first call makes it, with the default choices."""
    if "session" not in st.session_state:
        new = Session(Models(own_workspace(), launched_by_id(server.launch.recipes)), View())
        new.view = new.first_view
        st.session_state["session"] = new
    session: Session = st.session_state["session"]
    return session
