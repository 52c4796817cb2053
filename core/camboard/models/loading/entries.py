"""How stored studies and batches name their models without any paths, and how those models are found again."""

from collections.abc import Sequence
from dataclasses import replace

from camboard.data.prediction import TaskName
from camboard.errors import InputError
from camboard.models.loading.spec import parse_spec
from camboard.models.model import Settings
from camboard.models.recipe import Recipe
from camboard.util.versioned import StoredValue


class ModelEntry(StoredValue):
    """A model as a stored file describes it: its name, its spec and the user's settings."""

    name: str
    spec: str | None  # with a base name for its path; None for a model given in Python
    preprocess: str | None = None
    labels: tuple[str, ...] | None = None
    multi_label: bool = False
    head_activation: str | None = None
    # A file without this field was made when every GoogLeNet and Inception checkpoint got it, and replays so.
    transform_input: bool | None = True
    task: TaskName | None = "classification"  # likewise: every output was then read as classes
    output: str | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "ModelEntry":
        """The entry that describes this recipe."""
        settings, spec = recipe.settings, recipe.spec.name if recipe.spec else None
        return cls(
            name=recipe.name,
            spec=spec,
            preprocess=settings.preprocess,
            labels=settings.labels,
            multi_label=settings.multi_label,
            head_activation=settings.head_activation,
            transform_input=settings.transform_input,
            task=settings.task,
            output=settings.output,
        )

    @property
    def registered(self) -> bool:
        """Whether it is a library's model or a bundled example, the only kinds that a file may ask for by itself."""
        return self.spec is not None and not parse_spec(self.spec).local


def matched_recipes(
    entries: Sequence[ModelEntry], offered: Sequence[Recipe], device: str = "auto", by_position: bool = False
) -> tuple[list[Recipe], list[ModelEntry]]:
    """Finds a recipe for each stored entry, and gives those recipes and the entries that have none.

    A library's model is loaded by its name, but a local file comes only from what the user has `offered`. Offers are
    matched by base name. With `by_position` the rest are matched in order, so that a file may be renamed.
    """
    spare, matches = list(offered), {}
    for at, entry in enumerate(entries):
        same = [r for r in spare if (r.spec.name if r.spec else r.name) == (entry.spec or entry.name)]
        if same:
            matches[at] = next((recipe for recipe in same if recipe.name == entry.name), same[0])
            spare.remove(matches[at])
    recipes, missing = [], []
    for at, entry in enumerate(entries):
        if at not in matches and entry.registered:
            matches[at] = replace(Recipe.of(entry.spec), device=device)
        elif at not in matches and spare and by_position:
            matches[at] = spare.pop(0)
        if at not in matches:
            missing.append(entry)
            continue
        own = matches[at].settings
        settings = Settings(
            preprocess=own.preprocess or entry.preprocess,
            labels=own.labels or entry.labels,
            multi_label=entry.multi_label,
            head_activation=own.head_activation or entry.head_activation,
            transform_input=entry.transform_input if own.transform_input is None else own.transform_input,
            task=own.task or entry.task,
            output=own.output or entry.output,
            transform=own.transform,
        )
        recipes.append(replace(matches[at], name=entry.name, settings=settings))
    if spare and by_position:
        raise InputError(f"The study has no place for {spare[0].name}.")
    return recipes, missing
