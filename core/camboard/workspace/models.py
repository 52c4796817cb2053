"""The models that a visitor can choose, and their settings.

A library's model has its spec as its id. Any other has `own:` and a digest, so that no id is ever a path.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from camboard.errors import InputError
from camboard.models.loading.spec import parse_spec, uploaded_spec
from camboard.models.recipe import Recipe
from camboard.models.settings import Settings
from camboard.util.text import numbered_apart
from camboard.workspace.ids import model_id_of
from camboard.workspace.images import OWN
from camboard.workspace.items import list_item, rename_item
from camboard.workspace.state import SavedModel, SavedSettings
from camboard.workspace.store import Workspace, new_id


def launched_by_id(recipes: Sequence[Recipe]) -> dict[str, Recipe]:
    """The models that the command line named. Each gets the same id whenever it is named in the same way."""

    def id_of(recipe: Recipe) -> str:
        spec, settings = recipe.spec, SavedSettings.of(recipe.settings)
        is_plain = spec and not spec.local and (recipe.name, recipe.settings) == (spec.name, Settings())
        return recipe.name if is_plain else OWN + model_id_of(str(spec), recipe.name, settings=settings)

    return {id_of(recipe): recipe for recipe in recipes}


@dataclass(frozen=True)
class Models:
    """The models of one workspace, together with those that the server was started with."""

    workspace: Workspace
    launched: Mapping[str, Recipe]

    @property
    def own(self) -> dict[str, str]:
        """The name of each model that was named at the start or is in the workspace, by its id."""
        names = {model_id: recipe.name for model_id, recipe in self.launched.items()}
        names |= {model_id: saved.name for model_id, saved in self.workspace.state.models.items() if self.has(model_id)}
        return dict(zip(names, numbered_apart(names.values()), strict=True))

    def has(self, model_id: str) -> bool:
        """Whether this id stands for a model that is at hand."""
        if saved := self.workspace.state.models.get(model_id):
            return saved.folder is not None or self.has(saved.source)
        return model_id in self.launched or not model_id.startswith(OWN)

    def recipe(self, model_id: str) -> Recipe:
        """The recipe with the visitor's name and settings.

        Raises InputError for a path, so that nobody can make the server read a file by typing its name.
        """
        recipe = self._as_given(model_id)
        saved = self.workspace.state.settings.get(model_id)
        return replace(
            recipe, name=self.own.get(model_id, recipe.name), settings=saved.settings if saved else recipe.settings
        )

    def settings(self, model_id: str) -> SavedSettings:
        """What the visitor or the command line has said about this model."""
        saved = self.workspace.state.settings.get(model_id)
        return saved or SavedSettings.of(self._as_given(model_id).settings, "the command line")

    def set_settings(self, model_id: str, settings: SavedSettings) -> None:
        """Keeps these settings for the model."""
        is_as_given = settings.settings == self._as_given(model_id).settings
        with self.workspace.editing() as state:
            state.settings[model_id] = settings
            if is_as_given:
                del state.settings[model_id]

    def add_upload(
        self,
        data: bytes,
        file: str,
        architecture: str,
        name: str,
        settings: SavedSettings,
        try_out: Callable[[Recipe], object],
    ) -> str:
        """Keeps an uploaded model, and gives its id. If `try_out` raises for it, nothing is kept."""
        file = re.sub(r"[^\w .()+-]", "_", PureWindowsPath(file).name)[-100:]
        folder = new_id(hashlib.sha256(data).hexdigest(), file)
        spec = uploaded_spec(self.workspace.item("models", folder) / file, architecture)
        try:
            self.workspace.write_item("models", folder, {file: data})
            try_out(Recipe(name or spec.name, spec, settings.settings))
            return self._add(
                SavedModel(name=name or spec.name, source=architecture, folder=folder, file=file), settings
            )
        finally:
            self._delete_if_unused(folder)

    def with_settings(self, model_id: str, settings: Settings, name: str) -> str:
        """Gives the id of a model that has the settings of a study or a batch, which is then shown as it was made.

        If this model has other settings, they stay as they are, and a copy of it is added under `name`.
        """
        own = self.recipe(model_id).settings
        # A study may state these two answers where the visitor's model needs neither.
        task = None if (own.task, settings.task) == (None, "classification") else settings.task
        transform_input = None if own.transform_input is None and settings.transform_input else settings.transform_input
        if settings.model_copy(update={"task": task, "transform_input": transform_input}) == own:
            return model_id
        saved = self.workspace.state.models.get(model_id) or SavedModel(name=name, source=model_id)
        return self._add(saved.model_copy(update={"name": name}), SavedSettings.of(settings, "a study"))

    def rename(self, model_id: str, name: str) -> None:
        """Gives one of the workspace's models another name."""
        rename_item(self.workspace, "models", model_id, name, (recipe.name for recipe in self.launched.values()))

    def delete(self, model_id: str) -> None:
        """Deletes a model's settings, and the model too if it is the workspace's."""
        with self.workspace.editing() as state:
            state.settings.pop(model_id, None)
            saved = state.models.pop(model_id, None)
        if saved and saved.folder:
            self._delete_if_unused(saved.folder)

    def _as_given(self, model_id: str) -> Recipe:
        saved = self.workspace.state.models.get(model_id)
        if saved and saved.folder:
            return Recipe(
                saved.name, uploaded_spec(self.workspace.item("models", saved.folder) / saved.file, saved.source)
            )
        if saved:
            return replace(self._as_given(saved.source), settings=Settings())
        if model_id in self.launched:
            return self.launched[model_id]
        if model_id.startswith(OWN):
            raise InputError("This model is not in the workspace, and camboard was not started with it.")
        if parse_spec(model_id).local:
            raise InputError("A file is named on the command line (camboard -m MODEL), or uploaded on the Models page.")
        return Recipe.of(model_id)

    def _add(self, saved: SavedModel, settings: SavedSettings) -> str:
        model_id = OWN + model_id_of(saved, settings=settings)
        with self.workspace.editing() as state:
            # The same again is no new model, unless the visitor has changed its settings since.
            while state.settings.get(model_id, settings) != settings:
                model_id = OWN + new_id(model_id)
            list_item(state, "models", model_id, saved, (recipe.name for recipe in self.launched.values()))
            state.settings[model_id] = settings
        return model_id

    def _delete_if_unused(self, folder: str) -> None:
        if all(saved.folder != folder for saved in self.workspace.state.models.values()):
            self.workspace.delete_item("models", folder)
