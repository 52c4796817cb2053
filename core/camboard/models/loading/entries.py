"""How stored studies and batches name their models without any paths, and how those models are found again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from camboard.errors import InputError
from camboard.models.loading.spec import parse_spec
from camboard.models.model import Model
from camboard.models.names import with_unique_names
from camboard.models.recipe import Recipe
from camboard.models.settings import Settings
from camboard.util.versioned import StoredValue


class _Named(StoredValue):
    """The fields that come first in an entry. A batch's stamp is made of its JSON, so their order must stay."""

    name: str
    spec: str | None  # with a base name for its path; None for a model given in Python


class ModelEntry(Settings, _Named):
    """A model as a stored file describes it: its name, its spec and the user's settings."""

    @classmethod
    def of(cls, recipe: Recipe) -> "ModelEntry":
        """Describes a recipe without the folders of its file, which must not reach a stored study."""
        return cls(name=recipe.name, spec=recipe.spec.name if recipe.spec else None, **recipe.settings.model_dump())

    @property
    def registered(self) -> bool:
        """Whether it is a library's model or a bundled example, the only kinds that a file may ask for by itself."""
        return self.spec is not None and not parse_spec(self.spec).local

    def is_named_like(self, recipe: Recipe) -> bool:
        """Whether the recipe has the same spec, in whichever folder. Models given in Python are compared by name."""
        return (recipe.spec.name if recipe.spec else recipe.name) == (self.spec or self.name)

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe under this entry's name, with this entry's settings wherever it has none of its own."""
        own = {name: value for name, value in recipe.settings if value != Settings.model_fields[name].default}
        return replace(recipe, name=self.name, settings=self.settings.model_copy(update=own))


def matched_recipes(
    entries: Sequence[ModelEntry],
    weights: Sequence[str | None],
    offered: Sequence[Recipe],
    load: Callable[[Recipe], Model],
    device: str = "auto",
    given_for_it: bool = False,
    chosen: Mapping[str, Recipe] | None = None,
) -> list[Recipe | None]:
    """Finds a recipe for each stored entry, or None. `weights` has the digest of each entry's, where that is known.

    A library's model is loaded by its name, but any other comes only from what the user has `offered`. An offer
    stands for an entry if it has its weights, or was `chosen` for its name. Anyone's file may be called best.pt, so
    only offers that were `given_for_it`, as to a replay, are also matched by base name and then in order.
    """
    offers = with_unique_names(offered)
    stored = [((entry.name, entry.spec, digest), entry) for entry, digest in zip(entries, weights, strict=True)]
    distinct = dict(stored)  # several studies may share a model
    matches: dict[tuple[str, str | None, str | None], Recipe] = {}

    def likeliest_first(entry: ModelEntry) -> list[Recipe]:
        return sorted(
            offers, key=lambda one: (not entry.is_named_like(one), one in matches.values(), one.name != entry.name)
        )

    def has_weights(entry: ModelEntry, offer: Recipe, digest: str) -> bool:
        try:
            return load(entry.applied_to(offer)).weights_digest == digest
        except InputError:
            return False

    for key, entry in distinct.items():
        if (digest := key[2]) and not entry.registered:
            found = (offer for offer in likeliest_first(entry) if has_weights(entry, offer, digest))
            if match := next(found, None):
                matches[key] = match
        if chosen and entry.name in chosen:
            matches.setdefault(key, chosen[entry.name])
    for key, entry in distinct.items():
        spare = [offer for offer in likeliest_first(entry) if offer not in matches.values()]
        if key not in matches and spare and (given_for_it or entry.registered) and entry.is_named_like(spare[0]):
            matches[key] = spare[0]
    spare = [offer for offer in offers if offer not in matches.values()]
    for key, entry in distinct.items():
        if key not in matches and entry.registered:
            matches[key] = replace(Recipe.of(entry.spec), device=device)
        elif key not in matches and spare and given_for_it:
            matches[key] = spare.pop(0)
    if spare and given_for_it:
        raise InputError(f"The study has no place for {spare[0].name}.")
    return [entry.applied_to(matches[key]) if key in matches else None for key, entry in stored]
