"""What models are called: a full name that identifies each in results and files, and a short one for headings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from camboard.models.loading.spec import LIBRARY_SPEC, RECIPE_SPEC
from camboard.models.recipe import Recipe
from camboard.util.text import distinguishing_folders, numbered_apart


def with_unique_names(recipes: Iterable[Recipe]) -> tuple[Recipe, ...]:
    """Gives each recipe a name of its own: by the folder that differs, as in `a/best.pt`, or else by a number."""
    given = list(recipes)
    names = [recipe.name for recipe in given]
    for name, count in Counter(names).items():
        specs = {at: one.spec for at, one in enumerate(given) if one.spec and one.name == name == one.spec.name}
        if count > 1:
            folders = distinguishing_folders([spec.path for spec in specs.values()])
            for (at, spec), folder in zip(specs.items(), folders, strict=True):
                names[at] = spec.name_in(folder)
    pairs = zip(given, numbered_apart(names), strict=True)
    return tuple(recipe if name == recipe.name else replace(recipe, name=name) for recipe, name in pairs)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """For each of these full names, in order, the shortest form that tells it from the others.

    >>> list(short_names(["timm:resnet18.a1_in1k", "hf:facebook/dinov2-small", "timm:resnet50@a/best.pt"]).values())
    ['resnet18', 'dinov2-small', 'a/best.pt']
    >>> list(short_names(["timm:resnet18.a1_in1k", "timm:resnet18.tv_in1k", "timm:vgg16", "keras:VGG16"]).values())
    ['resnet18.a1_in1k', 'resnet18.tv_in1k', 'timm:vgg16', 'keras:VGG16']
    """
    forms = {name: _forms(name) for name in names}

    def is_unique(name: str, length: int) -> bool:
        own = forms[name][length].casefold()
        return all(own not in map(str.casefold, theirs) for other, theirs in forms.items() if other != name)

    return {
        name: next((form for length, form in enumerate(own) if is_unique(name, length)), name)
        for name, own in forms.items()
    }


def said_once(notices: Iterable[str], recipes: Sequence[Recipe]) -> list[str]:
    """The notices, with one in the place of those that say the same of every member of a series."""
    said = list(dict.fromkeys(notices))
    for series in dict.fromkeys(one.series for one in recipes if one.series):
        first, *others = (one.name for one in recipes if one.series == series)
        for notice in (one for one in said if others and first in one):
            theirs = {notice.replace(first, other) for other in others}
            if theirs <= set(said):
                merged = notice.replace(first, f"each model of {series}")
                said = [merged[0].upper() + merged[1:] if one == notice else one for one in said if one not in theirs]
    return said


def _forms(name: str) -> list[str]:
    """The ways to write a model's name, from the shortest to the full one."""
    if name.startswith("hf:") and "/" in name:
        return [name.partition("/")[2], name]
    if (match := RECIPE_SPEC.fullmatch(name)) and match[3]:
        return [match[3], name]
    if not (match := LIBRARY_SPEC.fullmatch(name)):
        return [name]
    library, architecture, weights = match.groups()
    family = architecture.partition(".")[0]
    if weights and library != "keras":
        return [weights, f"{family}@{weights}", name]
    return [family, f"{library}:{family}", architecture, name]
